"""`rerankd search`: query a running server, and show each hit's journey through the stages."""

# The client is imported where it is used, so that other commands do not pay for loading gRPC.
from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.console import Console
from rich.text import Text

from rerankd.cli import connection
from rerankd.common.advice import advice
from rerankd.common.errors import InputError, RerankdError

if TYPE_CHECKING:
    from rerankd_client import Filter, Hit, Report, Result

# With no --timeout-s, how long past the budget to wait for a server that has hung.
_GRACE_S = 30
_MAX_WIDTH = 110
_INDENT = " " * 7
_JOURNEY = "{:>9}{:>7}{:>7}{:>7}{:>8}{:>8}"
_JOURNEY_GROUPS = f"  {' rank ':-^28}  {' logit ':-^14}"

_CONDITION = re.compile(r"\s*([^<>=!\s][^<>=!]*?)\s*(>=|<=|==|=|>|<)\s*([^<>=\s].*?)\s*")
_BOUNDS = {">=": "gte", ">": "gt", "<=": "lte", "<": "lt"}
# Leading zeros mark a code, and more than 15 digits an id: both are text.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")

_DEGRADATIONS = {
    "budget-limited": "the budget is too short for the depth asked for, even when idle.",
    "load-shed": "the server was busy, so it scored fewer candidates.",
    "deadline-reached": "time ran out before all the planned candidates were scored.",
    "lexical-arm-failed": "the lexical arm failed or was late.",
    "dense-arm-skipped": "the server was too busy for the dense arm.",
    "dense-arm-failed": "the dense arm failed or was late.",
    "cheap-model-failed": "the cheap model scored nothing.",
    "strong-model-failed": "the strong model scored nothing.",
    "pair-failed": "some candidates got no score, and kept their positions.",
    "threshold-not-applied": "some hits are unscored, so --min-relevance did not apply to them.",
    "unknown": "the server gave a reason that this release does not know.",
}


def search(
    query: Annotated[str, typer.Argument(help="What to search for.")],
    target: connection.Targets = None,
    tls: connection.UseTls = False,
    tls_ca_file: connection.TlsCaFile = None,
    tls_cert_file: connection.TlsCertFile = None,
    tls_key_file: connection.TlsKeyFile = None,
    tls_server_name: connection.TlsServerName = None,
    api_key_file: connection.ApiKeyFile = None,
    filters: Annotated[
        list[str] | None,
        typer.Option("--filter", metavar="TEST", help="plan=pro, plan=pro,team or 'year>=2024'. Repeat to add tests."),
    ] = None,
    retrieve_k: Annotated[int | None, typer.Option(help="How many candidates the first stage hands on.")] = None,
    cheap_k: Annotated[int | None, typer.Option(help="How many the cheap model scores.")] = None,
    strong_k: Annotated[int | None, typer.Option(help="How many the strong model scores.")] = None,
    top_n: Annotated[int | None, typer.Option(help="The most hits to return.")] = None,
    budget_ms: Annotated[float | None, typer.Option(help="The time allowed for the reply.")] = None,
    prior_weight: Annotated[float | None, typer.Option(help="How much the first stage's rank counts.")] = None,
    mode: Annotated[
        Literal["cascade", "strong-only", "cheap-only", "first-stage"] | None,
        typer.Option(case_sensitive=False, metavar="MODE", help="cascade, strong-only, cheap-only or first-stage."),
    ] = None,
    arms: Annotated[str | None, typer.Option(help="lexical, dense or lexical,dense.")] = None,
    min_relevance: Annotated[float | None, typer.Option(help="Drop hits below this relevance, from 0 to 1.")] = None,
    max_context_tokens: Annotated[int | None, typer.Option(help="End the list before this many tokens.")] = None,
    bypass_cache: Annotated[bool, typer.Option("--bypass-cache", help="Score every pair afresh.")] = False,
    request_id: Annotated[str | None, typer.Option(help="A name for the request, repeated in the logs.")] = None,
    timeout_s: Annotated[
        float | None, typer.Option(help=f"The gRPC deadline. Default: --budget-ms plus {_GRACE_S} s.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")] = False,
) -> None:
    """Query a running server, and show each hit's journey through the stages.

    An option that is left out takes the server's configured value.
    """
    import rerankd_client

    arm_names: Any = None if arms is None else [arm.strip() for arm in arms.lower().split(",")]
    targets, api_key = connection.join_targets(target), connection.read_api_key(api_key_file)
    secured = connection.read_tls(tls, tls_ca_file, tls_cert_file, tls_key_file, tls_server_name)
    try:
        with rerankd_client.Client(targets, tls=secured, api_key=api_key) as client:
            result = client.search(
                query,
                filter=_parse_filter(filters or []),
                retrieve_k=retrieve_k,
                cheap_k=cheap_k,
                strong_k=strong_k,
                top_n=top_n,
                budget_ms=budget_ms,
                prior_weight=prior_weight,
                mode=mode,
                arms=arm_names,
                min_relevance=min_relevance,
                max_context_tokens=max_context_tokens,
                bypass_cache=bypass_cache or None,
                request_id=request_id,
                timeout_s=_GRACE_S + max(0, budget_ms or 0) / 1000 if timeout_s is None else timeout_s,
            )
    except ValueError as error:
        raise InputError(str(error)) from error
    except rerankd_client.RerankdError as error:
        raise RerankdError(_printable(_explain(error.code.name, error.message, targets))) from error
    if as_json:
        print(json.dumps({"hits": [asdict(hit) for hit in result.hits], "report": asdict(result.report)}, indent=2))
    else:
        print_result(query, result)


