"""The CPU engine: a model exported once, cached, checked against the reference, and run by ONNX Runtime."""

import functools
import io
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from rerankd.errors import ModelError
from rerankd.scoring.network import EngineInfo, Floats, Output
from rerankd.scoring.parity import Parity
from rerankd.scoring.source import Source
from rerankd.scoring.tokens import Encoded

log = logging.getLogger(__name__)

PRECISIONS = ("int8", "int7", "fp32")  # fastest first, safest last
_FAMILIES = ("bert", "roberta", "xlm-roberta", "camembert", "electra")
_MAX_GRAPH_BYTES = 2**31  # protobuf's limit


class NotExportableError(ModelError):
    """The model is sound, but only the torch engine can run it."""


class OnnxNetwork:
    # Dynamic int8 takes its scale from the whole input, so in a batch a score would depend on its neighbours.
    batch_tokens = 0

    def __init__(self, path: Path, precision: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # it would keep a plan for every length
        # The graph is written as it should run, and the optimiser would put slower fusions back.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._outputs = [self._session.get_outputs()[0].name]
        self.info = EngineInfo("onnx", precision, "cpu")

    def run(self, inputs: Sequence[Encoded]) -> list[Floats]:
        return [self._session.run(self._outputs, {"ids": one.ids, "types": one.types})[0] for one in inputs]


def load(source: Source, output: Output, parity: Parity, fastest: str = "int8") -> OnnxNetwork:
    """The fastest export that matches the reference on this CPU. Only a first load imports torch."""
    _check_architecture(source)

    @functools.cache
    def reference() -> Any:
        from rerankd.scoring import torch_engine

        network = torch_engine.load(source, output, "cpu", parity.inputs[0])
        log.info("exporting %s; later starts use the cached export", source.name)
        return network

    def run_reference() -> bytes:
        saved = io.BytesIO()
        np.savez(saved, *reference().run(parity.inputs))
        return saved.getvalue()

    expected = source.cached(f"{output}-{parity.key}.npz", run_reference, _read_arrays)
    failures: list[str] = []
    for precision in PRECISIONS[PRECISIONS.index(fastest) :]:
        export = functools.partial(_export, reference, output, precision)
        network = source.cached(
            f"{output}-{precision}.onnx", export, functools.partial(OnnxNetwork, precision=precision)
        )
        difference, tolerance = parity.compare(network.run(parity.inputs), expected)
        if difference <= tolerance:
            network.info = replace(network.info, parity_error=difference, note="; ".join(failures))
            return network
        failures.append(f"{precision} failed the parity check (error {difference:.3g}, limit {tolerance:.3g})")
    raise NotExportableError("; ".join(failures))


def _read_arrays(path: Path) -> list[Floats]:
    with np.load(path) as saved:
        return [saved[name] for name in saved.files]


def _export(reference: Callable[[], Any], output: Output, precision: str) -> bytes:
    from rerankd.scoring import lean_graph

    module = reference().module
    tables = module.get_input_embeddings().weight.numel()
    if 4 * tables + (4 if precision == "fp32" else 1.2) * (module.num_parameters() - tables) > _MAX_GRAPH_BYTES:
        raise NotExportableError(f"it is too large to export in {precision}")
    return lean_graph.build(module, output, precision)


def _check_architecture(source: Source) -> None:
    config = source.read_json("config.json")
    if config.get("model_type") not in _FAMILIES:
        raise NotExportableError(f"the exported engine does not cover {config.get('model_type')} models")
    if config.get("hidden_act", "gelu") != "gelu" or config.get("is_decoder"):
        raise NotExportableError("the exported engine covers only encoders with GELU")
