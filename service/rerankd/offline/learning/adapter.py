"""Fits the adapter: a matrix that moves a query's vector towards the documents that such queries found useful.

For each past query, the *residual* is the mean vector of its useful documents, less that of the documents which the
embedder expects. The matrix is the ridge regression of residuals on queries, so a fit is one linear solve.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from rerankd.index.memory.entries import Vote
from rerankd.index.memory.memory import Allowed, Memory
from rerankd.index.vectors import Vectors
from rerankd.offline.learning.catalogue import Catalogue

MAX_QUERIES = 10_000
_MAX_DOCUMENTS = 5000
_QUERIES_AT_ONCE = 1000
# The embedder expects a document e times as much for each half of a standard deviation that its cosine is higher.
_SHARPNESS = 2.0


class Adapter:
    def __init__(self, queries: Vectors, votes: Sequence[Sequence[Vote]], catalogue: Catalogue) -> None:
        """`votes` has those of each query."""
        self._queries = queries
        self._residuals = np.zeros_like(queries)
        times_useful = Counter(vote.doc_id for one in votes for vote in one if vote.strength)
        useful = [doc_id for doc_id, _ in times_useful.most_common(_MAX_DOCUMENTS)]
        vectors = catalogue.vectors(useful)
        numbers = {doc_id: number for number, doc_id in enumerate(vectors)}
        cells = [
            (vote.strength, row, numbers[vote.doc_id])
            for row, one in enumerate(votes)
            for vote in one
            if vote.strength and vote.doc_id in numbers
        ]
        self._sureness = np.zeros(len(queries), np.float32)
        if not cells:
            return
        others = [vector for doc_id, vector in catalogue.some_vectors(_MAX_DOCUMENTS).items() if doc_id not in vectors]
        documents = np.array([*vectors.values(), *others], np.float32)
        strengths, rows, columns = zip(*cells, strict=True)
        wanted = csr_array((strengths, (rows, columns)), (len(queries), len(documents)), np.float32)
        totals = wanted.sum(axis=1)
        self._sureness = np.minimum(totals, 1)
        self._residuals = (wanted @ documents) / np.maximum(totals, 1e-9)[:, None]
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            cosines = queries[start : start + _QUERIES_AT_ONCE] @ documents.T
            expected = softmax(_SHARPNESS * cosines / np.maximum(cosines.std(axis=1, keepdims=True), 1e-6), axis=1)
            self._residuals[start : start + _QUERIES_AT_ONCE] -= expected @ documents

    @classmethod
    def of(cls, memory: Memory, catalogue: Catalogue) -> tuple["Adapter", list[int]]:
        """From the shared scope's past queries with the most evidence, and those queries' rows."""
        entries = memory.entries
        totals = np.diff(np.r_[0.0, np.cumsum(entries.strengths + entries.events, dtype=np.float64)][entries.starts])
        totals[entries.scopes != ""] = 0.0
        rows = [row for row in np.argsort(-totals, kind="stable")[:MAX_QUERIES].tolist() if totals[row] > 0]
        queries = memory.queries.vectors(rows) if rows else np.zeros((0, memory.spec.dimension), np.float32)
        return cls(queries, [entries.votes(row) for row in rows], catalogue), rows

    def matrix(self, among: Allowed | None = None) -> Vectors | None:
        """None if no query has a useful document in the index."""
        weighted, inverse = self._solved(among)
        return np.asarray(inverse @ (weighted.T @ self._residuals), np.float32) if weighted.any() else None

    def shifts_without_own(self, among: Allowed) -> Vectors:
        """For each of its queries, what the matrix from the others of `among` would add to it."""
        weighted, inverse = self._solved(among)
        shifts = self._queries @ (inverse @ (weighted.T @ self._residuals))
        leverages = np.einsum("ij,ij->i", self._queries @ inverse, weighted)[:, None]
        return np.asarray((shifts - leverages * self._residuals) / (1 - leverages), np.float32)

    def _solved(self, among: Allowed | None) -> tuple[Vectors, Vectors]:
        weighted = self._queries * (self._sureness if among is None else self._sureness * among)[:, None]
        # As strong as the queries vary, which differs fivefold between embedders.
        ridge = max(float(self._queries.var(axis=0).sum()) if len(weighted) else 0.0, 0.05)
        gram = (weighted.T @ self._queries).astype(np.float64) + ridge * np.eye(self._queries.shape[1])
        return weighted, np.linalg.inv(gram).astype(np.float32)
