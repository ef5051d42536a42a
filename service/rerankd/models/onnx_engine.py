"""The portable CPU engine: a model exported once, cached, checked against the reference, and run by ONNX Runtime."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from rerankd.common.errors import ModelError
from rerankd.models.blueprint import has_blueprint
from rerankd.models.files import ReadOnlyCacheError, one_line
from rerankd.models.network import EngineInfo, Floats
from rerankd.models.reference import Reference
from rerankd.models.tokens import Encoded

PRECISIONS = ("int8", "int7", "fp32")  # fastest first, safest last
_REFUSED = b"not exportable: "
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


def load(reference: Reference, fastest: str = "int8") -> OnnxNetwork:
    """The fastest export that matches the reference on this CPU."""
    source, lean = reference.source, has_blueprint(config := reference.source.read_json("config.json"))
    # Smoothing costs time. BERT's relatives seldom need it, and ModernBERT's outliers always do.
    smoothings = (True,) if config.get("model_type") == "modernbert" else (False, True) if lean else (False,)
    traced = functools.cache(functools.partial(_traced, reference))

    def export(precision: str, smoothed: bool) -> bytes:
        """A refusal is cached too, or a read-only cache could not start the model on torch."""
        from rerankd.models import lean_graph

        try:
            _check_size(
                reference.network.module, 1.2 if lean and precision != "fp32" else 4, precision if lean else "fp32"
            )
            if lean:
                return lean_graph.build(reference.blueprint(smoothed), precision)
            from rerankd.models import general_graph

            return general_graph.quantise(traced(), precision)
        except NotExportableError as error:
            return _REFUSED + str(error).encode()

    def read(path: Path, precision: str) -> OnnxNetwork | str:
        with path.open("rb") as file:
            refused = file.read(len(_REFUSED)) == _REFUSED
            return file.read().decode() if refused else OnnxNetwork(path, precision, lean)

    failures: dict[str, str] = {}
    precisions = PRECISIONS[PRECISIONS.index(fastest) : -1]
    for precision, smoothed in [*((one, smoothed) for smoothed in smoothings for one in precisions), ("fp32", False)]:
        name = f"{reference.output}-{precision}{'-smoothed' * smoothed}.onnx"
        build = functools.partial(export, precision, smoothed)
        try:
            network = source.cached(name, build, functools.partial(read, precision=precision))
        except ReadOnlyCacheError:
            if smoothed and failures:  # it was baked on a CPU that had no need of this
                continue
            raise
        if isinstance(network, str):
            raise NotExportableError(network)
        error, failure = reference.check(network)
        if not failure:
            faster = (
                cause for failed, cause in failures.items() if PRECISIONS.index(failed) < PRECISIONS.index(precision)
            )
            network.info = replace(network.info, parity_error=error, note="; ".join(faster))
            return network
        failures[precision] = f"{precision} {failure}"
    raise NotExportableError("; ".join(failures.values()))


def _traced(reference: Reference) -> bytes:
    from rerankd.models import general_graph

    facts, probes = reference.source.facts, reference.parity.inputs
    try:
        graph = general_graph.trace(reference.network.module, reference.output, facts["uses_token_types"], probes[0])
        # A trace follows the branches that its example took, so it is held to the reference at other lengths.
        inputs = [*probes, _stretched(probes[0], min(facts["max_tokens"], _LONGEST_CHECK))]
        results = zip(OnnxNetwork(graph, "fp32", False).run(inputs), reference.network.run(inputs), strict=True)
        difference = np.max([np.abs(ours - theirs).max() for ours, theirs in results])
    except Exception as error:
        raise NotExportableError(f"it could not be traced: {one_line(error.__cause__ or error)}") from error
    if not difference <= _MAX_TRACE_ERROR:
        raise NotExportableError(f"its trace differs from the model by {difference:.3g}")
    return graph


def _stretched(example: Encoded, length: int) -> Encoded:
    positions = np.linspace(0, len(example.ids) - 1, length).astype(int)
    return Encoded(example.ids[positions], example.types[positions], truncated=False)


def _check_size(module: Any, bytes_per_weight: float, precision: str) -> None:
    tables = module.get_input_embeddings().weight.numel()
    if 4 * tables + bytes_per_weight * (module.num_parameters() - tables) > _MAX_GRAPH_BYTES:
        raise NotExportableError(f"it is too large to export in {precision}")
