"""Small models and inputs that between them reach every path of the kernel."""

import numpy as np

from rerankd.models.loading import load_embedder, load_reranker
from rerankd.models.tokens import Encoded
from tests.models.kernel.driver import packed_file
from tests.models.models import save_model

SHAPE = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 3, "max_position_embeddings": 260}
# Each side of every tile, vector and chunk.
LENGTHS = [*range(1, 20), 31, 32, 33, 34, 47, 63, 64, 65, 95, 96, 97, 103, 191, 192, 193, 257]


def inputs(types=1, lengths=LENGTHS):
    random = np.random.default_rng(0)
    return [
        Encoded(random.integers(5, 90, length, np.int32), random.integers(0, types, length, np.int32), False)
        for length in lengths
    ]


def every_head_size(folder):
    """Packed models of two layers and 2,100 positions, by the width of their heads."""
    silu = {"hidden_activation": "silu", "alter": lambda module: module.bfloat16()}
    models = {
        32: ("bert", ["no", "yes"], {"hidden_size": 64}),
        64: ("modernbert", None, {"hidden_size": 128, **silu}),
        96: ("modernbert", ["LABEL_0"], {"hidden_size": 192, "classifier_pooling": "mean"}),
        128: ("bert", None, {"hidden_size": 128}),
    }
    packed = {}
    for size, (family, labels, config) in models.items():
        shape = {"num_attention_heads": config["hidden_size"] // size, "intermediate_size": 192}
        saved = save_model(
            folder / str(size), family, labels, noise=0.06, max_position_embeddings=2100, **shape, **config
        )
        (load_reranker if labels else load_embedder)(saved, "native")
        packed[size] = packed_file(saved)
    return packed
