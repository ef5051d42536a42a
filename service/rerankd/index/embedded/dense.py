"""The nearest-neighbour arm. Vectors are kept in half precision, and mapped from disk."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from rerankd.index.embedded.metadata import Mask, MetadataIndex
from rerankd.index.embedded.rows import Rows, ScoredRows
from rerankd.index.filters import Filter
from rerankd.index.manifest import DenseSpec
from rerankd.index.protocols import Embedder
from rerankd.index.query_vectors import query_vector
from rerankd.index.vectors import VectorFile, Vectors
from rerankd.ranking.fusion import ArmHits

DENSE_FILE = "dense.faiss"
# Up to here a full scan costs about what a graph search 1,000 deep does.
EXACT_MAX_PASSAGES = 50_000

_LINKS = 32
_EF_CONSTRUCTION = 80
_MIN_EF_SEARCH = 256
# A graph search costs about this many rows of a scan for each unit of efSearch.
_ROWS_PER_EF = 32
_ROWS_PER_ADD, _ROWS_PER_READ = 16_384, 4096


def write_dense(path: Path, vectors: VectorFile, exact: bool, workers: int, advance: Callable[[int], None]) -> None:
    faiss.omp_set_num_threads(workers)
    dimension, half = vectors.dimension, faiss.ScalarQuantizer.QT_fp16
    if exact:
        index = faiss.IndexScalarQuantizer(dimension, half, faiss.METRIC_INNER_PRODUCT)
    else:
        index = faiss.IndexHNSWSQ(dimension, half, _LINKS, faiss.METRIC_INNER_PRODUCT)
        index.hnsw.efConstruction = _EF_CONSTRUCTION
    index.train(np.zeros((1, dimension), np.float32))  # half precision learns nothing, but faiss wants the call
    # Room is made once, since growing by doubling would hold the vectors twice over for a moment.
    codes = (index if exact else faiss.downcast_index(index.storage)).codes
    codes.resize(vectors.path.stat().st_size)
    codes.resize(0)
    for batch in vectors.batches(_ROWS_PER_ADD):
        index.add(batch)
        advance(len(batch))
    # Through a Python file, because faiss only prints an error that it meets on closing its own.
    with path.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))


def read_dense(path: Path) -> Any:
    return faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY)


class Neighbours:
    """Searches the vectors that `write_dense` wrote."""

    def __init__(self, index: Any, min_ef_search: int = _MIN_EF_SEARCH) -> None:
        self._graph = index if isinstance(index, faiss.IndexHNSW) else None
        self._flat = faiss.downcast_index(index.storage) if self._graph else index
        self._count, self._min_ef_search = index.ntotal, min_ef_search

    def nearest(self, vector: Vectors, mask: Mask | None, k: int) -> ScoredRows:
        """Some row must pass the mask."""
        faiss.omp_set_num_threads(1)  # it holds for the calling thread only
        eligible = mask.count if mask else self._count
        selector = faiss.IDSelectorBitmap(mask.bitmap) if mask else None
        k = min(k, eligible)
        # The walk passes through excluded rows too, so it must be wider in proportion.
        ef_search = math.ceil(max(k, self._min_ef_search) * self._count / eligible)
        if self._graph and ef_search * _ROWS_PER_EF < eligible:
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


class DenseArm:
    def __init__(self, index: Any, spec: DenseSpec, embedder: Embedder, rows: Rows, metadata: MetadataIndex) -> None:
        self._spec, self._embedder, self._rows, self._metadata = spec, embedder, rows, metadata
        self._neighbours = Neighbours(index)

    def search(self, query: str, depth: int, where: Filter) -> ArmHits:
        mask = self._metadata.mask(where)
        return ArmHits([], []) if mask and not mask.count else self.near(self.vector(query), depth, mask)

    def vector(self, query: str) -> Vectors:
        return query_vector(self._embedder, self._spec, query)

    def near(self, vector: Vectors, depth: int, mask: Mask | None) -> ArmHits:
        if mask and not mask.count:
            return ArmHits([], [])
        return self._rows.collapse(partial(self._neighbours.nearest, vector, mask), depth)

    def vectors(self, keys: Sequence[tuple[str, int]]) -> Vectors:
        return self._neighbours.vectors(self._rows.of(keys))


def scan_vectors(path: Path) -> Iterator[Vectors]:
    """Each row's, in order."""
    index = read_dense(path)
    for start in range(0, index.ntotal, _ROWS_PER_READ):
        yield from index.reconstruct_n(start, min(_ROWS_PER_READ, index.ntotal - start))
