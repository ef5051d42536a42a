"""What is known of a request's candidates before any model has read them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.int8]
# One that is missing is None, or NaN.
Scores = Sequence[float | None] | Floats

# How the two arms' scaled scores make the one that gives a candidate its say in agreement.
_ARM_SHARES = {"lexical": 0.4, "dense": 0.6}
# A list this long shows what a poor score is.
_FULL_LIST = 100
# What is left of a vector that is shorter than this is mostly rounding, and must not be stretched into a direction.
_LEAST_LENGTH = 0.1


class Scale(NamedTuple):
    """The scores that count as 0 and as 1."""

    low: float
    high: float

    def of(self, scores: Scores) -> Floats:
        """A missing score is 0."""
        # Halved, so that the difference of two scores cannot overflow.
        halves = np.asarray(scores, np.float64) / 2
        span = self.high / 2 - self.low / 2
        scaled = (halves - self.low / 2) / span if span > 0 else halves * 0 + 1
        return np.where(np.isnan(halves), 0.0, scaled)


def scale_of(first: float, last: float, count: int, floor: float = 0.0) -> Scale:
    """From a list's last score to its first.

    The last of a short list may be as good as the first, and stretching them apart would let an accident decide the
    order. So the shorter the list, the nearer its scale starts to `floor`, the score of what is unrelated.
    """
    return Scale(min(last, floor + (last - floor) * min((count - 1) / _FULL_LIST, 1.0)), first)


def quantised(vectors: NDArray[np.float32]) -> Codes:
    """The ranker reads vectors in 8 bits, so that a sweep can keep exactly what it read."""
    largest = np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-12)
    codes: Codes = np.rint(vectors * (127 / largest)).astype(np.int8)
    return codes


def unit_rows(rows: Codes | NDArray[np.float32]) -> NDArray[np.float32]:
    vectors = rows.astype(np.float32)
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.asarray(vectors / np.maximum(lengths, _LEAST_LENGTH)[:, None], np.float32)


def centred(directions: NDArray[np.float32]) -> NDArray[np.float32]:
    """With their mean taken out, so that what all of an embedder's vectors share, or all of a topic's, is no likeness.

    A row of zeros, which stands for a vector that is missing, stays one.
    """
    known = directions.any(axis=1, keepdims=True)
    mean = directions.sum(axis=0) / max(int(known.sum()), 1)
    return unit_rows((directions - mean) * known)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each array has a value for each candidate, in first-stage order. A signal that nothing gave is left out."""

    count: int
    # By "lexical", "dense" and "given_score", each scaled, "memory", and the learned signals.
    scores: Mapping[str, Floats] = field(default_factory=dict)
    # By name, what each adds to a key.
    boosts: Mapping[str, Floats] = field(default_factory=dict)
    vectors: Codes | None = None
    # By tier. A request log has no vectors, and keeps the agreement that was worked out from them.
    agreements: Mapping[str, Floats] = field(default_factory=dict)
    # False only to replay a sweep whose agreement was on the vectors as they are.
    centres: bool = True

    @classmethod
    def of(
        cls,
        count: int,
        scores: Mapping[str, Scores],
        scales: Mapping[str, Scale],
        boosts: Mapping[str, Floats],
        vectors: Codes | None = None,
        agreements: Mapping[str, Floats] = {},
        learned: Mapping[str, Floats] = {},
    ) -> "Evidence":
        """From scores as their sources gave them. Those with no scale are used as they are."""
        arrays = {name: np.asarray(values, np.float64) for name, values in scores.items()}
        given = {name: values for name, values in arrays.items() if not np.isnan(values).all()}
        scaled = {name: scales.get(name, Scale(0, 1)).of(values) for name, values in given.items()}
        return cls(count, {**scaled, **learned}, boosts, vectors, agreements)

    @cached_property
    def log_ranks(self) -> Floats:
        return _log_ranks(1 << self.count.bit_length())[: self.count]

    @cached_property
    def fused_score(self) -> Floats:
        shares = {name: share for name, share in _ARM_SHARES.items() if name in self.scores}
        parts = (self.scores[name] * (share / sum(shares.values())) for name, share in shares.items())
        return sum(parts, np.zeros(self.count))

    @cached_property
    def directions(self) -> NDArray[np.float32] | None:
        if self.vectors is None:
            return None
        return centred(unit_rows(self.vectors)) if self.centres else unit_rows(self.vectors)


@lru_cache
def _log_ranks(count: int) -> Floats:
    # NumPy's logarithm can differ in the last place from one CPU to another, and a replay must break ties alike.
    return np.array([math.log(rank) for rank in range(1, count + 1)])
