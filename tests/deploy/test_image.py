"""What can be checked of the image and the compose file with no container engine."""

import importlib.metadata
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from rerankd.models.defaults import EMBEDDING_MODEL
from rerankd.models.onnx_engine import PRECISIONS
from tests.deploy.files import GRAFANA, PROMETHEUS, ROOT
from tests.models.models import save_model
from tests.support.certificates import Certificates
from tests.support.faults import Gate
from tests.support.servers import FASTEST_ENGINE
from tests.support.waiting import PATIENCE_S, wait_until

DEPLOY = ROOT / "service/deploy"
BAKE = DEPLOY / "bake_models.py"
# As on a CPU without AVX2.
NO_KERNEL = (
    "from rerankd.models.native import library; from types import SimpleNamespace; "
    "library.build = lambda name: SimpleNamespace(supported=lambda: False)"
)
# A random model's logits lie close together.
LOOSE_PARITY = "from rerankd.models import parity; parity._MAX_SHARE_OF_SPREAD = 0.2"


def python(*arguments, **variables):
    command, env = [sys.executable, *arguments], {**os.environ, **variables}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE_S)


def test_all_that_the_dockerfile_copies_is_in_its_context():
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    sources = set(" ".join(copies).split())
    assert sources == set(re.findall(r"^!(.*)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in sources)


@pytest.fixture(scope="module")
def baked(tmp_path_factory):
    """An embedder and a reranker, baked on a CPU that no kernel suits, and how to run Python in that image."""
    image = tmp_path_factory.mktemp("image")
    shutil.copytree(ROOT / "service/rerankd", image / "packages/rerankd", ignore=shutil.ignore_patterns("prebuilt"))
    shape = {"hidden_size": 128, "intermediate_size": 192, "noise": 0.06}
    models = save_model(image / "embedder", labels=None, **shape), save_model(image / "reranker", **shape)
    variables = {
        "PYTHONPATH": os.pathsep.join([str(image / "packages"), *sys.path]),
        "RERANKD_CACHE_DIR": str(image / "cache"),
    }
    bake = f"import runpy, torch; {LOOSE_PARITY}; {NO_KERNEL}; runpy.run_path({str(BAKE)!r}, run_name='__main__')"
    done = python("-c", bake, "--embedders", models[0], "--rerankers", models[1], **variables)
    assert done.returncode == 0, done.stderr
    # As a reproducible build does.
    for path in (path for model in models for path in Path(model).iterdir()):
        os.utime(path, (0, min(path.stat().st_mtime, 1)))

    def serve(script, **changes):
        opening = f"import sys; sys.modules['torch'] = sys.modules['transformers'] = None; {LOOSE_PARITY}"
        done = python("-c", f"{opening}\n{script}", *models, **variables | {"CC": "no-compiler"} | changes)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return serve


LOAD_BOTH = """
from rerankd.models.loading import load_embedder, load_reranker
for load, model in zip((load_embedder, load_reranker), sys.argv[1:]):
    print(load(model, device="cpu").network.info.engine)
"""


def test_baked_models_load_at_every_precision_with_no_export(baked):
    script = f"""
from rerankd.models.loading import load_embedder, load_reranker
for load, model in zip((load_embedder, load_reranker), sys.argv[1:]):
    for precision in {PRECISIONS}:
        print(load(model, "onnx", "cpu", precision).network.info.engine)
"""
    assert baked(script) == ["onnx"] * 6


def test_a_baked_image_uses_the_best_engine_of_the_cpu_that_serves(baked):
    assert baked(LOAD_BOTH) == [FASTEST_ENGINE] * 2
    assert baked(f"{NO_KERNEL}\n{LOAD_BOTH}") == ["onnx"] * 2


def test_an_export_that_was_not_baked_is_passed_over(baked):
    """A CPU on which int8 is too far off would try it smoothed, and the cache is writable."""
    only_fp32 = """
from rerankd.models.loading import Reference, load_reranker
Reference.check = lambda self, network: (0, "" if network.info.precision == "fp32" else "failed")
print(load_reranker(sys.argv[2], device="cpu").network.info.precision)
"""
    assert baked(only_fp32) == ["fp32"]


@pytest.mark.skipif(FASTEST_ENGINE != "native", reason="no kernel suits this CPU")
def test_the_kernels_survive_a_folder_that_is_mounted_over_the_cache(baked, tmp_path):
    baked("from rerankd.models.native.library import fastest; fastest()", RERANKD_CACHE_DIR=str(tmp_path))
    assert not any(tmp_path.iterdir())


def test_the_embedder_of_a_released_index_is_baked_too(tmp_path, monkeypatch):
    baked = set()

    def bake(name):
        baked.add(name)
        return True

    monkeypatch.setattr("rerankd.models.loading.bake_embedder", bake)
    monkeypatch.setattr("rerankd.models.loading.bake_reranker", bake)
    monkeypatch.setattr("rerankd.models.native.library.prebuild", list)
    monkeypatch.setattr("rerankd.models.files.find", lambda name: SimpleNamespace(folder=tmp_path))
    monkeypatch.setattr(sys, "argv", ["bake_models.py"])
    runpy.run_path(str(BAKE), run_name="__main__")
    manifest = ROOT / "tests/formats/version-2/deployed/index/generations/000001/manifest.json"
    assert {EMBEDDING_MODEL, json.loads(manifest.read_text())["dense"]["model"]} <= baked


@pytest.mark.parametrize("tls", [False, True])
def test_the_health_check_passes_only_while_serving(start_server, tmp_path, tls):
    settings = Certificates(tmp_path).settings(mutual=True) if tls else {}
    server = start_server(http_port=0, api_keys=["key"], **settings)
    port = server.server.http_address.rpartition(":")[2]
    assert python(DEPLOY / "healthcheck.py", RERANKD_HTTP_PORT=port).returncode == 0
    server.stop().result(PATIENCE_S)
    assert "did not answer" in python(DEPLOY / "healthcheck.py", RERANKD_HTTP_PORT=port).stderr


def test_the_health_check_fails_while_the_models_load(start_server):
    gate = Gate()
    server = start_server(http_port=0, open_runtime=lambda _: gate.hold(), wait=False)
    port = wait_until(lambda: server.server.http_address).rpartition(":")[2]
    checked = python(DEPLOY / "healthcheck.py", RERANKD_HTTP_PORT=port)
    server.stop().result(PATIENCE_S)
    gate.open()
    assert (checked.returncode, checked.stderr) == (1, "/health answered 503\n")


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not on the PATH; conda-forge has it")
def test_compose_accepts_the_file_and_its_mounts_exist():
    command = ["docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command))["services"]
    mounts = [mount for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"]
    assert mounts and all(Path(mount["source"]).exists() for mount in mounts)
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert Path(services["rerankd"]["build"]["context"]) == ROOT.resolve()


@pytest.mark.parametrize(
    ("own", "shipped", "service"),
    [
        ("prometheus.yml", PROMETHEUS / "prometheus.yml", "rerankd"),
        ("datasource.yml", GRAFANA / "provisioning/datasources/prometheus.yml", "prometheus"),
    ],
)
def test_the_compose_settings_differ_from_the_tested_ones_only_in_a_host(own, shipped, service):
    expected = yaml.safe_load(shipped.read_text().replace("127.0.0.1", service))
    assert yaml.safe_load((DEPLOY / "compose" / own).read_text()) == expected
    assert service in yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def test_a_server_needs_nothing_that_the_baked_image_leaves_out(tmp_path, start_process, sample_index_path):
    """Its environment links to everything in this one but those packages."""
    names = [line for line in (DEPLOY / "not-for-serving.txt").read_text().splitlines() if not line.startswith("#")]
    left_out = {file.parts[0] for name in names for file in importlib.metadata.files(name)} - {"__pycache__"}
    venv.create(tmp_path / "slim", symlinks=True)
    [packages] = (tmp_path / "slim").glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.name not in left_out:
            (packages / entry.name).symlink_to(entry)
    slim = tmp_path / "slim/bin/python"
    assert subprocess.run([slim, "-c", "import torch"], capture_output=True).returncode
    index = shutil.copytree(sample_index_path, tmp_path / "index")
    server = start_process(
        "--index", index, "--writable", "--http-port", 0, python=slim, env={"RERANKD_COMPACT_AFTER_WRITES": "1"}
    ).wait()
    server.client.upsert([{"id": "otters", "text": "Otters hold hands."}])
    server.wait_for_log("compacted 1 writes")
    result = server.client.search("otters", budget_ms=60_000)
    assert (result.hits[0].id, result.report.strong_count) == ("otters", 30)
