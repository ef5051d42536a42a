"""The CPU engine: a model exported once, cached, checked against the reference, and run by ONNX Runtime."""

import functools
import io
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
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

    def __init__(self, path: str, precision: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # it would keep a plan for every length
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
        from rerankd.scoring.torch_engine import TorchNetwork

        log.info("exporting %s for this CPU; later starts use the cached export", source.name)
        return TorchNetwork(source, output, "cpu")

    def run_reference() -> bytes:
        saved = io.BytesIO()
        np.savez(saved, *reference().run(parity.inputs))
        return saved.getvalue()

    with np.load(source.cached(f"{output}-{parity.key}.npz", run_reference)) as saved:
        expected = [saved[name] for name in saved.files]

    failures: list[str] = []
    for precision in PRECISIONS[PRECISIONS.index(fastest) :]:
        path = source.cached(f"{output}-{precision}.onnx", functools.partial(_export, reference, output, precision))
        try:
            network = OnnxNetwork(str(path), precision)
        except Exception as error:
            raise ModelError(f"the cached export of {source.name} is damaged; delete {path.parent}") from error
        difference, tolerance = parity.compare(network.run(parity.inputs), expected)
        if difference <= tolerance:
            network.info = replace(network.info, parity_error=difference, note="; ".join(failures))
            return network
        failures.append(f"{precision} failed the parity check (error {difference:.3g}, limit {tolerance:.3g})")
    raise NotExportableError("; ".join(failures))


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
