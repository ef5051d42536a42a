"""Small models and inputs that between them reach every path of the kernel."""

import numpy as np

from rerankd.models.files import find
from rerankd.models.native.packing import pack
from rerankd.models.network import Output
from rerankd.models.reference import Original
from rerankd.models.tokens import Encoded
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
        32: ("bert", Output.LOGITS, 64, {}),
        64: ("modernbert", Output.ALL_TOKENS, 128, silu),
        96: ("modernbert", Output.LOGITS, 192, {"classifier_pooling": "mean"}),
        128: ("bert", Output.ALL_TOKENS, 128, {}),
    }
    packed = {}
    for size, (family, output, width, config) in models.items():
        labels = ["no", "yes"] if output == Output.LOGITS else None
        config |= {"hidden_size": width, "num_attention_heads": width // size, "intermediate_size": 192}
        saved = save_model(folder / str(size), family, labels, noise=0.06, max_position_embeddings=2100, **config)
        packed[size] = folder / f"{size}.bin"
        packed[size].write_bytes(pack(Original(find(saved), output, inputs(lengths=[33])).blueprint(smoothed=True)))
    return packed
