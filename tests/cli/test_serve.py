import re
import shutil
import signal
import socket

import pytest

from rerankd_client.v1 import search_pb2 as pb
from tests.support.servers import FASTEST_ENGINE, LONG_BUDGET_MS
from tests.support.waiting import PATIENCE_S, wait_until
from tests.telemetry.test_metrics import Scrape


def log_lines(server):
    """Without those that depend on the model cache, or on whether this CPU's int8 saturates."""
    return [line for line in server.log.splitlines() if not re.search(" INFO fetching |the parity check", line)]


def one_line(server):
    assert server.exit_code() == 1
    [line] = log_lines(server)
    assert line.startswith("error: ")
    return line


def test_it_serves_an_index_with_its_settings_and_never_imports_torch(start_process, sample_index_path, tmp_path):
    config = tmp_path / "rerankd.toml"
    config.write_text("retrieve_k = 8\ntop_n = 1\nbudget_ms = 1\n")
    env = {"RERANKD_TOP_N": "2", "RERANKD_BUDGET_MS": "2", "PYTHONPROFILEIMPORTTIME": "1"}
    server = start_process("--index", sample_index_path, "--config", config, "--budget-ms", LONG_BUDGET_MS, env=env)
    assert server.wait().address.startswith("127.0.0.1:") and server.health() == "SERVING"
    result = server.client.search("refund", max_context_tokens=5000)
    assert (result.report.strong_count, len(result.hits), result.report.budget_s) == (8, 2, 600)
    assert server.client.info().strong_model.engine == FASTEST_ENGINE

    server.process.send_signal(signal.SIGINT)
    assert server.exit_code() == 0
    imported = set(re.findall(r"^import time:.*\| +(\w+)", server.log, re.MULTILINE))
    assert "onnxruntime" in imported and not imported & {"torch", "transformers"}
    printed = [line.split()[2:4] for line in log_lines(server) if not line.startswith("import time:")]
    assert printed == [["INFO", "serving"], ["INFO", "draining"]]


def test_sigterm_lets_an_accepted_request_finish(start_process):
    patient = {"RERANKD_DRAIN_TIMEOUT_S": str(PATIENCE_S)}
    server = start_process("--workers", 1, "--budget-ms", LONG_BUDGET_MS, "--http-port", 0, env=patient).wait()
    documents = [{"text": f"{number} " + "otter " * 400} for number in range(200)]
    request = pb.RerankRequest(query="otter", documents=documents, options={"mode": pb.MODE_STRONG_ONLY})
    call = server.stub.Rerank.future(request)
    wait_until(lambda: Scrape(server)("requests_in_flight") == 1)
    server.process.terminate()
    assert not call.done()
    report = call.result(PATIENCE_S).report
    assert (report.strong_count, report.degradations) == (200, [])
    assert server.exit_code() == 0


def test_sigterm_while_loading_exits_cleanly(start_process):
    server = start_process("--engine", "torch", env={"PYTHONPROFILEIMPORTTIME": "1"})
    server.wait_for_log(r"\| +torch\.")
    server.process.terminate()
    assert server.exit_code() == 0
    assert "Traceback" not in server.log and "serving on" not in server.log


def test_a_used_port(start_process):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        line = one_line(start_process("--port", port))
    assert line == f"error: cannot listen on 127.0.0.1 port {port}: Address already in use"


def test_a_missing_model(start_process, tmp_path):
    by_path = start_process("--strong-model", tmp_path / "absent")
    by_name = start_process("--cheap-model", "nobody/absent", env={"HF_HUB_OFFLINE": "1"})
    assert f"{tmp_path / 'absent'}: no such folder" in one_line(by_path)
    assert "model nobody/absent is not a folder" in one_line(by_name)


def test_a_wrong_index(start_process, sample_index_path, tmp_path):
    damaged = shutil.copytree(sample_index_path, tmp_path / "damaged")
    next(damaged.rglob("passages.sqlite")).write_bytes(b"")
    causes = {tmp_path / "absent": "does not exist", tmp_path: "is not a rerankd index", damaged: "damaged"}
    servers = {path: start_process("--index", path) for path in causes}
    for path, cause in causes.items():
        line = one_line(servers[path])
        assert str(path) in line and cause in line and "rerankd index" in line


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("budget = 200", [], "unknown key 'budget': did you mean budget_ms?"),
        (None, [], "rerankd.toml: No such file or directory"),
        ("", ["--workers", 0], "--workers: Input should be greater than or equal to 1"),
    ],
)
def test_bad_settings(start_process, tmp_path, text, flags, cause):
    if text is not None:
        (tmp_path / "rerankd.toml").write_text(text)
    assert cause in one_line(start_process("--config", tmp_path / "rerankd.toml", *flags))


def test_a_client_s_key_variable_does_not_start_an_open_server(start_process):
    line = one_line(start_process(env={"RERANKD_API_KEY": "hidden"}))
    assert "set RERANKD_API_KEYS" in line and "hidden" not in line


def test_a_key_that_failed_to_arrive_does_not_start_an_open_server(start_process):
    assert "RERANKD_API_KEYS is empty" in one_line(start_process(env={"RERANKD_API_KEYS": ""}))
