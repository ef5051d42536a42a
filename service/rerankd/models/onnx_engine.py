"""The CPU engine: a model exported once, cached, checked against the reference, and run by ONNX Runtime."""

import functools
import io
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from rerankd.common.errors import ModelError
from rerankd.models.files import ModelFiles, one_line
from rerankd.models.network import EngineInfo, Floats, Output
from rerankd.models.parity import Parity
from rerankd.models.tokens import Encoded

log = logging.getLogger(__name__)

PRECISIONS = ("int8", "int7", "fp32")  # fastest first, safest last
_LEAN_FAMILIES = ("bert", "roberta", "xlm-roberta", "camembert", "electra")
_MAX_GRAPH_BYTES = 2**31  # protobuf's limit
_MAX_TRACE_ERROR = 0.01
_LONGEST_CHECK = 1024  # tokens; a whole long window could take minutes


class NotExportableError(ModelError):
    """The model is sound, but only the torch engine can run it."""


class OnnxNetwork:
    # Dynamic int8 takes its scale from the whole input, so in a batch a score would depend on its neighbours.
    batch_tokens = 0

    def __init__(self, graph: Path | bytes, precision: str, lean: bool) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # it would keep a plan for every length
        if lean:  # it is written as it should run, and the optimiser would put slower fusions back
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._outputs = [self._session.get_outputs()[0].name]
        self.info = EngineInfo("onnx", precision, "cpu")

    def run(self, inputs: Sequence[Encoded]) -> list[Floats]:
        return [self._session.run(self._outputs, {"ids": one.ids, "types": one.types})[0] for one in inputs]


def load(source: ModelFiles, output: Output, parity: Parity, fastest: str = "int8") -> OnnxNetwork:
    """The fastest export that matches the reference on this CPU. Only a first load imports torch."""
    lean = _has_lean_graph(source)

    @functools.cache
    def reference() -> Any:
        from rerankd.models import torch_engine

        network = torch_engine.load(source, output, "cpu", parity.inputs[0])
        log.info("exporting %s; later starts use the cached export", source.name)
        return network

    def run_reference() -> bytes:
        saved = io.BytesIO()
        np.savez(saved, *reference().run(parity.inputs))
        return saved.getvalue()

    @functools.cache
    def traced() -> bytes:
        from rerankd.models import general_graph

        _check_size(reference().module, 4, "fp32")
        try:
            graph = general_graph.trace(reference().module, output, source.facts["uses_token_types"], parity.inputs[0])
            # A trace follows the branches that its example took, so it is held to the reference at other lengths.
            inputs = [*parity.inputs, _stretched(parity.inputs[0], min(source.facts["max_tokens"], _LONGEST_CHECK))]
            results = zip(OnnxNetwork(graph, "fp32", lean).run(inputs), reference().run(inputs), strict=True)
            difference = np.max([np.abs(ours - theirs).max() for ours, theirs in results])
        except Exception as error:
            raise NotExportableError(f"it could not be traced: {one_line(error.__cause__ or error)}") from error
        if not difference <= _MAX_TRACE_ERROR:
            raise NotExportableError(f"its trace differs from the model by {difference:.3g}")
        return graph

    def export(precision: str) -> bytes:
        if not lean:
            from rerankd.models import general_graph

            return general_graph.quantise(traced(), precision)
        from rerankd.models import lean_graph

        _check_size(reference().module, 4 if precision == "fp32" else 1.2, precision)
        return lean_graph.build(reference().module, output, precision)

    expected = source.cached(f"{output}-{parity.key}.npz", run_reference, _read_arrays)
    failures: list[str] = []
    for precision in PRECISIONS[PRECISIONS.index(fastest) :]:
        read = functools.partial(OnnxNetwork, precision=precision, lean=lean)
        network = source.cached(f"{output}-{precision}.onnx", functools.partial(export, precision), read)
        difference, tolerance = parity.compare(network.run(parity.inputs), expected)
        if difference <= tolerance:
            network.info = replace(network.info, parity_error=difference, note="; ".join(failures))
            return network
        failures.append(f"{precision} failed the parity check (error {difference:.3g}, limit {tolerance:.3g})")
    raise NotExportableError("; ".join(failures))


def _read_arrays(path: Path) -> list[Floats]:
    with np.load(path) as saved:
        return [saved[name] for name in saved.files]


def _stretched(example: Encoded, length: int) -> Encoded:
    positions = np.linspace(0, len(example.ids) - 1, length).astype(int)
    return Encoded(example.ids[positions], example.types[positions], truncated=False)


def _check_size(module: Any, bytes_per_weight: float, precision: str) -> None:
    tables = module.get_input_embeddings().weight.numel()
    if 4 * tables + bytes_per_weight * (module.num_parameters() - tables) > _MAX_GRAPH_BYTES:
        raise NotExportableError(f"it is too large to export in {precision}")


def _has_lean_graph(source: ModelFiles) -> bool:
    config = source.read_json("config.json")
    plain = config.get("hidden_act", "gelu") == "gelu" and not config.get("is_decoder")
    return plain and config.get("model_type") in _LEAN_FAMILIES
