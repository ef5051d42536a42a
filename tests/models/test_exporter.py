"""A process that has torch, as this one may, exports for itself. So each test starts another, or hides torch."""

import json
import signal
import subprocess
import sys
from contextlib import closing

import pytest
from numpy.testing import assert_allclose

from rerankd.common.errors import ModelError
from rerankd.index.build.build import build_index
from rerankd.index.manifest import Settings
from rerankd.models.exporter import Exporter
from rerankd.models.loading import load_embedder, load_reranker, load_window
from tests.models.models import own_cache, save_model, score  # noqa: F401

# Like a user's script, it has no __main__ guard.
COLD_START = """
import json, os, sys
from rerankd import Engine

started = []
sys.addaudithook(lambda event, details: event == "subprocess.Popen" and started.append(details[1]))
model, index = sys.argv[1:]
with Engine(index=index, cheap_model=model, strong_model=model, device="cpu", budget_ms=60_000) as engine:
    report = engine.search("how do I get a refund").report
    [hit] = engine.rerank("tides", ["The Moon pulls the water."]).hits
try:
    left = os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    left = None
print(json.dumps({
    "imported": sorted({"faiss", "torch", "transformers", "onnx"} & set(sys.modules)),
    "exporters": sum("rerankd.common.child" in command for command in started),
    "left": left,
    "scored": report.strong_count,
    "logit": hit.strong_logit,
}))
"""


def test_a_cold_start_with_an_index_exports_in_one_process_and_never_imports_torch(
    tmp_path, monkeypatch, sample_documents
):
    model, embedder = save_model(tmp_path / "model"), save_model(tmp_path / "embedder", labels=None)
    settings = Settings(embedding_model=embedder, strong_model=embedder, chunking=False)
    build_index(sample_documents.values(), tmp_path / "index", settings, load_embedder, load_window, workers=1)
    (tmp_path / "script.py").write_text(COLD_START)
    command = [sys.executable, tmp_path / "script.py", model, tmp_path / "index"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    logit = found.pop("logit")
    assert found == {"imported": ["faiss"], "exporters": 1, "left": None, "scored": 30}
    monkeypatch.setenv("RERANKD_CACHE_DIR", str(tmp_path / "exported-here"))
    assert_allclose(score(load_reranker(model, device="cpu"), [("tides", "The Moon pulls the water.")]), logit, 1e-5)


def refuse(name):
    raise ModelError(f"model {name} is broken")


def fail_in_a_library(_):
    raise subprocess.SubprocessError("an error of its own")


@pytest.mark.parametrize(
    ("job", "subject", "kind", "message"),
    [
        (refuse, "m", ModelError, "^model m is broken$"),
        (signal.raise_signal, signal.SIGKILL, ModelError, "model m could not be exported: .* signal 9; .* memory"),
        (sys.exit, 3, ModelError, "ended with exit status 3; any cause is on standard error$"),
        (fail_in_a_library, "m", RuntimeError, "(?s)in fail_in_a_library.*an error of its own"),
    ],
)
def test_a_failure_in_the_process_keeps_its_cause(monkeypatch, job, subject, kind, message):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    with closing(Exporter("m")) as exporter, pytest.raises(kind, match=message):
        exporter.run(job, subject)