def _explain(code: str, message: str, target: str) -> str:
    if code == "DEADLINE_EXCEEDED":
        return f"{target} did not answer in time; raise --timeout-s, or check --target"
    return advice(code, message, target)


def _parse_filter(conditions: list[str]) -> Filter:
    from rerankd_client import Range

    choices: dict[str, list[str | float]] = {}
    bounds: dict[str, dict[str, str | float]] = {}
    for condition in conditions:
        if not (parts := _CONDITION.fullmatch(condition)):
            raise InputError(f"--filter {condition!r} must look like plan=pro, plan=pro,team or 'year>=2024'")
        field, operator, value = parts.groups()
        bound = _BOUNDS.get(operator)
        if field in choices or (field in bounds and (bound is None or bound in bounds[field])):
            raise InputError(f"--filter tests {field!r} twice; give its values as one list, or each bound once")
        if bound:
            bounds.setdefault(field, {})[bound] = float(value) if _NUMBER.fullmatch(value) else value.strip('"')
        else:
            words = next(csv.reader([value], skipinitialspace=True))
            choices[field] = [reading for word in words for reading in _readings(word.strip())]
    return {
        **{field: values[0] if len(values) == 1 else values for field, values in choices.items()},
        **{field: Range(**limits) for field, limits in bounds.items()},
    }


def _readings(word: str) -> list[str | float]:
    """A command line has no types, and the index may hold 2024 as a number or as text: match either."""
    if word.lower() in ("true", "false"):
        return [word, word.lower() == "true"]
    return [word, float(word)] if _NUMBER.fullmatch(word) else [word]


def print_result(query: str, result: Result) -> None:
    """Print the hits, each with its ranks and logits, and then what ran."""
    console = Console()
    width = min(console.width, _MAX_WIDTH)
    console.print(Text.assemble("Query: ", (_printable(query), "bold")), end="\n\n")
    for line in _table(result.hits, width) if result.hits else [Text("No hits.")]:
        line.truncate(width, overflow="ellipsis")
        console.print(line)
    console.print()
    for line in _summary(result.report, len(result.hits)):
        console.print(line)


def _table(hits: tuple[Hit, ...], width: int) -> Iterator[Text]:
    id_width = max(8, width - len(_INDENT) - len(_JOURNEY_GROUPS))
    headings = _JOURNEY.format("lexical", "dense", "fused", "cheap", "cheap", "strong")
    yield Text(" " * (len(_INDENT) + id_width) + _JOURNEY_GROUPS, "dim")
    yield Text(f"final  {'id':{id_width}}{headings}", "bold")
    for final_rank, hit in enumerate(hits, 1):
        name = Text(_printable(hit.id), "cyan")
        name.truncate(id_width, overflow="ellipsis", pad=True)
        ranks = (hit.lexical_rank, hit.dense_rank, hit.first_stage_rank, hit.cheap_rank)
        journey = _JOURNEY.format(
            *(rank or "-" for rank in ranks),
            *("-" if logit is None else f"{logit:.2f}" for logit in (hit.cheap_logit, hit.strong_logit)),
        )
        yield Text.assemble((f"{final_rank:5}  ", "bold"), name, journey)
        # A text may be megabytes long, and only its start is shown.
        title, text = _printable(hit.title[:2000]), _printable(hit.text[:2000])
        yield Text.assemble(_INDENT, title, (f" | {text}" if title and text else text, "dim"))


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

    notes = {"from the cache": report.cached_count, "cut to fit a model's window": report.truncated_count}
    if any(notes.values()):
        yield Text("Pairs: " + ", ".join(f"{count} {note}" for note, count in notes.items() if count))
    for degradation in report.degradations:
        yield Text(f"Degraded: {_DEGRADATIONS[degradation]}", "yellow")


def _ms(time_s: float) -> str:
    return f"{time_s * 1000:.{1 if time_s < 0.01 else 0}f}"


def _printable(text: str) -> str:
    """Return one line with nothing that a terminal would act on: no escapes, no changes of direction."""
    return "".join(filter(str.isprintable, " ".join(text.split())))
