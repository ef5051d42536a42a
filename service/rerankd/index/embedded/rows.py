"""Both embedded arms number passages by row, a document's rows being consecutive. This maps rows to documents."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from rerankd.ranking.fusion import ArmHits

RowArray = NDArray[np.int64]

# One document that matches well fills the head with its own passages, so the head is read a little past the average.
_HEAD_SLACK = 1.25
_MAX_FIRST_GUESS = 4
_WIDENING = 3


class Rows:
    def __init__(self, doc_ids: Sequence[str], passage_counts: Sequence[int]) -> None:
        self.doc_ids = np.array(doc_ids, dtype=object)
        self.passage_counts = np.array(passage_counts, np.int32)
        self.first_rows = np.cumsum(self.passage_counts) - self.passage_counts
        self._documents = np.arange(len(doc_ids), dtype=np.int32).repeat(self.passage_counts)

    def __len__(self) -> int:
        return len(self._documents)

    def collapse(self, best_rows: Callable[[int], RowArray], depth: int) -> ArmHits:
        """The best `depth` documents, each at its best passage.

        `best_rows(k)` gives the best k rows in order, and fewer only if no more match.
        """
        if depth <= 0:
            return ArmHits([], [])
        if len(self) == len(self.doc_ids):  # each row is a document
            doc_ids = self.doc_ids[best_rows(min(depth, len(self)))].tolist()
            return ArmHits(doc_ids, [0] * len(doc_ids))
        per_document = len(self) / len(self.doc_ids)
        k = math.ceil(depth * min(1 + (per_document - 1) * _HEAD_SLACK, _MAX_FIRST_GUESS))
        while True:
            rows = best_rows(min(k, len(self)))
            firsts = np.unique(self._documents[rows], return_index=True)[1]
            if len(firsts) >= depth or len(rows) < k:
                break
            k *= _WIDENING
        rows = rows[np.sort(firsts)[:depth]]
        documents = self._documents[rows]
        return ArmHits(self.doc_ids[documents].tolist(), (rows - self.first_rows[documents]).tolist())
