"""The general export: a trace of the model, for architectures that the lean graph does not cover."""

import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

from rerankd.models.network import Output
from rerankd.models.tokens import Encoded


class _OneInput(torch.nn.Module):  # type: ignore[misc]
    """The module, with the lean graph's inputs and output."""

    def __init__(self, module: Any, output: Output, uses_token_types: bool) -> None:
        super().__init__()
        self.module, self._output, self._uses_token_types = module, output, uses_token_types

    def forward(self, ids: Any, types: Any) -> Any:
        extra = {"token_type_ids": types[None].long()} if self._uses_token_types else {}
        result = self.module(input_ids=ids[None].long(), **extra)
        if self._output is Output.LOGITS:
            return result.logits
        return result.last_hidden_state[0, :1] if self._output is Output.FIRST_TOKEN else result.last_hidden_state[0]


def trace(module: Any, output: Output, uses_token_types: bool, example: Encoded) -> bytes:
    """The serialised graph in fp32."""
    with _quiet():
        program = torch.onnx.export(
            _OneInput(module, output, uses_token_types).eval(),
            (torch.from_numpy(example.ids), torch.from_numpy(example.types)),
            input_names=["ids", "types"],
            dynamic_shapes=({0: torch.export.Dim.AUTO}, {0: torch.export.Dim.AUTO}),
            verbose=False,
        )
    return bytes(program.model_proto.SerializeToString())


def quantise(graph: bytes, precision: str) -> bytes:
    """As in the lean graph: weights for each output channel, and activations as they arrive."""
    if precision == "fp32":
        return graph
    model = onnx.load_from_string(graph)
    del model.graph.value_info[:]  # the quantiser transposes weights, and then objects to their recorded shapes
    with _quiet(), tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "quantised.onnx")
        quantize_dynamic(
            model, path, ["MatMul"], per_channel=True, reduce_range=precision == "int7", weight_type=QuantType.QInt8
        )
        return path.read_bytes()


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser write pages of advice that is not meant for our users."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
