"""`rerankd search`: query a running server, and show each hit's journey through the stages."""

import json
from dataclasses import asdict
from typing import Annotated, Any, Literal

import typer

from rerankd.cli import connection
from rerankd.cli.search_output import print_result
from rerankd.cli.search_terms import BOOST_FORMS, FILTER_FORMS, parse_boost, parse_filter
from rerankd.common.errors import InputError

# With no --timeout-s, how long past the budget to wait for a server that has hung.
_GRACE_S = 30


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
        typer.Option("--filter", metavar="TEST", help=f"{FILTER_FORMS}. Repeat to add tests."),
    ] = None,
    any_filters: Annotated[
        list[str] | None, typer.Option("--any-filter", metavar="TEST", help="Repeat it: one of these tests must hold.")
    ] = None,
    ids: Annotated[list[str] | None, typer.Option("--id", help="Search only this document. Repeatable.")] = None,
    boosts: Annotated[
        list[str] | None, typer.Option("--boost", metavar="BOOST", help=f"{BOOST_FORMS}. Repeat to add boosts.")
    ] = None,
    read_fields: Annotated[
        list[str] | None,
        typer.Option(
            "--read-field", metavar="FIELD", help="A field of the metadata for the models to read. Repeatable."
        ),
    ] = None,
    respell: Annotated[
        bool | None, typer.Option("--respell/--no-respell", help="Correct misspelt words, or search as typed.")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show what each signal added to each hit's key.")] = False,
    why: Annotated[
        str | None, typer.Option(metavar="ID", help="Say where this document was lost, and what would change that.")
    ] = None,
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
    max_context_tokens: Annotated[int | None, typer.Option(help="Fill this many tokens with passages.")] = None,
    scored_passages: Annotated[int | None, typer.Option(help="How many of a document's passages to score.")] = None,
    returned_passages: Annotated[
        int | None, typer.Option(help="How many of each hit's best passages to return.")
    ] = None,
    neighbours: Annotated[int | None, typer.Option(help="Also return this many passages on each side.")] = None,
    offset: Annotated[int | None, typer.Option(help="Skip this many hits, for a later page.")] = None,
    collapse: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Keep only the best hit with each value.")
    ] = None,
    collection: connection.CollectionName = None,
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
            filter=parse_filter(filters or [], any_filters or [], ids or []),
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
            scored_passages=scored_passages,
            returned_passages=returned_passages,
            neighbours=neighbours,
            offset=offset,
            collapse=collapse,
            collection=collection,
            bypass_cache=bypass_cache or None,
            request_id=request_id,
            session_id=session_id,
            boosts=[boost for text in boosts or [] for boost in parse_boost(text)],
            read_fields=read_fields,
            respell=respell,
            explain=explain or None,
            why=why,
            timeout_s=_GRACE_S + max(0, budget_ms or 0) / 1000 if timeout_s is None else timeout_s,
        )
    if why is not None and result.why is None:
        raise InputError("--why needs a newer server than this one")
    if as_json:
        reply = {"hits": [asdict(hit) for hit in result.hits], "report": asdict(result.report)}
        print(json.dumps(reply | ({"why": asdict(result.why)} if result.why else {}), indent=2))
    else:
        print_result(query, result)
