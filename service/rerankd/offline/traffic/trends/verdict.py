"""The sentences that open the report: what changed, when and why, and what to do."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rerankd.offline.reports.words import counted, ms, score, share
from rerankd.offline.traffic.trends.analysis import TrafficTrends
from rerankd.offline.traffic.trends.columns import Rows
from rerankd.offline.traffic.trends.marks import TrafficMark
from rerankd.offline.traffic.trends.settings import NONE, MarkKind
from rerankd.offline.traffic.trends.shifts import Shift
from rerankd.offline.traffic.trends.silences import changed_first_hits
from rerankd.offline.traffic.trends.steps import LEAST_REQUESTS

_WORDS: dict[str, tuple[str, Callable[[float], str]]] = {
    "success": ("Success", share),
    "empty": ("Empty replies", share),
    "reciprocal_rank": ("The reciprocal rank of the first success", score),
    "degraded": ("Degraded replies", share),
    "latency_ms": ("Median latency", lambda value: f"{ms(value)} ms"),
    "strong_depth": ("The strong model's depth", "{:.1f}".format),
    "cheap_depth": ("The cheap model's depth", "{:.1f}".format),
}
_MOST_CAUSES = 3
_MOST_TOLD = 6
_FEW_REQUESTS = 200
_MANY_A_DAY = 5
# A log with no digests cannot tell the two apart.
_OR_OPTIONS = ", or in the caller's options"


def written(measure: str, value: float) -> str:
    return _WORDS[measure][1](value)


def headline(result: TrafficTrends) -> str:
    rows = result.timeline.rows
    if result.shifts and result.shifts[0].is_fall:
        return f"{_told(result, result.shifts[0])}."
    if len(rows) < 2 * LEAST_REQUESTS:
        return f"Too few requests to tell whether anything changed: only {len(rows)}."
    span = f"from {result.when(0)} to {result.when(len(rows))}"
    if not rows["has_event"].any():
        return f"Empty replies, latency, depth and degradations got no worse {span}, and there is no feedback."
    if stopped := [one for one in result.timeline.silences if one.kind == "missing" and one.end == len(rows)]:
        return f"Feedback stopped arriving at {result.when(stopped[0].start)}, and nothing else got worse."
    if result.shifts:
        told = _told(result, result.shifts[0])
        return f"Nothing got worse, and {told[0].lower()}{told[1:]}."
    return f"Nothing got worse {span}."


def sentences(result: TrafficTrends) -> list[str]:
    falls = [one for one in result.shifts if one.is_fall]
    found = [f"{_told(result, one, falls[0])}." for one in falls[1:_MOST_TOLD]]
    if mix := result.mix_shift:
        found.append(
            f"{_moved(mix)} at about {result.when(mix.start)}, but people asked other things from then on. "
            "Query for query, there is no clear fall."
        )
    if falls:
        found += [*_evidence(result, falls[0]), *(_advice(result, falls[0]) if falls[0].is_alarm else ())]
    elif not result.shifts and (marks := result.timeline.marks):
        rows, last = result.timeline.rows, marks[-1]
        found.append(f"The latest change was {described(last)}, at {result.when(last.start)}.")
        found += _new_first_hits(rows[marks[-2].start if len(marks) > 1 else 0 : last.start], rows[last.start :])
    return found


def notes(result: TrafficTrends) -> list[str]:
    return [*_notes(result), *result.table_notes]


def described(mark: TrafficMark) -> str:
    return f"{mark.label} ({mark.details})" if mark.details else mark.label


def _moved(shift: Shift) -> str:
    name, form = _WORDS[shift.measure.name]
    same = ", for the same queries," if shift.is_adjusted else ""
    verb = "rose" if shift.after > shift.before else "fell"
    return f"{name}{same} {verb} from {form(shift.before)} to {form(shift.after)}"


def _told(result: TrafficTrends, shift: Shift, first: Shift | None = None) -> str:
    if first and shift.causes[:1] == first.causes[:1] and abs(shift.start - first.start) <= LEAST_REQUESTS:
        words = f"{_moved(shift)} at the same time"
        if shift.is_alarm == first.is_alarm:
            return words
    elif shift.causes:
        words = f"{_moved(shift)} at {result.when(shift.start)}, and the likely cause is {_causes(shift.causes)}"
    else:
        words = f"{_moved(shift)} at about {result.when(shift.start)}, with no new generation, config or memory then"
    if shift.mended is not None:
        mend = f", with {shift.mended_by[0].label}" if shift.mended_by else ""
        words += f"; it recovered at {result.when(shift.mended)}{mend}"
    return words


def _causes(marks: Sequence[TrafficMark]) -> str:
    named = list(dict.fromkeys(map(described, marks)))
    return " or ".join(named[:_MOST_CAUSES]) + (", or another near it" if len(named) > _MOST_CAUSES else "")


def _evidence(result: TrafficTrends, fall: Shift) -> Iterator[str]:
    rows = result.timeline.rows
    if fall.is_alarm and (latest := result.timeline.summary(fall.measure, fall.end, len(rows))) is not None:
        yield f"Since {result.when(fall.end)} it has been {written(fall.measure.name, latest)}."
    if fall.measure.is_bursty:
        for reason, count in list(result.shift_degradations.items())[:1]:
            yield f"The commonest degradation after it is {reason}, in {counted(count, 'reply', 'replies')}."
        return
    yield from _new_first_hits(rows[fall.baseline : fall.start], rows[fall.start : fall.end])
    if fall.measure.worse < 0 and not fall.after:
        yield "No request had a success after it, so also check that feedback is still being sent."


def _new_first_hits(before: Rows, after: Rows) -> Iterator[str]:
    if (changed := changed_first_hits(before, after)) is not None:
        yield f"After it, {share(changed)} of the replies to queries that had been asked before had a new first hit."


def _advice(result: TrafficTrends, fall: Shift) -> Iterator[str]:
    if not fall.causes:
        if fall.measure.is_bursty:
            yield "Look at the load, the machines and the back ends at that time."
        else:
            yield "Look at writes to the index, callers' options, and the page that shows hits and sends feedback."
        return
    generations = sum(one.kind is MarkKind.GENERATION for one in result.timeline.marks)
    if fall.causes[0].kind is MarkKind.GENERATION and generations > _MANY_A_DAY * len(result.days):
        yield "New generations are frequent, as they are with live writes, so one may be near the fall by chance."
    later = [one for one in result.timeline.marks if one.start > max(cause.complete for cause in fall.causes)]
    for kind in dict.fromkeys(one.kind for one in fall.causes):
        cause = next(one for one in fall.causes if one.kind is kind)
        if replaced := [one for one in later if one.kind is kind]:
            last = replaced[-1]
            yield f"Then came {last.label}, at {result.when(last.start)}, but no full recovery is clear yet."
        if kind is MarkKind.GENERATION and replaced:
            yield "Check the source and the recent writes, and run `rerankd index` again."
        elif kind is MarkKind.GENERATION:
            yield "To publish the generation before it, run `rerankd index --rollback --out DIR`."
        elif kind is MarkKind.EXPERIMENT and cause.value != NONE:
            yield "To see whether the candidate is to blame, run `rerankd experiment --records LOG`."
        elif kind is MarkKind.OPTIONS:
            yield "The server's config did not change then, so look at what the callers send."
        elif not replaced and cause.details and cause.changes.keys() <= {"config", "synonyms", "rules"}:
            yield "Undo that change in the config. `rerankd search QUERY --explain` shows what it does to a query."
        elif not replaced and kind is not MarkKind.EXPERIMENT:
            yield (
                "If `rerankd learn` made the change, `rerankd learn --rollback --out DIR` restores the config and "
                f"memory before it. Otherwise undo it in the config{'' if cause.value else _OR_OPTIONS}."
            )


def _notes(result: TrafficTrends) -> Iterator[str]:
    timeline = result.timeline
    rows = timeline.rows
    missing = [one for one in timeline.silences if one.kind == "missing"]
    if not rows["has_event"].any():
        yield "No request has feedback, so success is unknown. Send Feedback, or give --events FILE."
    else:
        for one in missing[-_MOST_TOLD:]:
            yield (
                f"No feedback came for the {one.end - one.start:,} requests from {result.when(one.start)} to "
                f"{result.when(one.end - 1)}, so success leaves them out. Check what sends it, and that every "
                "replica's log is given."
            )
    for one in timeline.silences:
        if one.kind == "pending" and one.end - one.start >= LEAST_REQUESTS:
            yield f"Success leaves out the last {one.end - one.start:,} requests, whose feedback may not have come yet."
    if heavy := np.count_nonzero(timeline.weights < 0.5):
        sessions = counted(len(np.unique(rows["session"][timeline.weights < 0.5])), "session")
        yield f"{heavy:,} requests came from {sessions} with far more than others have, and count for less."
    if textless := np.count_nonzero(rows["query"] == 0):
        yield (
            f"The log has no text for {counted(int(textless), 'query', 'queries')}, as with request_log_queries = "
            "false. They cannot be listed, and a change in what people ask can look like a fall."
        )
    if not any(one.is_fall for one in result.shifts):
        if 2 * LEAST_REQUESTS <= len(rows) < _FEW_REQUESTS:
            yield f"With only {len(rows)} requests, only a large fall can be found."
        if result.has_earlier and len(result.days) <= 2:
            yield "Requests before --since are not compared with these. To find a fall, start some days before it."
