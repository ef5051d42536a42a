"""The flags that say which servers to call and how, shared by the commands that call one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rerankd.cli.search_output import printable
from rerankd.common.advice import advice
from rerankd.common.errors import InputError, RerankdError

if TYPE_CHECKING:
    from rerankd_client import Client, Tls

_KEY_VARIABLE = "RERANKD_API_KEY"


def _option(name: str, help: str, metavar: str | None = "FILE", **settings: Any) -> Any:
    return typer.Option(name, help=help, metavar=metavar, rich_help_panel="Connection", **settings)


Targets = Annotated[
    list[str] | None,
    _option(
        "--target", "A server. Repeat it, or use commas, for several.", "HOST:PORT", show_default="127.0.0.1:50051"
    ),
]
UseTls = Annotated[bool, _option("--tls", "Use TLS. Each flag below that starts with --tls implies it.", None)]
TlsCaFile = Annotated[Path | None, _option("--tls-ca-file", "The authority to trust. Default: the public ones.")]
TlsCertFile = Annotated[Path | None, _option("--tls-cert-file", "This client's certificate, for mutual TLS.")]
TlsKeyFile = Annotated[Path | None, _option("--tls-key-file", "That certificate's private key.")]
TlsServerName = Annotated[
    str | None, _option("--tls-server-name", "The name in the server's certificate, if not the target's.", "NAME")
]
CollectionName = Annotated[str | None, _option("--collection", "One of the server's, if not its default.", "NAME")]
# No flag takes the key itself, which the list of processes would show.
ApiKeyFile = Annotated[Path | None, _option("--api-key-file", f"Holds the API key. Default: ${_KEY_VARIABLE}.")]


def join_targets(targets: list[str] | None) -> str:
    from rerankd_client import DEFAULT_TARGET

    return ",".join(targets or [DEFAULT_TARGET])


@contextmanager
def calling(targets: list[str] | None, tls: Tls | None, api_key_file: Path | None) -> Iterator[Client]:
    """A client whose failures come out as one line of advice."""
    import rerankd_client

    joined = join_targets(targets)
    try:
        with rerankd_client.Client(joined, tls=tls, api_key=read_api_key(api_key_file)) as client:
            yield client
    except ValueError as error:
        raise InputError(str(error)) from error
    except rerankd_client.RerankdError as error:
        if error.code.name == "DEADLINE_EXCEEDED" and "budget" not in error.message:
            raise RerankdError(f"{joined} did not answer in time; raise --timeout-s, or check --target") from error
        raise RerankdError(printable(advice(error.code.name, error.message, joined))) from error


def read_tls(
    use_tls: bool, ca_file: Path | None, cert_file: Path | None, key_file: Path | None, server_name: str | None
) -> Tls | None:
    from rerankd_client import Tls

    tls = Tls(ca_file=ca_file, cert_file=cert_file, key_file=key_file, server_name=server_name)
    return tls if use_tls or tls != Tls() else None


def read_api_key(file: Path | None) -> str | None:
    """The file's first key, so that a server's own `api_keys_file` will do."""
    if file is None:
        return os.environ.get(_KEY_VARIABLE) or None
    try:
        lines = map(str.strip, file.read_text("utf-8-sig", errors="replace").splitlines())
    except OSError as error:
        # The path is left out, in case a key was given in its place.
        raise InputError(f"cannot read --api-key-file: {error.strerror}") from None
    if not (key := next((line for line in lines if line and not line.startswith("#")), None)):
        raise InputError(f"--api-key-file {file} holds no key")
    return key
