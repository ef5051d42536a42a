"""A real gRPC server on loopback that records each request and answers as the test tells it to."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from rerankd_client.v1 import search_pb2 as pb
from rerankd_client.v1 import search_pb2_grpc

KEY = "key-for-tests"


class ScriptedService(search_pb2_grpc.SearchServiceServicer):
    def __init__(self):
        self.target = None
        self.requests = []
        self.time_remaining_s = None
        self.reply = {}
        self.failure = None
        self.trailers = ()
        self.failures_left = float("inf")
        self.headers = {}
        self.stall = False
        self.called = threading.Event()
        self.call_ended = threading.Event()

    def _answer(self, response_type, request, context):
        self.requests.append(request)
        self.time_remaining_s = context.time_remaining()
        self.headers = dict(context.invocation_metadata())
        context.add_callback(self.call_ended.set)
        self.called.set()
        if self.stall:
            self.call_ended.wait(30)
        if self.failure and self.failures_left:
            self.failures_left -= 1
            context.set_trailing_metadata(self.trailers)
            context.abort(*self.failure)
        return response_type(**self.reply)

    def Search(self, request, context):
        return self._answer(pb.SearchResponse, request, context)

    def Rerank(self, request, context):
        return self._answer(pb.RerankResponse, request, context)

    def Suggest(self, request, context):
        return self._answer(pb.SuggestResponse, request, context)

    def GetInfo(self, request, context):
        return self._answer(pb.GetInfoResponse, request, context)


@contextmanager
def scripted_service(host="127.0.0.1", port=0):
    service = ScriptedService()
    with ThreadPoolExecutor(2) as pool:
        server = grpc.server(pool, options=[("grpc.max_receive_message_length", -1), ("grpc.so_reuseport", 0)])
        search_pb2_grpc.add_SearchServiceServicer_to_server(service, server)
        service.target = f"{host}:{server.add_insecure_port(f'{host}:{port}')}"
        server.start()
        try:
            yield service
        finally:
            server.stop(0).wait()


@contextmanager
def refusing_target():
    """Yield an address that is held, so that nothing else can listen on it, but accepts no connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
