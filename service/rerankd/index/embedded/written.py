"""Holds the documents that were written since a generation, in memory, and makes segments of them."""

import operator
import struct
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rerankd.common.field_paths import all_fields
from rerankd.index.embedded.metadata import Mask, MetadataIndex, Passing
from rerankd.index.embedded.postings import Postings, group_by_prefix
from rerankd.index.embedded.rows import Rows
from rerankd.index.embedded.segments import Keys, Segment, Segments
from rerankd.index.filter_keys import Among, Between, keys_of
from rerankd.index.protocols import Passage, Written
from rerankd.index.words import Words

if TYPE_CHECKING:
    from rerankd.index.embedded.neighbours import GrowingVectors

_PAUSE_S = 50e-6
_COMPARISONS = {"gte": operator.ge, "gt": operator.gt, "lte": operator.le, "lt": operator.lt}


class _Store(NamedTuple):
    rows: Rows
    written: Sequence[Written]

    def fetch(self, keys: Keys) -> list[Passage]:
        return [self.written[self.rows.positions[doc_id]].passages()[number] for doc_id, number in keys]

    def documents(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        return ((one.id, one.metadata) for one in self.written)


class WriteBuffer:
    """For one writer. Its lists only grow, and each segment reads as much of them as there was when it was made."""

    def __init__(self, generation: Segment, words: Words, vectors: "GrowingVectors | None") -> None:
        self._generation = generation
        self.words = words
        self._vectors = vectors
        self._rows = Rows([], [])
        self._documents = list[Written]()
        self._alive = np.zeros(0, np.bool_)
        self._lengths = array("i")
        self._blank = bytearray()
        # Each term's rows and counts, in turn, as int32. The garbage collector skips a bytearray, but visits every
        # array and list, and a few hundred thousand of those would stop the server for over 100 ms each time.
        self._postings: dict[str, bytearray] = {}
        self._terms_by_prefix: dict[str, list[str]] = {}
        # By field and kind, and then by key, the documents' positions, held likewise.
        self._keys = defaultdict[tuple[str, str], dict[Any, bytearray]](dict)

    def add(self, batch: Mapping[str, Written]) -> Segments:
        """The batch is by id. Returns what is left of the generation, and a segment of all that has been added."""
        self._generation = self._generation.without(batch)
        doc_ids = self._rows.doc_ids.tolist()
        passage_counts = self._rows.passage_counts.tolist()
        alive = self._alive.copy()
        for document in batch.values():
            # NumPy and regex drop the interpreter's lock and take it straight back. That restarts the wait of a thread
            # which wants it, so a long batch would starve searches if it did not make way.
            time.sleep(_PAUSE_S)
            alive[self._rows.span(document.id)] = False
            if document.texts:
                self._append(document)
                doc_ids.append(document.id)
                passage_counts.append(len(document.texts))
        rows = self._rows = Rows(doc_ids, passage_counts)
        self._alive = np.append(alive, np.ones(len(rows) - len(alive), np.bool_))
        written = Segment(
            rows,
            _Store(rows, tuple(self._documents)),
            MetadataIndex(rows, self._mark),
            Postings(
                partial(self._postings_of, len(rows)),
                np.array(self._lengths),
                np.array(self._blank, np.bool_),
                self._postings,
                self._terms_by_prefix,
            ),
            self._vectors.neighbours() if self._vectors else None,
            Mask.of(self._alive),
        )
        return Segments(self._generation, written)

    def _append(self, document: Written) -> None:
        for row, passage in enumerate(document.passages(), len(self._lengths)):
            terms = self.words.of_passage(passage)
            group_by_prefix({term for term in terms if term not in self._postings}, self._terms_by_prefix)
            for term, count in Counter(terms).items():
                self._postings.setdefault(term, bytearray()).extend(struct.pack("ii", row, count))
            self._lengths.append(len(terms))
            self._blank.append(passage.is_blank)
        position = struct.pack("i", len(self._documents))
        for field, held in all_fields(document.metadata).items():
            for kind, key in keys_of(held):
                self._keys[field, kind].setdefault(key, bytearray()).extend(position)
        if self._vectors:
            self._vectors.append(document.vectors)
        self._documents.append(document)

    def _postings_of(self, row_count: int, term: str) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        pairs = np.frombuffer(bytes(self._postings.get(term, b"")), np.int32).reshape(-1, 2)
        rows, counts = pairs[: np.searchsorted(pairs[:, 0], row_count)].T
        return rows, counts

    def _mark(self, passing: Passing, wanted: Among | Between) -> None:
        if isinstance(wanted, Among):
            held = {kind: self._keys.get((wanted.field, kind), {}) for kind in wanted.keys}
            found = [held[kind].get(key, b"") for kind, keys in wanted.keys.items() for key in keys]
        else:
            of_kind = self._keys.get((wanted.field, wanted.kind), {})
            keys = list(of_kind)
            for name, bound in wanted.bounds.items():
                keys = [key for key in keys if _COMPARISONS[name](key, bound)]
            found = [of_kind[key] for key in keys]
        positions = np.frombuffer(b"".join(found), np.int32)
        passing[positions[positions < len(passing)]] = True
