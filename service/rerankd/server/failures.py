"""The one table from errors to status codes."""

import logging
from dataclasses import dataclass

from grpc import StatusCode

from rerankd.common.errors import (
    ExhaustedError,
    ForbiddenError,
    InputError,
    LateError,
    NotConfiguredError,
    NotFoundError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)

log = logging.getLogger(__name__)

_CODES: dict[type[Exception], StatusCode] = {
    InputError: StatusCode.INVALID_ARGUMENT,
    ForbiddenError: StatusCode.PERMISSION_DENIED,
    NotFoundError: StatusCode.NOT_FOUND,
    LateError: StatusCode.DEADLINE_EXCEEDED,
    NotConfiguredError: StatusCode.FAILED_PRECONDITION,
    ExhaustedError: StatusCode.RESOURCE_EXHAUSTED,
    UnauthenticatedError: StatusCode.UNAUTHENTICATED,
    UnavailableError: StatusCode.UNAVAILABLE,
}


@dataclass(frozen=True)
class Failure:
    code: StatusCode
    message: str
    retry_after_s: float | None = None
    too_large: bool = False


def code_of(error: Exception) -> StatusCode:
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), StatusCode.INTERNAL)


def failure(error: Exception, request_id: str) -> Failure:
    """An unexpected error's text may hold anything, so it goes to the log and the caller gets only the id."""
    if isinstance(error, ExhaustedError):
        message = f"{error}; retry in {error.retry_after_s * 1000:.0f} ms"
        return Failure(_CODES[ExhaustedError], message, error.retry_after_s)
    if (code := code_of(error)) is not StatusCode.INTERNAL:
        return Failure(code, str(error), too_large=isinstance(error, TooLargeError))
    log.error("request %r failed", request_id, exc_info=error)
    return Failure(StatusCode.INTERNAL, f"internal error; the server's log has it under request id {request_id}")
