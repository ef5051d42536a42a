"""One learning from click history."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from rerankd.config.settings import Config
from rerankd.offline.evaluation.statistics import Gain
from rerankd.offline.fitting.fitter import rounded
from rerankd.offline.fitting.gate import MIN_QUERIES, beats, gain_over, is_enough_feedback, keeps_up
from rerankd.offline.learning.catalogue import Catalogue
from rerankd.offline.learning.flags import LearnFlags
from rerankd.offline.learning.history.fitting import PROBED, FirstStageLists, TierLists, with_logit
from rerankd.offline.learning.history.samples import Pages, Sample, sample
from rerankd.offline.learning.history.searching import Order, Searcher
from rerankd.offline.learning.memories import Earlier
from rerankd.offline.learning.traffic import SHARED, Origin, Traffic
from rerankd.offline.learning.usage import DAY_S, PERIODS
from rerankd.offline.learning.weighing import Weighing, field_keys
from rerankd.offline.tuning.incumbent import Incumbent, weight_keys
from rerankd.ranking.ladder import FIRST_STAGE, Plan
from rerankd.ranking.ranker import Ranker, Stage, Weights

# No model reads these, so each takes about a hundredth of a second.
_QUERIES_A_PERIOD = 500
# Too small to change the candidates' order, which the fit does not read anyway.
_PROBE_WEIGHT = 0.001
_HELD = PERIODS - 1


@dataclass(frozen=True)
class Comparison:
    """On some of the held-out events."""

    event_count: int
    query_count: int
    # MRR@10, by "default", "incumbent", "counting", "learned" and "no_model".
    mrr: Mapping[str, float]
    # What the learned order gains, by "default", "incumbent" and "counting".
    gains: Mapping[str, Gain]


@dataclass(frozen=True)
class HistoryLearning:
    event_count: int
    query_count: int
    # Of the latest fifth.
    held_session_count: int
    held_query_count: int
    has_times: bool
    # Whether BM25 over a corpus stood in for the team's engine.
    stands_in: bool
    skipped: Mapping[str, int]
    notes: Sequence[str]
    has_incumbent: bool
    waits_for_experiment: bool
    half_life_days: float | None = None
    plan: Plan | None = None
    # By "all", "repeated" and "new". Empty if there is too little history.
    held_out: Mapping[str, Comparison] = field(default_factory=dict)
    # "memory" and "weights", as far as they now differ from the incumbent's.
    changes: Sequence[str] = ()
    # None if the weights stay.
    ranker: Ranker | None = None
    fields: Sequence[Mapping[str, object]] = ()


def learn_from_history(
    traffic: Traffic, incumbent: Incumbent, settings: Config, catalogue: Catalogue, flags: LearnFlags, frozen: bool
) -> tuple[Incumbent, HistoryLearning]:
    """Returns what to serve. If the incumbent is `frozen`, only its memory's content may change."""
    history = traffic.history
    event_count = round(history.events.counts.sum())
    held = sample(history, _HELD, flags.sample) if event_count else None
    found = HistoryLearning(
        event_count=event_count,
        query_count=len(np.unique(history.events.queries)),
        held_session_count=len(set(held.sessions)) if held else 0,
        held_query_count=len(held.asked) if held else 0,
        has_times=history.has_times,
        stands_in=bool(catalogue.corpus),
        skipped=history.skipped,
        notes=history.notes,
        has_incumbent=incumbent.sets_order,
        waits_for_experiment=frozen,
    )
    if not (held and is_enough_feedback(found.held_session_count, found.held_query_count)):
        return incumbent, found

    origins = traffic.origins(incumbent)
    is_ours = origins[SHARED] in (Origin.THIS_LEDGER, Origin.JUDGMENTS)
    with closing(Searcher(settings, catalogue, traffic.text)) as searcher, traffic.over_time(SHARED) as earlier:
        current = incumbent.under(searcher.fingerprint_parts)
        trial = _Trial(traffic, searcher, earlier, current, held, flags.budget_ms)
        pages = trial.learned_pages()
        pages["default"] = trial.pages("the default", Order(Incumbent({})), held.asked)
        counts = traffic.usage(SHARED).counts(held.asked, held.start_s)
        pages["counting"] = {query: _by_counts(counts[query], pages["default"][query]) for query in held.asked}
        if current.keys:
            # A memory from this ledger holds the held-out events, so it is tried as it was before them.
            other = traffic.builder.open(current.memory) if current.memory and not is_ours else None
            memory = earlier(held.start_s) if current.memory and is_ours else other
            pages["incumbent"] = trial.pages("the incumbent", Order(current, memory), held.asked)
        learned, default, served = (
            held.measured(one, bounded=True)
            for one in (pages["learned"], pages["default"], pages.get("incumbent", pages["default"]))
        )
        replaces = not frozen and beats(learned, served) and keeps_up(learned, default)
        ranker, successor = trial.final() if replaces else (None, incumbent)
        plan = trial.plan
        del trial

    if (replaces and successor.weighs_memory) or (is_ours and keeps_up(served, default)):
        successor = successor.changed(memory=traffic.renew(incumbent, {SHARED}, origins))
    repeated = np.array([bool(counts[query]) for query in held.queries.tolist()])
    groups = {"all": held, "repeated": held.among(repeated), "new": held.among(~repeated)}
    differs = {"memory": successor.memory != incumbent.memory, "weights": replaces}
    return successor, replace(
        found,
        half_life_days=traffic.usage(SHARED).half_life_s / DAY_S if history.has_times else None,
        plan=plan,
        held_out={name: _compared(group, pages) for name, group in groups.items() if len(group.queries)},
        changes=[name for name, changed in differs.items() if changed],
        ranker=ranker,
        fields=successor.keys.get("fields_signal", ()) if replaces else (),
    )


