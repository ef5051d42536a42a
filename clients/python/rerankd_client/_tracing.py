"""The W3C headers that put the server's spans in the caller's trace."""

import re

try:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    _PROPAGATOR: "TraceContextTextMapPropagator | None" = TraceContextTextMapPropagator()
except ImportError:
    _PROPAGATOR = None

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]*)?")


def trace_headers(traceparent: str | None) -> tuple[tuple[str, str], ...]:
    """The one given, or else OpenTelemetry's current span."""
    # It often comes straight from an end user's request, so a malformed one is dropped and fails no call.
    if traceparent and _TRACEPARENT.fullmatch(traceparent):
        return (("traceparent", traceparent),)
    headers: dict[str, str] = {}
    if _PROPAGATOR:
        _PROPAGATOR.inject(headers)
    return tuple(headers.items())
