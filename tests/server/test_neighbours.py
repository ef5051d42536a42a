"""Silent, stalled and large callers, beside a small one. Nothing here is timed."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing

import grpc
import pytest

from rerankd.common.errors import OverloadedError
from rerankd.server.allowance import Allowance
from rerankd.server.grpc import uploads
from rerankd.server.http import connections, transfers
from rerankd_client.v1 import search_pb2 as pb
from tests.support.certificates import Certificates
from tests.support.waiting import PATIENCE_S, wait_until
from tests.support.web import call, connect, reply_on

BODY = {"query": "otter", "texts": ["invoices", "otters"]}
RERANK = "/rerankd.v1.SearchService/Rerank"


def opened(stack, server, data=b""):
    host, port = server.http_address.rsplit(":", 1)
    peer = stack.enter_context(socket.create_connection((host, int(port)), PATIENCE_S))
    peer.sendall(data)
    return peer


@pytest.mark.parametrize("secure", [False, True])
def test_silent_and_half_sent_connections_are_closed(start_server, monkeypatch, tmp_path, secure):
    monkeypatch.setattr(connections, "FIRST_REQUEST_S", 0.1)
    server = start_server(index=None, http_port=0, **(Certificates(tmp_path).settings() if secure else {}))
    with ExitStack() as stack:
        peers = [
            opened(stack, server, data) for data in (b"", b"\x16\x03" if secure else b"POST /rerank HTTP/1.1\r\nHo")
        ]
        assert [peer.recv(1) for peer in peers] == [b"", b""]


def test_an_idle_connection_is_closed_and_a_working_one_is_not(start_faulty_server, monkeypatch):
    server, faults = start_faulty_server(http_port=0)
    gate = faults.strong.block()
    with closing(connect(server)) as working, closing(connect(server)) as idle:
        working.request("POST", "/rerank", json.dumps(BODY))
        gate.wait_until_reached()
        idle.request("GET", "/health")
        assert reply_on(idle).status == 200
        monkeypatch.setattr(connections, "IDLE_S", 0.01)
        assert idle.sock.recv(1) == b""
        gate.open()
        assert reply_on(working).status == 200


def test_at_the_cap_the_longest_silent_connection_makes_way(start_faulty_server):
    server, faults = start_faulty_server(http_port=0, max_http_connections=4)
    gate = faults.strong.block()
    with ExitStack() as stack, closing(connect(server)) as working:
        working.request("POST", "/rerank", json.dumps(BODY))
        gate.wait_until_reached()
        stalled = b"POST /rerank HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
        peers = [opened(stack, server, stalled * (number % 2)) for number in range(20)]
        assert call(server, "/health").status == 200 and peers[0].recv(1) == b""
        gate.open()
        assert reply_on(working).status == 200


def test_more_silent_connections_than_descriptors_leave_both_ports_answering(start_process, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"
    (tmp_path / "sitecustomize.py").write_text(limit)
    server = start_process("--http-port", 0, env={"PYTHONPATH": str(tmp_path)}).wait()
    with ExitStack() as stack:
        for _ in range(400):
            opened(stack, server)
        assert call(server, "/rerank", BODY).status == 200 and server.client.rerank("otter", ["otters"]).hits
        assert len(os.listdir(f"/proc/{server.process.pid}/fd")) < 128


def test_stalled_uploads_leave_room_for_small_requests_and_are_given_up(start_server, monkeypatch):
    server, size = start_server(index=None, http_port=0, max_bytes_in_flight=2**20), 2**17
    head = f"POST /rerank HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n".encode()
    with ExitStack() as stack:
        for count in range(1, 8):
            opened(stack, server, head + b" " * (size - 1))
            wait_until(lambda count=count: server.server.shared.allowance.total_bytes == count * (size - 1))
        assert b"429" in opened(stack, server, head).recv(20)
        assert call(server, "/rerank", BODY).status == 200 and server.client.rerank("otter", ["otters"]).hits
    wait_until(lambda: server.server.shared.allowance.total_bytes == 0)
    monkeypatch.setattr(transfers, "PIECE_TIMEOUT_S", 0.05)
    assert "request stalled" in call(server, "/rerank", b"{", {"Content-Length": "9"}).message


def test_one_large_request_always_fits_and_gives_its_room_back():
    allowance = Allowance(2560)
    with allowance.holding() as small, allowance.holding() as large, allowance.holding() as other:
        allowance.grow(small, 10)
        allowance.grow(large, 9000)
        with pytest.raises(OverloadedError):
            allowance.grow(other, 11)
    assert allowance.total_bytes == 0


@pytest.mark.parametrize("route", ["/v1/rerank", "/rerank"])
def test_a_large_body_is_read_in_another_process_and_gets_the_same_reply(start_server, route):
    server = start_server(index=None, http_port=0)
    texts = ['An "otter"\n🙂 ' * 900, "invoices \ud83d", "otters swim"]
    body = json.dumps(
        {"query": "otter", "texts": texts, "documents": texts, "return_text": True, "return_documents": True}
    )

    def padded(size):
        return f'{body[:-1]}, "padding": "{" " * size}"}}'

    small, large, huge = (call(server, route, padded(size), {"X-Request-Id": "r"}) for size in (0, 2**21, 2**23))
    assert small.status == 200 and small.json == large.json == huge.json
    assert "is not JSON" in call(server, route, padded(2**21)[:-1]).message

    helper = server.server._web._routes._large._child._process()
    helper.kill()
    helper.wait()
    assert call(server, route, padded(2**21), {"X-Request-Id": "r"}).json == small.json


def test_the_helper_starts_quickly():
    script = "import sys; from rerankd.server.http import cohere, helper, tei; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"numpy", "grpc", "pydantic", "google.protobuf"}.isdisjoint(loaded)


def test_a_large_rerank_is_parsed_in_pieces_and_returned_whole(start_server):
    texts = [f"{number} é " + "otter " * 20_000 for number in range(20)]
    result = start_server(index=None).client.rerank("otter", texts, mode="first-stage", top_n=20, request_id="r")
    assert [hit.text for hit in result.hits] == texts and result.report.request_id == "r"


def test_calls_that_are_still_arriving_are_refused_once_they_take_too_much(start_server, monkeypatch):
    server, resident, release = start_server(index=None), [0], threading.Event()
    monkeypatch.setattr(uploads, "_private_bytes", lambda: resident[0])

    def slowly():
        release.wait(PATIENCE_S)
        yield pb.RerankRequest(query="otter").SerializeToString()

    calls = []
    for count in (1, 2, 3):
        calls.append(server.channel.stream_unary(RERANK).future(slowly()))
        wait_until(lambda count=count: len(server.server.rpc._uploads._reading) == count)
    assert server.client.rerank("otter", ["otters"]).hits and not any(one.done() for one in calls)
    wait_until(lambda: resident.__setitem__(0, resident[0] + 2**30) or all(one.done() for one in calls[1:]))
    release.set()
    assert [one.code() for one in calls] == [grpc.StatusCode.OK, *[grpc.StatusCode.RESOURCE_EXHAUSTED] * 2]
    assert server.channel.stream_unary(RERANK).future(iter(())).code() is grpc.StatusCode.INVALID_ARGUMENT
