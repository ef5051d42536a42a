"""Turns evidence and logits into an order. Serving and offline replay both call this."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from rerankd.ranking.evidence import Evidence, Floats
from rerankd.ranking.ranker import Ranker, Stage
from rerankd.ranking.rules import Ruled, Ruling, apply_rules

_MAX_SHARED_CANDIDATES = 1000


@dataclass(frozen=True, slots=True)
class Tier:
    """All the candidates, by their first-stage positions from 0, after one stage has reordered their head.

    Requests may share one, so nothing in it is ever changed.
    """

    order: list[int]
    # For each candidate that the stage placed.
    logits: dict[int, float] = field(default_factory=dict)
    keys: dict[int, float] = field(default_factory=dict)
    # In the order of `keys`.
    signals: Mapping[str, Floats] = field(default_factory=dict)

    def margin(self, above: int, below: int) -> float | None:
        return self.keys[above] - self.keys[below] if above in self.keys and below in self.keys else None

    def signal(self, name: str) -> dict[int, float]:
        return dict(zip(self.keys, self.signals[name].tolist(), strict=True)) if name in self.signals else {}


def _reorder(
    order: list[int], logits: Sequence[float] | None, stage: Stage, evidence: Evidence, ranker: Ranker
) -> Tier:
    """Sorts the head of `order` that `logits` covers, or else all of it. Ties go to the first stage's order.

    A pair whose logit is not finite keeps its position.
    """
    scored = dict(zip(order, logits or (), strict=False))
    if not all(map(math.isfinite, scored.values())):
        scored = {one: logit for one, logit in scored.items() if math.isfinite(logit)}
    if not (placed := order if logits is None else list(scored)):
        return Tier(order)
    members = np.array(placed, np.intp)
    signals = ranker.signals(stage, evidence, members, None if logits is None else np.array([*scored.values()]))
    keys = np.zeros(len(placed))
    for name, weight in ranker.tiers[stage].used().items():
        if name in signals:
            keys += weight * signals[name]
    for values in evidence.boosts.values():
        keys += values[members]
    head = members[np.lexsort((members, -keys))].tolist()
    if logits is not None and len(head) < len(logits):
        best_first = iter(head)
        head = [next(best_first) if one in scored else one for one in order[: len(logits)]]
    return Tier(head + order[len(head) :], scored, dict(zip(placed, keys.tolist(), strict=True)), signals)


@dataclass(frozen=True, slots=True)
class Margins:
    top: float | None = None
    cut: float | None = None
    shortlist: float | None = None

    @property
    def known(self) -> dict[str, float]:
        named = {"top": self.top, "cut": self.cut, "shortlist": self.shortlist}
        return {name: margin for name, margin in named.items() if margin is not None}


@dataclass(frozen=True, slots=True)
class Ranking:
    """Each tier is made from the order of the one before. A model's logits follow the order that it was given."""

    evidence: Evidence
    ranker: Ranker
    first_stage: Tier
    cheap: Tier
    strong: Tier
    # None unless a rule matches the query.
    ruled: Ruled | None = None

    @property
    def count(self) -> int:
        """How many candidates are ranked. Any others are for a later page or a pin, and follow them as they came."""
        return len(self.first_stage.keys)

    def head(self, cheap_k: int) -> list[int]:
        """The candidates that a cheap stage of this depth scores, in order."""
        return self.first_stage.order[:cheap_k]

    def with_cheap(self, logits: Sequence[float]) -> "Ranking":
        cheap = _reorder(self.first_stage.order, logits, Stage.CHEAP, self.evidence, self.ranker)
        return Ranking(self.evidence, self.ranker, self.first_stage, cheap, Tier(cheap.order))

    def shortlist(self, strong_k: int) -> list[int]:
        """The candidates that a strong stage of this depth scores, in order."""
        return self.cheap.order[:strong_k]

    def with_strong(self, logits: Sequence[float]) -> "Ranking":
        strong = _reorder(self.cheap.order, logits, Stage.STRONG, self.evidence, self.ranker)
        return Ranking(self.evidence, self.ranker, self.first_stage, self.cheap, strong)

    def with_rules(self, doc_ids: Sequence[str], ruling: Ruling) -> "Ranking":
        """The last step. It changes no key, so the other candidates keep their order."""
        return replace(self, ruled=apply_rules(self.strong.order, doc_ids, ruling))

    def tier(self, stage: Stage) -> Tier:
        if stage is Stage.STRONG:
            return self.strong
        return self.cheap if stage is Stage.CHEAP else self.first_stage

    @property
    def order(self) -> list[int]:
        return self.ruled.order if self.ruled else self.strong.order

    @property
    def pinned(self) -> Sequence[int]:
        return self.ruled.pinned if self.ruled else ()

    @property
    def hidden(self) -> Sequence[int]:
        return self.ruled.hidden if self.ruled else ()

    def stage(self, candidate: int) -> Stage:
        if candidate in self.strong.keys:
            return Stage.STRONG
        return Stage.CHEAP if candidate in self.cheap.keys else Stage.FIRST_STAGE

    def logit(self, candidate: int) -> float | None:
        """From the model that placed the candidate."""
        return self.strong.logits.get(candidate, self.cheap.logits.get(candidate))

    def scores(self, page: Sequence[int]) -> list[float]:
        """The hits' keys, with each tier shifted as far as needed to lie below the one before, and pins above all."""
        if self.ruled and (pins := len(set(page).intersection(self.pinned))):
            others = self.scores(page[pins:])
            return [max(others, default=0.0) + step for step in range(pins, 0, -1)] + others
        scores: list[float] = []
        shift = 0.0
        previous = None
        count = self.count
        for candidate in page:
            stage = self.stage(candidate) if candidate < count else None
            key = self.tier(stage).keys[candidate] if stage else -math.log(candidate + 1)
            if scores and stage is not previous:
                shift = min(0.0, scores[-1] - 1 - key)
            scores.append(min([key + shift, *scores[-1:]]))
            previous = stage
        return scores

    def contributions(self, page: Sequence[int]) -> list[dict[str, float]]:
        """For each hit, what each signal added to its key."""
        weights = {stage: one.used() for stage, one in self.ranker.tiers.items()}
        values = {stage: {name: self.tier(stage).signal(name) for name in used} for stage, used in weights.items()}
        return [
            {name: weights[stage][name] * of_all[hit] for name, of_all in values[stage].items() if of_all}
            | {name: added.item(hit) for name, added in self.evidence.boosts.items()}
            if hit < self.count
            else {}
            for hit, stage in zip(page, map(self.stage, page), strict=True)
        ]

    def margins(self, page: Sequence[int], shortlist: int) -> Margins:
        after = self.order.index(page[-1]) + 1 if page else len(self.order)
        edge = self.cheap.order[shortlist - 1 : shortlist + 1] if shortlist else []
        return Margins(
            top=self._margin(page[0], page[1]) if len(page) > 1 else None,
            cut=self._margin(page[-1], self.order[after]) if after < len(self.order) else None,
            shortlist=self.cheap.margin(*edge) if len(edge) == 2 else None,
        )

    def _margin(self, above: int, below: int) -> float | None:
        if self.stage(above) is not self.stage(below) or (self.ruled and above in self.pinned):
            return None
        return (self.strong if self.stage(above) is Stage.STRONG else self.cheap).margin(above, below)


def rank(evidence: Evidence, ranker: Ranker, count: int | None = None) -> Ranking:
    """The order that a reply has if no model runs. `with_cheap` and `with_strong` add the models' tiers.

    With `count`, only that many of the candidates are ranked.
    """
    is_bare = not (evidence.scores or evidence.boosts or evidence.agreements) and evidence.vectors is None
    if is_bare and evidence.count <= _MAX_SHARED_CANDIDATES:
        first = _tier_by_position(evidence.count, ranker, count)
    else:
        first = _first_tier(evidence, ranker, count)
    return Ranking(evidence, ranker, first, Tier(first.order), Tier(first.order))


def _first_tier(evidence: Evidence, ranker: Ranker, count: int | None) -> Tier:
    positions = list(range(evidence.count))
    first = _reorder(positions[:count], None, Stage.FIRST_STAGE, evidence, ranker)
    return replace(first, order=first.order + positions[len(first.order) :])


@lru_cache(maxsize=128)
def _tier_by_position(candidates: int, ranker: Ranker, count: int | None) -> Tier:
    """Of most Reranks' documents nothing is known but their positions, so those of one length share this tier."""
    return _first_tier(Evidence(candidates), ranker, count)
