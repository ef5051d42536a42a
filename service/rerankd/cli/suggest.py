"""`rerankd suggest`: ask a running server which documents past users found useful for a query."""

import json
import sys
from typing import Annotated

import typer

from rerankd.cli import connection
from rerankd.cli.search_output import printable


def suggest(
    query: Annotated[str, typer.Argument(help="What the user is searching for.")],
    count: Annotated[int | None, typer.Option(help="The most ids to return. Default: 10.")] = None,
    budget_ms: Annotated[float | None, typer.Option(help="The time allowed for the reply.")] = None,
    request_id: Annotated[str | None, typer.Option(help="A name for the request, repeated in the logs.")] = None,
    session_id: Annotated[str | None, typer.Option(help="A name for the user or the visit.")] = None,
    collection: connection.CollectionName = None,
    target: connection.Targets = None,
    tls: connection.UseTls = False,
    tls_ca_file: connection.TlsCaFile = None,
    tls_cert_file: connection.TlsCertFile = None,
    tls_key_file: connection.TlsKeyFile = None,
    tls_server_name: connection.TlsServerName = None,
    api_key_file: connection.ApiKeyFile = None,
    timeout_s: Annotated[float, typer.Option(help="The gRPC deadline.")] = 30,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole reply as JSON.")] = False,
) -> None:
    """Print the ids that past users found useful for a query, one to a line, best first."""
    secured = connection.read_tls(tls, tls_ca_file, tls_cert_file, tls_key_file, tls_server_name)
    with connection.calling(target, secured, api_key_file) as client:
        found = client.suggest(
            query,
            count=count,
            budget_ms=budget_ms,
            request_id=request_id,
            session_id=session_id,
            collection=collection,
            timeout_s=timeout_s,
        )
    if as_json:
        names = ("ids", "request_id", "memory_version", "variant")
        print(json.dumps({name: getattr(found, name) for name in names}, indent=2))
    elif found.ids:
        print(*map(printable, found.ids), sep="\n")
    elif found.memory_version:
        print("The memory has no ids for this query.", file=sys.stderr)
    else:
        print("The server has no memory, or its config gives it no say. `rerankd learn` makes one.", file=sys.stderr)
