"""The errors whose text is meant for the user. Anything else is a bug, and its text stays in the log."""

from enum import StrEnum


class RerankdError(Exception):
    """A failure with a one-line message that names the cause."""


class InputError(RerankdError):
    """A request, a file or a setting is wrong."""


class TooLargeError(InputError):
    """A request has more bytes than the server takes."""


class ModelError(RerankdError):
    """A model is missing or cannot do the job asked of it."""


class BadIndexError(RerankdError):
    """An index is missing, damaged, or not one that this release can serve."""


class BadMemoryError(RerankdError):
    """A memory is missing, damaged, or not one that this server can use."""


class NotConfiguredError(RerankdError):
    """The request needs something that this server was started without."""


class UnauthenticatedError(RerankdError):
    """The caller sent no key or client certificate, or a wrong one."""


class ForbiddenError(RerankdError):
    """The caller's key does not allow this."""


class NotFoundError(RerankdError):
    """The server has no collection of that name."""


class UnavailableError(RerankdError):
    """This server cannot answer now, but another replica or a later try may."""


class LateError(RerankdError):
    """There was no answer within the budget, and load on this server is not the cause."""


class ExhaustedError(RerankdError):
    """A limit on load was reached, and a later try may succeed."""

    def __init__(self, message: str, retry_after_s: float = 0.25) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class Refusal(StrEnum):
    REQUESTS_IN_FLIGHT = "requests-in-flight"
    BYTES_IN_FLIGHT = "bytes-in-flight"
    EVENT_LOOP_LAG = "event-loop-lag"
    FIRST_STAGE_QUEUE = "first-stage-queue"
    FIRST_STAGE_LATE = "first-stage-late"
    BACKEND_QUEUE = "backend-queue"


class OverloadedError(ExhaustedError):
    """Even first-stage order would be late."""

    def __init__(self, message: str, reason: Refusal, retry_after_s: float = 0.25) -> None:
        super().__init__(message, retry_after_s)
        self.reason = reason
