"""The nearest-neighbour arm. Vectors are kept in half precision, and mapped from disk."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from rerankd.common.errors import ModelError
from rerankd.index.embedded.metadata import Mask, MetadataIndex
from rerankd.index.embedded.rows import RowArray, Rows
from rerankd.index.filters import Filter
from rerankd.index.manifest import DenseSpec
from rerankd.index.protocols import Embedder
from rerankd.index.vectors import VectorFile, Vectors, for_similarity
from rerankd.ranking.fusion import ArmHits

DENSE_FILE = "dense.faiss"
# Up to here a full scan costs about what a graph search 1,000 deep does.
EXACT_MAX_PASSAGES = 50_000

_LINKS = 32
_EF_CONSTRUCTION = 80
_MIN_EF_SEARCH = 256
# A graph search costs about this many rows of a scan for each unit of efSearch.
_ROWS_PER_EF = 32
_ROWS_PER_ADD = 16_384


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


class DenseArm:
    def __init__(self, index: Any, spec: DenseSpec, embedder: Embedder, rows: Rows, metadata: MetadataIndex) -> None:
        self._spec, self._embedder, self._rows, self._metadata = spec, embedder, rows, metadata
        self._graph = index if isinstance(index, faiss.IndexHNSW) else None
        self._flat = faiss.downcast_index(index.storage) if self._graph else index

    def search(self, query: str, depth: int, where: Filter) -> ArmHits:
        mask = self._metadata.mask(where)
        if mask and not mask.count:
            return ArmHits([], [])
        vector = for_similarity(self._embedder.embed([self._spec.query_prefix + query]), self._spec.similarity)
        if not np.isfinite(vector).all():
            raise ModelError(f"model {self._spec.model} gave the query a vector that is not finite")
        faiss.omp_set_num_threads(1)  # it holds for the calling thread only
        return self._rows.collapse(partial(self._nearest, vector, mask), depth)

    def _nearest(self, vector: Vectors, mask: Mask | None, k: int) -> RowArray:
        eligible = mask.count if mask else len(self._rows)
        selector = faiss.IDSelectorBitmap(mask.bitmap) if mask else None
        k = min(k, eligible)
        # The walk passes through excluded rows too, so it must be wider in proportion.
        ef_search = math.ceil(max(k, _MIN_EF_SEARCH) * len(self._rows) / eligible)
        if self._graph and ef_search * _ROWS_PER_EF < eligible:
            walk = faiss.SearchParametersHNSW(efSearch=ef_search, sel=selector)
            rows: RowArray = self._graph.search(vector, k, params=walk)[1][0]
            # faiss pads with -1, as when the filter excludes the query's whole neighbourhood.
            if rows[-1] >= 0:
                return rows
        rows = self._flat.search(vector, k, params=faiss.SearchParameters(sel=selector))[1][0]
        return rows[rows >= 0]
