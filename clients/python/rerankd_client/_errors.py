"""The one error that a failed call raises."""

from collections.abc import Iterable
from typing import Any

import grpc

_PUSHBACK_KEY = "grpc-retry-pushback-ms"


class RerankdError(Exception):
    """A call failed. `retry_after_s` is how long the server asked the caller to wait, if it did."""

    def __init__(self, code: grpc.StatusCode, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(code, message, retry_after_s)
        self.code = code
        self.message = message
        self.retry_after_s = retry_after_s

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


def translated(error: grpc.RpcError) -> RerankdError:
    return RerankdError(error.code(), error.details() or "", _retry_after_s(error.trailing_metadata()))


def _retry_after_s(trailers: Iterable[Any] | None) -> float | None:
    for key, value in trailers or ():
        # In gRPC a negative pushback means "do not retry", which is no time to wait for.
        if key == _PUSHBACK_KEY and value.isdigit():
            return int(value) / 1000
    return None
