import asyncio
import pickle
import subprocess
import sys

import grpc
import pytest

from rerankd_client import AsyncClient, Client, RerankdError
from rerankd_client.v1 import search_pb2 as pb
from tests.client.scripted import refusing_target

CALLS = {"search": ("q",), "rerank": ("q", ["a"]), "info": ()}


@pytest.mark.parametrize("method", CALLS)
def test_a_status_becomes_the_one_error(client, service, method):
    service.failure = (grpc.StatusCode.INVALID_ARGUMENT, "query is blank")
    with pytest.raises(RerankdError, match=r"^INVALID_ARGUMENT: query is blank$") as caught:
        getattr(client, method)(*CALLS[method])
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.code, error.message, error.retry_after_s) == (*service.failure, None)


@pytest.mark.parametrize(("pushback_ms", "retry_after_s"), [("250", 0.25), ("0", 0.0), ("-1", None), ("soon", None)])
def test_pushback(client, service, pushback_ms, retry_after_s):
    service.failure = (grpc.StatusCode.RESOURCE_EXHAUSTED, "overloaded")
    service.trailers = [("other", "7"), ("grpc-retry-pushback-ms", pushback_ms)]
    with pytest.raises(RerankdError) as caught:
        client.search("q")
    assert (caught.value.code, caught.value.retry_after_s) == (grpc.StatusCode.RESOURCE_EXHAUSTED, retry_after_s)


@pytest.mark.parametrize("method", CALLS)
def test_timeout_s_is_the_deadline_that_the_server_sees(client, service, method):
    getattr(client, method)(*CALLS[method], timeout_s=600)
    assert service.time_remaining_s == pytest.approx(600, abs=60)


def test_a_stalled_server_ends_at_the_deadline(client, service):
    service.stall = True
    with pytest.raises(RerankdError) as caught:
        client.search("q", timeout_s=0.05)
    assert caught.value.code == grpc.StatusCode.DEADLINE_EXCEEDED


def test_messages_past_64_mib_travel_both_ways(client, service):
    text = "x" * (65 * 2**20)
    service.reply = {"hits": [pb.Hit(text=text)]}
    result = client.rerank("q", [text])
    assert len(service.requests[0].documents[0].text) == len(result.hits[0].text) == len(text)


async def test_no_server_is_unavailable():
    with refusing_target() as target:
        with Client(target, retry_s=0.01) as client, pytest.raises(RerankdError, match=r"^UNAVAILABLE"):
            client.search("q")
        async with AsyncClient(target, retry_s=0.01) as client:
            with pytest.raises(RerankdError, match=r"^UNAVAILABLE"):
                await client.search("q")


async def test_cancelling_the_task_ends_the_call_on_the_server(service):
    service.stall = True
    async with AsyncClient(service.target) as client:
        task = asyncio.create_task(client.search("q"))
        assert await asyncio.to_thread(service.called.wait, 10)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert await asyncio.to_thread(service.call_ended.wait, 10)


def test_the_client_works_with_grpc_and_protobuf_alone(service):
    script = f"""
import sys

class OnlyGrpc:
    def find_spec(self, name, path, target=None):
        allowed = {{"rerankd_client", "grpc", "google", "typing_extensions", *sys.stdlib_module_names}}
        if name.partition(".")[0] not in allowed:
            raise ModuleNotFoundError(f"No module named {{name!r}}")

sys.meta_path.insert(0, OnlyGrpc())
import rerankd_client
rerankd_client.Client({service.target!r}).search("alone", traceparent="00-{"a" * 32}-{"b" * 16}-01")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert service.requests[0].query == "alone"
    assert "a" * 32 in service.headers["traceparent"]
