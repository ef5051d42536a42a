"""`rerankd feedback`: tell a running server what was done with a reply's hits."""

from typing import Annotated, Literal

import typer

from rerankd.cli import connection


def feedback(
    request_id: Annotated[str, typer.Argument(help="The reply's request id, which `rerankd search` prints.")],
    ids: Annotated[list[str], typer.Argument(help="The hits' ids.")],
    action: Annotated[
        Literal["click", "helpful", "not-helpful", "conversion", "cited"],
        typer.Option(case_sensitive=False, help="What was done with them."),
    ] = "click",
    value: Annotated[float | None, typer.Option(help="What each was worth, such as a conversion's revenue.")] = None,
    target: connection.Targets = None,
    tls: connection.UseTls = False,
    tls_ca_file: connection.TlsCaFile = None,
    tls_cert_file: connection.TlsCertFile = None,
    tls_key_file: connection.TlsKeyFile = None,
    tls_server_name: connection.TlsServerName = None,
    api_key_file: connection.ApiKeyFile = None,
    timeout_s: Annotated[float, typer.Option(help="The gRPC deadline.")] = 30,
) -> None:
    """Tell a running server what a user did with the hits of a reply."""
    from rerankd.offline.reports.words import counted
    from rerankd_client import Event

    secured = connection.read_tls(tls, tls_ca_file, tls_cert_file, tls_key_file, tls_server_name)
    with connection.calling(target, secured, api_key_file) as client:
        client.feedback(request_id, [Event(one, action, value) for one in ids], timeout_s=timeout_s)
    print(f"Sent {counted(len(ids), 'event')}.")
