"""OpenTelemetry spans. Stages are not timed again: their spans are made afterwards, from the outcome."""

import os
import random
import threading
import time
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, cast

from opentelemetry import trace
from opentelemetry.trace import Span, SpanContext, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue

from rerankd.common.errors import InputError
from rerankd.common.version import VERSION
from rerankd.pipeline.outcome import Outcome
from rerankd.ranking.fusion import ArmName
from rerankd.telemetry.call import Call

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

SERVICE = "rerankd.v1.SearchService"
_EXPORTERS = {"grpc": "grpc", "http/protobuf": "http"}
# The rest are the caller's doing.
_ERROR_CODES = {"DEADLINE_EXCEEDED", "INTERNAL", "RESOURCE_EXHAUSTED", "UNAVAILABLE"}
_CLOSE_S = 2.0
_ARMS = frozenset(ArmName)
# Not the global propagator, which fails on import if a cluster's OTEL_PROPAGATORS names one that is not installed.
_W3C = TraceContextTextMapPropagator()


class Tracing:
    """Without an exporter a call still takes its caller's trace id, for logs, exemplars and records."""

    def __init__(self) -> None:
        self._provider: TracerProvider | None = None
        self._processor: SpanProcessor | None = None
        if exporting := _provider_from_environment():
            self._provider, self._processor = exporting
        self._tracer = self._provider.get_tracer("rerankd", VERSION) if self._provider else None

    def start(self, call: Call, headers: Mapping[str, str]) -> None:
        if self._tracer or "traceparent" in headers:
            call.start_span = partial(self._span_of, call, call.arrived, headers)

    def _span_of(self, call: Call, start: float, headers: Mapping[str, str]) -> Span:
        callers = _W3C.extract(headers)
        if self._tracer is None:
            return trace.get_current_span(callers)
        name = f"POST {call.http.route}" if call.http else f"{SERVICE}/{call.method.title()}"
        start_ns = _clock_offset_ns() + round(start * 1e9)
        return self._tracer.start_span(name, callers, SpanKind.SERVER, _request_attributes(call), start_time=start_ns)

    def finish(self, call: Call) -> None:
        if not (self._tracer and call.span.is_recording()):
            return
        offset_ns = _clock_offset_ns()
        call.span.set_attributes(_call_attributes(call))
        if error_type := _error_type(call):
            call.span.set_attribute("error.type", error_type)
            call.span.set_status(StatusCode.ERROR, call.code)
        if call.outcome:
            self._send_stages(call.outcome, cast("ReadableSpan", call.span), offset_ns)
        call.span.end(offset_ns + round(call.ended * 1e9))

    def _send_stages(self, outcome: Outcome, call: "ReadableSpan", offset_ns: int) -> None:
        """They have ended, and follow their call's sampling, so they skip the tracer and most of a span's cost."""
        from opentelemetry.sdk.trace import ReadableSpan

        own = call.context
        assert self._processor and own
        contexts: dict[str, SpanContext] = {}
        for stage, timed in outcome.stages.items():
            span_id = random.getrandbits(64) or 1
            contexts[stage] = SpanContext(own.trace_id, span_id, False, own.trace_flags, own.trace_state)
            span = ReadableSpan(
                f"rerankd.{stage}",
                contexts[stage],
                parent=contexts["first_stage"] if stage in _ARMS else own,
                resource=call.resource,
                attributes=_stage_attributes(outcome, stage),
                start_time=offset_ns + round(timed.start * 1e9),
                end_time=offset_ns + round(timed.end * 1e9),
                instrumentation_scope=call.instrumentation_scope,
            )
            self._processor.on_end(span)

    def close(self) -> None:
        """A dead collector would hold the last export for as long as its retries last."""
        if self._provider:
            closing = threading.Thread(target=self._provider.shutdown, name="last-spans", daemon=True)
            closing.start()
            closing.join(_CLOSE_S)


def _provider_from_environment() -> "tuple[TracerProvider, SpanProcessor] | None":
    """Spans are exported only if asked for, by an endpoint or by OTEL_TRACES_EXPORTER."""

    def setting(name: str) -> str:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")

    exporter = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or ("otlp" if setting("ENDPOINT") else "none")
    if exporter == "none" or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    if exporter != "otlp":
        raise InputError(f"OTEL_TRACES_EXPORTER must be otlp or none, not {exporter!r}")
    protocol = setting("PROTOCOL").strip().lower() or "grpc"
    if protocol not in _EXPORTERS:
        raise InputError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be {' or '.join(_EXPORTERS)}, not {protocol!r}")
    try:
        return _provider(protocol)
    except Exception as error:  # the SDK's complaints about its variables share no narrower type
        raise InputError(f"tracing cannot start with these OTEL_* variables: {error}") from error


