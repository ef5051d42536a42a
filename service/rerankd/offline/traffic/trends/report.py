"""The trends in a log, as a report and as JSON."""

from collections.abc import Sequence

from rerankd.offline.reports.plots import BLUE, GREY, ORANGE, RED, Axis, Mark, Panel, Plot, Series
from rerankd.offline.reports.report import Report, Section, Table
from rerankd.offline.reports.words import UNKNOWN, counted, ms, share, shortened
from rerankd.offline.traffic.fate_table import fate_table, skipped_note
from rerankd.offline.traffic.session_measures import SUCCESS_MEANING
from rerankd.offline.traffic.trends import verdict
from rerankd.offline.traffic.trends.analysis import Stretch, TrafficTrends
from rerankd.offline.traffic.trends.marks import TrafficMark
from rerankd.offline.traffic.trends.settings import MarkKind
from rerankd.offline.traffic.trends.shifts import Shift

FORMAT_VERSION = 1
_MOST_MARKS = 20
_MOST_DRAWN_MARKS = 60
_ID_CHARS = 30
_PLURALS = {MarkKind.MEMORY: "memories", MarkKind.OPTIONS: "changes of options"}
_LOST = {"success": "success", "empty": "empty replies", "reciprocal_rank": "reciprocal rank"}
# Each one's caption, its axis, whether that is a share, and its lines.
_PLOTS = (
    ("Requests with a success.", "success", True, {"": "success"}),
    ("Replies with no hits, and degraded ones.", "replies", True, {"empty": "empty", "degraded": "degraded"}),
    ("Latency.", "ms", False, {"median": "latency_ms", "p95": "latency_p95_ms"}),
    ("Candidates that each model scored.", "depth", False, {"cheap": "cheap_depth", "strong": "strong_depth"}),
)
_COLUMNS = (
    "Success is the share of requests that had one. Depth is the mean number of candidates that the cheap and the "
    "strong model scored, and latency is the median and the p95."
)


def report(result: TrafficTrends) -> Report:
    count = len(result.timeline.rows)
    is_short = len(result.parts) > 1
    tables = [_stretch_table(result, result.days, "By day" if is_short else "", "day", "%a %Y-%m-%d")]
    if is_short:
        clock = "%H:%M:%S" if len(result.days) == 1 else "%a %H:%M"
        tables.append(_stretch_table(result, result.parts, "In parts", "from", clock))
    plots = _plots(result, result.parts if is_short else result.days)
    sections = [
        Section("Over time", [f"{SUCCESS_MEANING} {_COLUMNS}"], [*tables, _degradation_table(result)], plots=plots),
        _marks_section(result),
        *_query_sections(result),
    ]
    if any(result.fates.values()) or result.skipped:
        outside = ["Events for requests outside --since and --until are among the unknown ones."]
        is_cut = result.has_earlier or result.window.until_unix_s < float("inf")
        sentences = [*(outside if is_cut else ()), *skipped_note(result.skipped)]
        sections.append(Section("Events", sentences, [fate_table(result.fates)]))
    return Report(
        title="What changed in search",
        subject=f"{counted(count, 'request')}, from {result.when(0)} to {result.when(count)}. "
        f"Days are in {result.window.zone}.",
        headline=verdict.headline(result),
        passed=not result.is_worse,
        sentences=verdict.sentences(result),
        notes=verdict.notes(result),
        sections=sections,
    )


def figures(result: TrafficTrends) -> dict[str, object]:
    count = len(result.timeline.rows)
    losses = result.losses
    return {
        "format_version": FORMAT_VERSION,
        "headline": verdict.headline(result),
        "sentences": verdict.sentences(result),
        "warnings": verdict.notes(result),
        "is_worse": result.is_worse,
        "timezone": str(result.window.zone),
        **_span_figures(result, 0, count),
        "changes": [_shift_figures(result, one) for one in result.shifts],
        "marks": [_mark_figures(result, one) for one in result.timeline.marks],
        "days": [
            {"day": result.window.local(result.time_unix_s(one.start)).date(), **_stretch_figures(result, one)}
            for one in result.days
        ],
        "parts": [_stretch_figures(result, one) for one in result.parts],
        "feedback_gaps": [
            {"kind": one.kind, **_span_figures(result, one.start, one.end)} for one in result.timeline.silences
        ],
        "queries": {
            "lost_measure": losses.measure.name if losses else None,
            "lost_most": losses.queries if losses else [],
            "no_hits": result.without_hits,
            "no_success": result.without_success,
            "respelled": result.respelled,
        },
        "fates": result.fates,
    }


