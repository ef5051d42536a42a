import io
import json
import logging
import re
from datetime import UTC, datetime

import grpc
import pytest

from rerankd.telemetry.logs import JsonFormatter, TextFormatter
from rerankd_client.v1 import search_pb2 as pb
from tests.support.faults import SECRET, raise_secret
from tests.support.waiting import wait_until
from tests.telemetry.collector import traceparent

QUERY = "how long does a refund take"
TRACES = {name: f"{number:032x}" for number, name in enumerate(["worker", "arm", "bug", "plain"], 1)}


@pytest.fixture
def logs():
    """What the log holds in each format: text, and then JSON."""
    handlers = [logging.StreamHandler(io.StringIO()) for _ in range(2)]
    logger = logging.getLogger("rerankd")
    for handler, formatter in zip(handlers, [TextFormatter(), JsonFormatter()], strict=True):
        handler.setFormatter(formatter)
        logger.addHandler(handler)
    yield [handler.stream for handler in handlers]
    for handler in handlers:
        logger.removeHandler(handler)


def test_a_failure_in_a_worker_an_arm_or_the_handler_names_its_own_call(start_faulty_server, logs, monkeypatch):
    server, faults = start_faulty_server(retrieve_k=3)

    def search(name):
        request = pb.SearchRequest(query=QUERY, options={"request_id": name})
        server.stub.Search(request, metadata=traceparent(TRACES[name]))

    search("plain")
    faults.strong.fail()
    search("worker")
    faults.strong.heal()
    faults.arms["dense"].fail()
    search("arm")
    monkeypatch.setattr("rerankd.server.calls.write_reply", raise_secret)
    with pytest.raises(grpc.RpcError):
        search("bug")

    text, lines = logs[0].getvalue(), [json.loads(line) for line in logs[1].getvalue().splitlines()]
    errors = {line["logger"]: line for line in lines if line["level"] == "error"}
    loggers = {"scoring.scheduler": "worker", "pipeline.parts": "arm", "server.failures": "bug"}
    for logger, name in loggers.items():
        line = errors[f"rerankd.{logger}"]
        assert (line["request_id"], line["trace_id"]) == (name, TRACES[name])
        assert line["exception"].endswith(SECRET)
        assert f' ERROR {line["message"]} request_id="{name}" trace_id="{TRACES[name]}"\nTraceback' in text
    assert QUERY not in text


def serve_and_call(start_process, log_format, request_id):
    server = start_process(env={"RERANKD_LOG_FORMAT": log_format, "RERANKD_LOG_LEVEL": "debug"}).wait()
    options = {"request_id": request_id, "budget": {"seconds": 600}, "strong_k": 1}
    request = pb.RerankRequest(query=QUERY, documents=[{"text": "Otters sleep."}] * 2, options=options)
    server.stub.Rerank(request, metadata=[*traceparent(TRACES["plain"]), ("tracestate", "no good")])
    with pytest.raises(grpc.RpcError):
        server.stub.Search(pb.SearchRequest(query=QUERY))
    wait_until(lambda: "search ended" in server.log)
    server.process.terminate()
    assert server.exit_code() == 0
    assert "no good" not in server.log and QUERY not in server.log
    return server.log.splitlines()


def test_a_servers_json_log_is_all_json_and_has_a_line_for_each_call(start_process):
    began = datetime.now(UTC)
    lines = [json.loads(line) for line in serve_and_call(start_process, "json", 'a "name"\n退款')]
    assert all(began <= datetime.fromisoformat(line["time"]) <= datetime.now(UTC) for line in lines)
    answered, failed = (line for line in lines if "request_id" in line)
    assert answered.pop("duration_ms") > 0
    assert answered == {
        "time": answered["time"],
        "level": "debug",
        "logger": "rerankd.telemetry.observer",
        "message": "rerank ended",
        "request_id": 'a "name"\n退款',
        "trace_id": TRACES["plain"],
        "code": "OK",
        "first_stage_depth": 2,
        "cheap_depth": 2,
        "strong_depth": 1,
        "degradations": [],
    }
    assert failed["code"] == "FAILED_PRECONDITION" and "trace_id" not in failed


def test_a_request_id_stays_on_its_line_in_a_servers_text_log(start_process):
    lines = serve_and_call(start_process, "text", "one\nERROR \x1b[31mtwo")
    assert all(re.match(r"\d{4}-\d\d-\d\d [\d:,]+ [A-Z]+ ", line) for line in lines)
    expected = rf'DEBUG rerank ended request_id="one\nERROR \u001b[31mtwo" trace_id="{TRACES["plain"]}" code="OK"'
    assert sum(expected in line for line in lines) == 1
