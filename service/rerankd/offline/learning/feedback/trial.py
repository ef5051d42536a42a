"""What one scope's logged requests support: a memory, and then other weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.fitting.fitter import rounded
from rerankd.offline.fitting.gate import MIN_QUERIES, beats
from rerankd.offline.fitting.lists import Mask, Measured
from rerankd.offline.learning.feedback.logged import Logged
from rerankd.offline.learning.feedback.recalling import Recalled, recalled
from rerankd.offline.learning.feedback.shown_pages import Parts, ShownPages, as_called, of_search
from rerankd.offline.learning.traffic import Origin, Traffic
from rerankd.offline.learning.usage import PERIODS
from rerankd.offline.learning.weighing import Weighing, WeightFitter, field_terms
from rerankd.offline.traffic.impressions import Shown
from rerankd.offline.tuning.incumbent import WEIGHT_KEYS, Incumbent
from rerankd.ranking.boosts import Boost
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ranker import LEARNED_SIGNALS, MEMORY_SIGNALS, Ranker, Spreads, Weights

_DEFAULTS = Incumbent({})
# More than any signal adds to a key.
_COUNT_WEIGHT = 1e6

# A new order's successes and another's, by "all", "repeated" and "new".
Compared = Mapping[str, tuple[Measured, Measured]]


@dataclass(frozen=True)
class ScopeVerdict:
    # Whether the memory should now hold what the ledger has for this scope.
    remembers: bool = False
    # None if the incumbent's weights stay.
    ranker: Ranker | None = None
    fits_weights: bool = False
    terms: Sequence[Boost] = ()
    # By "default", "incumbent" and "counting".
    compared: Mapping[str, Compared] = field(default_factory=dict)


def judge(logged: Logged, traffic: Traffic, incumbent: Incumbent, origin: Origin, may_weigh: bool) -> ScopeVerdict:
    """Tries the memory, and then new weights. Each has to beat the best so far."""
    if (usual := logged.usual) is None:
        return ScopeVerdict()
    by_period = logged.tallies.samples
    starts_s = logged.tallies.period_starts_s
    pages = ShownPages(by_period, starts_s, logged.model, traffic.catalogue)
    trial = _Trial(pages)
    nothing = signals = recalled(by_period, [None] * PERIODS, traffic, logged.scope)
    if trial.can_tell:
        with traffic.over_time(logged.scope) as earlier:
            signals = recalled(by_period, [*map(earlier, starts_s)], traffic, logged.scope)
    served_signals = nothing if origin is Origin.NOWHERE else signals
    if origin is Origin.ELSEWHERE and incumbent.memory:
        served_signals = recalled(by_period, [traffic.builder.open(incumbent.memory)] * PERIODS, traffic, logged.scope)

    remembering = with_memory_weight(incumbent, Spreads(*usual.logit_spreads))
    served = pages.parts(incumbent, served_signals)
    renewed = pages.parts(remembering, signals)
    remembers = trial.earns_memory(origin, renewed, served)
    best = renewed if remembers else served
    ranker = of_search(remembering, usual) if may_weigh and remembers and origin is Origin.NOWHERE else None
    weighing = None
    if may_weigh and (better := trial.better_weights(signals if remembers else served_signals, best)):
        weighing, best = better
        ranker = _times_default(weighing.weights, usual)

    default = pages.parts(_DEFAULTS, nothing)
    asked = [*set(pages.queries[trial.held].tolist())]
    usage = traffic.usage(logged.scope)
    counts = pages.counts(usage.counts(asked, starts_s[-1]), usage.aliases)
    others = {"default": default, "incumbent": served, "counting": default | {"counts": _COUNT_WEIGHT * counts}}
    compared = {name: trial.compared(best, parts) for name, parts in others.items()}
    return ScopeVerdict(remembers, ranker, bool(weighing), weighing.terms if weighing else (), compared)


def with_memory_weight(incumbent: Incumbent, spreads: Spreads) -> Incumbent:
    """The default one, unless its own weights give a memory a say. A tier with the default weights has it already."""
    weights = incumbent.config.options.weights
    if incumbent.memory or any(getattr(one, name) for one in weights.values() for name in MEMORY_SIGNALS):
        return incumbent
    default = Ranker.default(dict.fromkeys(ArmName, 1.0), spreads)
    tiers = {stage: one._replace(memory=default.tiers[stage].memory) for stage, one in weights.items()}
    return incumbent.changed(**{WEIGHT_KEYS[stage]: one.used() for stage, one in tiers.items()})


def _with_units(ranker: Ranker) -> Ranker:
    """Each learned signal at a weight that is worth one logit of the default strong model."""
    units = {stage: dict.fromkeys(LEARNED_SIGNALS, ranker.spreads.of(stage)) for stage in ranker.tiers}
    return ranker.with_tiers({stage: one._replace(**units[stage]) for stage, one in ranker.tiers.items()})


def _times_default(factors: Mapping[str, float], usual: Shown) -> Ranker:
    """If the traffic is of Rerank calls, the signals that only a Search has keep their weights."""
    ranker = _with_units(of_search(_DEFAULTS, usual))
    tiers = {}
    for stage, called in as_called(ranker, usual).tiers.items():
        weights = ranker.tiers[stage].used() | called.used()
        times = {name: factors.get(name, 0.0 if name in LEARNED_SIGNALS else 1.0) for name in weights}
        times["logit"] = factors.get(f"{stage}_logit", 1.0)
        tiers[stage] = Weights(**{name: rounded(weight * times[name]) for name, weight in weights.items()})
    return ranker.with_tiers(tiers)


class _Trial:
    """A change is fitted on earlier pages. On later ones it must predict the successes better, and win more of them."""

    def __init__(self, pages: ShownPages) -> None:
        self._pages = pages
        self.held = pages.periods == PERIODS - 1
        self.can_tell = pages.are_enough(self.held)
        # A page's votes come from earlier periods alone, so more than the last period can test them.
        self._voted = pages.periods > 1

    def earns_memory(self, origin: Origin, renewed: Parts, served: Parts) -> bool:
        without_memory = _times(renewed, dict.fromkeys(MEMORY_SIGNALS, 0.0))
        if origin is Origin.JUDGMENTS or not self._wins_more(renewed, without_memory, self._voted):
            return False
        # Pages that a memory has ordered already show its votes in their ranks, so it need not predict beyond those.
        if origin is Origin.THIS_LEDGER:
            return True
        periods = self._pages.periods
        if not self._pages.are_enough((periods > 0) & ~self.held):
            return False
        after, before = np.zeros((2, len(periods)))
        for period in range(2, PERIODS):
            now = periods == period
            after[now] = self._likelihoods(renewed, periods < period)[now]
            before[now] = self._likelihoods(without_memory, periods < period)[now]
        predicts = self._passes(after, before, self._voted)
        return predicts and (origin is Origin.NOWHERE or self._wins_more(renewed, served, self.held))

    def better_weights(self, signals: Recalled, best: Parts) -> tuple[Weighing, Parts] | None:
        """What to multiply the default weights and the units by, if that beats the best so far."""
        pages = self._pages
        # A memory serves the queries that come again, but weights have to hold for new ones.
        if not self.can_tell or len(set(pages.queries[self.held])) < MIN_QUERIES:
            return None

        def ranker_of(shown: Shown) -> Ranker:
            return _with_units(of_search(_DEFAULTS, shown))

        units = pages.weighted(ranker_of, signals.with_repeat | {"fields": np.ones(pages.hit_count)})
        field_unit = units.pop("fields")
        terms = field_terms(pages.metadata.values())
        columns = units | {name: values * field_unit for name, values in pages.field_columns(terms).items()}
        start = {name: 0.0 if name in LEARNED_SIGNALS else 1.0 for name in units}
        periods, queries = pages.of_lists(pages.periods), pages.of_lists(pages.queries)
        weighing = WeightFitter(pages.lists(columns), start, terms, periods, queries).fitted(periods < PERIODS - 1)

        # The fit also moves the boosts. Only the order that would be served is tested.
        remembered = signals.with_repeat if weighing.weights["repeat"] else signals.without_repeat
        units = pages.weighted(ranker_of, remembered | {"fields": pages.fields(weighing.terms)})
        candidate = _times(units, {"adapter": 0.0, **weighing.weights, "boosts": 1.0})
        after, before = (self._likelihoods(parts, ~self.held) for parts in (candidate, best))
        wins = self._passes(after, before, self.held) and self._wins_more(candidate, best, self.held)
        return (weighing, candidate) if wins else None

    def compared(self, new: Parts, old: Parts) -> Compared:
        after, before = map(self._pages.successes, (new, old))
        repeated = np.array([one.repeated for one in self._pages.samples])
        groups = {"all": self.held, "repeated": self.held & repeated, "new": self.held & ~repeated}
        return {name: (after.among(mask), before.among(mask)) for name, mask in groups.items()}

    def _wins_more(self, new: Parts, old: Parts, among: Mask) -> bool:
        return self._passes(self._pages.successes(new).quality, self._pages.successes(old).quality, among)

    def _likelihoods(self, parts: Parts, seen: Mask) -> Values:
        """Under this order as it is, with only the memory's say left to fit."""
        key = np.sum([part for name, part in parts.items() if name not in MEMORY_SIGNALS], axis=0)
        memory = np.sum([parts[name] for name in MEMORY_SIGNALS], axis=0)
        return self._pages.likelihoods({"key": key, "memory": memory}, {"key": 1.0, "memory": 0.0}, seen)

    def _passes(self, new: Values, old: Values, among: Mask) -> bool:
        after, before = (self._pages.measured(one).among(among) for one in (new, old))
        return self.can_tell and beats(after, before, least=0.0)


def _times(parts: Parts, factors: Mapping[str, float]) -> Parts:
    return {name: part * factors.get(name, 1.0) for name, part in parts.items()}
