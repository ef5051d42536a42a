"""Loads a model by name or path, on the fastest engine that is right for it."""

import hashlib
import logging
import os
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Tokenizer

from rerankd.common.errors import InputError, ModelError
from rerankd.common.openmp import import_apart
from rerankd.models import onnx_engine
from rerankd.models.blueprint import why_no_blueprint
from rerankd.models.embedder import EmbeddingSettings, SentenceEmbedder, read_settings
from rerankd.models.families.classifier import classifier
from rerankd.models.families.decoder import decoder
from rerankd.models.families.family import AS_PUBLISHED, Asked, Family
from rerankd.models.families.pooled import pooled
from rerankd.models.files import ModelFiles, find
from rerankd.models.native import engine as native_engine
from rerankd.models.network import Network
from rerankd.models.parity import PROBE_TEXTS, Parity, compare_logits, compare_states
from rerankd.models.reference import Reference
from rerankd.models.reranker import Reranker, probe_pairs
from rerankd.models.tokens import Encoder

log = logging.getLogger(__name__)

# The reference runs in fp32 on the CPU, where a larger model may not fit, and would take minutes.
_MAX_CHECKED_PARAMETERS = 10**9


def load_reranker(
    name: str, engine: str = "auto", device: str = "auto", precision: str = "int8", asked: Asked = AS_PUBLISHED
) -> Reranker:
    _check_choices(engine, device, precision)
    with closing(find(name)) as source:
        family = _family(source, asked)
        digest = source.facts["weights_digest"]
        if family.variant:
            digest = hashlib.sha256(repr((digest, family.variant)).encode()).hexdigest()[:12]
        network = _network(_reranker_reference(source, family), engine, device, precision)
        return Reranker(name, digest, family.encoder, network, family.logit, source.facts["scripts"])


def load_embedder(name: str, engine: str = "auto", device: str = "auto", precision: str = "int8") -> SentenceEmbedder:
    _check_choices(engine, device, precision)
    with closing(find(name)) as source:
        settings = read_settings(source)
        encoder = _text_encoder(source, settings)
        network = _network(_embedder_reference(source, settings, encoder), engine, device, precision)
        return SentenceEmbedder(source, settings, encoder, network)


def load_window(name: str) -> tuple[Tokenizer, int]:
    """A reranker's tokenizer and window, without loading its weights."""
    with closing(find(name)) as source:
        return source.tokenizer(), source.facts["max_tokens"]


def bake_reranker(name: str) -> bool:
    """Exports it for every CPU, and says whether it then runs without torch."""
    with closing(find(name)) as source:
        return _bake(_reranker_reference(source, _family(source, AS_PUBLISHED)))


def bake_embedder(name: str) -> bool:
    """Exports it for every CPU, and says whether it then runs without torch."""
    with closing(find(name)) as source:
        settings = read_settings(source)
        return _bake(_embedder_reference(source, settings, _text_encoder(source, settings)))


def _bake(reference: Reference) -> bool:
    """The CPU that serves may have a kernel that this one lacks, or fail a parity check that this one passes."""
    if not native_engine.why_unsuited(reference.source.read_json("config.json"), reference.output):
        native_engine.export(reference, Path)
    if _network(reference, "auto", "cpu", "int8").info.engine == "torch":
        return False
    for precision in onnx_engine.PRECISIONS:
        _network(reference, "onnx", "cpu", precision)
    return True


def _family(source: ModelFiles, asked: Asked) -> Family:
    return pooled(source, asked) or decoder(source, asked) or classifier(source, asked)


def _reranker_reference(source: ModelFiles, family: Family) -> Reference:
    return Reference(source, family.output, Parity(probe_pairs(family.encoder), partial(compare_logits, family.logit)))


def _text_encoder(source: ModelFiles, settings: EmbeddingSettings) -> Encoder:
    return Encoder(source.tokenizer(), settings.max_tokens, sides=1, token_types=source.facts["uses_token_types"])


