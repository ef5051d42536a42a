"""Turns logits into an order. Serving and offline replay both call this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class Stage(StrEnum):
    FIRST_STAGE = "first-stage"
    CHEAP = "cheap"
    STRONG = "strong"


@dataclass(frozen=True, slots=True)
class Tier:
    """All the candidates, by their first-stage positions from 0, after one model has reordered their head."""

    order: list[int]
    # For each candidate that the model placed.
    logits: dict[int, float]
    keys: dict[int, float]

    def margin(self, above: int, below: int) -> float | None:
        return self.keys[above] - self.keys[below] if above in self.keys and below in self.keys else None


def _reorder(order: Sequence[int], logits: Sequence[float], prior_weight: float) -> Tier:
    """Sorts the head of `order` that `logits` covers. A pair whose logit is not finite keeps its position."""
    scored = {candidate: logit for candidate, logit in zip(order, logits, strict=False) if math.isfinite(logit)}
    keys = {candidate: logit - prior_weight * math.log(candidate + 1) for candidate, logit in scored.items()}
    best_first = iter(sorted(keys, key=lambda candidate: (-keys[candidate], candidate)))
    head = [next(best_first) if candidate in keys else candidate for candidate in order[: len(logits)]]
    return Tier([*head, *order[len(logits) :]], scored, keys)


@dataclass(frozen=True, slots=True)
class Margins:
    top: float | None = None
    cut: float | None = None
    shortlist: float | None = None


@dataclass(frozen=True, slots=True)
class Ranking:
    cheap: Tier
    # Made from the cheap tier's order.
    strong: Tier
    prior_weight: float

    def shortlist(self, strong_k: int) -> list[int]:
        """The candidates that a strong stage of this depth scores, in order."""
        return self.cheap.order[:strong_k]

    def with_strong(self, logits: Sequence[float]) -> "Ranking":
        """After the strong stage, whose logits follow the shortlist's order."""
        return Ranking(self.cheap, _reorder(self.cheap.order, logits, self.prior_weight), self.prior_weight)

    @property
    def order(self) -> list[int]:
        return self.strong.order

    def stage(self, candidate: int) -> Stage:
        if candidate in self.strong.keys:
            return Stage.STRONG
        return Stage.CHEAP if candidate in self.cheap.keys else Stage.FIRST_STAGE

    def logit(self, candidate: int) -> float | None:
        """From the model that placed the candidate."""
        return self.strong.logits.get(candidate, self.cheap.logits.get(candidate))

    def scores(self, page: Sequence[int]) -> list[float]:
        """The hits' keys, with each tier shifted as far as needed to lie below the one before."""
        scores: list[float] = []
        shift, previous = 0.0, None
        for candidate in page:
            key = self.strong.keys.get(candidate, self.cheap.keys.get(candidate, -math.log(candidate + 1)))
            if scores and self.stage(candidate) is not previous:
                shift = min(0.0, scores[-1] - 1 - key)
            scores.append(min([key + shift, *scores[-1:]]))
            previous = self.stage(candidate)
        return scores

    def margins(self, page: Sequence[int], shortlist: int) -> Margins:
        after = self.order.index(page[-1]) + 1 if page else len(self.order)
        edge = self.cheap.order[shortlist - 1 : shortlist + 1] if shortlist else []
        return Margins(
            top=self._margin(page[0], page[1]) if len(page) > 1 else None,
            cut=self._margin(page[-1], self.order[after]) if after < len(self.order) else None,
            shortlist=self.cheap.margin(*edge) if len(edge) == 2 else None,
        )

    def _margin(self, above: int, below: int) -> float | None:
        if self.stage(above) is not self.stage(below):
            return None
        return (self.strong if self.stage(above) is Stage.STRONG else self.cheap).margin(above, below)


def rank(count: int, cheap_logits: Sequence[float], prior_weight: float) -> Ranking:
    """After the cheap stage, whose logits follow the first stage's order. `with_strong` adds the second tier."""
    cheap = _reorder(range(count), cheap_logits, prior_weight)
    return Ranking(cheap, Tier(cheap.order, {}, {}), prior_weight)