class _Trial:
    """The first stage's weights come from the periods before the held-out one.

    The models are too slow to read those too. So the held-out queries are halved, and each half is measured with the
    models' weights from the other.
    """

    def __init__(
        self, traffic: Traffic, searcher: Searcher, earlier: Earlier, current: Incumbent, held: Sample, budget_ms: float
    ) -> None:
        self._searcher = searcher
        self._current = current
        self._held = held
        self._memory = earlier(held.start_s)
        self._newest_s = float(traffic.history.events.times_unix_s.max())
        self._default = default = searcher.default_ranker(current)
        self.plan = searcher.plan(Order(current.without_weights()), held.asked, budget_ms)
        self._tiers = {
            stage: TierLists(stage, held, default.tiers[stage].logit / searcher.spreads.of(stage))
            for stage in (Stage.CHEAP, Stage.STRONG)
        }

        lists = FirstStageLists(default.first_stage)
        probe = default.first_stage._replace(**dict.fromkeys(PROBED, _PROBE_WEIGHT))
        config = self._config(default.with_tiers({Stage.FIRST_STAGE: probe}), Weighing({}, ()), held.start_s)
        # Weights have to hold for new queries, so a history of few different ones only earns a memory.
        for period in range(1, PERIODS) if len(held.asked) >= MIN_QUERIES else ():
            events = sample(traffic.history, period, _QUERIES_A_PERIOD)
            order = Order(config, earlier(events.start_s))
            lists.add(period, events, searcher.outcomes("Searching again", order, events.asked, FIRST_STAGE))
        self._periods = np.array(lists.periods)
        self._fitter = lists.fitter() if (self._periods < _HELD).any() else None

    def learned_pages(self) -> dict[str, Pages]:
        """By "learned" and "no_model"."""
        weighing = self._weighing(self._periods < _HELD)
        asked = self._held.asked
        halves = [(asked[0::2], asked[1::2]), (asked[1::2], asked[0::2])]

        def order(seen: Sequence[int], fitting: Stage | None = None) -> Order:
            ranker = self._ranker(weighing, seen, fitting)
            return Order(self._config(ranker, weighing, self._held.start_s), self._memory)

        for stage, plan in ((Stage.CHEAP, Plan(self.plan.cheap_k, 0)), (Stage.STRONG, self.plan)):
            for measured, seen in halves if self._fitter else ():
                title = f"Scoring with the {stage} model"
                self._tiers[stage].add(self._searcher.outcomes(title, order(seen, stage), measured, plan))
        learned: Pages = {}
        for measured, seen in halves:
            learned |= self.pages("the learned order", order(seen), measured)
        return {"learned": learned, "no_model": self.pages("no model", order(asked), asked, FIRST_STAGE)}

    def final(self) -> tuple[Ranker, Incumbent]:
        """From all the periods."""
        weighing = self._weighing(self._periods <= _HELD)
        ranker = self._ranker(weighing, self._held.asked)
        return ranker, self._config(ranker, weighing, self._newest_s)

    def pages(self, name: str, order: Order, queries: Sequence[int], plan: Plan | None = None) -> Pages:
        outcomes = self._searcher.outcomes(f"Measuring {name}", order, queries, plan or self.plan)
        return {query: [one.hit(number).id for number in one.page] for query, one in outcomes}

    def _weighing(self, seen: np.ndarray) -> Weighing:
        return self._fitter.fitted(seen) if self._fitter else Weighing({}, ())

    def _ranker(self, weighing: Weighing, seen: Sequence[int], fitting: Stage | None = None) -> Ranker:
        """The tier that is being fitted has the weights that its fit starts from."""
        if not weighing.weights:
            return self._default
        first_stage = Weights(**{name: rounded(weight) for name, weight in weighing.weights.items()})
        tiers = {
            stage: lists.fitted(first_stage, () if stage is fitting else seen) for stage, lists in self._tiers.items()
        }
        return self._default.with_tiers({Stage.FIRST_STAGE: with_logit(first_stage, 1.0, 0.0), **tiers})

    def _config(self, ranker: Ranker, weighing: Weighing, newest_s: float) -> Incumbent:
        parts = self._searcher.fingerprint_parts
        keys = weight_keys(ranker, parts) | field_keys(weighing.terms, newest_s)
        return self._current.without_weights().changed(**keys, tuned_fingerprint=dict(parts))


def _by_counts(counts: Mapping[str, float], default: Sequence[str]) -> list[str]:
    """The most clicked for the same text, and then the default order, which also breaks ties."""
    places = {doc_id: place for place, doc_id in enumerate(default)}
    clicked = sorted(counts, key=lambda doc_id: (-counts[doc_id], places.get(doc_id, len(default))))
    return list(dict.fromkeys([*clicked, *default]))


def _compared(events: Sample, pages: Mapping[str, Pages]) -> Comparison:
    measured = {name: events.measured(one) for name, one in pages.items()}
    others = [name for name in ("default", "incumbent", "counting") if name in measured]
    return Comparison(
        event_count=round(events.counts.sum()),
        query_count=len(events.asked),
        mrr={name: float(one.quality.mean()) for name, one in measured.items()},
        gains={name: gain_over(measured["learned"], measured[name]) for name in others},
    )
