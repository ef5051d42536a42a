"""Compares an experiment's two variants. docs/how-to/experiments.md states these rules."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from rerankd.common.errors import InputError
from rerankd.inputs.lines import shown
from rerankd.offline.evaluation.measures import Values
from rerankd.offline.evaluation.statistics import Estimate, Gain, estimate
from rerankd.offline.traffic.impressions import Impression
from rerankd.offline.traffic.joining import Fate
from rerankd.offline.traffic.ledger import Ledger
from rerankd.offline.traffic.session_measures import SessionRequests, Tally, cap_of, unpaired
from rerankd.offline.traffic.shared_queries import PageComparison, SharedQueries
from rerankd.records.feedback import Action

FORMAT_VERSION = 1
VARIANTS = ("control", "candidate")
PRIMARY = "reciprocal_rank"
# These are added up over a session's requests, where the primary measure is their mean.
TOTALS = ("conversions", "value")
# Below these, a mean of values that are mostly 0 is too far from normal for a t-test.
MIN_SESSIONS = 30
MIN_SUCCESSES = 10
# As a share of the control's measure.
NEGLIGIBLE = 0.02
# The interval's half-width is 1.96 standard errors, and a difference of 2.8 is found four times in five.
_REACHES_TO_FIND = 2.8 / 1.96
# A second look after only a little more traffic is mostly a second chance of a false alarm.
_LEAST_GROWTH = 1.25
# The queries that both variants had speak for the experiment if they are this share of its requests.
_MOST_REQUESTS = 0.5


class Decision(StrEnum):
    CANDIDATE_WINS = "candidate-wins"
    CONTROL_WINS = "control-wins"
    NO_DIFFERENCE = "no-difference"
    MORE_TRAFFIC = "more-traffic"
    NO_FEEDBACK = "no-feedback"
    SAME_ORDER = "same-order"


@dataclass(frozen=True, slots=True, kw_only=True)
class ExperimentVerdict:
    decision: Decision
    measure: str = PRIMARY
    # The candidate's, less the control's.
    difference: Gain | None
    # Over both variants. None if it is decided, or if there is nothing to go by.
    more_sessions: int | None = None
    # The size of difference that those would find. None if they only reach the least that can be tested.
    sought: float | None = None
    # The most that one session counted for, if the measure is a total.
    cap: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class VariantMeasures:
    request_count: int
    session_count: int
    reciprocal_rank: Estimate | None
    success_rate: Estimate | None
    # For each session, with the largest capped.
    conversions: Estimate | None
    value: Estimate | None
    # Of all sessions, with no cap.
    conversion_count: int
    total_value: float
    # The share of requests with each action.
    action_rates: Mapping[str, Estimate | None]
    degraded_rate: Estimate | None
    # By "cheap", "strong" and "latency_ms", and then by "p50" and "p95".
    quantiles: Mapping[str, Mapping[str, Estimate | None]]


@dataclass(frozen=True, slots=True)
class ExperimentSpan:
    id: str
    first_unix_s: float
    last_unix_s: float
    request_count: int


@dataclass(frozen=True, slots=True, kw_only=True)
class ExperimentResult:
    """This is the JSON. Fields may be added; any other change needs a new version."""

    format_version: int = FORMAT_VERSION
    experiment: ExperimentSpan
    verdict: ExperimentVerdict
    variants: Mapping[str, VariantMeasures]
    # From the newest.
    other_experiments: Sequence[ExperimentSpan]
    sessions_in_both: int
    shared_queries: SharedQueries
    # These are of the whole log.
    ambiguous_request_count: int
    fates: Mapping[Fate, int]
    # By their action, the tables' rows that were not feedback.
    skipped: Mapping[str, int]
    table_notes: Sequence[str]


def compare(ledger: Ledger, wanted: str | None = None, measure: str = PRIMARY) -> ExperimentResult:
    """Without an id, it is the experiment that served the latest request."""
    tallies, pages, read_count = _tallied(ledger.join.impressions())
    ambiguous_count = ledger.request_count() - read_count
    spans = sorted((_span(name, of.values()) for name, of in tallies.items()), key=lambda one: -one.last_unix_s)
    if not spans:
        why = f"; {ambiguous_count:,} were left out since their ids are not unique" if ambiguous_count else ""
        raise InputError(f"no logged request was part of an experiment{why}; `experiment_config` starts one")
    if (chosen := next((one for one in spans if wanted in (None, one.id)), None)) is None:
        raise InputError(
            f"the log has no experiment {shown(wanted)}; it has {', '.join(shown(one.id) for one in spans)}"
        )
    control, candidate = (tallies[chosen.id][name].requests() for name in VARIANTS)
    shared = pages[chosen.id].summary()
    verdict = decide_on(measure, control, candidate)
    if shared.request_count >= _MOST_REQUESTS * chosen.request_count and not shared.differing_count:
        sides = zip(VARIANTS, (control, candidate), strict=True)
        others = [requests.where(~pages[chosen.id].are_shared(name)) for name, requests in sides]
        verdict = _unless_won_on_others(verdict, decide_on(measure, *others))
    caps = {name: _cap(name, control, candidate) for name in TOTALS}
    return ExperimentResult(
        experiment=chosen,
        verdict=verdict,
        variants={name: _measures(one, caps) for name, one in zip(VARIANTS, (control, candidate), strict=True)},
        other_experiments=[one for one in spans if one is not chosen],
        sessions_in_both=len(np.intersect1d(control.sessions, candidate.sessions)),
        shared_queries=shared,
        ambiguous_request_count=ambiguous_count,
        fates=ledger.join.fates(),
        skipped=ledger.tables.skipped(),
        table_notes=ledger.tables.notes(),
    )


def decide_on(measure: str, control: SessionRequests, candidate: SessionRequests) -> ExperimentVerdict:
    if measure not in TOTALS:
        return decide(control.by_session(measure), candidate.by_session(measure))
    cap = _cap(measure, control, candidate)
    verdict = decide(_capped(control, measure, cap), _capped(candidate, measure, cap))
    return replace(verdict, measure=measure, cap=cap)


def decide(control: Values, candidate: Values) -> ExperimentVerdict:
    """From each session's measure."""
    difference = unpaired(candidate, control)
    total = len(control) + len(candidate)
    fewest = min(len(control), len(candidate))
    successes = int(np.count_nonzero(control) + np.count_nonzero(candidate))

    def more(growth: float, sought: float | None = None) -> ExperimentVerdict:
        count = total * (max(growth, _LEAST_GROWTH) - 1)
        # It is a rough figure, so it has two digits.
        unit = 10 ** max(math.floor(math.log10(count)) - 1, 0)
        return ExperimentVerdict(
            decision=Decision.MORE_TRAFFIC,
            difference=difference,
            more_sessions=math.ceil(count / unit) * unit,
            sought=sought,
        )

    if not successes:
        return ExperimentVerdict(decision=Decision.NO_FEEDBACK, difference=difference)
    if not fewest:
        return ExperimentVerdict(decision=Decision.MORE_TRAFFIC, difference=None)
    if difference is None or difference.high is None or fewest < MIN_SESSIONS or successes < MIN_SUCCESSES:
        return more(max(MIN_SESSIONS / fewest, MIN_SUCCESSES / successes))
    if difference.significant:
        decision = Decision.CANDIDATE_WINS if difference.mean > 0 else Decision.CONTROL_WINS
        return ExperimentVerdict(decision=decision, difference=difference)
    reach = difference.high - difference.mean
    negligible = NEGLIGIBLE * abs(float(control.mean()))
    if abs(difference.mean) + reach <= negligible:
        return ExperimentVerdict(decision=Decision.NO_DIFFERENCE, difference=difference)
    sought = max(abs(difference.mean), negligible) or reach
    return more((_REACHES_TO_FIND * reach / sought) ** 2, sought)


