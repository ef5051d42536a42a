"""Retries, and the spreading of calls over replicas."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from grpc import StatusCode

from rerankd.models import defaults
from rerankd_client import AsyncClient, Client, RerankdError, _attempts
from tests.client.names import dns_name
from tests.client.scripted import refusing_target, scripted_service
from tests.support.servers import LONG_BUDGET_MS
from tests.support.waiting import PATIENCE_S, wait_until

LOADING = (StatusCode.UNAVAILABLE, "still loading")


def test_unavailable_is_sent_again_with_what_is_left_of_the_deadline(connect, service):
    service.failure, service.failures_left = LOADING, 7
    # Past the size at which gRPC's own retries would not keep the request.
    connect(service.target, retry_s=PATIENCE_S, timeout_s=600).rerank("q", ["x" * 2**20])
    assert len(service.requests) == 8
    assert service.time_remaining_s == pytest.approx(600, abs=60)


@pytest.mark.parametrize("code", ["INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "UNAUTHENTICATED", "INTERNAL"])
def test_other_failures_are_not_sent_again(client, service, code):
    service.failure = (StatusCode[code], "no")
    with pytest.raises(RerankdError, match=code):
        client.search("q")
    assert len(service.requests) == 1


def test_retries_can_be_turned_off(connect, service):
    service.failure = LOADING
    with pytest.raises(RerankdError, match="still loading"):
        connect(service.target, retry_s=0).search("q")
    assert len(service.requests) == 1


@pytest.mark.parametrize(("timeout_s", "retry_s", "end_s"), [(None, 1, 6), (5.3, 1, 5.3), (60, 2, 7)])
def test_retries_end_at_retry_s_after_the_first_failure_or_at_the_deadline(monkeypatch, timeout_s, retry_s, end_s):
    now_s = 0
    monkeypatch.setattr(_attempts, "time", type("Clock", (), {"monotonic": lambda: now_s}))
    attempts = _attempts.Attempts(itertools.cycle(range(2)), 2, timeout_s, retry_s)
    now_s, pauses = 5, []
    for _ in range(1000):
        attempts.next_target()
        assert attempts.time_left_s() == (timeout_s and pytest.approx(timeout_s - now_s))
        if (pause_s := attempts.pause_after(StatusCode.UNAVAILABLE)) is None:
            break
        pauses.append(pause_s)
        now_s += pause_s
    assert end_s - 0.05 <= now_s < end_s
    assert not any(pauses[::2]) and all(pauses[1::2]), "it waits only once both targets have failed"


@pytest.mark.parametrize("join", [list, " , ".join])
def test_a_list_is_shared_evenly_among_the_replicas_that_are_up(connect, service, join):
    with scripted_service() as other, refusing_target() as down:
        client = connect(join([service.target, down, other.target]), retry_s=PATIENCE_S)
        for _ in range(20):
            client.search("q")
    assert len(service.requests) == len(other.requests) == 10


def test_a_dns_name_is_shared_among_its_addresses_and_followed_when_they_change(connect):
    addresses = ["127.0.0.1", "127.0.0.2"]
    with dns_name(addresses) as name, ExitStack() as leaving, ExitStack() as staying:
        first = leaving.enter_context(scripted_service())
        port = first.target.rpartition(":")[2]
        second, third = (staying.enter_context(scripted_service(f"127.0.0.{n}", port)) for n in (2, 3))
        client = connect(f"{name}:{port}", retry_s=PATIENCE_S)
        wait_until(lambda: client.search("q") and first.requests and second.requests)
        for _ in range(10):
            client.search("counted")
        assert [sum(one.query == "counted" for one in replica.requests) for replica in (first, second)] == [5, 5]
        addresses[0] = "127.0.0.3"
        leaving.close()
        wait_until(lambda: client.search("q") and third.requests)


def test_a_server_that_ends_old_connections_lets_a_client_find_an_added_replica(connect, start_server):
    addresses, server = ["127.0.0.1"], start_server(index=None, max_connection_age_s=0.2)
    port = server.address.rpartition(":")[2]
    with dns_name(addresses) as name, scripted_service("127.0.0.2", port) as added:
        client = connect(f"{name}:{port}", retry_s=0)
        assert client.rerank("refund", ["Ask for a refund."]).hits
        addresses.append("127.0.0.2")
        wait_until(lambda: client.rerank("refund", ["Ask for a refund."]) and added.requests)


def test_stopping_one_replica_and_killing_another_under_load_fails_no_request(start_process):
    flags = ["--workers", 1, "--budget-ms", LONG_BUDGET_MS, "--strong-model", defaults.CHEAP_MODEL]
    replicas = [start_process(*flags) for _ in range(3)]
    addresses = [replica.wait().address for replica in replicas]
    answers, done = [], threading.Event()
    call = {"query": "refund", "documents": ["Invoices.", "Ask for a refund."], "bypass_cache": True}

    def blocking(client):
        while not done.is_set():
            answers.append(client.rerank(**call).hits[0].index)

    async def asynchronous():
        async def repeat():
            while not done.is_set():
                answers.append((await client.rerank(**call)).hits[0].index)

        # In gRPC's own form of a list, which balances as a DNS name's addresses do.
        async with AsyncClient(f"ipv4:{','.join(addresses)}", timeout_s=PATIENCE_S) as client:
            await asyncio.gather(*(repeat() for _ in range(4)))

    with Client(addresses, timeout_s=PATIENCE_S) as client, ThreadPoolExecutor(5) as pool:
        callers = [pool.submit(asyncio.run, asynchronous()), *(pool.submit(blocking, client) for _ in range(4))]

        def go_on():
            enough = len(answers) + 100
            wait_until(lambda: len(answers) > enough or any(caller.done() for caller in callers))

        try:
            go_on()
            replicas[0].process.terminate()
            assert replicas[0].exit_code() == 0
            go_on()
            replicas[1].process.kill()
            go_on()
        finally:
            done.set()
        for caller in callers:
            caller.result()
    assert len(answers) > 300 and set(answers) == {1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": []}, "no target"),
        ({"target": " , "}, "no target"),
        ({"target": "https://localhost:1"}, "with no scheme"),
        ({"target": ("localhost", 50051)}, "must be a string"),
        ({"timeout_s": 0}, "timeout_s"),
        ({"retry_s": float("nan")}, "retry_s"),
        ({"tls": True}, "must be a Tls"),
    ],
)
def test_bad_arguments_are_named(connect, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        connect(**arguments)
