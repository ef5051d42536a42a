"""Every build of the kernel that this CPU can run, against transformers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rerankd.common.errors import ModelError
from rerankd.models.files import find
from rerankd.models.loading import load_embedder, load_reranker
from rerankd.models.native import engine, library
from rerankd.models.network import Output
from rerankd.models.tokens import Encoded
from tests.models.kernel.cases import SHAPE, inputs
from tests.models.models import own_cache, run_python, save_model  # noqa: F401
from tests.support.servers import FASTEST_ENGINE

pytestmark = pytest.mark.skipif(FASTEST_ENGINE != "native", reason="the kernel needs x86-64 or ARM64, and a compiler")


def networks(folder):
    [path] = find(folder)._cache.glob("*-native.bin")
    return [engine.NativeNetwork(path, one) for one in map(library.build, library.BUILDS) if one.supported()]


@pytest.mark.parametrize(
    ("family", "heads", "config"),
    [
        ("bert", 4, {}),
        ("xlm-roberta", 1, {}),
        ("modernbert", 2, {}),
        ("modernbert", 4, {"hidden_activation": "silu", "alter": lambda module: module.bfloat16()}),
    ],
)
def test_every_token_s_state_matches_at_every_length(tmp_path, family, heads, config):
    folder = save_model(tmp_path, family, None, noise=0.06, num_attention_heads=heads, **SHAPE, **config)
    load_embedder(folder, "native")
    given = inputs(2 if family == "bert" else 1)
    expected = load_embedder(folder, "torch", "cpu").network.run(given)
    for network in networks(folder):
        for ours, theirs in zip(network.run(given), expected, strict=True):
            assert (np.linalg.norm(ours - theirs, axis=1) < 0.05 * np.linalg.norm(theirs, axis=1)).all()


@pytest.mark.parametrize(
    ("family", "labels", "config"),
    [
        ("bert", ["no", "yes"], {}),
        ("electra", ["LABEL_0"], {"embedding_size": 128}),
        ("modernbert", ["LABEL_0"], {"classifier_pooling": "cls"}),
        ("modernbert", ["LABEL_0"], {"classifier_pooling": "mean", "classifier_activation": "silu"}),
    ],
)
def test_each_head_gives_the_reference_s_logits(tmp_path, monkeypatch, family, labels, config):
    monkeypatch.setattr("rerankd.models.parity._MAX_SHARE_OF_SPREAD", 0.2)  # random logits lie close together
    folder = save_model(tmp_path, family, labels, noise=0.06, **SHAPE, **config)
    load_reranker(folder, "native")
    expected = np.array(load_reranker(folder, "torch", "cpu").network.run(inputs()))
    for network in networks(folder):
        assert abs(np.array(network.run(inputs())) - expected).mean() < 0.07 * expected.std(axis=0).mean()


def test_the_largest_weights_times_the_largest_activations_do_not_overflow(tmp_path):
    def alter(module):
        for layer in module.encoder.layer:
            layer.intermediate.dense.weight.zero_()
            layer.intermediate.dense.bias.fill_(1)
            layer.output.dense.weight[0::2] = 0.001
            layer.output.dense.weight[1::2] = -0.001

    folder = save_model(tmp_path, labels=None, noise=0.06, alter=alter, **SHAPE)
    [ours], [theirs] = (load_embedder(folder, name, "cpu").network.run(inputs()[-1:]) for name in ("native", "torch"))
    assert np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs)


def test_a_score_depends_on_its_pair_alone_whatever_ran_before_or_beside_it(cheap_model, strong_model):
    alone = [cheap_model.score([one])[0] for one in inputs()]
    with ThreadPoolExecutor(4) as pool:
        mixed = pool.map(lambda one: (strong_model.score([one]), cheap_model.score([one])[0])[1], inputs()[::-1])
    assert list(mixed)[::-1] == alone and cheap_model.network.info.engine == "native"


@pytest.mark.parametrize(("ids", "kind"), [([], 0), ([5] * 513, 0), ([-1], 0), ([30522], 0), ([5], 2)])
def test_an_input_outside_the_tables_is_an_error(cheap_model, ids, kind):
    with pytest.raises(IndexError):
        cheap_model.score([Encoded(np.array(ids, np.int32), np.full(len(ids), kind, np.int32), False)])


def test_with_no_compiler_the_model_runs_on_onnx_and_says_why(tmp_path):
    folder = save_model(tmp_path / "model", labels=None, noise=0.06, **SHAPE)
    load_embedder(folder, "onnx")
    for kernel in find(folder)._cache.parent.glob("kernels/*"):
        kernel.unlink()
    code = (
        "import sys; from rerankd.models.loading import load_embedder; print(load_embedder(sys.argv[1]).network.info)"
    )
    said = run_python(code, folder, CC="no-such-compiler").stdout
    assert "engine='onnx', precision='int" in said and "a C compiler once, and no-such-compiler was not found" in said


def test_a_shape_that_the_kernel_cannot_take_is_named_unless_the_kernel_was_not_wanted(tmp_path, caplog):
    folder = save_model(tmp_path, labels=None)
    for choice in ({"precision": "fp32"}, {"precision": "int7"}, {"engine": "onnx"}, {"engine": "torch"}):
        assert "native" not in load_embedder(folder, device="cpu", **choice).network.info.note + caplog.text
    cause = "its hidden_size is 32, and the native engine needs a multiple of 64"
    info = load_embedder(folder, device="cpu").network.info
    assert info.engine == "onnx" and info.note.startswith(cause) and cause in caplog.text
    with pytest.raises(ModelError, match=f"cannot use the native engine: {cause}"):
        load_embedder(folder, "native")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "mpnet"}, "its model type is mpnet"),
        ({"model_type": "bert", "is_decoder": True}, "sets is_decoder"),
        ({"model_type": "bert", "hidden_act": "relu"}, "its hidden_act is relu"),
        ({"model_type": "electra", "embedding_size": 128}, "its embedding_size is 128"),
        ({"hidden_activation": "gelu_new"}, "its hidden_activation is gelu_new"),
        ({"classifier_activation": "relu"}, "its classifier_activation is relu"),
        ({"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "its rope type is yarn"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "its rope type is dynamic"),
        ({"rope_scaling": {"type": "linear"}}, "its rope type is linear"),
        ({"intermediate_size": 1000}, "its intermediate_size is 1000"),
        ({"num_attention_heads": 8}, "its heads are 48 wide"),
    ],
)
def test_each_cause_of_missing_the_kernel_is_named(changes, cause):
    config = {"model_type": "modernbert", "hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12}
    assert engine.why_unsuited(config, Output.LOGITS) == ""
    assert cause in engine.why_unsuited(config | changes, Output.LOGITS)
