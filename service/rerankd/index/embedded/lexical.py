"""The BM25 arm."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import bm25s
import msgspec
import numpy as np
from numpy.typing import NDArray

from rerankd.index.embedded.metadata import MetadataIndex
from rerankd.index.embedded.postings import ARRAYS, VOCABULARY_FILE, write_postings
from rerankd.index.embedded.rows import Rows, ScoredRows, best_of_rows
from rerankd.index.filters import Filter
from rerankd.index.manifest import LexicalSpec
from rerankd.index.protocols import Passage
from rerankd.index.words import Words
from rerankd.ranking.fusion import ArmHits

logging.getLogger("bm25s").setLevel(logging.NOTSET)  # it sets itself to DEBUG on import

LEXICAL_FOLDER = "lexical"


def write_lexical(folder: Path, scratch: Path, spec: LexicalSpec, passages: Iterable[Passage]) -> None:
    write_postings(folder, scratch, map(Words(spec).of_passage, passages), spec.k1, spec.b)


def best_matches(of: Rows, all_scores: NDArray[np.float32], allowed: NDArray[np.bool_] | None, depth: int) -> ArmHits:
    rows = np.flatnonzero(all_scores > 0 if allowed is None else (all_scores > 0) & allowed)
    return of.collapse(partial(best_of_rows, rows, all_scores[rows]), depth)


class LexicalArm:
    def __init__(self, folder: Path, spec: LexicalSpec, rows: Rows, metadata: MetadataIndex) -> None:
        self.words, self._rows, self._metadata = Words(spec), rows, metadata
        self._scorer = bm25s.BM25(method="lucene")
        self._scorer.load_scores(folder, num_docs=len(rows), mmap=True, **ARRAYS)
        self._scorer.nonoccurrence_array = None
        self._vocabulary: dict[str, int] = msgspec.json.decode((folder / VOCABULARY_FILE).read_bytes())

    def search(self, query: str, depth: int, where: Filter) -> ArmHits:
        term_ids = [self._vocabulary[term] for term in self.words.of_query(query) if term in self._vocabulary]
        if not term_ids:
            return ArmHits([], [])
        mask = self._metadata.mask(where)
        return best_matches(
            self._rows, self._scorer.get_scores_from_ids(term_ids), mask.allowed if mask else None, depth
        )

    def postings(self, term: str) -> ScoredRows:
        """The rows that have a term, and its score in each."""
        arrays, number = self._scorer.scores, self._vocabulary.get(term)
        span = slice(0) if number is None else slice(*arrays["indptr"][number : number + 2])
        return np.asarray(arrays["indices"][span]), np.asarray(arrays["data"][span])

    def passing(self, doc_ids: Sequence[str], where: Filter) -> set[str]:
        present = [doc_id for doc_id in doc_ids if doc_id in self._rows.positions]
        if not (mask := self._metadata.mask(where)):
            return set(present)
        return set(compress(present, mask.allowed[self._rows.of([(doc_id, 0) for doc_id in present])]))
