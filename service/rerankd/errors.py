"""The errors whose text is meant for the user. Anything else is a bug, and its text stays in the log."""


class RerankdError(Exception):
    """A failure with a one-line message that names the cause."""


class InputError(RerankdError):
    """A request, a file or a setting is wrong."""


class ModelError(RerankdError):
    """A model is missing or cannot do the job asked of it."""


class BadIndexError(RerankdError):
    """An index is missing, damaged, or not one that this release can serve."""


class NotConfiguredError(RerankdError):
    """The request needs something that this server was started without."""


class UnavailableError(RerankdError):
    """This server cannot answer now, but another replica or a later try may."""


class OverloadedError(RerankdError):
    """Even first-stage order would be late."""

    def __init__(self, message: str, retry_after_s: float) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s
