"""A blueprint as the file that the kernel runs from.

Its first line is JSON in the shape of the C structs, where a pointer is an offset into the arrays that follow.
"""

import json
from typing import Any

import numpy as np

from rerankd.models.blueprint import Blueprint, Linear, Norm
from rerankd.models.network import Floats

# A load that spans two cache lines takes twice as long, so each array starts on one.
CACHE_LINE = 64
_EVERYWHERE = 2**24
# These four are as in the C headers.
_STRIP = 16
_BLOCK = 16
_LEVELS = 127
_ACTIVATIONS = ("", "tanh", "gelu", "silu")


def pack(blueprint: Blueprint) -> bytes:
    arrays = bytearray()

    def add(array: Any) -> int | None:
        if array is None:
            return None
        arrays.extend(bytes(-len(arrays) % CACHE_LINE))
        offset = len(arrays)
        arrays.extend(array.tobytes())
        return offset

    def norm(one: Norm | None) -> dict[str, Any]:
        return {"gain": add(one.gain), "bias": add(one.bias)} if one else {}

    def linear(one: Linear) -> dict[str, Any]:
        weights, scale = one.quantised(127, _least_scale(one.smoothed_weights))
        outputs, inputs = weights.shape
        return {
            "weights": add(weights.reshape(-1, _STRIP, inputs // 4, 4).transpose(0, 2, 1, 3)),
            "smooth": add(one.smooth),
            "scale": add(scale),
            "sum": add(weights.sum(axis=1).astype(np.float32)),
            "bias": add(one.corrected_bias(weights, scale)),
            "inputs": inputs,
            "outputs": outputs,
        }

    rotaries = {name: add(table) for name, table in blueprint.rotaries.items()}
    layers = [
        {name: linear(getattr(layer, name)) for name in ("qkv", "out", "up", "down")}
        | {"first": norm(layer.first), "second": norm(layer.second), "rotary": rotaries.get(layer.rotary)}
        | {"reach": _EVERYWHERE if layer.reach is None else layer.reach}
        for layer in blueprint.layers
    ]
    head = [
        {
            "weights": add(dense.linear.weights),
            "bias": add(dense.linear.bias),
            "norm": norm(dense.norm),
            "outputs": len(dense.linear.bias),
            "activation": _ACTIVATIONS.index(dense.activation),
        }
        for dense in blueprint.head
    ]
    bfloat16_words = blueprint.bfloat16_words()
    model = {
        "words": add(blueprint.words if bfloat16_words is None else None),
        "bfloat16_words": add(bfloat16_words),
        "types": add(blueprint.types),
        "positions": add(blueprint.positions),
        "embedded": norm(blueprint.embedded),
        "last": norm(blueprint.last),
        "layers": layers,
        "head": head,
        "layer_count": len(layers),
        "head_count": len(head),
        "width": blueprint.words.shape[1],
        "heads": blueprint.heads,
        "activation": _ACTIVATIONS.index(blueprint.activation),
        "pre_norm": blueprint.pre_norm,
        "first_only": blueprint.first_only,
        "word_count": len(blueprint.words),
        "type_count": 0 if blueprint.types is None else len(blueprint.types),
        "position_count": blueprint.max_tokens,
        "epsilon": blueprint.epsilon,
    }
    return json.dumps(model).encode() + b"\n" + arrays


def _least_scale(weights: Floats) -> Floats:
    """For each output, the finest scale at which no input can overflow the kernel's 16-bit sums.

    Without VNNI, one such sum takes the first pair of every four inputs in a block, and another the second pair.
    Activations are never negative, so a sum is furthest from 0 when it takes the weights of one sign alone.
    """
    blocks = weights.reshape(len(weights), -1, _BLOCK // 4, 2, 2)
    positive, negative = (np.maximum(signed, 0).sum(axis=(2, 4)).max(axis=(1, 2)) for signed in (blocks, -blocks))
    # Rounding may add a half to each of a sum's weights.
    room = np.iinfo(np.int16).max // _LEVELS - _BLOCK // 4
    return np.asarray(np.maximum(positive, negative) / room, np.float32)
