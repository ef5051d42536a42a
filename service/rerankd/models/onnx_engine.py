"""The portable CPU engine: a model exported once, cached, checked against the reference, and run by ONNX Runtime."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from rerankd.common.errors import ModelError
from rerankd.models.blueprint import why_no_blueprint
from rerankd.models.files import CannotBuildError
from rerankd.models.network import EngineInfo, Floats
from rerankd.models.reference import Original, Reference
from rerankd.models.tokens import Encoded

PRECISIONS = ("int8", "int7", "fp32")  # fastest first, safest last
_REFUSED = b"not exportable: "
_MAX_GRAPH_BYTES = 2**31  # protobuf's limit


class NotExportableError(ModelError):
    """The model is sound, but only the torch engine can run it."""


class OnnxNetwork:
    # Dynamic int8 takes its scale from the whole input, so in a batch a score would depend on its neighbours.
    batch_tokens = 0

    def __init__(self, graph: Path, precision: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # it would keep a plan for every length
        # The graph is written as it should run, and the optimiser would put slower fusions back.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._outputs = [self._session.get_outputs()[0].name]
        self.info = EngineInfo("onnx", precision, "cpu")

    def run(self, inputs: Sequence[Encoded]) -> list[Floats]:
        return [self._session.run(self._outputs, {"ids": one.ids, "types": one.types})[0] for one in inputs]


def load(reference: Reference, fastest: str = "int8") -> OnnxNetwork:
    """The fastest export that matches the reference on this CPU."""
    config = reference.source.read_json("config.json")
    if cause := why_no_blueprint(config, reference.output):
        raise NotExportableError(cause)
    failures: dict[str, str] = {}
    for precision, smoothed in _variants(config, fastest):
        try:
            network = _exported(reference, precision, smoothed)
        except CannotBuildError:
            if smoothed and failures:  # it was baked on a CPU that had no need of this
                continue
            raise
        error, failure = reference.check(network)
        if not failure:
            faster = PRECISIONS[: PRECISIONS.index(precision)]
            note = "; ".join(failures[one] for one in faster if one in failures)
            network.info = replace(network.info, parity_error=error, note=note)
            return network
        failures[precision] = f"{precision} {failure}"
    raise NotExportableError("; ".join(failures.values()))


def _variants(config: dict[str, Any], fastest: str) -> Iterator[tuple[str, bool]]:
    """Each precision to try, and whether to smooth it. Smoothing costs time, and ModernBERT always needs it."""
    quantised = PRECISIONS[PRECISIONS.index(fastest) : -1]
    if config.get("model_type") != "modernbert":
        yield from ((precision, False) for precision in quantised)
    yield from ((precision, True) for precision in quantised)
    yield "fp32", False


def _exported(reference: Reference, precision: str, smoothed: bool) -> OnnxNetwork:
    def read(path: Path) -> OnnxNetwork | str:
        with path.open("rb") as file:
            refused = file.read(len(_REFUSED)) == _REFUSED
            return file.read().decode() if refused else OnnxNetwork(path, precision)

    variant = f"{precision}-smoothed" if smoothed else precision
    network = reference.cached(f"{reference.output}-{variant}.onnx", partial(_graph, precision, smoothed), read)
    if isinstance(network, str):
        raise NotExportableError(network)
    return network


def _graph(precision: str, smoothed: bool, original: Original) -> bytes:
    from rerankd.models import onnx_graph

    # A refusal is cached too, or a read-only cache could not start the model on torch.
    if _graph_bytes(original.network.module, precision) > _MAX_GRAPH_BYTES:
        return _REFUSED + f"it is too large to export in {precision}".encode()
    return onnx_graph.build(original.blueprint(smoothed), precision)


def _graph_bytes(module: Any, precision: str) -> float:
    tables = module.get_input_embeddings().weight.numel()
    bytes_per_weight = 4 if precision == "fp32" else 1.2
    return float(4 * tables + bytes_per_weight * (module.num_parameters() - tables))
