"""Whom the client trusts, and what it shows in return."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import grpc


@dataclass(frozen=True, kw_only=True)
class Tls:
    """PEM files. Without `ca_file`, the public authorities are trusted; `cert_file` and `key_file` are for mutual TLS.

    `server_name` is the name to expect in the server's certificate, where it is not the target's.
    """

    ca_file: str | Path | None = None
    cert_file: str | Path | None = None
    key_file: str | Path | None = None
    server_name: str | None = None


def read_credentials(tls: Tls) -> grpc.ChannelCredentials:
    """The ssl module reads the files first, since gRPC would report a bad one only as a failure to connect."""
    if (tls.cert_file is None) != (tls.key_file is None):
        raise ValueError("mutual TLS needs both a certificate file and its key file")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    ca = cert = key = None
    if tls.ca_file is not None:
        with _reading(f"the TLS CA file {tls.ca_file}", "a certificate"):
            ca = Path(tls.ca_file).read_bytes()
            context.load_verify_locations(tls.ca_file)
    if tls.cert_file is not None and tls.key_file is not None:
        with _reading(f"the TLS certificate file {tls.cert_file}", "a certificate"):
            cert = Path(tls.cert_file).read_bytes()
            context.load_verify_locations(tls.cert_file)
        # The path is left out, in case the key itself was given in its place.
        with _reading("the TLS key file", f"the private key of {tls.cert_file}"):
            key = Path(tls.key_file).read_bytes()
            context.load_cert_chain(tls.cert_file, tls.key_file, password=_refuse_password)
    return grpc.ssl_channel_credentials(ca, key, cert)


@contextmanager
def _reading(file: str, expected: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:
        raise ValueError(f"{file} must hold {expected}, as PEM") from None
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None


def _refuse_password() -> NoReturn:
    raise ValueError("the TLS key file is encrypted; give a key with no passphrase")
