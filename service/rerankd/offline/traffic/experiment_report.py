"""An experiment's result, as JSON and as a report."""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime

import msgspec

from rerankd.offline.evaluation.statistics import Estimate
from rerankd.offline.reports.plots import Axis, Plot, intervals
from rerankd.offline.reports.report import Report, Section, Table
from rerankd.offline.reports.words import bracketed, change, counted, interval, ms, score, share
from rerankd.offline.traffic.experiment import (
    MIN_SESSIONS,
    MIN_SUCCESSES,
    NEGLIGIBLE,
    PRIMARY,
    VARIANTS,
    Decision,
    ExperimentResult,
    ExperimentSpan,
    VariantMeasures,
)
from rerankd.offline.traffic.fate_table import fate_table, skipped_note
from rerankd.offline.traffic.session_measures import SUCCESS_MEANING

# A gap in depth or latency is worth a warning from this share of the larger, and in latency from this many ms.
_WIDE_GAP = 0.2
_FELT_MS = 50.0
_QUANTILES = {"p50": "median", "p95": "p95"}
_NAMES = {"cheap": "cheap depth", "strong": "strong depth", "latency_ms": "latency in ms"}
# By measure: what it is, and what a session needs for it to be above 0.
_MEASURES = {
    PRIMARY: ("the reciprocal rank of the first success", "a success"),
    "conversions": ("the conversions per session", "a conversion"),
    "value": ("the value of conversions per session", "a conversion that has a value"),
}
# Fewer shared queries than this may well get the same pages from two configs that differ.
_TELLING_QUERIES = 10
_PEEKING = (
    "Two equal configs are called different 1 time in 20, if you look once. Each further look is another chance of a"
    " false alarm, so decide when to stop before you start."
)


def report(result: ExperimentResult) -> Report:
    weighing = "Every session has the same weight, however many requests it made. The 95% intervals are in brackets."
    plots = [] if result.verdict.decision is Decision.NO_FEEDBACK else [_plot(result.variants)]
    sections = [
        Section("Why", [*_reasons(result), _PEEKING]),
        Section("Variants", [weighing], _tables(result), plots=plots),
        Section("Events", ["These are of the whole log.", *skipped_note(result.skipped)], [fate_table(result.fates)]),
    ]
    return Report(title="Two configs compared", headline=_headline(result), notes=_notes(result), sections=sections)


def as_json(result: ExperimentResult) -> dict[str, object]:
    return {**msgspec.to_builtins(result), "headline": _headline(result), "warnings": _notes(result)}


def _headline(result: ExperimentResult) -> str:
    match result.verdict.decision:
        case Decision.CANDIDATE_WINS:
            return "The candidate wins."
        case Decision.CONTROL_WINS:
            return "The control wins."
        case Decision.NO_DIFFERENCE:
            return f"Neither wins: they are within {NEGLIGIBLE:.0%} of each other."
        case Decision.SAME_ORDER:
            return "Neither wins: they gave the same order for every query that both were asked."
        case Decision.NO_FEEDBACK:
            measure = result.verdict.measure
            wanted = "a click or another success" if measure == PRIMARY else _MEASURES[measure][1]
            return f"Nothing to compare: no request has {wanted}. Send Feedback, or give --events FILE."
    if (more := result.verdict.more_sessions) is None:
        return "Too early to tell: only one variant has served a request."
    growth = more / sum(one.session_count for one in result.variants.values())
    time_s = growth * (result.experiment.last_unix_s - result.experiment.first_unix_s)
    wait = f", or {_duration(time_s)} at the rate so far" if time_s >= 3600 else ""
    return f"Too early to tell: it needs about {counted(more, 'more session')}{wait}."


def _notes(result: ExperimentResult) -> list[str]:
    found = [*_gaps(result), *result.table_notes]
    shared = result.shared_queries
    is_same = shared.query_count >= _TELLING_QUERIES and not shared.differing_count
    if is_same and result.verdict.decision is not Decision.SAME_ORDER:
        found.append(
            f"Both variants gave the same order for all {shared.query_count:,} queries that both were asked. Check"
            " that the candidate changes anything for these requests."
        )
    if others := result.other_experiments:
        listed = ", ".join(f"{one.id} ({_when(one)})" for one in others[:5])
        if len(others) > 5:
            listed += ", ..."
        found.append(f"The log has {counted(len(others), 'other experiment')}: {listed}. Choose with --experiment ID.")
    if both := result.sessions_in_both:
        found.append(f"{counted(both, 'session')} met both variants, which makes the two look more alike.")
    if ambiguous := result.ambiguous_request_count:
        found.append(f"{ambiguous:,} of the log's requests are left out, since their request ids are not unique.")
    if all(one.request_count == one.session_count for one in result.variants.values()):
        found.append(
            "Every request is a session by itself. If your users search more than once, send a session_id, or the"
            " intervals are too narrow."
        )
    return found


