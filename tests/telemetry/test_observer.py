"""Ended calls wait in a batch. Here no timer ever ends the wait."""

import tracemalloc

import grpc
import pytest

from rerankd.records.reading import feedback_files, read_feedback, read_records
from rerankd.telemetry import observer, request_log
from rerankd.telemetry.metrics import Metrics
from rerankd_client import Event
from tests.support.waiting import wait_until
from tests.telemetry.test_metrics import Scrape

TEXTS = ["Otters sleep.", "A refund takes five days."]
LARGE_BYTES = 8 * 2**20


@pytest.fixture
def server(start_server, monkeypatch, tmp_path):
    monkeypatch.setattr(observer, "_BATCH_WAIT_S", 3600)
    return start_server(index=None, http_port=0, request_log=tmp_path)


def send(server, *request_ids):
    for request_id in request_ids:
        server.client.rerank("refund", TEXTS, request_id=request_id, mode="cheap-only")


def logged(folder):
    return [record.request_id for record in read_records(folder)]


def test_a_scrape_counts_the_calls_that_wait_and_their_pairs(server):
    send(server, "a", "b", "c")
    metric = Scrape(server)
    assert (metric("requests_total"), metric("request_duration_seconds_count"), metric("rung_count")) == (3, 3, 3)
    assert metric("pair_duration_seconds_count") + metric("cache_hits_total", cache="score") == 6


def test_a_call_that_waits_takes_feedback_and_is_logged_at_shutdown(server, tmp_path):
    send(server, "a")
    server.client.feedback("a", [Event("1", "click")])
    server.close()
    [file] = feedback_files(tmp_path)
    assert logged(tmp_path) == [record.request_id for record in read_feedback(file)] == ["a"]


@pytest.mark.parametrize(
    ("owner", "name", "expected"), [(Metrics, "observe", ["a", "bad", "c"]), (request_log, "record_of", ["a", "c"])]
)
def test_a_failure_loses_only_its_own_part_of_one_call(server, monkeypatch, tmp_path, owner, name, expected):
    real, calls = getattr(owner, name), iter(["a", "bad", "c"])

    def fail_once(*arguments):
        if next(calls) == "bad":
            raise ValueError("a fault")
        return real(*arguments)

    monkeypatch.setattr(owner, name, fail_once)
    send(server, "a", "bad", "c")
    server.close()
    assert logged(tmp_path) == expected


def test_a_large_request_is_not_kept_whether_it_is_answered_or_unreadable(server):
    send(server, "a")
    tracemalloc.start()
    try:
        server.client.rerank("refund", ["x" * (LARGE_BYTES // 1000)] * 1000, mode="first-stage", top_n=1)
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < LARGE_BYTES / 2)
        with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
            server.channel.unary_unary("/rerankd.v1.SearchService/Rerank")(b"\xff" * LARGE_BYTES)
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < LARGE_BYTES / 2)
    finally:
        tracemalloc.stop()
