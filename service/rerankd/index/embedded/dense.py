"""The nearest-neighbour arm."""

from dataclasses import replace

import numpy as np

from rerankd.index.embedded.rows import ScoredRows
from rerankd.index.embedded.segments import Keys, Segment, Segments
from rerankd.index.filters import Filter
from rerankd.index.manifest import DenseSpec
from rerankd.index.protocols import Embedder
from rerankd.index.query_vectors import query_vector
from rerankd.index.scopes import EVERYTHING, Scope
from rerankd.index.vectors import Vectors
from rerankd.ranking.fusion import ArmHits


class DenseArm:
    def __init__(self, segments: Segments, spec: DenseSpec, embedder: Embedder, scope: Scope = EVERYTHING) -> None:
        self._segments = segments
        self._spec = spec
        self._embedder = embedder
        self._scope = scope

    def within(self, scope: Scope) -> "DenseArm":
        return DenseArm(self._segments, self._spec, self._embedder, scope)

    def search(self, query: str, depth: int, where: Filter) -> ArmHits:
        """A scope's rows are scanned, since a walk of the graph would go through the other tenants' rows too."""
        view = self._segments.view(self._scope)
        masks = [mask & segment.has_text for segment, mask in zip(view.segments, view.passing(where), strict=True)]
        if not any(mask.count for mask in masks):
            return ArmHits([], [])
        vector = query_vector(self._embedder, self._spec, query)

        def best_rows(k: int) -> ScoredRows:
            found = []
            for start, segment, mask in zip(view.starts, view.segments, masks, strict=False):
                if segment.vectors and mask.count:
                    rows, scores = segment.vectors.nearest(vector, mask, k, exact=bool(self._scope.id))
                    found.append((rows + start, scores))
            if len(found) == 1:
                return found[0]
            # faiss gives a tie to the later row, and so must this, or compaction would change the order.
            rows, scores = map(np.concatenate, zip(*reversed(found), strict=True))
            best = np.argsort(-scores, kind="stable")[:k]
            return rows[best], scores[best]

        return replace(view.best_documents(best_rows, depth), floor=self._spec.unrelated_cosine)

    def vectors(self, keys: Keys) -> Vectors:
        if len(self._segments.segments) == 1:
            return _vectors_of(self._segments.segments[0], keys)
        return np.array(self._segments.read(keys, _vectors_of), np.float32).reshape(len(keys), self._spec.dimension)


def _vectors_of(segment: Segment, keys: Keys) -> Vectors:
    assert segment.vectors
    return segment.vectors.vectors(segment.rows.of(keys))