def _embedder_reference(source: ModelFiles, settings: EmbeddingSettings, encoder: Encoder) -> Reference:
    probes = [encoder.single(encoder.tokenise(text)) for text in PROBE_TEXTS]
    return Reference(source, settings.steps.output, Parity(probes, compare_states))


def _check_choices(engine: str, device: str, precision: str) -> None:
    for setting, value, choices in (
        ("engine", engine, ("auto", "native", "onnx", "torch")),
        ("device", device, ("auto", "cpu", "cuda")),
        ("precision", precision, onnx_engine.PRECISIONS),
    ):
        if value not in choices:
            raise InputError(f"{setting} must be one of {', '.join(choices)}, not {value!r}")
    if engine in ("native", "onnx") and device == "cuda":
        raise InputError(f"the {engine} engine runs on the CPU only; use the torch engine with cuda")
    if engine == "native" and precision != "int8":
        raise InputError(f"the native engine runs in int8 only; use the onnx engine with {precision}")


def _network(reference: Reference, engine: str, device: str, precision: str) -> Network:
    source = reference.source
    probe = reference.parity.inputs[0]
    if device == "auto":
        device = "cuda" if engine in ("auto", "torch") and _has_gpu() else "cpu"
    network: Network | None = None
    notes = []
    if engine != "torch" and device == "cpu":
        try:
            network = native_engine.load(reference) if engine != "onnx" and precision == "int8" else None
        except ModelError as error:
            if engine == "native":
                raise ModelError(f"model {source.name} cannot use the native engine: {error}") from error
            notes.append(str(error))
        try:
            network = network or onnx_engine.load(reference, precision)
        except onnx_engine.NotExportableError as error:
            if engine == "onnx":
                raise ModelError(f"model {source.name} cannot use the onnx engine: {error}") from error
            # Torch gives the fp32 that was asked for, so only an export that went wrong is worth a warning.
            if precision != "fp32" or not why_no_blueprint(source.read_json("config.json"), reference.output):
                notes.append(str(error))
    if network is None:
        source.close()  # or the weights would be in memory twice
        _import_torch(source.name, notes)
        from rerankd.models import torch_engine

        if device == "cuda" and precision != "fp32":
            try:
                network = _in_half_precision(reference)
            except ModelError as error:
                notes.append(str(error))
        network = network or torch_engine.load(source, reference.output, device, probe)
    causes = dict.fromkeys(filter(None, (*notes, network.info.note)))
    network.info = info = replace(network.info, note="; ".join(causes))
    if info.note:
        log.warning("%s runs on %s in %s: %s", source.name, info.engine, info.precision, info.note)
    return network


def _import_torch(name: str, notes: list[str]) -> None:
    try:
        import_apart("torch")
    except ModelError as error:
        causes = f" ({'; '.join(dict.fromkeys(notes))})" if notes else ""
        raise ModelError(f"model {name} runs on torch{causes}, and {error}") from error


def _in_half_precision(reference: Reference) -> Network:
    from rerankd.models import torch_engine

    network = torch_engine.load(reference.source, reference.output, "cuda", reference.parity.inputs[0], half=True)
    if network.module.num_parameters() <= _MAX_CHECKED_PARAMETERS:
        error, failure = reference.check(network)
        if failure:
            raise ModelError(f"fp16 {failure}")
        network.info = replace(network.info, parity_error=error)
    return network


@cache
def _has_gpu() -> bool:
    # Asking torch costs seconds and hundreds of megabytes, so it is asked only where there is a driver.
    if not any(os.path.exists(node) for node in ("/dev/nvidiactl", "/dev/dxg")):
        return False
    if not find_spec("torch"):
        log.warning("there is a GPU, but torch is not installed, so the models run on the CPU")
        return False
    from rerankd.models.cuda import unusable

    if cause := unusable():
        log.warning("there is a GPU's driver, but the models run on the CPU: %s", cause)
    return not cause
