"""The reference engine: any architecture that transformers knows, on a CPU or a GPU."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from rerankd.common.errors import ModelError
from rerankd.models.files import ModelFiles, one_line, quiet_transformers
from rerankd.models.network import EngineInfo, Floats, Output
from rerankd.models.tokens import Encoded

_GPU_BATCH_TOKENS = 16_384
# Embedding models of these families ship the encoder alone.
_ENCODER_DECODERS = ("t5", "mt5", "umt5")


def load_module(source: ModelFiles, output: Output) -> Any:
    """The model in fp32 on the CPU. One whose weights would be partly random is refused."""
    transformers = quiet_transformers()
    if output is Output.LOGITS:
        loader = transformers.AutoModelForSequenceClassification
    elif source.read_json("config.json").get("model_type") in _ENCODER_DECODERS:
        loader = transformers.AutoModelForTextEncoding
    else:
        loader = transformers.AutoModel
    try:
        module, loading = loader.from_pretrained(
            source.folder, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
    except Exception as error:
        raise ModelError(f"model {source.name} cannot be loaded: {one_line(error)}") from error
    missing = sorted(key for key in loading["missing_keys"] if output is Output.LOGITS or "pooler" not in key)
    if missing:
        kind = "a cross-encoder" if output is Output.LOGITS else "an embedding model"
        raise ModelError(f"model {source.name} is not {kind}: it has no weights for {missing[0]}")
    return module.eval()


def batches(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Positions grouped by length, so that a group of several holds at most `max_tokens`, padding included."""
    batch: list[int] = []
    for position in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[position] > max_tokens:
            yield batch
            batch = []
        batch.append(position)
    if batch:
        yield batch


class TorchNetwork:
    def __init__(self, source: ModelFiles, output: Output, device: str, half: bool) -> None:
        on_gpu = device == "cuda"
        if on_gpu and not torch.cuda.is_available():
            raise ModelError("device is cuda, but torch finds no CUDA device")
        self.info = EngineInfo("torch", "fp16" if half else "fp32", device)
        self.batch_tokens = _GPU_BATCH_TOKENS if on_gpu else 0
        self.module = load_module(source, output).to(device, torch.float16 if half else torch.float32)
        self._output = output
        self._uses_token_types = source.facts["uses_token_types"]
        self._pad_id = getattr(self.module.config, "pad_token_id", None)
        if self._pad_id is None:
            self.batch_tokens = 0

    def run(self, inputs: Sequence[Encoded]) -> list[Floats]:
        # There is a worker for each core, and OpenMP's setting holds for the calling thread only.
        if torch.get_num_threads() != 1:
            torch.set_num_threads(1)
        results: dict[int, Floats] = {}
        for batch in batches([len(encoded.ids) for encoded in inputs], self.batch_tokens):
            results.update(zip(batch, self._forward([inputs[position] for position in batch]), strict=True))
        return [results[position] for position in range(len(inputs))]

    def _forward(self, batch: Sequence[Encoded]) -> list[Floats]:
        lengths = [len(encoded.ids) for encoded in batch]
        mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
        feed = {"input_ids": np.full(mask.shape, self._pad_id or 0), "attention_mask": mask}
        feed["input_ids"][mask] = np.concatenate([encoded.ids for encoded in batch])
        if self._uses_token_types:
            feed["token_type_ids"] = np.zeros(mask.shape, np.int64)
            feed["token_type_ids"][mask] = np.concatenate([encoded.types for encoded in batch])
        with torch.inference_mode():
            tensors = {name: torch.from_numpy(array).to(self.info.device, torch.int64) for name, array in feed.items()}
            result = self.module(**tensors)
        if self._output is Output.LOGITS:
            return list(result.logits[:, None].float().cpu().numpy())
        if self._output is Output.FIRST_TOKEN:
            return list(result.last_hidden_state[:, :1].float().cpu().numpy())
        states = result.last_hidden_state.float().cpu().numpy()
        return [rows[:length] for rows, length in zip(states, lengths, strict=True)]


def load(source: ModelFiles, output: Output, device: str, probe: Encoded, half: bool = False) -> TorchNetwork:
    """A network that has run once, so that a model which cannot is refused now and not on every request."""
    network = TorchNetwork(source, output, device, half)
    try:
        [result] = network.run([probe])
    except Exception as error:
        raise ModelError(f"model {source.name} loads, but fails on text: {one_line(error)}") from error
    if not np.isfinite(result).all():
        remedy = "; set precision to fp32" if half else ""
        raise ModelError(f"model {source.name} gives numbers that are not finite in {network.info.precision}{remedy}")
    return network
