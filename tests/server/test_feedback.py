"""Feedback over both ports, as far as the ledger that joins it to its requests."""

import errno
import json
import socket
from decimal import Decimal

import pytest
from grpc import RpcError, StatusCode
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.offline.traffic.joining import Fate
from rerankd.offline.traffic.ledger import open_ledger
from rerankd.records.reading import feedback_files, read_feedback, read_records
from rerankd.server.feedback import MAX_BYTES, MAX_EVENTS, Rate
from rerankd.telemetry.log_files import LogFiles
from rerankd_client import AsyncClient, Client, Document, Event, RerankdError
from rerankd_client.v1 import search_pb2 as pb
from tests.support.faults import Gate
from tests.support.waiting import wait_until
from tests.support.web import call

QUERY = "how long does a refund take"
QUICK = {"mode": "first-stage"}


def sent(folder):
    calls = [one for file in feedback_files(folder) for one in read_feedback(file)]
    return [(one.request_id, event.id, event.action) for one in calls for event in one.events]


def joined(*folders):
    with open_ledger() as ledger:
        ledger.read(folders)
        return list(ledger.join.impressions()), {fate: count for fate, count in ledger.join.fates().items() if count}


def refusal(send):
    with pytest.raises(RerankdError) as caught:
        send()
    return caught.value


def test_an_event_counts_from_any_replica_once_and_only_for_its_own_key_and_hits(start_server, tmp_path):
    first, second = (start_server(request_log=tmp_path / name, api_keys="0urs,theirs") for name in "ab")
    with Client(first.address, api_key="0urs") as client:
        result = client.search(QUERY, session_id="visitor", **QUICK)
    name, hits = result.report.request_id, result.hits
    with Client(second.address, api_key="0urs") as ours, Client(second.address, api_key="theirs") as theirs:
        for _ in range(2):
            ours.feedback(name, [Event(hits[2].id), Event(hits[2].id, "helpful"), Event("never-served")])
        ours.feedback("never-asked", Event(hits[0].id))
        theirs.feedback(name, [Event(hits[0].id, "conversion")])
    assert refusal(lambda: second.client.feedback(name, [Event(hits[1].id)])).code is StatusCode.UNAUTHENTICATED
    first.close()
    second.close()

    [impression], fates = joined(tmp_path / "a", tmp_path / "b")
    assert impression.actions == {2: {"click", "helpful"}}
    assert fates == {Fate.COUNTED: 2, Fate.NOT_SERVED: 1, Fate.UNKNOWN_REQUEST: 1, Fate.OTHER_KEY: 1}
    [record] = read_records(tmp_path / "a")
    assert (record.session_id, record.replica, record.generation) == ("visitor", socket.gethostname(), 1)
    assert not any("0urs" in file.read_text() for file in tmp_path.glob("**/*.jsonl"))


async def test_every_action_arrives_by_every_way_and_is_counted(start_server, tmp_path):
    server = start_server(index=None, request_log=tmp_path, http_port=0)
    actions = ["click", "helpful", "not-helpful", "conversion", "cited"]
    async with AsyncClient(server.address) as client:
        await client.feedback("async", [Event("é", action) for action in actions])
    events = [{"id": "é", "action": f"ACTION_{action.upper().replace('-', '_')}"} for action in actions]
    for key in ("request_id", "requestId"):
        reply = call(server, "/v1/feedback", {key: key, "events": events})
        assert (reply.status, reply.json) == (200, {})
    for action in actions:
        done = CliRunner().invoke(app, ["feedback", "cli", "é", "--action", action, "--target", server.address])
        assert done.output == "Sent 1 event.\n"
    wait_until(lambda: b'feedback_log_records_total{result="written"} 8.0' in call(server, "/metrics").data)
    assert b'rerankd_feedback_events_total{action="not_helpful"} 4.0' in call(server, "/metrics").data
    assert sent(tmp_path) == [
        (name, "é", one) for name in ("async", "request_id", "requestId", "cli") for one in actions
    ]


