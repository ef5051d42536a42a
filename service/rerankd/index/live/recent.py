"""The documents that were written since a generation, indexed in memory."""

import operator
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from rerankd.index.embedded.metadata import Passing, documents_passing
from rerankd.index.embedded.rows import Rows, best_of_rows
from rerankd.index.filter_keys import Among, Between, keys_of
from rerankd.index.filters import Filter
from rerankd.index.protocols import Written
from rerankd.index.vectors import STORED, Vectors
from rerankd.index.words import Words
from rerankd.ranking.fusion import ArmHits

_COMPARISONS = {"gte": operator.ge, "gt": operator.gt, "lte": operator.le, "lt": operator.lt}


class Recent:
    """What one of these answers never changes, so that a request sees whole batches and needs no lock.

    `plus` makes the next one. They share lists that only grow, of which each reads as much as there was in its time.
    """

    def __init__(self, words: Words, dimension: int) -> None:
        self.rows, self.alive, self.fields = Rows([], []), np.zeros(0, np.bool_), frozenset[str]()
        # By row.
        self.lengths, self.alive_rows = np.zeros(0, np.float32), self.alive
        self._words, self._documents = words, list[Written]()
        self._vectors = np.zeros((0, dimension), np.float32)
        # Each term's rows and counts, in turn.
        self._postings = defaultdict[str, "array[int]"](partial(array, "i"))
        self._keys = defaultdict[tuple[str, str], dict[Any, list[int]]](dict)

    def plus(self, batch: Sequence[Written]) -> "Recent":
        """Only the newest may be added to."""
        latest, new, lengths = {one.id: one for one in batch}, copy(self), list[int]()
        added = [one for one in latest.values() if one.texts]
        for position, document in enumerate(added, len(self.alive)):
            for passage in document.passages():
                terms = self._words.of_passage(passage)
                for term, count in Counter(terms).items():
                    self._postings[term].extend((len(self.rows) + len(lengths), count))
                lengths.append(len(terms))
            for field, held in document.metadata.items():
                for kind, key in keys_of(held):
                    self._keys[field, kind].setdefault(key, []).append(position)
        self._documents[len(self.alive) :] = added
        counts = np.append(self.rows.passage_counts, [len(one.texts) for one in added]).tolist()
        new.rows = Rows([*self.rows.doc_ids.tolist(), *(one.id for one in added)], counts)
        new.alive = np.append(self.alive, np.ones(len(added), np.bool_))
        new.alive[[self.rows.positions[doc_id] for doc_id in latest if doc_id in self.rows.positions]] = False
        new.alive_rows, new.lengths = new.alive.repeat(new.rows.passage_counts), np.append(self.lengths, lengths)
        new.fields = self.fields.union(*(one.metadata for one in added))
        if (width := self._vectors.shape[1]) and added:
            if len(new.rows) > len(self._vectors):
                new._vectors = np.empty((len(new.rows) * 3 // 2, width), np.float32)
                new._vectors[: len(self.rows)] = self._vectors[: len(self.rows)]
            vectors = np.frombuffer(b"".join(one.vectors for one in added), STORED).reshape(-1, width)
            new._vectors[len(self.rows) : len(new.rows)] = vectors
        return new

    def get(self, doc_id: str) -> Written | None:
        position = self.rows.positions.get(doc_id)
        return self._documents[position] if position is not None and self.alive[position] else None

    def allowed(self, where: Filter) -> Passing:
        """By row."""
        if not where:
            return self.alive_rows
        return (documents_passing(where, self.rows, self._mark) & self.alive).repeat(self.rows.passage_counts)

    def postings(self, term: str) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """The living rows that have a term, and how often each does."""
        pairs = np.frombuffer(self._postings.get(term, array("i"))[:], np.int32).reshape(-1, 2)
        rows, counts = pairs[: np.searchsorted(pairs[:, 0], len(self.rows))].T
        return rows[self.alive_rows[rows]], counts[self.alive_rows[rows]]

    def near(self, vector: Vectors, depth: int, where: Filter, least: float) -> ArmHits:
        if not (allowed := self.allowed(where)).any():
            return ArmHits([], [])
        # Unlike numpy's product, this stays on one thread.
        scores, query = np.empty(len(self.rows), np.float32), np.ascontiguousarray(vector, np.float32)
        faiss.fvec_inner_products_ny(*map(faiss.swig_ptr, (scores, query, self._vectors)), query.size, len(scores))
        if not len(rows := np.flatnonzero(allowed & (scores >= least))):
            return ArmHits([], [])
        return self.rows.collapse(partial(best_of_rows, rows, scores[rows]), depth)

    def vectors(self, keys: Sequence[tuple[str, int]]) -> Vectors:
        return self._vectors[self.rows.of(keys)]

    def _mark(self, passing: Passing, wanted: Among | Between) -> None:
        if isinstance(wanted, Among):
            held = {kind: self._keys.get((wanted.field, kind), {}) for kind in wanted.keys}
            found = [one for kind, keys in wanted.keys.items() for key in keys for one in held[kind].get(key, ())]
        else:
            of_kind = self._keys.get((wanted.field, wanted.kind), {})
            keys = list(of_kind)
            for name, bound in wanted.bounds.items():
                keys = [key for key in keys if _COMPARISONS[name](key, bound)]
            found = [one for key in keys for one in of_kind[key]]
        positions = np.array(found, np.intp)
        passing[positions[positions < len(passing)]] = True
