"""One call, as telemetry sees it."""

import random
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from opentelemetry.trace import INVALID_SPAN, Span, format_trace_id

from rerankd.common.errors import OverloadedError, Refusal

if TYPE_CHECKING:  # logging is set up before the models' libraries are imported
    from rerankd.pipeline.outcome import Outcome
    from rerankd.pipeline.suggesting import Suggestions

Method = Literal["search", "rerank", "suggest"]


def new_request_id() -> str:
    return f"{random.getrandbits(64):016x}"


@dataclass(slots=True)
class HttpExchange:
    scheme: str
    # No route has a variable part, so this is also the path.
    route: str
    # None if the caller left before a reply.
    status: int | None = None


@dataclass(slots=True)
class Call:
    """A transport fills in the request id, and then either the outcome or the code and error."""

    method: Method
    request_id: str
    arrived: float  # by time.monotonic, as is `ended`
    ended: float = 0.0
    # Empty until it is known to be one of the server's.
    collection: str = ""
    # None for a gRPC call.
    http: HttpExchange | None = None
    # The name of a gRPC status, on either port.
    code: str = "OK"
    error: BaseException | None = None
    # All that is kept of the error once the call has ended.
    refusal: Refusal | None = None
    outcome: "Outcome | None" = None
    # A Suggest has these in place of an outcome.
    suggestions: "Suggestions | None" = None
    # Put off until a line of the log needs the trace id, or the call has ended.
    start_span: Callable[[], Span] | None = None
    _span: Span = INVALID_SPAN

    def end(self) -> None:
        self.ended = time.monotonic()
        if isinstance(self.error, OverloadedError):
            self.refusal = self.error.reason
        # The frames of its causes hold the request.
        self.error = None

    @property
    def span(self) -> Span:
        """The call's own if it is traced, and otherwise the caller's, if it sent one."""
        if start := self.start_span:
            # First, since starting it may log a line, which asks for the trace id.
            self.start_span = None
            self._span = start()
        return self._span

    @property
    def duration_s(self) -> float:
        return self.ended - self.arrived

    @property
    def trace_id(self) -> str | None:
        context = self.span.get_span_context()
        return format_trace_id(context.trace_id) if context.is_valid else None


@dataclass(slots=True)
class WriteCall:
    method: Literal["upsert", "delete"]
    arrived: float  # by time.monotonic
    collection: str = ""
    document_count: int = 0
    code: str = "CANCELLED"


current_call: ContextVar[Call | None] = ContextVar("current_call", default=None)
