"""Writes a BERT-family model as an ONNX graph for one unpadded input: no batch, no mask, fused operators."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from rerankd.models.files import first_position
from rerankd.models.network import Floats, Output

_MS = "com.microsoft"
# The largest weight at each precision. Without VNNI, sums of 8-bit products can saturate, and 7-bit ones cannot.
_WEIGHT_LIMIT = {"int8": 127, "int7": 63}


def _array(parameter: Any) -> Floats:
    return np.asarray(parameter.detach().numpy(), np.float32)


class _Graph:
    """Collects nodes and constants. Methods take and return the names of values."""

    def __init__(self, precision: str) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._weight_limit = _WEIGHT_LIMIT.get(precision)

    def op(self, kind: str, *inputs: str | np.ndarray[Any, Any], domain: str = "", **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(np.ascontiguousarray(value), f"c{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], domain=domain, **attributes))
        return output

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, np.array(shape))

    def exact_linear(self, x: str, layer: Any) -> str:
        return self.op("Add", self.op("MatMul", x, _array(layer.weight).T), _array(layer.bias))

    def linear(self, x: str, layer: Any) -> str:
        """Weights are quantised here, for each output channel; the input is quantised as it arrives."""
        if self._weight_limit is None:
            return self.exact_linear(x, layer)
        weight = _array(layer.weight).T
        scale = np.maximum(np.abs(weight).max(axis=0), 1e-12) / np.float32(self._weight_limit)
        quantised = np.round(weight / scale).astype(np.int8)
        return self.op("DynamicQuantizeMatMul", x, quantised, scale, "", _array(layer.bias), domain=_MS)

    def add_and_norm(self, x: str, skip: str, norm: Any) -> str:
        """Left as two operators: ONNX Runtime's fused one is so much slower that it adds a quarter to a pair."""
        gain, bias = _array(norm.weight), _array(norm.bias)
        return self.op("LayerNormalization", self.op("Add", x, skip), gain, bias, epsilon=norm.eps)


def _embed(graph: _Graph, base: Any) -> str:
    tables = base.embeddings
    positions = _array(tables.position_embeddings.weight)[first_position(base.config) :]
    words = graph.op("Gather", _array(tables.word_embeddings.weight), "ids")
    types = graph.op("Gather", _array(tables.token_type_embeddings.weight), "types")
    places = graph.op("Slice", positions, np.array([0]), graph.op("Shape", "ids"))
    x = graph.add_and_norm(graph.op("Add", words, types), places, tables.LayerNorm)
    x = graph.op("Unsqueeze", x, np.array([0]))
    return graph.exact_linear(x, base.embeddings_project) if hasattr(base, "embeddings_project") else x


def _attend(graph: _Graph, x: str, attention: Any, heads: int) -> str:
    projected = [graph.linear(x, layer) for layer in (attention.query, attention.key, attention.value)]
    return graph.op("MultiHeadAttention", *projected, domain=_MS, num_heads=heads)


def _attend_from_first(graph: _Graph, x: str, first: str, attention: Any, heads: int) -> str:
    """Attention for the first token alone, with no keys or values computed.

    q·(Wk x) is (Wkᵀ q)·x, and Σ p (Wv x) is Wv (Σ p x), so each matrix meets one vector per head instead of every
    token. The key's bias shifts all of a head's scores alike, which softmax ignores.
    """
    width = attention.key.in_features
    keys = _array(attention.key.weight).reshape(heads, -1, width)
    values = _array(attention.value.weight).reshape(heads, -1, width).transpose(0, 2, 1)
    query = graph.reshape(graph.linear(first, attention.query), heads, 1, -1)
    probe = graph.reshape(graph.op("MatMul", query, keys / np.float32(math.sqrt(keys.shape[1]))), 1, heads, width)
    weights = graph.op("Softmax", graph.op("FusedMatMul", probe, x, domain=_MS, transB=1), axis=-1)
    mixed = graph.reshape(graph.op("MatMul", weights, x), heads, 1, width)
    return graph.op("Add", graph.reshape(graph.op("MatMul", mixed, values), 1, 1, -1), _array(attention.value.bias))


def _layer(graph: _Graph, x: str, layer: Any, heads: int, first_only: bool) -> str:
    if first_only:
        tokens, x = x, graph.op("Slice", x, np.array([0]), np.array([1]), np.array([1]))
        context = _attend_from_first(graph, tokens, x, layer.attention.self, heads)
    else:
        context = _attend(graph, x, layer.attention.self, heads)
    x = graph.add_and_norm(graph.linear(context, layer.attention.output.dense), x, layer.attention.output.LayerNorm)
    hidden = graph.op("Gelu", graph.linear(x, layer.intermediate.dense), domain=_MS)
    return graph.add_and_norm(graph.linear(hidden, layer.output.dense), x, layer.output.LayerNorm)


def _classify(graph: _Graph, x: str, module: Any) -> str:
    if module.config.model_type == "bert":
        dense, last = module.bert.pooler.dense, module.classifier
    else:
        dense, last = module.classifier.dense, module.classifier.out_proj
    x = graph.exact_linear(x, dense)
    x = graph.op("Gelu", x, domain=_MS) if module.config.model_type == "electra" else graph.op("Tanh", x)
    return graph.exact_linear(x, last)


def build(module: Any, output: Output, precision: str) -> bytes:
    """The serialised graph of a transformers module, with inputs `ids` and `types` and one matrix as output."""
    graph = _Graph(precision)
    x = _embed(graph, module.base_model)
    layers = module.base_model.encoder.layer
    for layer in layers:
        first_only = layer is layers[-1] and output is not Output.ALL_TOKENS
        x = _layer(graph, x, layer, module.config.num_attention_heads, first_only)
    x = graph.op("Squeeze", x, np.array([0]))
    if output is Output.LOGITS:
        x = _classify(graph, x, module)

    inputs = [helper.make_tensor_value_info(name, TensorProto.INT32, ["tokens"]) for name in ("ids", "types")]
    outputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, None)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "lean", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_MS, 1)],
        ir_version=9,
    )
    return bytes(model.SerializeToString())