def test_replicas_keep_the_feedback_on_just_the_requests_that_were_sampled(start_server, tmp_path):
    searched, told = (start_server(index=None, request_log=tmp_path / one, request_log_sample=0.3) for one in "ab")
    for number in range(60):
        searched.client.rerank(QUERY, [Document("a", "Refunds")], request_id=f"r{number}", **QUICK)
        told.client.feedback(f"r{number}", [Event("a")])
    searched.close()
    told.close()
    impressions, fates = joined(tmp_path / "a", tmp_path / "b")
    assert 8 <= len(impressions) <= 30 and fates == {Fate.COUNTED: len(impressions)}


def test_a_route_with_no_ids_takes_feedback_by_position(start_server, tmp_path):
    server = start_server(index=None, request_log=tmp_path, http_port=0)
    body = {"query": QUERY, "documents": ["Otters sleep.", "A refund takes five days."]}
    name = call(server, "/v2/rerank", body, {"X-Session-Id": "visitor"}).json["id"]
    call(server, "/v1/feedback", {"request_id": name, "events": [{"id": "1", "action": "ACTION_CLICK"}]})
    server.close()
    [impression], _ = joined(tmp_path)
    assert impression.clicks == [0]
    assert next(read_records(tmp_path)).session_id == "visitor"


def test_a_server_with_no_log_says_so(start_server):
    server = start_server(index=None, http_port=0)
    error = refusal(lambda: server.client.feedback("r", [Event("a")]))
    assert error.code is StatusCode.FAILED_PRECONDITION and "--request-log" in error.message
    reply = call(server, "/v1/feedback", {"request_id": "r"})
    assert (reply.status, reply.json) == (400, {"code": "FAILED_PRECONDITION", "message": error.message})


def test_bad_feedback_names_its_cause_and_nothing_of_it_is_logged(start_server, tmp_path):
    server, click = start_server(index=None, request_log=tmp_path, http_port=0), {"id": "a", "action": "ACTION_CLICK"}
    for body, status, cause in [
        ({"events": [click]}, 400, "request_id is empty"),
        ({"request_id": "r" * 257}, 400, "the limit is 256"),
        ({"request_id": "r", "events": [click, {"id": "b"}]}, 400, "events[1].action must be ACTION_CLICK or"),
        ({"request_id": "r", "events": [{"action": "ACTION_CLICK"}]}, 400, "events[0].id is empty"),
        ({"request_id": "r", "events": [{"id": "a", "action": "LIKE"}]}, 400, "LIKE"),
        ({"request_id": "r", "event": [click]}, 400, 'no field named "event"'),
        ({"request_id": "r", "events": [{"id": 7, "action": 1}]}, 400, "id"),
        ({"request_id": "r", "events": [None]}, 400, "events"),
        ({"request_id": "r", "events": ["a"]}, 400, "events"),
        ({"request_id": "r", "events": [7]}, 400, "events"),
        ({"request_id": "\ud800", "events": [click]}, 400, "surrogate"),
        ({"request_id": "r", "events": [click] * (MAX_EVENTS + 1)}, 400, f"the limit is {MAX_EVENTS}"),
        (b"[]", 400, "must be an object"),
        (json.dumps({"request_id": " " * MAX_BYTES}), 413, f"the limit is {MAX_BYTES}"),
    ]:
        reply = call(server, "/v1/feedback", body)
        assert (reply.status, reply.json["code"]) == (status, "INVALID_ARGUMENT") and cause in reply.message, cause
    assert "limit" in refusal(lambda: server.client.feedback("r", [Event("a" * MAX_BYTES)])).message
    assert "limit is 256" in refusal(lambda: server.client.rerank(QUERY, [], session_id="s" * 257)).message
    with pytest.raises(ValueError, match="action must be one of click"):
        server.client.feedback("r", [Event("a", "like")])
    with pytest.raises(TypeError, match="list of Event"):
        server.client.feedback("r", ["a"])
    server.stub.Feedback(pb.FeedbackRequest(request_id="no events"))
    server.close()
    assert sent(tmp_path) == []


