import time
from collections import deque

import grpc
import pytest

from rerankd.server.grpc.backlog import Wait
from rerankd_client import RerankdError
from rerankd_client.v1 import search_pb2 as pb
from tests.support.waiting import wait_until


def simulate(arrivals, accept_s):
    """A queue that accepts one call each `accept_s`. Gives each call's true and estimated wait, and the probes sent."""
    wait, coming, probe, now, waits, probes = Wait(), deque(arrivals), None, 0.0, [], 0
    while coming or probe is not None:
        if probe is not None and (not coming or probe <= coming[0]):
            now, probe = max(now, probe) + accept_s, None
            wait.probe_ended(now)
        else:
            arrived = coming.popleft()
            now = max(now, arrived) + accept_s
            waits.append((now - arrived, wait.accepted(now)))
        if wait.wants_probe(now):
            wait.probe_sent(now)
            probe, probes = now, probes + 1
    return waits, probes


def test_a_quiet_server_sends_no_probe_and_charges_no_wait():
    waits, probes = simulate([number * 0.05 for number in range(100)], 0.001)
    assert probes == 0 and {estimate for _, estimate in waits} == {0}


def test_the_wait_behind_a_burst_is_known_to_within_a_few_calls_and_then_forgotten():
    waits, _ = simulate([0.0] * 200 + [1.02, 5.0], 0.005)
    assert waits[199][0] == pytest.approx(1)
    assert all(-1e-9 <= true - estimate < 0.021 for true, estimate in waits)


def test_the_estimate_follows_a_queue_that_keeps_growing():
    waits, _ = simulate([number * 0.004 for number in range(2000)], 0.005)
    assert waits[-1][0] > 2
    assert all(0.75 * true - 0.02 < estimate < true + 0.01 for true, estimate in waits)


def test_a_probe_that_failed_counts_for_nothing():
    wait = Wait()
    wait.probe_sent(0.0)
    wait.probe_ended(9.0, came_through=False)
    assert wait.accepted(9.0) == 0


def test_a_busy_server_s_probes_come_through(start_server, monkeypatch):
    server, ends, probe_ended = start_server(), [], Wait.probe_ended
    monkeypatch.setattr(Wait, "probe_ended", lambda *args, **how: ends.append(how) or probe_ended(*args, **how))

    def burst():
        for call in [server.stub.Rerank.future(pb.RerankRequest(query="otter")) for _ in range(20)]:
            call.result()
        return ends

    assert wait_until(burst)[0] == {}


def test_time_in_the_backlog_counts_against_the_budget(start_server, monkeypatch):
    server = start_server()
    monkeypatch.setattr(Wait, "accepted", lambda *_: 60.0)
    start = time.monotonic()
    report = server.client.rerank("otter", ["walrus"], budget_ms=100_000).report
    assert (report.cheap_count, report.degradations) == (0, ("load-shed",))
    assert 60 <= report.timings.queue_s <= report.timings.total_s <= 60 + time.monotonic() - start
    with pytest.raises(RerankdError, match="behind") as caught:
        server.client.rerank("otter", ["walrus"], budget_ms=50_000)
    assert caught.value.code == grpc.StatusCode.RESOURCE_EXHAUSTED