def _provider(protocol: str) -> "tuple[TracerProvider, SpanProcessor]":
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    class FixedResource(Resource):
        """The exporter hashes each span's resource, which the SDK does by writing it out as JSON."""

        def __hash__(self) -> int:
            return 0

    module = import_module(f"opentelemetry.exporter.otlp.proto.{_EXPORTERS[protocol]}.trace_exporter")
    resource = Resource.create({"service.name": "rerankd", "service.version": VERSION})
    resource = resource.merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=FixedResource(resource.attributes, resource.schema_url), shutdown_on_exit=False)
    processor = BatchSpanProcessor(module.OTLPSpanExporter())
    provider.add_span_processor(processor)
    return provider, processor


def _clock_offset_ns() -> int:
    return time.time_ns() - time.monotonic_ns()


def _request_attributes(call: Call) -> dict[str, AttributeValue]:
    """A span starts with these, so that a sampler can read them."""
    if call.http is None:
        return {"rpc.system.name": "grpc", "rpc.method": f"{SERVICE}/{call.method.title()}"}
    return {
        "http.request.method": "POST",
        "http.route": call.http.route,
        "url.path": call.http.route,
        "url.scheme": call.http.scheme,
    }


def _status_attributes(call: Call) -> dict[str, AttributeValue]:
    if call.http is None:
        return {"rpc.response.status_code": call.code}
    return {"http.response.status_code": call.http.status} if call.http.status else {}


def _error_type(call: Call) -> str | None:
    """OpenTelemetry's conventions forbid an HTTP server to mark any 4xx as an error, even a 429."""
    if call.http is None:
        return call.code if call.code in _ERROR_CODES else None
    return str(call.http.status) if (call.http.status or 0) >= 500 else None


def _call_attributes(call: Call) -> dict[str, AttributeValue]:
    attributes = _status_attributes(call) | {"rerankd.request_id": call.request_id}
    if call.refusal:
        attributes["rerankd.refusal"] = str(call.refusal)
    if suggestions := call.suggestions:
        attributes |= {"rerankd.hits": len(suggestions.ids), "rerankd.memory.version": suggestions.memory_version}
        if suggestions.variant:
            attributes["rerankd.variant"] = str(suggestions.variant)
    if outcome := call.outcome:
        attributes |= {
            "rerankd.fingerprint": outcome.fingerprint.digest,
            "rerankd.budget_ms": outcome.budget_s * 1000,
            "rerankd.queue_ms": outcome.queue_s * 1000,
            "rerankd.rung": outcome.scoring.rung,
            "rerankd.hits": len(outcome.page),
            "rerankd.degradations": [str(reason) for reason in outcome.degradations],
        }
        if ruled := outcome.scoring.ranking.ruled:
            attributes |= {"rerankd.pinned": len(ruled.pinned), "rerankd.hidden": len(ruled.hidden)}
        if outcome.experiment and outcome.variant:
            attributes |= {"rerankd.experiment": outcome.experiment.id, "rerankd.variant": str(outcome.variant)}
        for stage, (target, reached) in outcome.depths.items():
            attributes |= {f"rerankd.{stage}.target_depth": target, f"rerankd.{stage}.depth": reached}
        attributes |= {f"rerankd.margin.{name}": margin for name, margin in outcome.margins.known.items()}
    return attributes


def _stage_attributes(outcome: Outcome, stage: str) -> dict[str, AttributeValue]:
    if stage == "respelling":
        return {"rerankd.respelling.result": outcome.request.respelling_result}
    if stage in _ARMS:
        found: dict[str, AttributeValue] = {"rerankd.depth": len(outcome.retrieved.arms[ArmName(stage)].doc_ids)}
        if stage == ArmName.MEMORY and (memory := outcome.retrieved.memory):
            found |= {"rerankd.memory.version": memory.version, "rerankd.memory.similarity": memory.similarity}
        return found
    target, reached = outcome.depths[stage]
    attributes: dict[str, AttributeValue] = {"rerankd.target_depth": target, "rerankd.depth": reached}
    if stage != "first_stage":
        results = (outcome.scoring.cheap if stage == "cheap" else outcome.scoring.strong).values()
        attributes["rerankd.tokens"] = sum([result.tokens for result in results])
        attributes["rerankd.truncated_pairs"] = sum([result.truncated for result in results])
        attributes["rerankd.cached_pairs"] = [result.duration_s for result in results].count(None)
        attributes["rerankd.failed_pairs"] = len(results) - reached
        for name, (model, margin) in outcome.margins_by_model.items():
            if model == stage:
                attributes[f"rerankd.margin.{name}"] = margin
    return attributes