def _time(result: TrafficTrends, place: int) -> str:
    return result.window.local(result.time_unix_s(place)).isoformat(timespec="seconds")


def _span_figures(result: TrafficTrends, start: int, end: int) -> dict[str, object]:
    return {"request_count": end - start, "first_time": _time(result, start), "last_time": _time(result, end - 1)}


def _stretch_figures(result: TrafficTrends, one: Stretch) -> dict[str, object]:
    return {**_span_figures(result, one.start, one.end), **one.values, "degradations": one.degradations}


def _mark_figures(result: TrafficTrends, mark: TrafficMark) -> dict[str, object]:
    times = {"time": _time(result, mark.start), "complete_time": _time(result, mark.complete)}
    return {"kind": mark.kind, "value": mark.value, "description": verdict.described(mark), **times}


def _shift_figures(result: TrafficTrends, shift: Shift) -> dict[str, object]:
    return {
        "measure": shift.measure.name,
        "is_fall": shift.is_fall,
        "before": shift.before,
        "after": shift.after,
        "time": _time(result, shift.start),
        "causes": [_mark_figures(result, one) for one in shift.causes],
        "recovered_time": None if shift.mended is None else _time(result, shift.mended),
    }


def _stretch_table(result: TrafficTrends, stretches: Sequence[Stretch], title: str, heading: str, form: str) -> Table:
    rows = []
    for one in stretches:
        values = one.values
        rows.append(
            (
                result.window.local(result.time_unix_s(one.start)).strftime(form),
                _new_in([mark for mark in result.timeline.marks if one.start <= mark.start < one.end]),
                f"{one.end - one.start:,}",
                *(share(values[name]) for name in ("success", "empty", "degraded")),
                f"{values['cheap_depth']:.0f}, {values['strong_depth']:.0f}",
                f"{ms(values['latency_ms'])}, {ms(values['latency_p95_ms'])}",
            )
        )
    headings = (heading, "new", "requests", "success", "empty", "degraded", "depth", "latency ms")
    return Table(title, headings, rows, text_columns=2)


def _new_in(marks: Sequence[TrafficMark]) -> str:
    kinds = {kind: [one for one in marks if one.kind is kind] for kind in MarkKind}
    return ", ".join(
        _short_label(own[0]) if len(own) == 1 else counted(len(own), kind, _PLURALS.get(kind, ""))
        for kind, own in kinds.items()
        if own
    )


def _short_label(mark: TrafficMark) -> str:
    return shortened(mark.label.removeprefix("a new ").removeprefix("a change in "), _ID_CHARS)


def _degradation_table(result: TrafficTrends) -> Table:
    reasons = sorted({reason for day in result.days for reason in day.degradations})
    rows = []
    for reason in reasons:
        worst = max(result.days, key=lambda day: day.degradations.get(reason, 0) / (day.end - day.start))
        rows.append(
            (
                reason,
                f"{sum(day.degradations.get(reason, 0) for day in result.days):,}",
                f"{result.window.local(result.time_unix_s(worst.start)):%Y-%m-%d}",
                share(worst.degradations[reason] / (worst.end - worst.start)),
            )
        )
    return Table("Degradations", ("reason", "replies", "worst day", "share that day"), rows)


def _chosen_marks(result: TrafficTrends, most: int) -> list[TrafficMark]:
    """From the one that matters most: the causes, and then the rarer kinds and the latest."""
    blamed = {id(mark) for one in result.shifts for mark in (*one.causes[:1], *one.mended_by[:1])}
    marks = result.timeline.marks
    return sorted(marks, key=lambda one: (id(one) not in blamed, one.kind is MarkKind.GENERATION, -one.start))[:most]


