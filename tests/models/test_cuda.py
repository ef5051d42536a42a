"""What can be checked of the CUDA path with no GPU, by standing in for torch's answers."""

import warnings
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from rerankd.models import cuda, loading, torch_engine
from rerankd.models.files import find
from rerankd.models.network import Output
from tests.models.models import own_cache, save_model, score  # noqa: F401


def test_a_driver_that_is_too_old_is_logged(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(warnings.warn("the driver is too old", stacklevel=1)))
    monkeypatch.setattr(loading, "os", SimpleNamespace(path=SimpleNamespace(exists=lambda node: True)))
    assert not loading._has_gpu.__wrapped__()
    assert "run on the CPU: torch finds no CUDA device: the driver is too old" in caplog.text


def test_half_precision_leaves_the_rotary_speeds_in_full(tmp_path):
    module = torch_engine.load_module(find(save_model(tmp_path, "modernbert")), Output.LOGITS, half=True)
    assert module.dtype == torch.float16 and {one.dtype for one in module.model.rotary_emb.buffers()} == {torch.float32}


def test_cudnn_s_attention_is_turned_off():
    torch.backends.cuda.enable_cudnn_sdp(True)
    cuda.prepare()
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("lasting", [False, True])
def test_only_an_error_that_lasts_is_fatal(tmp_path, monkeypatch, lasting):
    def fail(*_):
        raise RuntimeError("CUDA error: an illegal memory access")

    model = loading.load_reranker(save_model(tmp_path), "torch", "cpu")
    model.network.info, model.network._forward = replace(model.network.info, device="cuda"), fail
    monkeypatch.setattr(torch.cuda, "synchronize", fail if lasting else lambda: None)
    with pytest.raises(RuntimeError):
        score(model)
    assert model.network.info.fatal_error == "CUDA error: an illegal memory access" * lasting
