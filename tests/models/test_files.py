import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rerankd.common.errors import ModelError
from rerankd.models.files import ModelFiles, find
from rerankd.models.loading import load_reranker
from tests.models.models import own_cache, save_model, score  # noqa: F401


def test_what_is_not_a_model_folder_is_named(tmp_path):
    (tmp_path / "weights.bin").touch()
    (tmp_path / "empty").mkdir()
    for name, message in {
        f"{tmp_path}/absent": "absent: no such folder",
        "./absent": "absent: no such folder",
        "~nobody-at-all/absent": "absent: no such folder",
        f"{tmp_path}/empty": "empty needs a config.json, and weights",
        f"{tmp_path}/weights.bin": "weights.bin is a file; give the folder",
        "": "name is empty",
    }.items():
        with pytest.raises(ModelError, match=message):
            find(name)


def test_a_file_is_built_once_for_all_who_wait(tmp_path):
    builds = []

    def build():
        builds.append(1)
        time.sleep(0.1)
        return b"whole"

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: ModelFiles("m", tmp_path).cached("once", build, Path.read_bytes), range(4)))
    assert (results, builds) == ([b"whole"] * 4, [1])


def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("RERANKD_CACHE_DIR", str(tmp_path / "cache"))
    folder = save_model(tmp_path / "model")
    expected = score(load_reranker(folder, "onnx", "cpu", "fp32"))
    files = [path for path in (tmp_path / "cache").glob("*/*") if path.suffix not in (".lock", ".sha256")]
    assert sorted(path.suffix for path in files) == [".json", ".npz", ".onnx"]
    for size in (0, 100):
        for path in files:
            os.truncate(path, size)
        assert_array_equal(score(load_reranker(folder, "onnx", "cpu", "fp32")), expected)


def test_new_weights_in_the_same_folder_are_exported_again(tmp_path):
    folder = save_model(tmp_path)
    for path in tmp_path.iterdir():
        os.utime(path, (0, time.time() - 60))
    before = score(load_reranker(folder, "onnx", "cpu", "fp32"))
    save_model(tmp_path, alter=lambda module: module.classifier.bias.add_(1))
    assert_allclose(score(load_reranker(folder, "onnx", "cpu", "fp32")), before + 1, atol=1e-5)


def test_the_cache_survives_an_archive_that_keeps_whole_seconds(tmp_path):
    (tmp_path / "weights").touch()
    for seconds, content in ((1000.25, b"first"), (1000, b"second")):
        os.utime(tmp_path / "weights", (0, seconds))
        assert ModelFiles("m", tmp_path).cached("file", lambda content=content: content, Path.read_bytes) == b"first"


def test_a_cache_that_cannot_be_written_names_the_variable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RERANKD_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(ModelError, match="is not writable; set RERANKD_CACHE_DIR"):
        ModelFiles("m", tmp_path).cached("file", bytes, Path.read_bytes)
