"""How `rerankd search` prints a result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from rerankd_client import Report, Result

_MAX_WIDTH = 110
_INDENT = " " * 7
# Each column's heading and width, and the field of a hit that it shows.
_RANKS = (
    ("lexical", 9, "lexical_rank"),
    ("dense", 7, "dense_rank"),
    ("memory", 8, "memory_rank"),
    ("fused", 7, "first_stage_rank"),
    ("cheap", 7, "cheap_rank"),
)
_LOGITS = "{:>8}{:>8}"
_SIGNALS = (
    *("logit", "rank", "lexical", "dense", "given_score", "agreement"),
    *("memory", "repeat", "popularity", "spelling", "fields", "adapter"),
)

_DEGRADATIONS = {
    "budget-limited": "the budget is too short for the depth asked for, even when idle.",
    "load-shed": "the server was busy, so it scored fewer candidates.",
    "deadline-reached": "time ran out before all the planned candidates were scored.",
    "lexical-arm-failed": "the lexical arm failed or hung.",
    "dense-arm-skipped": "the server was too busy for the dense arm.",
    "dense-arm-failed": "the dense arm failed or hung.",
    "memory-arm-failed": "the memory failed or hung, so past queries had no say.",
    "lexical-arm-late": "there was no time to wait for the lexical arm.",
    "dense-arm-late": "there was no time to wait for the dense arm.",
    "memory-arm-late": "there was no time to wait for the memory.",
    "cheap-model-failed": "the cheap model scored nothing.",
    "strong-model-failed": "the strong model scored nothing.",
    "pair-failed": "some candidates got no score, and kept their positions.",
    "threshold-not-applied": "some hits are unscored, so --min-relevance did not apply to them.",
    "unknown": "the server gave a reason that this release does not know.",
}


def print_result(query: str, result: Result) -> None:
    """Print the hits, each with its ranks and logits, and then what ran."""
    console = Console()
    width = min(console.width, _MAX_WIDTH)
    console.print(Text.assemble("Query: ", (printable(query), "bold")), end="\n\n")
    for line in _table(result, width) if result.hits else [Text("No hits.")]:
        line.truncate(width, overflow="ellipsis")
        console.print(line)
    console.print()
    for line in _summary(result.report, len(result.hits)):
        console.print(line)
    if result.why:
        console.print()
        console.print(Text.assemble(("Why: ", "bold"), printable(result.why.sentence)), soft_wrap=True)


def _table(result: Result, width: int) -> Iterator[Text]:
    columns = [column for column in _RANKS if column[0] != "memory" or result.report.memory_version]
    headings = "".join(f"{heading:>{size}}" for heading, size, _ in columns)
    groups = f"  {' rank ':-^{len(headings) - 2}}  {' logit ':-^14}"
    headings += _LOGITS.format("cheap", "strong")
    id_width = max(8, width - len(_INDENT) - len(groups))
    yield Text(" " * (len(_INDENT) + id_width) + groups, "dim")
    yield Text(f"final  {'id':{id_width}}{headings}", "bold")
    for final_rank, hit in enumerate(result.hits, 1):
        name = Text(printable(hit.id), "cyan")
        name.truncate(id_width, overflow="ellipsis", pad=True)
        ranks = "".join(f"{getattr(hit, field) or '-':>{size}}" for _, size, field in columns)
        logits = ("-" if logit is None else f"{logit:.2f}" for logit in (hit.cheap_logit, hit.strong_logit))
        yield Text.assemble((f"{final_rank:5}  ", "bold"), name, ranks, _LOGITS.format(*logits))
        # A text may be megabytes long, and only its start is shown.
        path = [hit.title[:2000], *(hit.citation.headings if hit.citation else ())]
        title = printable(" > ".join(filter(None, path)))
        text = printable(hit.text[:2000])
        yield Text.assemble(_INDENT, title, (f" | {text}" if title and text else text, "dim"))
        if hit.citation and (where := hit.citation.url or (hit.citation.page and f"page {hit.citation.page}")):
            yield Text(_INDENT + printable(where), "blue")
        for other in hit.other_passages:
            yield Text(f"{_INDENT}passage {other.number}: {printable(other.text[:2000])}", "dim")
            if other.citation.url:
                yield Text(_INDENT + printable(other.citation.url), "blue")
        if hit.pinned:
            yield Text(f"{_INDENT}pinned by a rule", "magenta")
        if hit.contributions:
            yield from _explanation(hit.contributions, width)


def _explanation(contributions: Mapping[str, float], width: int) -> Iterator[Text]:
    """The key and its terms, in the same order for every hit, on as many lines as they need."""
    names = [name for name in _SIGNALS if name in contributions] + sorted(contributions.keys() - _SIGNALS)
    line = key = f"{_INDENT}key {sum(contributions.values()):z.2f} ="
    for name in names:
        term = f" {contributions[name]:+z.2f} {printable(name)}"
        if line != key and cell_len(line + term) > width:
            yield Text(line, "green")
            line = " " * len(key)
        line += term
    yield Text(line, "green")


def _summary(report: Report, hit_count: int) -> Iterator[Text]:
    ran = [f"{report.retrieved_count} retrieved"]
    for model, count, wanted in (
        ("cheap", report.cheap_count, report.target.cheap_k),
        ("strong", report.strong_count, report.target.strong_k),
    ):
        if count or wanted:
            ran.append(f"{count}{f' of {wanted}' if count < wanted else ''} {model}-scored")
    yield Text(f"Ran: {', '.join(ran)}, {hit_count} returned")

    times = report.timings
    stages = {
        "queue": times.queue_s,
        "first stage": times.first_stage_s,
        "cheap": times.cheap_s,
        "strong": times.strong_s,
    }
    spent = ", ".join(f"{name} {_ms(time_s)}" for name, time_s in stages.items() if time_s)
    yield Text(f"Time: {_ms(times.total_s)} ms of a {_ms(report.budget_s)} ms budget" + (spent and f" ({spent})"))

    notes = {
        "from the cache": report.cached_count,
        "cut to fit a model's window": report.truncated_count,
        "for further passages": report.further_passage_count,
    }
    if any(notes.values()):
        yield Text("Pairs: " + ", ".join(f"{count} {note}" for note, count in notes.items() if count))
    if report.request_id:
        variant = f", ranked by the {report.variant}" if report.variant else ""
        yield Text(f"Request: {printable(report.request_id)}{variant}")
    if report.respelled_query:
        yield Text(f"Respelled: {printable(report.respelled_query)} (--no-respell searches as typed)", "yellow")
    if report.synonyms:
        yield Text(f"Synonyms: {printable(', '.join(report.synonyms))}")
    if report.hidden_count:
        hidden = printable(", ".join(report.hidden_ids)) or f"{report.hidden_count} (--explain names them)"
        yield Text(f"Hidden by a rule: {hidden}", "magenta")
    for field in report.unknown_filter_fields:
        yield Text(f"No document has the field '{printable(field)}'. Check its spelling and its case.", "yellow")
    for warning in report.warnings:
        yield Text(f"Warning: {printable(warning)}", "yellow")
    for degradation in report.degradations:
        yield Text(f"Degraded: {_DEGRADATIONS[degradation]}", "yellow")


def _ms(time_s: float) -> str:
    return f"{time_s * 1000:.{1 if time_s < 0.01 else 0}f}"


def printable(text: str) -> str:
    """Return one line with nothing that a terminal would act on: no escapes, no changes of direction."""
    return "".join(filter(str.isprintable, " ".join(text.split())))
