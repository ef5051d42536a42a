"""Where the servers are, and how to open a channel to each."""

import re
from collections.abc import Sequence
from typing import Any

import grpc

from rerankd_client._tls import Tls, read_credentials

_KEY = re.compile(r"[!-~]+")
_OPTIONS = {
    # Sizes are left to the server, whose refusal names its limit. A reply may be as large as the documents sent.
    "grpc.max_send_message_length": -1,
    "grpc.max_receive_message_length": -1,
    # Over all the addresses of one DNS name.
    "grpc.lb_policy_name": "round_robin",
    # By default a replica that is back could be left unused for two minutes, or 30 s if it has a new address.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2000,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
}


class Connection:
    """Checks its arguments and reads the TLS files at once, and connects to nothing."""

    def __init__(self, target: str | Sequence[str], tls: Tls | None = None, api_key: str | None = None) -> None:
        self.targets = _targets(target)
        self.headers = () if api_key is None else (("authorization", f"Bearer {_checked(api_key)}"),)
        if not isinstance(tls, Tls | None):
            raise TypeError("tls must be a Tls, such as Tls() to trust the public authorities")
        self._credentials = read_credentials(tls) if tls else None
        self.options: dict[str, Any] = dict(_OPTIONS)
        if tls and tls.server_name:
            self.options["grpc.ssl_target_name_override"] = tls.server_name

    def channels(self) -> list[grpc.Channel]:
        return self._open(grpc, self.options)

    def aio_channels(self, overrides: dict[str, Any] | None = None) -> list[grpc.aio.Channel]:
        return self._open(grpc.aio, self.options | (overrides or {}))

    def _open(self, api: Any, options: dict[str, Any]) -> list[Any]:
        if self._credentials is None:
            return [api.insecure_channel(target, list(options.items())) for target in self.targets]
        return [api.secure_channel(target, self._credentials, list(options.items())) for target in self.targets]


def _targets(given: str | Sequence[str]) -> tuple[str, ...]:
    targets: list[str] = []
    for text in [given] if isinstance(given, str) else given:
        if not isinstance(text, str):
            raise TypeError(f"a target must be a string such as 'host:50051', not {type(text).__name__}")
        # In these forms of gRPC's, a comma is part of one target.
        targets += [text] if text.startswith(("ipv4:", "ipv6:", "unix:")) else map(str.strip, text.split(","))
    for target in targets:
        if target.lower().startswith(("http://", "https://", "grpc://", "grpcs://")):
            raise ValueError(f"the target {target!r} must be HOST:PORT, with no scheme")
    if not any(targets):
        raise ValueError("no target was given; name a server as HOST:PORT")
    return tuple(dict.fromkeys(filter(None, targets)))


def _checked(api_key: str) -> str:
    # A key that was read from a file usually ends in a line break.
    if not _KEY.fullmatch(key := api_key.strip()):
        raise ValueError("an API key must be printable ASCII with no spaces, and not empty")
    return key