def _marks_section(result: TrafficTrends) -> Section:
    title = "New generations, configs and memories"
    if not (marks := sorted(_chosen_marks(result, _MOST_MARKS), key=lambda one: one.start)):
        return Section(title, ["The log shows none."])
    rows = []
    for mark in marks:
        rollout_s = result.time_unix_s(mark.complete) - result.time_unix_s(mark.start)
        rollout = f"; on every replica by {result.when(mark.complete)}" if rollout_s >= 60 else ""
        rows.append((result.when(mark.start), verdict.described(mark) + rollout))
    others = len(result.timeline.marks) - len(marks)
    note = f"--json has {others:,} more. Each compaction of live writes makes a generation too." if others else ""
    return Section(title, tables=[Table("", ("first served", "what"), rows, note, text_columns=2)])


def _query_sections(result: TrafficTrends) -> list[Section]:
    if not result.timeline.rows["query"].any():
        return []
    sections = []
    if losses := result.losses:
        name = losses.measure.name
        rows = [
            (
                one.query,
                _first_hits(one.first_hit_before, one.first_hit_after),
                f"{verdict.written(name, one.before)} of {one.requests_before:,}",
                f"{verdict.written(name, one.after)} of {one.requests_after:,}",
            )
            for one in losses.queries
        ]
        sentences = [f"By {_LOST[name]}, before and after {result.when(losses.start)}."]
        if not rows:
            sentences = [f"No query clearly lost after {result.when(losses.start)}."]
        elif not result.shifts or not result.shifts[0].is_fall:
            sentences.append("Search as a whole did not fall, so these may be chance.")
        table = Table("", ("query", "first hit", "before", "after"), rows, text_columns=2)
        sections.append(Section("Queries that lost most", sentences, [table]))

    respelled = [(one.query, one.respelled_query or UNKNOWN, f"{one.request_count:,}") for one in result.respelled]
    tables = [
        Table(title, ("query", "requests"), [(one.query, f"{one.request_count:,}") for one in queries])
        for title, queries in (("With no hits", result.without_hits), ("With no success", result.without_success))
    ]
    tables.append(Table("Respelled", ("query", "read as", "requests"), respelled, text_columns=2))
    absent = [f"{table.title}: none." for table in tables if not table.rows]
    if not result.timeline.rows["has_event"].any():
        absent.remove("With no success: none.")
    return [*sections, Section("The commonest queries to look at", absent, tables)]


def _first_hits(before: str | None, after: str | None) -> str:
    old, new = ("none" if one is None else shortened(one, _ID_CHARS) for one in (before, after))
    return f"still {old}" if before == after else f"was {old}, now {new}"


def _plots(result: TrafficTrends, stretches: Sequence[Stretch]) -> list[Plot]:
    if len(stretches) < 2:
        return []

    def wall_clock_s(place: int) -> float:
        """The axis is labelled in UTC."""
        offset = result.window.local(result.time_unix_s(place)).utcoffset()
        return result.time_unix_s(place) + (offset.total_seconds() if offset else 0)

    blamed = [one.causes[0] for one in result.shifts if one.is_fall and one.causes]
    marks = [
        Mark(_short_label(one), wall_clock_s(one.start), RED if one in blamed else GREY)
        for one in _chosen_marks(result, _MOST_DRAWN_MARKS)
    ]
    # Each is flat until the next begins, so that no line seems to fall before its mark.
    times = [wall_clock_s(place) for one in stretches for place in (one.start, one.end)]

    x = Axis(str(result.window.zone), time=True)
    plots = []
    for caption, label, is_share, lines in _PLOTS:
        series = [
            Series(legend, times, [one.values[name] for one in stretches for _ in range(2)], colour, marker="none")
            for (legend, name), colour in zip(lines.items(), (BLUE, ORANGE), strict=False)
        ]
        if known := [value for one in series for value in one.y if value is not None]:
            high = min(max(1.1 * max(known), 0.05), 1.02) if is_share else max(1.1 * max(known), 1)
            plots.append(
                Plot(caption, [Panel(x, Axis(label, -0.02 * high, high, percent=is_share), series, marks=marks)])
            )
    return plots