def test_each_caller_has_its_own_rate():
    rate = Rate(10)
    assert sum(rate.allows("busy", 0.0) for _ in range(50)) == 10
    assert rate.allows("quiet", 0.0)
    assert sum(rate.allows("busy", 0.5) for _ in range(50)) == 5
    assert sum(rate.allows("busy", 100.0) for _ in range(50)) == 10


def test_too_much_feedback_is_pushed_back_and_is_no_reason_to_scale(start_server, tmp_path):
    server = start_server(index=None, request_log=tmp_path, http_port=0, max_feedback_per_s=1)
    error = refusal(lambda: [server.client.feedback("r", [Event("a")]) for _ in range(100)])
    assert (error.code, error.retry_after_s) == (StatusCode.RESOURCE_EXHAUSTED, 0.25)
    lines = call(server, "/metrics").data.decode().splitlines()
    assert 'rerankd_feedback_calls_total{code="RESOURCE_EXHAUSTED"} 1.0' in lines
    assert all(line.endswith(" 0.0") for line in lines if line.startswith("rerankd_refusals_total"))


def test_a_stalled_disk_holds_no_search_and_its_feedback_is_not_acknowledged(start_server, tmp_path, monkeypatch):
    gate, write = Gate(), LogFiles.write
    monkeypatch.setattr(LogFiles, "write", lambda files, line: gate.hold() or write(files, line))
    server = start_server(request_log=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("rerankd.server.feedback._MAX_WRITE_S", 0.05)
        error = refusal(lambda: server.client.feedback("late", [Event("a")]))
    assert error.code is StatusCode.RESOURCE_EXHAUSTED and server.client.search(QUERY, **QUICK).hits
    gate.open()
    server.client.feedback("on time", [Event("a")])
    assert sent(tmp_path)[-1] == ("on time", "a", "click")


def test_feedback_that_a_full_disk_drops_is_refused(start_server, tmp_path, monkeypatch):
    def full(files, line):
        raise OSError(errno.ENOSPC, "No space left on device")

    server = start_server(index=None, request_log=tmp_path, http_port=0)
    with monkeypatch.context() as patch:
        patch.setattr(LogFiles, "write", full)
        error = refusal(lambda: server.client.feedback("lost", [Event("a")]))
    assert (error.code, error.retry_after_s) == (StatusCode.RESOURCE_EXHAUSTED, 1) and "disk is full" in error.message
    server.client.feedback("kept", [Event("a")])
    assert sent(tmp_path) == [("kept", "a", "click")]


def test_feedback_has_a_cap_of_its_own(start_server, tmp_path):
    server = start_server(request_log=tmp_path, request_log_max_bytes=2**16, feedback_max_bytes=2**20)
    server.client.search(QUERY, retrieve_k=10, **QUICK)
    for number in range(30):
        server.client.feedback(str(number), [Event("a" * 100_000)])
    server.close()
    assert 2**19 < sum(file.stat().st_size for file in feedback_files(tmp_path)) <= 2**20
    assert sent(tmp_path)[-1][0] == "29" and len(list(read_records(tmp_path))) == 1


def test_an_events_value_is_logged_if_it_is_a_finite_amount(start_server, tmp_path):
    server = start_server(index=None, request_log=tmp_path)
    server.client.feedback("r", [Event(7, "conversion", Decimal("19.90")), Event(8, "conversion", 0), Event(9)])
    flags = ["--action", "conversion", "--value", "5", "--target", server.address]
    assert CliRunner().invoke(app, ["feedback", "r", "10", *flags]).exit_code == 0
    for value in (-1, float("inf"), float("nan")):
        with pytest.raises(RpcError, match=r"events\[0\].value must be a finite number that is 0 or more"):
            server.stub.Feedback(pb.FeedbackRequest(request_id="r", events=[pb.Event(id="a", action=1, value=value)]))
    events = [event for file in feedback_files(tmp_path) for one in read_feedback(file) for event in one.events]
    assert [(one.id, one.value) for one in events] == [("7", 19.9), ("8", 0), ("9", None), ("10", 5)]
