import json
import os
from contextlib import nullcontext

import pytest
import torch
from numpy.testing import assert_array_equal
from safetensors.torch import load_file

from rerankd.common.errors import InputError, ModelError
from rerankd.models.files import find
from rerankd.models.loading import load_embedder, load_reranker, load_window
from tests.models.models import (
    WINDOW,
    edit_json,
    own_cache,  # noqa: F401
    run_python,
    save_embedder,
    save_model,
    score,
)


def test_a_second_load_imports_neither_torch_nor_transformers(tmp_path):
    reranker, embedder = save_model(tmp_path / "reranker"), save_embedder(tmp_path / "embedder")
    load_reranker(reranker, device="cpu")
    expected = load_embedder(embedder, device="cpu").embed(["tides"]).tolist()
    code = """
import json, sys
from rerankd.models.loading import load_embedder, load_reranker, load_window
load_reranker(sys.argv[1], device="cpu"), load_window(sys.argv[1])
vectors = load_embedder(sys.argv[2], device="cpu").embed(["tides"]).tolist()
print(json.dumps([vectors, sorted({"torch", "transformers", "huggingface_hub"} & set(sys.modules))]))
"""
    done = run_python(code, reranker, embedder)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [expected, []]


def test_telemetry_is_off_before_the_runtime_is_imported():
    code = """
import os, sys
names = ["ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_DISABLE_TELEMETRY"]
def stop_at_the_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(*map(os.environ.pop, names), flush=True)
        os._exit(0)
for name in names:
    del os.environ[name]
sys.addaudithook(stop_at_the_import)
import rerankd.models.loading
"""
    assert run_python(code).stdout == "1 1 1\n"


def test_the_window_comes_with_a_tokenizer_that_neither_pads_nor_truncates(tmp_path):
    folder = save_model(tmp_path)
    edit_json(
        tmp_path / "tokenizer.json",
        truncation={"max_length": 8, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
    )
    tokenizer, window = load_window(folder)
    assert (len(tokenizer.encode("a " * 500, add_special_tokens=False)), window) == (500, WINDOW)


@pytest.mark.parametrize("load", [load_reranker, load_embedder])
@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"engine": "tensorrt"}, "engine must be one of auto, native, onnx, torch, not 'tensorrt'"),
        ({"device": "tpu"}, "device must be one of auto, cpu, cuda"),
        ({"precision": "fp16"}, "precision must be one of int8, int7, fp32"),
        ({"engine": "onnx", "device": "cuda"}, "CPU only"),
    ],
)
def test_a_wrong_choice_is_refused_before_the_model_is_looked_for(load, choices, message):
    with pytest.raises(InputError, match=message):
        load("./absent", **choices)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_an_error(tmp_path):
    with pytest.raises(ModelError, match="torch finds no CUDA device"):
        load_reranker(save_model(tmp_path), device="cuda")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", "{", "config.json is not valid JSON"),
        ("config.json", '{"model_type": "unheard-of"}', "cannot be loaded: .*unheard-of"),
        ("model.safetensors", "not weights", "cannot be loaded"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "run `git lfs pull`"),
        ("tokenizer.json", None, "has no tokenizer files"),
    ],
)
def test_a_broken_folder_gives_one_line(tmp_path, file, content, message):
    folder = save_model(tmp_path)
    (tmp_path / file).write_text(content) if content else (tmp_path / file).unlink()
    with pytest.raises(ModelError, match=message) as caught:
        load_reranker(folder, device="cpu")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_a_model_that_loads_but_cannot_run_is_refused(tmp_path, engine):
    with pytest.raises(ModelError, match="loads, but fails on text"):
        load_reranker(save_model(tmp_path, vocab_size=10), engine, "cpu")


@pytest.mark.parametrize("config", [{"architectures": ["OwnBertModel"]}, {"model_type": "home-made"}, {}])
@pytest.mark.parametrize(("load", "labels"), [(load_reranker, ["LABEL_0"]), (load_embedder, None)])
def test_a_models_own_code_is_never_run(tmp_path, load, labels, config):
    folder = save_model(tmp_path, labels=labels)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForSequenceClassification"], "own.Own")
    edit_json(tmp_path / "config.json", **config, auto_map=classes)
    with pytest.raises(ModelError, match="needs its own Python code") if config else nullcontext():
        load(folder)
    assert not (tmp_path / "ran").exists()


def test_a_tokenizers_own_code_is_never_run(tmp_path):
    folder = save_model(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(tmp_path / "tokenizer_config.json", tokenizer_class="Own", auto_map={"AutoTokenizer": [None, "own.Own"]})
    load_window(folder)
    assert not (tmp_path / "ran").exists()


def test_pickled_weights_load_but_pickled_code_does_not(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = save_model(tmp_path)
    expected = score(load_reranker(folder, "torch", "cpu"))
    weights = load_file(tmp_path / "model.safetensors")
    (tmp_path / "model.safetensors").unlink()
    torch.save(weights, tmp_path / "pytorch_model.bin")
    assert_array_equal(score(load_reranker(folder, "torch", "cpu")), expected)

    torch.save(weights | {"extra": MakesAFolder()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ModelError, match="cannot be loaded"):
        load_reranker(folder, "torch", "cpu")
    assert not (tmp_path / "ran").exists()


def test_an_export_with_damaged_weights_is_built_again(tmp_path, caplog):
    folder = save_model(tmp_path, labels=None)
    first = load_embedder(folder, device="cpu")
    graph = find(folder)._cache / f"all-tokens-{first.precision}.onnx"
    whole = graph.read_bytes()
    graph.write_bytes(whole[:-2000] + bytes(byte ^ 0x55 for byte in whole[-2000:-1500]) + whole[-1500:])
    again = load_embedder(folder, device="cpu")
    assert (again.precision, graph.read_bytes()) == (first.precision, whole) and "is damaged" in caplog.text
