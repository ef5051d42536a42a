"""Both embedded arms number passages by row, a document's rows being consecutive. This maps rows to documents."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rerankd.index.protocols import rounded
from rerankd.ranking.fusion import ArmHits

RowArray = NDArray[np.int64]
# Rows, best first, and their scores.
ScoredRows = tuple[RowArray, NDArray[np.float32]]

# One document that matches well fills the head with its own passages, so the head is read a little past the average.
_HEAD_SLACK = 1.25
_MAX_FIRST_GUESS = 4
_WIDENING = 3


def best_of_rows(rows: RowArray, scores: NDArray[np.float32], k: int) -> ScoredRows:
    """Everything that ties with the k-th is sorted too, so that ties go to the earlier row at any depth."""
    head = np.flatnonzero(scores >= (np.partition(scores, -k)[-k] if k < len(scores) else -np.inf))
    best = head[np.argsort(-scores[head], kind="stable")[:k]]
    return rows[best], scores[best]


class Rows:
    def __init__(self, doc_ids: Sequence[str], passage_counts: Sequence[int]) -> None:
        self.doc_ids = np.array(doc_ids, dtype=object)
        self.passage_counts = np.array(passage_counts, np.int32)
        self.first_rows = np.cumsum(self.passage_counts) - self.passage_counts
        self.positions = {doc_id: position for position, doc_id in enumerate(doc_ids)}
        self._documents = np.arange(len(doc_ids), dtype=np.int32).repeat(self.passage_counts)

    def __len__(self) -> int:
        return len(self._documents)

    def of(self, keys: Sequence[tuple[str, int]]) -> list[int]:
        """The row of each (document id, passage number). KeyError if there is no such passage."""
        rows = []
        for doc_id, number in keys:
            position = self.positions[doc_id]
            if not 0 <= number < self.passage_counts.item(position):
                raise KeyError((doc_id, number))
            rows.append(self.first_rows.item(position) + number)
        return rows

    def collapse(self, best_rows: Callable[[int], ScoredRows], depth: int) -> ArmHits:
        """The best `depth` documents, each at its best passage.

        `best_rows(k)` gives the best k rows in order, and fewer only if no more match.
        """
        if depth <= 0 or not len(self):
            return ArmHits([], [])
        if len(self) == len(self.doc_ids):  # each row is a document
            rows, scores = best_rows(min(depth, len(self)))
            return ArmHits(self.doc_ids[rows].tolist(), [0] * len(rows), rounded(scores))
        per_document = len(self) / len(self.doc_ids)
        k = math.ceil(depth * min(1 + (per_document - 1) * _HEAD_SLACK, _MAX_FIRST_GUESS))
        while True:
            rows, scores = best_rows(min(k, len(self)))
            firsts = np.unique(self._documents[rows], return_index=True)[1]
            if len(firsts) >= depth or len(rows) < k:
                break
            k *= _WIDENING
        best = np.sort(firsts)[:depth]
        documents = self._documents[rows[best]]
        passages = rows[best] - self.first_rows[documents]
        others = partial(self._among, rows)
        return ArmHits(self.doc_ids[documents].tolist(), passages.tolist(), rounded(scores[best]), others=others)

    def _among(self, rows: RowArray, doc_id: str) -> list[int]:
        position = self.positions[doc_id]
        numbers: list[int] = (rows[self._documents[rows] == position] - self.first_rows[position]).tolist()
        return numbers
