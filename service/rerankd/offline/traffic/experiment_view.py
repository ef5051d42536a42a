"""An experiment's result in words and tables."""

import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

import msgspec

from rerankd.offline.evaluation.statistics import Estimate
from rerankd.offline.reports.pages import Table
from rerankd.offline.reports.words import Section, bracketed, change, counted, interval, ms, score, share
from rerankd.offline.traffic.experiment import (
    MIN_SESSIONS,
    MIN_SUCCESSES,
    NEGLIGIBLE,
    VARIANTS,
    Decision,
    ExperimentResult,
    ExperimentSpan,
    VariantMeasures,
)
from rerankd.offline.traffic.fate_table import fate_table

# A gap in depth or latency is worth a warning from this share of the larger, and in latency from this many ms.
_WIDE_GAP, _FELT_MS = 0.2, 50.0
_QUANTILES = {"p50": "median", "p95": "p95"}
_NAMES = {"cheap": "cheap depth", "strong": "strong depth", "latency_ms": "latency in ms"}
_PEEKING = (
    "Two equal configs are called different 1 time in 20, if you look once. Each further look is another chance of a"
    " false alarm, so decide when to stop before you start."
)


def as_json(result: ExperimentResult) -> str:
    words = {"headline": headline(result), "warnings": notes(result)}
    return json.dumps(msgspec.to_builtins(result) | words, indent=2, allow_nan=False)


def headline(result: ExperimentResult) -> str:
    match result.verdict.decision:
        case Decision.CANDIDATE_WINS:
            return "The candidate wins."
        case Decision.CONTROL_WINS:
            return "The control wins."
        case Decision.NO_DIFFERENCE:
            return f"Neither wins: they are within {NEGLIGIBLE:.0%} of each other."
        case Decision.NO_FEEDBACK:
            return (
                "Nothing to compare: no request has a click or another success. Send Feedback, or give --events FILE."
            )
    if (more := result.verdict.more_sessions) is None:
        return "Too early to tell: only one variant has served a request."
    growth = more / sum(one.session_count for one in result.variants.values())
    time_s = growth * (result.experiment.last_unix_s - result.experiment.first_unix_s)
    wait = f", or {_duration(time_s)} at the rate so far" if time_s >= 3600 else ""
    return f"Too early to tell: it needs about {counted(more, 'more session')}{wait}."


def notes(result: ExperimentResult) -> list[str]:
    found = [*_gaps(result)]
    if others := result.other_experiments:
        listed = ", ".join(f"{one.id} ({_when(one)})" for one in others[:5]) + ", ..." * (len(others) > 5)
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


def sections(result: ExperimentResult) -> dict[str, Section]:
    def row(name: str, get: Callable[[VariantMeasures], Estimate | None], form: Callable[[float], str]) -> list[str]:
        return [name, *(bracketed(get(one), form) for one in variants)]

    def table(title: str, rows: list[list[str]], note: str = "") -> Table:
        return Table(title, ("", *VARIANTS), rows, note)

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
    served = [
        [f"{name}, {label}", *(bracketed(one.quantiles[measure][key], _form(measure)) for one in variants)]
        for measure, name in _NAMES.items()
        for key, label in _QUANTILES.items()
    ]
    meaning = (
        "A success is a hit that was clicked, helpful, converted or cited, and not marked as not helpful. The"
        " reciprocal rank is 1 over the rank of a request's first success, or 0 if it has none."
    )
    tables = [
        table("What users did", users, meaning),
        table("What was served", [*served, row("degraded replies", lambda one: one.degraded_rate, share)]),
    ]
    weighing = "Every session has the same weight, however many requests it made. The 95% intervals are in brackets."
    return {
        "verdict": Section("Why", [*_reasons(result), _PEEKING]),
        "variants": Section("Variants", [weighing], tables),
        "fates": Section("Events", ["These are of the whole log."], [fate_table(result.fates)]),
    }


def _reasons(result: ExperimentResult) -> Iterator[str]:
    span, verdict = result.experiment, result.verdict
    yield f"Experiment {span.id} has {counted(span.request_count, 'logged request')}, {_when(span)}."
    if verdict.decision is Decision.NO_FEEDBACK:
        return
    if verdict.difference is None or (verdict.decision is Decision.MORE_TRAFFIC and verdict.sought is None):
        yield (
            f"A test needs {MIN_SESSIONS} sessions in each variant, and {MIN_SUCCESSES} with a success between them."
            " Finding a small difference takes many more."
        )
        return
    yield (
        "The verdict rests on one measure, the reciprocal rank of the first success. From the control to the candidate,"
        f" it shows: {change(verdict.difference)}. The 95% interval is {interval(verdict.difference, '+.3f')}."
    )
    if verdict.sought:
        yield f"The further sessions would find a real difference of {verdict.sought:.2g} four times in five."


def _gaps(result: ExperimentResult) -> Iterator[str]:
    control, candidate = (result.variants[name].quantiles for name in VARIANTS)
    for measure, name in _NAMES.items():
        for key, label in _QUANTILES.items():
            before, after, is_time = control[measure][key], candidate[measure][key], measure == "latency_ms"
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


def _when(span: ExperimentSpan) -> str:
    first, last = (datetime.fromtimestamp(one, UTC) for one in (span.first_unix_s, span.last_unix_s))
    return f"from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"


def _duration(time_s: float) -> str:
    hours = round(time_s / 3600)
    return counted(hours, "hour") if hours < 48 else counted(round(hours / 24), "day")
