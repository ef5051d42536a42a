"""An OTLP receiver on loopback, for either protocol."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.faults import Gate
from tests.support.waiting import wait_until

PROTOCOLS = ("grpc", "http/protobuf")
CALLER_SPAN = "00f1e2d3c4b5a697"


def traceparent(trace_id, sampled=True):
    return [("traceparent", f"00-{trace_id}-{CALLER_SPAN}-{sampled:02d}")]


@dataclass(frozen=True)
class Received:
    message: Span
    attributes: dict
    resource: dict


def _plain(value):
    held = getattr(value, value.WhichOneof("value"))
    return [_plain(item) for item in held.values] if value.HasField("array_value") else held


def _mapping(attributes):
    return {attribute.key: _plain(attribute.value) for attribute in attributes}


class Collector:
    """If `hung`, it takes each export and does not answer until it is closed."""

    def __init__(self, protocol, hung=False):
        self.spans, self.headers, self.gate = [], {}, Gate()
        if not hung:
            self.gate.open()
        port, self._stop = self._serve_grpc() if protocol == "grpc" else self._serve_http()
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "10",
        }

    def trace(self, request_id):
        """The spans of a request's trace, by name. The call's own span is the last to be sent."""
        [call] = wait_until(lambda: [s for s in self.spans if s.attributes.get("rerankd.request_id") == request_id])
        return {span.message.name: span for span in self.spans if span.message.trace_id == call.message.trace_id}

    def close(self):
        self.gate.open()
        self._stop()

    def Export(self, request, context):
        return self._receive(request, context.invocation_metadata())

    def _receive(self, request, headers):
        self.gate.hold()
        self.headers = {name.lower(): value for name, value in headers}
        self.spans += [
            Received(span, _mapping(span.attributes), _mapping(group.resource.attributes))
            for group in request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        return otlp.ExportTraceServiceResponse()

    def _serve_grpc(self):
        server = grpc.server(ThreadPoolExecutor(2))
        add_TraceServiceServicer_to_server(self, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        return port, lambda: server.stop(0).wait()

    def _serve_http(self):
        receive = self._receive

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                assert self.path == "/v1/traces"
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receive(otlp.ExportTraceServiceRequest.FromString(body), self.headers.items())
                self.send_response(200)
                self.end_headers()

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server.server_address[1], lambda: server.shutdown() or server.server_close()
