"""Loads a model by name or path, on the fastest engine that is right for it."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tokenizers import Tokenizer

from rerankd.common.errors import InputError, ModelError
from rerankd.models import onnx_engine
from rerankd.models.embedder import SentenceEmbedder, read_steps
from rerankd.models.files import ModelFiles, find
from rerankd.models.network import Network, Output
from rerankd.models.parity import PROBE_PAIRS, PROBE_TEXTS, Parity, compare_logits, compare_states
from rerankd.models.reranker import Reranker, positive_label
from rerankd.models.tokens import Encoder

log = logging.getLogger(__name__)


def load_reranker(name: str, engine: str = "auto", device: str = "auto", precision: str = "int8") -> Reranker:
    _check_choices(engine, device, precision)
    source = find(name)
    positive = positive_label(name, source.facts["labels"])
    encoder = Encoder(
        source.tokenizer(), source.facts["max_tokens"], sides=2, token_types=source.facts["uses_token_types"]
    )
    probes = [encoder.pair(encoder.tokenise(query), encoder.tokenise(text)) for query, text in PROBE_PAIRS]
    network = _network(source, Output.LOGITS, Parity(probes, compare_logits), engine, device, precision)
    return Reranker(name, source.facts["weights_digest"], encoder, network, positive)


def load_embedder(name: str, engine: str = "auto", device: str = "auto", precision: str = "int8") -> SentenceEmbedder:
    _check_choices(engine, device, precision)
    source = find(name)
    steps = read_steps(source)
    encoder = Encoder(source.tokenizer(), steps.max_tokens, sides=1, token_types=source.facts["uses_token_types"])
    probes = [encoder.single(encoder.tokenise(text)) for text in PROBE_TEXTS]
    network = _network(source, steps.output, Parity(probes, compare_states), engine, device, precision)
    return SentenceEmbedder(source, steps, encoder, network)


def embedder_loader(engine: str, device: str, precision: str) -> Callable[..., SentenceEmbedder]:
    return partial(load_embedder, engine=engine, device=device, precision=precision)


def load_window(name: str) -> tuple[Tokenizer, int]:
    """A reranker's tokenizer and window, without loading its weights."""
    source = find(name)
    return source.tokenizer(), source.facts["max_tokens"]


def _check_choices(engine: str, device: str, precision: str) -> None:
    for setting, value, choices in (
        ("engine", engine, ("auto", "onnx", "torch")),
        ("device", device, ("auto", "cpu", "cuda")),
        ("precision", precision, onnx_engine.PRECISIONS),
    ):
        if value not in choices:
            raise InputError(f"{setting} must be one of {', '.join(choices)}, not {value!r}")
    if engine == "onnx" and device == "cuda":
        raise InputError("the onnx engine runs on the CPU only; use the torch engine with cuda")


def _network(source: ModelFiles, output: Output, parity: Parity, engine: str, device: str, precision: str) -> Network:
    if device == "auto":
        device = "cuda" if engine != "onnx" and _has_gpu() else "cpu"

    network: Network | None = None
    note = ""
    if engine != "torch" and device == "cpu":
        try:
            network = onnx_engine.load(source, output, parity, precision)
        except onnx_engine.NotExportableError as error:
            if engine == "onnx":
                raise ModelError(f"model {source.name} cannot use the onnx engine: {error}") from error
            note = str(error)
    if network is None:
        from rerankd.models import torch_engine

        network = torch_engine.load(source, output, device, parity.inputs[0], device == "cuda" and precision != "fp32")
        network.info = replace(network.info, note=note)
    if network.info.note:
        log.warning(
            "%s runs on %s in %s: %s", source.name, network.info.engine, network.info.precision, network.info.note
        )
    return network


def _has_gpu() -> bool:
    # Asking torch costs seconds and hundreds of megabytes, so it is asked only where there is a driver.
    if not any(os.path.exists(node) for node in ("/dev/nvidiactl", "/dev/dxg")):
        return False
    import torch

    return bool(torch.cuda.is_available())
