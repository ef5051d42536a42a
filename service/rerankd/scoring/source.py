"""Finds a model's files, and keeps what is derived from them in a cache."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock
from tokenizers import Tokenizer

from rerankd.errors import ModelError

# Raise this when anything in the cache would be built differently. The cache is disposable, so nothing migrates.
_CACHE_VERSION = 1
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_OTHER_RUNTIMES = ["onnx/*", "openvino/*"]


def cache_root() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RERANKD_CACHE_DIR") or shared / "rerankd")


def one_line(error: BaseException) -> str:
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)


@dataclass(frozen=True)
class Source:
    """A model's folder on this machine."""

    name: str
    folder: Path

    def read_json(self, relative: str) -> Any:
        """The file's content, or an empty dict if the model has no such file."""
        path = self.folder / relative
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError as error:
            raise ModelError(f"model {self.name}: {relative} is not valid JSON: {error}") from error

    def cached(self, filename: str, build: Callable[[], bytes]) -> Path:
        """The path of a derived file. One process builds it, once, and it appears whole or not at all."""
        path = self._cache / filename
        if not path.exists():
            self._cache.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                if not path.exists():
                    partial = Path(f"{path}.partial")
                    partial.write_bytes(build())
                    partial.replace(path)
        return path

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What only transformers can tell. It is cached because importing transformers takes seconds."""
        facts: dict[str, Any] = json.loads(self.cached("facts.json", self._gather_facts).read_bytes())
        return facts

    def tokenizer(self) -> Tokenizer:
        """A new tokenizer that neither pads nor truncates. Threads can share it while nobody reconfigures it."""
        tokenizer = Tokenizer.from_str(self.facts["tokenizer"])
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @cached_property
    def _cache(self) -> Path:
        files = [path for path in sorted(self.folder.iterdir()) if path.is_file()]
        stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return cache_root() / hashlib.sha256(repr((_CACHE_VERSION, stamps)).encode()).hexdigest()[:24]

    def _gather_facts(self) -> bytes:
        from transformers import AutoConfig, AutoTokenizer

        try:
            config = AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            tokenizer = AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            backend = tokenizer.backend_tokenizer
        except Exception as error:
            raise ModelError(f"model {self.name} cannot be loaded: {one_line(error)}") from error
        if backend.get_vocab_size() <= len(tokenizer.all_special_ids):
            raise ModelError(f"model {self.name} has no tokenizer files")
        digest = hashlib.sha256()
        for path in _weights(self.folder):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        positions = getattr(config, "max_position_embeddings", 512) - first_position(config)
        facts = {
            "tokenizer": backend.to_str(),
            "max_tokens": min(tokenizer.model_max_length, positions),
            "positions": positions,
            "uses_token_types": "token_type_ids" in tokenizer.model_input_names,
            "labels": [config.id2label[number] for number in range(config.num_labels)],
            "weights_digest": digest.hexdigest()[:12],
        }
        return json.dumps(facts).encode()


def first_position(config: Any) -> int:
    """RoBERTa's relatives number their positions from just past the padding token's id."""
    return config.pad_token_id + 1 if config.model_type in ("roberta", "xlm-roberta", "camembert", "mpnet") else 0


def find(name: str) -> Source:
    """A folder, or a model on the Hugging Face Hub, which is contacted only if there is no local copy."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if name.startswith((".", "/", "~")):
            raise ModelError(f"model {name}: no such folder")
        folder = _download(name)
    if not (folder / "config.json").exists() or not _weights(folder):
        raise ModelError(f"model {name} needs a config.json, and weights in model.safetensors or pytorch_model.bin")
    return Source(name, folder)


def _weights(folder: Path) -> list[Path]:
    return next((found for pattern in _WEIGHTS if (found := sorted(folder.glob(pattern)))), [])


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    # Only a finished download is recorded, since an interrupted one leaves a snapshot that merely looks whole.
    record = cache_root() / "downloads" / hashlib.sha256(name.encode()).hexdigest()[:24]
    if record.exists() and _weights(folder := Path(record.read_text())):
        return folder
    try:
        for pattern in _WEIGHTS:
            wanted = ["*.json", "*.txt", "*.model", pattern, f"*/{pattern}"]
            folder = Path(str(snapshot_download(name, allow_patterns=wanted, ignore_patterns=_OTHER_RUNTIMES)))
            if _weights(folder):
                break
    except Exception as error:
        raise ModelError(f"model {name} is not a folder, and could not be downloaded: {one_line(error)}") from error
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_text(str(folder))
    return folder
