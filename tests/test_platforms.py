"""Processes that are made to look as they would on macOS or Windows."""

import os
import resource
import shutil
import subprocess
import sys

import pytest

from tests.support.waiting import PATIENCE_S

LIKE_MACOS = """
import fcntl, io, os, pathlib, resource

for name in ("sched_getaffinity", "sched_setaffinity", "fdatasync", "posix_fadvise", "posix_fallocate", "pidfd_open"):
    delattr(os, name)
del resource.prlimit

def without_linux_folders(function):
    def call(path, *arguments, **named):
        if str(path).startswith(("/proc/", "/sys/")):
            raise FileNotFoundError(2, "No such file or directory", str(path))
        return function(path, *arguments, **named)
    return call

os.stat, io.open = without_linux_folders(os.stat), without_linux_folders(io.open)

def setrlimit(kind, limits, real=resource.setrlimit):
    if limits[0] == limits[1]:
        raise ValueError("current limit exceeds maximum limit")
    real(kind, limits)

resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
resource.setrlimit = setrlimit

def control(descriptor, command, *arguments, real=fcntl.fcntl):
    if command == fcntl.F_FULLFSYNC:
        return os.write(2, b"flushed the drive\\n")
    return real(descriptor, command, *arguments)

fcntl.F_FULLFSYNC, fcntl.fcntl = 51, control
"""


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)


@pytest.mark.skipif(sys.platform != "linux", reason="it takes away what Linux has")
def test_a_server_needs_nothing_that_only_linux_has(start_process, sample_index_path, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LIKE_MACOS)
    index = shutil.copytree(sample_index_path, tmp_path / "index")
    variables = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]), "RERANKD_COMPACT_AFTER_WRITES": "2"}
    server = start_process("--index", index, "--writable", env=variables).wait()
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)[0] == 10_240
    before = server.log.count("flushed the drive")
    server.client.upsert([{"id": "otters", "text": "Otters hold hands."}])
    assert server.log.count("flushed the drive") > before
    server.client.upsert([{"id": "tides", "text": "The Moon pulls the water."}])
    server.wait_for_log("compacted 2 writes")
    assert server.client.search("otters", budget_ms=60_000).hits[0].id == "otters"


@pytest.fixture
def macos_wheels(tmp_path):
    """A line that puts empty packages in the place of faiss and torch, each with a runtime where its wheel has one."""
    for runtime in ("faiss/.dylibs/libomp.dylib", "torch/lib/libomp.dylib"):
        (tmp_path / runtime).parent.mkdir(parents=True)
        (tmp_path / runtime).touch()
        (tmp_path / runtime).parents[1].joinpath("__init__.py").touch()
    return f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"


def test_a_model_on_torch_is_refused_beside_faiss(macos_wheels, cheap_model):
    load = "import faiss; from rerankd.models.loading import load_reranker; load_reranker(sys.argv[1], 'torch', 'cpu')"
    error = python(macos_wheels + load, cheap_model.name).stderr
    assert f"ModelError: model {cheap_model.name} runs on torch, and on macOS, torch cannot run in" in error


def test_vectors_are_refused_beside_torch_until_the_two_share_a_runtime(macos_wheels):
    script = "import torch; from rerankd.index.embedded.neighbours import faiss; faiss.__path__"
    error = python(macos_wheels + script).stderr
    assert "ModelError: on macOS, torch cannot run in" in error
    subprocess.run(error.rpartition("share one: ")[2], shell=True, check=True)
    assert python(macos_wheels + script).returncode == 0


def test_a_process_with_no_vectors_is_free_to_load_torch(sample_index_path, cheap_model, strong_model):
    script = """
import sys
import rerankd.server.process, rerankd.offline.training.finetune
from rerankd import Engine
from rerankd.config.backends import BackendSettings
from rerankd.index.opening import open_first_stage
with Engine(device="cpu") as engine:
    engine.rerank("otter", ["otters"])
open_first_stage(BackendSettings(index=sys.argv[1]), None).close()  # as finetune does
print("faiss" in sys.modules)
"""
    done = python(script, sample_index_path)
    assert done.stdout == "False\n", done.stderr


@pytest.mark.parametrize("use", ["main()", "from rerankd import Engine"])
def test_windows_is_told_of_wsl(use):
    script = f"""
import sys, sysconfig
sysconfig.get_config_vars()  # which are found by the platform's name
sys.modules["fcntl"] = sys.modules["resource"] = sys.modules["uvloop"] = None
from rerankd.cli.main import main
sys.platform = "win32"
{use}
"""
    done = python(script, "serve")
    assert done.returncode == 1 and "WSL" in done.stderr.splitlines()[-1]