def _unless_won_on_others(verdict: ExperimentVerdict, on_others: ExperimentVerdict) -> ExperimentVerdict:
    """Where the shared queries got the same pages, a real difference must show on the other queries too."""
    is_win = verdict.decision in (Decision.CANDIDATE_WINS, Decision.CONTROL_WINS)
    if is_win and on_others.decision is verdict.decision:
        return verdict
    if verdict.decision is Decision.NO_FEEDBACK or (verdict.decision is Decision.MORE_TRAFFIC and not verdict.sought):
        return verdict  # too little traffic to say anything
    return replace(verdict, decision=Decision.SAME_ORDER, more_sessions=None, sought=None)


def _cap(measure: str, control: SessionRequests, candidate: SessionRequests) -> float:
    return cap_of(np.concatenate([control.session_totals(measure), candidate.session_totals(measure)]))


def _capped(requests: SessionRequests, measure: str, cap: float) -> Values:
    return np.clip(requests.session_totals(measure), -cap, cap)


def _tallied(impressions: Iterable[Impression]) -> tuple[dict[str, dict[str, Tally]], dict[str, PageComparison], int]:
    """The first two are by experiment."""
    tallies: dict[str, dict[str, Tally]] = defaultdict(lambda: {name: Tally() for name in VARIANTS})
    pages = defaultdict[str, PageComparison](PageComparison)
    count = 0
    for one in impressions:
        count += 1
        if one.shown.experiment and one.shown.variant:
            tallies[one.shown.experiment][one.shown.variant].add(one)
            pages[one.shown.experiment].add(one.shown.variant, one)
    return tallies, pages, count


def _span(name: str, tallies: Collection[Tally]) -> ExperimentSpan:
    first_unix_s = min(one.first_unix_s for one in tallies)
    last_unix_s = max(one.last_unix_s for one in tallies)
    return ExperimentSpan(name, first_unix_s, last_unix_s, sum(len(one.requests()) for one in tallies))


def _measures(requests: SessionRequests, caps: Mapping[str, float]) -> VariantMeasures:
    def per_session(measure: str) -> Estimate | None:
        totals = _capped(requests, measure, caps[measure])
        return estimate(totals, 0.0 if totals.min() >= 0 else -math.inf, math.inf) if len(totals) else None

    return VariantMeasures(
        request_count=len(requests),
        session_count=len(requests.session_sizes),
        reciprocal_rank=requests.mean(PRIMARY, most=1),
        success_rate=requests.rate("success"),
        conversions=per_session("conversions"),
        value=per_session("value"),
        conversion_count=round(requests.session_totals("conversions").sum()),
        total_value=round(float(requests.session_totals("value").sum()), 2),
        action_rates={str(action): requests.rate(action) for action in Action},
        degraded_rate=requests.rate("degraded"),
        quantiles={
            name: {"p50": requests.quantile(name, 0.5), "p95": requests.quantile(name, 0.95)}
            for name in ("cheap", "strong", "latency_ms")
        },
    )
