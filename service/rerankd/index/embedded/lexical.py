"""The BM25 arm."""

import logging
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path

import bm25s
import msgspec
import numpy as np

from rerankd.index.embedded.metadata import MetadataIndex
from rerankd.index.embedded.postings import ARRAYS, VOCABULARY_FILE, write_postings
from rerankd.index.embedded.rows import Rows, ScoredRows
from rerankd.index.filters import Filter
from rerankd.index.manifest import LexicalSpec
from rerankd.index.protocols import Passage
from rerankd.index.words import Words
from rerankd.ranking.fusion import ArmHits

logging.getLogger("bm25s").setLevel(logging.NOTSET)  # it sets itself to DEBUG on import

LEXICAL_FOLDER = "lexical"


def write_lexical(folder: Path, scratch: Path, spec: LexicalSpec, passages: Iterable[Passage]) -> None:
    write_postings(folder, scratch, map(Words(spec).of_passage, passages), spec.k1, spec.b)


class LexicalArm:
    def __init__(self, folder: Path, spec: LexicalSpec, rows: Rows, metadata: MetadataIndex) -> None:
        self._words = Words(spec)
        self._rows, self._metadata = rows, metadata
        self._scorer = bm25s.BM25(method="lucene")
        self._scorer.load_scores(folder, num_docs=len(rows), mmap=True, **ARRAYS)
        self._scorer.nonoccurrence_array = None
        self._vocabulary: dict[str, int] = msgspec.json.decode((folder / VOCABULARY_FILE).read_bytes())

    def search(self, query: str, depth: int, where: Filter) -> ArmHits:
        term_ids = [self._vocabulary[term] for term in self._words.of_query(query) if term in self._vocabulary]
        if not term_ids:
            return ArmHits([], [])
        all_scores = self._scorer.get_scores_from_ids(term_ids)
        matching = all_scores > 0
        if mask := self._metadata.mask(where):
            matching &= mask.allowed
        rows = np.flatnonzero(matching)
        scores = all_scores[rows]

        def best_rows(k: int) -> ScoredRows:
            # Everything that ties with the k-th is sorted too, so that ties go to the earlier row at any depth.
            head = np.flatnonzero(scores >= (np.partition(scores, -k)[-k] if k < len(scores) else 0))
            best = head[np.argsort(-scores[head], kind="stable")[:k]]
            return rows[best], scores[best]

        return self._rows.collapse(best_rows, depth)

    def passing(self, doc_ids: Sequence[str], where: Filter) -> set[str]:
        present = [doc_id for doc_id in doc_ids if doc_id in self._rows.positions]
        if not (mask := self._metadata.mask(where)):
            return set(present)
        return set(compress(present, mask.allowed[self._rows.of([(doc_id, 0) for doc_id in present])]))
