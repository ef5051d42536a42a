"""`rerankd search`: query a running server, and show each hit's journey through the stages."""

# The client is imported where it is used, so that other commands do not pay for loading gRPC.
from __future__ import annotations

import csv
import json
import re
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rerankd.cli import connection
from rerankd.cli.search_output import print_result
from rerankd.common.errors import InputError

if TYPE_CHECKING:
    from rerankd_client import Boost, Filter

__all__ = ["print_result", "search"]

# With no --timeout-s, how long past the budget to wait for a server that has hung.
_GRACE_S = 30

_CONDITION = re.compile(r"\s*([^<>=!\s][^<>=!]*?)\s*(>=|<=|==|=|>|<)\s*([^<>=\s].*?)\s*")
_BOUNDS = {">=": "gte", ">": "gt", "<=": "lte", "<": "lt"}
# Leading zeros mark a code, and more than 15 digits an id: both are text.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")

_BOOST_FORMS = "plan=pro:2, 'log(views):0.3' or 'decay(updated,30d):2'"
_BOOST = re.compile(r"(.+):\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?)\s*")
_LOG = re.compile(r"log\((.+)\)")
_DECAY = re.compile(r"decay\((.+),\s*([0-9]{1,8}(?:\.[0-9]+)?)\s*([smhdw])\s*\)")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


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
    boosts: Annotated[
        list[str] | None, typer.Option("--boost", metavar="BOOST", help=f"{_BOOST_FORMS}. Repeat to add boosts.")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show what each signal added to each hit's key.")] = False,
    retrieve_k: Annotated[int | None, typer.Option(help="How many candidates the first stage hands on.")] = None,
    cheap_k: Annotated[int | None, typer.Option(help="How many the cheap model scores.")] = None,
    strong_k: Annotated[int | None, typer.Option(help="How many the strong model scores.")] = None,
    top_n: Annotated[int | None, typer.Option(help="The most hits to return.")] = None,
    budget_ms: Annotated[float | None, typer.Option(help="The time allowed for the reply.")] = None,
    prior_weight: Annotated[
        float | None,
        typer.Option(help="Order by the logit and the first stage's rank alone, giving the rank this weight."),
    ] = None,
    mode: Annotated[
        Literal["cascade", "strong-only", "cheap-only", "first-stage"] | None,
        typer.Option(case_sensitive=False, metavar="MODE", help="cascade, strong-only, cheap-only or first-stage."),
    ] = None,
    arms: Annotated[str | None, typer.Option(help="Any of lexical, dense and memory, with commas between.")] = None,
    min_relevance: Annotated[float | None, typer.Option(help="Drop hits below this relevance, from 0 to 1.")] = None,
    max_context_tokens: Annotated[int | None, typer.Option(help="End the list before this many tokens.")] = None,
    bypass_cache: Annotated[bool, typer.Option("--bypass-cache", help="Score every pair afresh.")] = False,
    request_id: Annotated[str | None, typer.Option(help="A name for the request, repeated in the logs.")] = None,
    session_id: Annotated[str | None, typer.Option(help="A name for the user or the visit.")] = None,
    timeout_s: Annotated[
        float | None, typer.Option(help=f"The gRPC deadline. Default: --budget-ms plus {_GRACE_S} s.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")] = False,
) -> None:
    """Query a running server, and show each hit's journey through the stages.

    An option that is left out takes the server's configured value.
    """
    arm_names: Any = None if arms is None else [arm.strip() for arm in arms.lower().split(",")]
    secured = connection.read_tls(tls, tls_ca_file, tls_cert_file, tls_key_file, tls_server_name)
    with connection.calling(target, secured, api_key_file) as client:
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
            session_id=session_id,
            boosts=[boost for text in boosts or [] for boost in _parse_boost(text)],
            explain=explain or None,
            timeout_s=_GRACE_S + max(0, budget_ms or 0) / 1000 if timeout_s is None else timeout_s,
        )
    if as_json:
        print(json.dumps({"hits": [asdict(hit) for hit in result.hits], "report": asdict(result.report)}, indent=2))
    else:
        print_result(query, result)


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
            choices[field] = [reading for word in _words(value) for reading in _readings(word)]
    return {
        **{field: values[0] if len(values) == 1 else values for field, values in choices.items()},
        **{field: Range(**limits) for field, limits in bounds.items()},
    }


def _readings(word: str) -> list[str | float]:
    """A command line has no types, and the index may hold 2024 as a number or as text: match either."""
    if word.lower() in ("true", "false"):
        return [word, word.lower() == "true"]
    return [word, float(word)] if _NUMBER.fullmatch(word) else [word]


def _parse_boost(text: str) -> list[Boost]:
    from rerankd_client import Boost

    if parts := _BOOST.fullmatch(text):
        kind, weight = parts[1].strip(), float(parts[2])
        if log := _LOG.fullmatch(kind):
            return [Boost(log[1].strip(), weight, log=True)]
        if decay := _DECAY.fullmatch(kind):
            return [Boost(decay[1].strip(), weight, half_life=timedelta(**{_UNITS[decay[3]]: float(decay[2])}))]
        if (test := _CONDITION.fullmatch(kind)) and test[2] not in _BOUNDS:
            word, *others = _words(test[3])
            if others:
                raise InputError(
                    f"--boost {text!r} takes one value; repeat the flag, or put the value in double quotes"
                )
            return [Boost(test[1], weight, equals=reading) for reading in _readings(word)]
    raise InputError(f"--boost {text!r} must look like {_BOOST_FORMS}, with a half-life in s, m, h, d or w")


def _words(values: str) -> list[str]:
    return [word.strip() for word in next(csv.reader([values], skipinitialspace=True))]
