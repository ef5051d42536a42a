"""Made-up samples, and a server whose replies a test chooses."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from rerankd_client.v1 import search_pb2 as pb
from rerankd_client.v1 import search_pb2_grpc
from rerankd_loadtest.generator import Sample

REFUSED = "RESOURCE_EXHAUSTED"


def sample(query_id="q", latency_s=0.1, code="OK", send_lag_s=0.0, **fields):
    return Sample(query_id, 0.0, send_lag_s, latency_s, code, **fields)


def info(**defaults):
    return pb.GetInfoResponse(
        version="1",
        index={"generation": 1},
        limits={"max_documents": 500, "max_budget": {"seconds": 3600}},
        diagnostics={"workers": 1, "cheap_pair_cost": {"nanos": 700_000}, "strong_pair_cost": {"nanos": 5_000_000}},
        defaults={"retrieve_k": 100, "cheap_k": 100, "strong_k": 30, "mode": "MODE_CASCADE", "budget": {"seconds": 600}}
        | defaults,
    )


class Stand(search_pb2_grpc.SearchServiceServicer):
    """`before` sees each request first. It may wait, abort the call, or return degradations for the reply."""

    def __init__(self):
        self.info, self.requests = info(), []
        self.before = lambda request, context: None

    def GetInfo(self, request, context):
        return self.info

    def Search(self, request, context):
        self.requests.append(request)
        report = {
            "degradations": self.before(request, context),
            "retrieved_count": request.options.retrieve_k or 100,
            "timings": {"first_stage": {"nanos": 180_000_000}},
        }
        return pb.SearchResponse(hits=[{"id": "a"}, {"id": "b"}], report=report)


@contextmanager
def standing():
    stand = Stand()
    with ThreadPoolExecutor(16) as pool:
        server = grpc.server(pool, options=[("grpc.so_reuseport", 0)])
        search_pb2_grpc.add_SearchServiceServicer_to_server(stand, server)
        stand.target = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            yield stand
        finally:
            server.stop(0).wait()
