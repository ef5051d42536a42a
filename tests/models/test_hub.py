"""Downloads from a hub on loopback. Each runs in a new process, since the library reads its variables on import."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.models.models import run_python, save_model

COMMIT = "c" * 40
FIND = "from rerankd.models.files import find; print(find(sys.argv[1]).folder)"


class Hub(BaseHTTPRequestHandler):
    """Serves `server.files` as the model owner/tiny. owner/gated needs a token, and there is no other."""

    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        self.server.requests.append(path)
        if "owner/tiny" not in path:
            gated = "owner/gated" in path
            self._reply(b"{}", 401 if gated else 404, {"X-Error-Code": "GatedRepo" if gated else "RepoNotFound"})
        elif "/resolve/" in path:
            self._reply(files[path.partition(f"{COMMIT}/")[2]])
        elif "/tree/" in path:
            tree = [{"type": "file", "path": name, "size": len(data), "oid": COMMIT} for name, data in files.items()]
            self._reply(json.dumps(tree).encode())
        else:
            self._reply(json.dumps({"id": "owner/tiny", "sha": COMMIT}).encode())

    def do_HEAD(self):
        self.do_GET()

    def _reply(self, body, status=200, headers=None):
        self.send_response(status)
        always = {"Content-Length": len(body), "ETag": hashlib.sha1(body).hexdigest(), "X-Repo-Commit": COMMIT}
        for name, value in (always | {"X-HF-Warning": "unauthenticated; set a token"} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.requests = {}, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(hub, tmp_path):
    """Runs a line of Python with empty caches, and reports a failure as the command line does."""

    def run(line, name, port=hub.server_port, **variables):
        code = (
            f"import sys, rerankd.common.errors as e\ntry: {line}\nexcept e.RerankdError as error: sys.exit(str(error))"
        )
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_OFFLINE": "0", "HF_TOKEN": "", **variables}
        caches = dict.fromkeys(["HF_HOME", "HF_HUB_CACHE", "RERANKD_CACHE_DIR"], str(tmp_path / "cache"))
        return run_python(code, name, no_proxy="127.0.0.1", **caches, **variables)

    return run


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_a_download_is_silent_takes_only_what_is_needed_and_happens_once(hub, run, weights):
    needed = {"config.json", "vocab.txt", "1_Pooling/config.json", weights}
    spare = {"pytorch_model.bin", "tf_model.h5", "onnx/config.json", "onnx/model.onnx", "modeling_own.py"}
    hub.files = dict.fromkeys(needed | spare, b"{}")
    first = run(FIND, "owner/tiny")
    assert (first.returncode, first.stderr) == (0, "")
    folder = Path(first.stdout.strip())
    assert {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()} == needed

    hub.requests.clear()
    assert (run(FIND, "owner/tiny").stdout, hub.requests) == (first.stdout, [])


def test_the_error_is_all_that_a_first_load_of_the_wrong_model_prints(hub, run, tmp_path):
    folder = Path(save_model(tmp_path / "model", labels=None))
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    done = run("from rerankd.models.loading import load_reranker; load_reranker(sys.argv[1])", "owner/tiny")
    assert done.stderr == "model owner/tiny is not a cross-encoder: it has no weights for classifier.bias\n"


@pytest.mark.parametrize(
    ("name", "variables", "message"),
    [
        ("owner/absent", {}, "the Hugging Face Hub has no model of that name"),
        ("owner/gated", {}, "is gated on the Hugging Face Hub"),
        ("models/mine/final", {}, "not a Hugging Face name"),
        ("owner/tiny", {"HF_HUB_OFFLINE": "1"}, "cannot be downloaded while HF_HUB_OFFLINE is set"),
    ],
)
def test_a_failed_download_gives_one_line(run, name, variables, message):
    [line] = run(FIND, name, **variables).stderr.splitlines()
    assert line.startswith(f"model {name} is not a folder, and {message}")


def test_an_unreachable_hub_gives_one_line(run):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        [line] = run(FIND, "owner/tiny", port=closed.getsockname()[1]).stderr.splitlines()
    assert "could not be downloaded from the Hugging Face Hub" in line and "refused" in line
