"""A segment's vectors, and their nearest neighbours. They are kept in half precision, and mapped from disk."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rerankd.common.openmp import import_apart
from rerankd.index.embedded.metadata import Mask
from rerankd.index.embedded.rows import ScoredRows
from rerankd.index.progress import Advance
from rerankd.index.vectors import STORED, Vectors

DENSE_FILE = "dense.faiss"
# The hash of the text that each vector stands for.
HASHES_FILE = "dense-hashes.npy"
# Up to here a full scan costs about what a graph search 1,000 deep does.
EXACT_MAX_PASSAGES = 50_000

_LINKS = 32
_EF_CONSTRUCTION = 80
_MIN_EF_SEARCH = 256
# A graph search costs about this many rows of a scan for each unit of efSearch.
_ROWS_PER_EF = 32
_ROWS_PER_ADD = 16_384
_ROWS_PER_READ = 4096


@cache
def _imported_faiss() -> Any:
    return import_apart("faiss")


class _LazyFaiss:
    """It is imported at its first use, so that on macOS a process with no vectors is free to load torch."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_imported_faiss(), name)


faiss = _LazyFaiss()


def write_dense(path: Path, rows_path: Path, dimension: int, exact: bool, workers: int, advance: Advance) -> None:
    faiss.omp_set_num_threads(workers)
    if exact:
        index = _flat_index(dimension)
    else:
        index = faiss.IndexHNSWSQ(dimension, faiss.ScalarQuantizer.QT_fp16, _LINKS, faiss.METRIC_INNER_PRODUCT)
        index.hnsw.efConstruction = _EF_CONSTRUCTION
    index.train(np.zeros((1, dimension), np.float32))  # half precision learns nothing, but faiss wants the call
    # Room is made once, since growing by doubling would hold the vectors twice over for a moment.
    codes = (index if exact else faiss.downcast_index(index.storage)).codes
    codes.resize(rows_path.stat().st_size)
    codes.resize(0)
    with rows_path.open("rb") as rows:
        while len(batch := np.fromfile(rows, STORED, _ROWS_PER_ADD * dimension).reshape(-1, dimension)):
            index.add(batch.astype(np.float32))
            advance(len(batch))
    # Through a Python file, because faiss only prints an error that it meets on closing its own.
    with path.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))


def _flat_index(dimension: int) -> Any:
    return faiss.IndexScalarQuantizer(dimension, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT)


def read_dense(path: Path) -> Any:
    return faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY)


def scan_vectors(path: Path) -> Iterator[Vectors]:
    """Each row's, in order."""
    index = read_dense(path)
    for start in range(0, index.ntotal, _ROWS_PER_READ):
        yield from index.reconstruct_n(start, min(_ROWS_PER_READ, index.ntotal - start))


class Neighbours:
    """Searches the vectors that `write_dense` wrote."""

    def __init__(self, index: Any, min_ef_search: int = _MIN_EF_SEARCH) -> None:
        self._graph = index if isinstance(index, faiss.IndexHNSW) else None
        self._flat = faiss.downcast_index(index.storage) if self._graph else index
        self._count = index.ntotal
        self._min_ef_search = min_ef_search

    def nearest(self, vector: Vectors, mask: Mask | None, k: int, exact: bool = False) -> ScoredRows:
        """Some row must pass the mask. With `exact`, the rows that do not pass have no effect on the result."""
        faiss.omp_set_num_threads(1)  # it holds for the calling thread only
        eligible = mask.count if mask else self._count
        selector = faiss.IDSelectorBitmap(mask.bitmap) if mask and (exact or eligible < self._count) else None
        k = min(k, eligible)
        # The walk passes through excluded rows too, so it must be wider in proportion.
        ef_search = math.ceil(max(k, self._min_ef_search) * self._count / eligible)
        if self._graph and not exact and ef_search * _ROWS_PER_EF < eligible:
            walk = faiss.SearchParametersHNSW(efSearch=ef_search, sel=selector)
            [scores], [rows] = self._graph.search(vector, k, params=walk)
            # faiss pads with -1, as when the filter excludes the query's whole neighbourhood.
            if rows[-1] >= 0:
                return rows, scores
        [scores], [rows] = self._flat.search(vector, k, params=faiss.SearchParameters(sel=selector))
        return rows[rows >= 0], scores[rows >= 0]

    def vectors(self, rows: Sequence[int]) -> Vectors:
        faiss.omp_set_num_threads(1)
        vectors: Vectors = self._flat.reconstruct_batch(np.array(rows, np.int64))
        return vectors


class GrowingVectors:
    """Vectors in memory. faiss cannot add to an index that is being searched, so they fill one that has spare rows."""

    def __init__(self, dimension: int) -> None:
        self._dimension = dimension
        self._used_bytes = 0
        self._index = _flat_index(dimension)
        self._codes = np.zeros(0, np.uint8)

    def append(self, stored: bytes) -> None:
        start = self._used_bytes
        stop = self._used_bytes + len(stored)
        if stop > len(self._codes):
            index = _flat_index(self._dimension)
            index.ntotal = stop // index.code_size * 3 // 2
            index.codes.resize(index.ntotal * index.code_size)
            codes = faiss.rev_swig_ptr(index.codes.data(), index.codes.size())
            codes[:start] = self._codes[:start]
            self._index = index
            self._codes = codes
        self._codes[start:stop] = np.frombuffer(stored, np.uint8)
        self._used_bytes = stop

    def neighbours(self) -> Neighbours:
        """It must be searched with a mask, which leaves out the spare rows."""
        return Neighbours(self._index)
