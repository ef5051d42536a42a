"""One learning from click history."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rerankd.config.settings import Config
from rerankd.offline.evaluation.statistics import Gain
from rerankd.offline.fitting.gate import beats, gain_over, is_enough_feedback, keeps_up
from rerankd.offline.learning.catalogue import Catalogue
from rerankd.offline.learning.flags import LearnFlags
from rerankd.offline.learning.history.samples import EventSample, Pages, sample
from rerankd.offline.learning.history.searching import HistorySearcher, Order
from rerankd.offline.learning.history.trial import HELD, Trial
from rerankd.offline.learning.traffic import SHARED, Origin, Traffic
from rerankd.offline.learning.usage import DAY_S
from rerankd.offline.tuning.incumbent import Incumbent
from rerankd.ranking.ladder import Plan
from rerankd.ranking.ranker import Ranker


@dataclass(frozen=True)
class OrdersCompared:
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
    held_out: Mapping[str, OrdersCompared] = field(default_factory=dict)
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
    held = sample(history, HELD, flags.sample) if event_count else None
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
    counts = traffic.usage(SHARED).counts(held.asked, held.start_s)
    verdict = _judge(traffic, incumbent, is_ours, held, settings, catalogue, flags.budget_ms)
    pages = {**verdict.pages}
    pages["counting"] = {query: _by_counts(counts[query], pages["default"][query]) for query in held.asked}
    ranker, successor = verdict.better if verdict.better and not frozen else (None, incumbent)
    replaces = ranker is not None
    if (replaces and successor.weighs_memory) or (is_ours and verdict.incumbent_keeps_up):
        successor = successor.changed(memory=traffic.renew(incumbent, {SHARED}, origins))
    repeated = np.array([bool(counts[query]) for query in held.queries.tolist()])
    groups = {"all": held, "repeated": held.among(repeated), "new": held.among(~repeated)}
    differs = {"memory": successor.memory != incumbent.memory, "weights": replaces}
    return successor, replace(
        found,
        half_life_days=traffic.usage(SHARED).half_life_s / DAY_S if history.has_times else None,
        plan=verdict.plan,
        held_out={name: _compared(group, pages) for name, group in groups.items() if len(group.queries)},
        changes=[name for name, changed in differs.items() if changed],
        ranker=ranker,
        fields=successor.keys.get("fields_signal", ()) if replaces else (),
    )


class _Verdict(NamedTuple):
    pages: Mapping[str, Pages]
    plan: Plan
    # The new weights and their config, if they pass the gate.
    better: tuple[Ranker, Incumbent] | None
    incumbent_keeps_up: bool


def _judge(
    traffic: Traffic,
    incumbent: Incumbent,
    is_ours: bool,
    held: EventSample,
    settings: Config,
    catalogue: Catalogue,
    budget_ms: float,
) -> _Verdict:
    """The models and the trial's memories go when it returns, which leaves room to build the real memory."""
    with closing(HistorySearcher(settings, catalogue, traffic.text)) as searcher, traffic.over_time(SHARED) as earlier:
        current = incumbent.under(searcher.fingerprint_parts)
        trial = Trial(traffic, searcher, earlier, current, held, budget_ms)
        pages = trial.learned_pages()
        depths = {key: value for key, value in current.keys.items() if key in ("mode", "arms", "retrieve_k")}
        pages["default"] = trial.pages("the default", Order(Incumbent(depths)))
        if current.keys:
            # A memory from this ledger holds the held-out events, so it is tried as it was before them.
            other = traffic.builder.open(current.memory) if current.memory and not is_ours else None
            memory = earlier(held.start_s) if current.memory and is_ours else other
            pages["incumbent"] = trial.pages("the incumbent", Order(current, memory))
        learned, default, served = (
            held.measured(one, bounded=True)
            for one in (pages["learned"], pages["default"], pages.get("incumbent", pages["default"]))
        )
        passes = beats(learned, served) and keeps_up(learned, default)
        return _Verdict(pages, trial.plan, trial.final() if passes else None, keeps_up(served, default))


def _by_counts(counts: Mapping[str, float], default: Sequence[str]) -> list[str]:
    """The most clicked for the same text, and then the default order, which also breaks ties."""
    places = {doc_id: place for place, doc_id in enumerate(default)}
    clicked = sorted(counts, key=lambda doc_id: (-counts[doc_id], places.get(doc_id, len(default))))
    return list(dict.fromkeys([*clicked, *default]))


def _compared(events: EventSample, pages: Mapping[str, Pages]) -> OrdersCompared:
    measured = {name: events.measured(one) for name, one in pages.items()}
    others = [name for name in ("default", "incumbent", "counting") if name in measured]
    return OrdersCompared(
        event_count=round(events.counts.sum()),
        query_count=len(events.asked),
        mrr={name: float(one.quality.mean()) for name, one in measured.items()},
        gains={name: gain_over(measured["learned"], measured[name]) for name in others},
    )
