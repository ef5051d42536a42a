"""The kernel's attention where its integers are under the most strain, on every build that this CPU can run."""

import ctypes

import numpy as np
import pytest

from rerankd.models.loading import load_embedder, load_reranker
from rerankd.models.native import engine, library
from tests.models.kernel.cases import SHAPE, inputs
from tests.models.kernel.driver import packed_file, relative_error
from tests.models.models import own_cache, save_model  # noqa: F401
from tests.support.servers import FASTEST_ENGINE

pytestmark = pytest.mark.skipif(FASTEST_ENGINE != "native", reason="the kernel needs x86-64 or ARM64, and a compiler")


def networks(folder):
    builds = map(library.build, library.BUILDS)
    return [engine.NativeNetwork(packed_file(folder), one) for one in builds if one.supported()]


def drawn_to_the_first_token(module):
    """Each other token gets 1/600 of the first one's share, which is less than half of a byte's step."""
    embeddings, attention = module.embeddings, module.encoder.layer[0].attention
    for table in (embeddings.word_embeddings, embeddings.position_embeddings, embeddings.token_type_embeddings):
        table.weight[:, 0] = 0
    embeddings.position_embeddings.weight[0, 0] = 100
    embeddings.LayerNorm.reset_parameters()
    for linear in (attention.self.query, attention.self.key, attention.self.value, attention.output.dense):
        linear.weight.zero_()
        linear.bias.zero_()
    # The norm makes the first token's channel as large as the root that divides a score.
    attention.self.key.weight[0, 0] = 1
    attention.self.query.bias[0] = np.log(600)
    attention.self.value.weight.fill_diagonal_(1)
    attention.output.dense.weight.fill_diagonal_(1)


def with_nothing_to_tell_tokens_apart(module):
    attention = module.encoder.layer[0].attention.self
    for linear in (attention.query, attention.key, attention.value):
        linear.weight.zero_()
    attention.query.bias.zero_()


@pytest.mark.parametrize("alter", [drawn_to_the_first_token, with_nothing_to_tell_tokens_apart])
def test_many_small_shares_add_up(tmp_path, alter):
    shape = SHAPE | {"num_hidden_layers": 1, "num_attention_heads": 1}
    folder = save_model(tmp_path, labels=None, noise=0.06, alter=alter, **shape)
    load_embedder(folder, "native")
    given = inputs(lengths=[257])
    expected = load_embedder(folder, "torch", "cpu").network.run(given)
    for network in networks(folder):
        assert relative_error(network.run(given), expected) < 0.05


def test_a_last_layer_that_makes_no_keys_attends_to_the_right_tokens(tmp_path):
    def sharpen(module):
        attention = module.bert.encoder.layer[0].attention
        attention.self.query.weight *= 4
        attention.output.dense.weight *= 4

    shape = SHAPE | {"num_hidden_layers": 1}
    folder = save_model(tmp_path, noise=0.06, alter=sharpen, **shape)
    load_reranker(folder, "native")
    expected = np.array(load_reranker(folder, "torch", "cpu").network.run(inputs()))
    for network in networks(folder):
        assert abs(np.array(network.run(inputs())) - expected).mean() < 0.05 * expected.std()


@pytest.mark.parametrize(("family", "labels"), [("bert", ["LABEL_0"]), ("modernbert", None)])
def test_no_bit_of_a_result_depends_on_what_the_scratch_held(tmp_path, monkeypatch, family, labels):
    monkeypatch.setattr("rerankd.models.parity._MAX_SHARE_OF_SPREAD", 0.2)  # random logits lie close together
    folder = save_model(tmp_path, family, labels, noise=0.06, **SHAPE)
    (load_reranker if labels else load_embedder)(folder, "native")

    def run(network, one, byte):
        count = len(one.ids)
        ctypes.memset(network.scratch(count), byte, network.library.scratch_bytes(network.address, count))
        return network.run([one])[0].tobytes()

    for network in networks(folder):
        for one in inputs():
            # As floats, these are zeros, huge numbers and NaNs.
            assert run(network, one, 0) == run(network, one, 0x7E) == run(network, one, 0xFF)
