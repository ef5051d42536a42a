"""A sentence-transformers folder, run without sentence-transformers: a network, pooling, and the steps after it."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from rerankd.common.errors import ModelError
from rerankd.models.files import ModelFiles, one_line
from rerankd.models.network import Floats, Network, Output
from rerankd.models.tokens import Encoded, Encoder

Step = Callable[[Floats], Any]

# Each mode's name in the older, boolean form of the pooling config, and its function. Several are joined in this order.
_POOLING: dict[str, tuple[str, Step]] = {
    "cls": ("cls_token", lambda rows: rows[0]),
    "max": ("max_tokens", lambda rows: rows.max(axis=0)),
    "mean": ("mean_tokens", lambda rows: rows.mean(axis=0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda rows: rows.sum(axis=0) / len(rows) ** 0.5),
    "weightedmean": ("weightedmean_tokens", lambda rows: np.average(rows, 0, np.arange(1, len(rows) + 1))),
    "lasttoken": ("lasttoken", lambda rows: rows[-1]),
}
_ACTIVATIONS: dict[str, Step] = {"Identity": lambda x: x, "Tanh": np.tanh, "ReLU": lambda x: np.maximum(x, 0)}
_TEXTS_PER_TASK = 64


@dataclass(frozen=True)
class EmbeddingSteps:
    """What the folder's sentence-transformers files say to do around the network."""

    max_tokens: int
    lower_case: bool
    pooling: tuple[str, ...]
    after_pooling: tuple[Step, ...]
    query_prefix: str
    passage_prefix: str
    similarity: str
    # What, besides the network's weights, makes the vectors differ from plain mean pooling.
    variant: tuple[str, ...]

    @property
    def output(self) -> Output:
        return Output.FIRST_TOKEN if self.pooling == ("cls",) else Output.ALL_TOKENS


def read_steps(source: ModelFiles) -> EmbeddingSteps:
    architectures = source.read_json("config.json").get("architectures") or []
    if any("SequenceClassification" in name for name in architectures):
        raise ModelError(f"model {source.name} is a cross-encoder or classifier, not an embedding model")
    settings = source.read_json("config_sentence_transformers.json")
    if settings.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        raise ModelError(f"model {source.name} is a {settings['model_type']}, not a dense embedding model")
    similarity = "dot" if settings.get("similarity_fn_name") in ("dot", "dot_product") else "cosine"
    pooling: tuple[str, ...] = ("mean",)
    steps: list[Step] = []
    variant: list[str] = []
    for module in source.read_json("modules.json"):
        kind, config = module["type"].rpartition(".")[2], source.read_json(f"{module['path'] or '.'}/config.json")
        if kind == "Pooling":
            pooling = _pooling_modes(source, config)
        elif kind == "Dense":
            steps.append(_dense(source, module["path"], config))
            weights = (source.folder / module["path"] / "model.safetensors").read_bytes()
            variant.append(f"{hashlib.sha256(weights).hexdigest()} {sorted(config.items())}")
        elif kind == "Normalize":
            steps.append(lambda vector: vector / max(float(np.linalg.norm(vector)), 1e-12))
            variant += ["normalised"] if similarity == "dot" else []
        elif kind not in ("Transformer", "Dropout"):
            raise ModelError(f"model {source.name} has a {kind} module, which is not supported")
    if width := settings.get("truncate_dim"):
        steps.append(lambda vector: vector[:width])

    # The tokenizer's own files often give another length than the one that the model was trained with.
    transformer = source.read_json("sentence_bert_config.json")
    variant += pooling if pooling != ("mean",) else []
    variant += ["lower case"] if transformer.get("do_lower_case") else []
    prompts = settings.get("prompts") or {}
    return EmbeddingSteps(
        max_tokens=min(transformer.get("max_seq_length") or source.facts["max_tokens"], source.facts["positions"]),
        lower_case=bool(transformer.get("do_lower_case")),
        pooling=pooling,
        after_pooling=tuple(steps),
        query_prefix=prompts.get("query") or "",
        passage_prefix=prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or "",
        similarity=similarity,
        variant=tuple(variant),
    )


def _pooling_modes(source: ModelFiles, config: dict[str, Any]) -> tuple[str, ...]:
    named = config.get("pooling_mode") or [
        mode for mode, (flag, _) in _POOLING.items() if config.get(f"pooling_mode_{flag}")
    ]
    modes = (named,) if isinstance(named, str) else tuple(named)
    if not modes or not set(modes) <= set(_POOLING) or not config.get("include_prompt", True):
        raise ModelError(f"model {source.name} has a pooling config that is not supported: {config}")
    return modes


def _dense(source: ModelFiles, path: str, config: dict[str, Any]) -> Step:
    activation = _ACTIVATIONS.get(config.get("activation_function", "Tanh").rpartition(".")[2])
    file = source.folder / path / "model.safetensors"
    if activation is None or not file.exists():
        raise ModelError(f"model {source.name}: {path} needs model.safetensors, and one of {', '.join(_ACTIVATIONS)}")
    try:
        weights = load_file(file)
    except Exception as error:
        raise ModelError(f"model {source.name}: {path} cannot be loaded: {one_line(error)}") from error

    def step(vector: Floats) -> Any:
        result = activation(weights["linear.weight"] @ vector + weights.get("linear.bias", 0))
        if config.get("use_residual"):
            result = result + (weights["residual.weight"] @ vector if "residual.weight" in weights else vector)
        return result

    return step


class SentenceEmbedder:
    def __init__(self, source: ModelFiles, steps: EmbeddingSteps, encoder: Encoder, network: Network) -> None:
        self.name = source.name
        self.weights_digest: str = source.facts["weights_digest"]
        if steps.variant:  # an index reuses its vectors for as long as the digest is the same
            self.weights_digest = hashlib.sha256(repr((self.weights_digest, steps.variant)).encode()).hexdigest()[:12]
        self.network = network
        self.tokenizer = encoder.tokenizer
        self.max_tokens = steps.max_tokens
        self.query_prefix, self.passage_prefix = steps.query_prefix, steps.passage_prefix
        self.similarity = steps.similarity
        self._steps, self._encoder = steps, encoder
        self.dimension = len(self._embed(["a"])[0])

    @property
    def precision(self) -> str:
        return self.network.info.precision

    def embed(self, texts: Sequence[str], workers: int = 1) -> Floats:
        """A row for each text. No prefix is added, and a text past the window is truncated."""
        if self.network.batch_tokens or workers == 1 or len(texts) == 1:
            tasks = [texts[start : start + _TEXTS_PER_TASK] for start in range(0, len(texts), _TEXTS_PER_TASK)]
            vectors = [vector for task in tasks for vector in self._embed(task)]
        else:
            with ThreadPoolExecutor(workers) as pool:
                vectors = list(pool.map(lambda text: self._embed([text])[0], texts))
        return np.array(vectors, np.float32).reshape(len(texts), self.dimension)

    def _embed(self, texts: Sequence[str]) -> list[Floats]:
        vectors = []
        for rows in self.network.run([self._encode(text) for text in texts]):
            vector = np.concatenate([_POOLING[mode][1](rows) for mode in self._steps.pooling])
            for step in self._steps.after_pooling:
                vector = step(vector)
            vectors.append(vector)
        return vectors

    def _encode(self, text: str) -> Encoded:
        return self._encoder.single(self._encoder.tokenise(text.lower() if self._steps.lower_case else text))