def _tables(result: ExperimentResult) -> list[Table]:
    def row(name: str, get: Callable[[VariantMeasures], Estimate | None], form: Callable[[float], str]) -> list[str]:
        return [name, *(bracketed(get(one), form) for one in variants)]

    variants = [result.variants[name] for name in VARIANTS]
    actions = [
        [f"requests with {action}", *(bracketed(one.action_rates[action], share) for one in variants)]
        for action in variants[0].action_rates
        if any((rate := one.action_rates[action]) and rate.mean for one in variants)
    ]
    users = [
        ["requests", *(f"{one.request_count:,}" for one in variants)],
        ["sessions", *(f"{one.session_count:,}" for one in variants)],
        row("reciprocal rank", lambda one: one.reciprocal_rank, score),
        row("requests with a success", lambda one: one.success_rate, share),
        *actions,
    ]
    if any(one.conversion_count for one in variants):
        users.append(["conversions", *(f"{one.conversion_count:,}" for one in variants)])
        users.append(row("conversions per session", lambda one: one.conversions, score))
    if any(one.total_value for one in variants):
        users.append(["value", *(_amount(one.total_value) for one in variants)])
        users.append(row("value per session", lambda one: one.value, _amount))
    served = [
        [f"{name}, {label}", *(bracketed(one.quantiles[measure][key], _form(measure)) for one in variants)]
        for measure, name in _NAMES.items()
        for key, label in _QUANTILES.items()
    ]
    served.append(row("degraded replies", lambda one: one.degraded_rate, share))
    note = f"{SUCCESS_MEANING} The reciprocal rank is 1 over the rank of a request's first success, or 0 without one."
    if any(one.conversion_count for one in variants):
        note += " In the figures per session, the largest 1% of the sessions that converted are capped."
    return [Table("What users did", ("", *VARIANTS), users, note), Table("What was served", ("", *VARIANTS), served)]


def _plot(variants: Mapping[str, VariantMeasures]) -> Plot:
    ranks = {name: one.reciprocal_rank for name, one in variants.items()}
    rates = {name: one.success_rate for name, one in variants.items()}
    panels = [
        intervals(Axis("reciprocal rank"), ranks),
        intervals(Axis("requests with a success", percent=True), rates),
    ]
    if any(one.conversion_count for one in variants.values()):
        conversions = {name: one.conversions for name, one in variants.items()}
        panels.append(intervals(Axis("conversions per session"), conversions))
    if any(one.total_value for one in variants.values()):
        panels.append(intervals(Axis("value per session"), {name: one.value for name, one in variants.items()}))
    return Plot("Each variant's mean over its sessions, with its 95% interval.", panels)


def _reasons(result: ExperimentResult) -> Iterator[str]:
    span = result.experiment
    verdict = result.verdict
    yield f"Experiment {span.id} has {counted(span.request_count, 'logged request')}, {_when(span)}."
    if verdict.decision is Decision.NO_FEEDBACK:
        return
    measure, needed = _MEASURES[verdict.measure]
    if verdict.difference is None or (verdict.decision is Decision.MORE_TRAFFIC and verdict.sought is None):
        yield (
            f"A test needs {MIN_SESSIONS} sessions in each variant, and {MIN_SUCCESSES} with {needed} between them."
            " Finding a small difference takes many more."
        )
        return
    if verdict.decision is Decision.SAME_ORDER:
        shared = result.shared_queries
        yield (
            f"Both variants were asked {counted(shared.query_count, 'query', 'queries')}, in"
            f" {share(shared.request_count / span.request_count)} of the requests, and showed the same pages for each."
            f" No other requests show a winner, so a gap in {measure} comes from chance or from speed, and not from"
            " the order. Check that the candidate changes anything for these requests."
        )
        return
    yield (
        f"The verdict rests on one measure, {measure}. From the control to the candidate,"
        f" it shows: {change(verdict.difference)}. The 95% interval is {interval(verdict.difference, '+.3f')}."
    )
    if verdict.cap:
        yield f"No session counts for more than {_amount(verdict.cap)}, so that a few large ones cannot decide."
    if verdict.sought:
        yield f"The further sessions would find a real difference of {verdict.sought:.2g} four times in five."


def _gaps(result: ExperimentResult) -> Iterator[str]:
    control, candidate = (result.variants[name].quantiles for name in VARIANTS)
    for measure, name in _NAMES.items():
        for key, label in _QUANTILES.items():
            before = control[measure][key]
            after = candidate[measure][key]
            is_time = measure == "latency_ms"
            if before and after and _are_apart(before, after, _FELT_MS if is_time else 0):
                form = _form(measure)
                cause = "Users click less on slow replies, so" if is_time else "Unless that is what you are testing,"
                yield (
                    f"The {label} {name} is {form(after.mean)} for the candidate and {form(before.mean)} for the"
                    f" control. {cause} this may explain a difference, or hide one."
                )
                break


def _are_apart(one: Estimate, other: Estimate, least: float) -> bool:
    lower, higher = sorted((one, other), key=lambda estimate: estimate.mean)
    is_clear = lower.high is not None and higher.low is not None and lower.high < higher.low
    return is_clear and higher.mean - lower.mean >= max(_WIDE_GAP * higher.mean, least)


def _form(measure: str) -> Callable[[float], str]:
    return ms if measure == "latency_ms" else "{:,.0f}".format


def _amount(value: float) -> str:
    return f"{value:,.2f}".removesuffix(".00")


def _when(span: ExperimentSpan) -> str:
    first, last = (datetime.fromtimestamp(one, UTC) for one in (span.first_unix_s, span.last_unix_s))
    return f"from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"


def _duration(time_s: float) -> str:
    hours = round(time_s / 3600)
    return counted(hours, "hour") if hours < 48 else counted(round(hours / 24), "day")
