"""Vectors as a build keeps them: scaled for the inner product, in half precision, a row for each passage."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

STORED = np.float16
HASH = np.dtype("S16")  # of the text that a vector stands for

Vectors = NDArray[np.float32]
_Float = TypeVar("_Float", np.float32, np.float64)


@dataclass(frozen=True)
class VectorFile:
    """Bare rows, with no header."""

    path: Path
    count: int
    dimension: int

    def batches(self, rows: int) -> Iterator[Vectors]:
        with self.path.open("rb") as file:
            while len(batch := np.fromfile(file, STORED, rows * self.dimension)):
                yield batch.reshape(-1, self.dimension).astype(np.float32)


class RowsByHash:
    """Sorted arrays, which take a fraction of a dict's memory."""

    def __init__(self, hashes: NDArray[np.bytes_], rows: NDArray[np.int64]) -> None:
        order = np.argsort(hashes)
        self._hashes, self._rows = hashes[order], rows[order]

    def find(self, hashes: NDArray[np.bytes_]) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        """Which of the hashes are here, and the rows of those."""
        places = np.searchsorted(self._hashes, hashes)
        found = places < len(self._hashes)
        found[found] = self._hashes[places[found]] == hashes[found]
        return found, self._rows[places[found]]


def for_similarity(vectors: NDArray[_Float], similarity: str) -> NDArray[_Float]:
    """Scaled so that the inner product gives the model's similarity."""
    if similarity == "dot":
        return vectors
    scaled: NDArray[_Float] = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))
    return scaled
