"""A collector that takes spans over OTLP and drops them. It prints its port, and runs until its input ends."""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

if __name__ == "__main__":
    export: Any = {"Export": grpc.unary_unary_rpc_method_handler(lambda request, context: b"")}
    handler = grpc.method_handlers_generic_handler("opentelemetry.proto.collector.trace.v1.TraceService", export)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    sys.stdin.read()
    server.stop(0)
