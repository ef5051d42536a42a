"""Finds a model's files, and keeps what is derived from them in a cache."""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from tokenizers import Tokenizer

from rerankd.common.errors import ModelError
from rerankd.models.chat_templates import rendered_pairs
from rerankd.models.exporter import Exporter
from rerankd.models.scripts import scripts_of_vocabulary

log = logging.getLogger(__name__)

# Raise this when anything in the cache would be built differently. The cache is disposable, so nothing migrates.
_CACHE_VERSION = 4
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_LFS_POINTER = b"version https://git-lfs"

T = TypeVar("T")


class CannotBuildError(ModelError):
    """Something is missing from the cache, and this installation cannot add it."""


class ReadOnlyCacheError(CannotBuildError):
    """Something has to be built, and the cache cannot take it."""


def cache_root() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RERANKD_CACHE_DIR") or shared / "rerankd")


def one_line(error: BaseException) -> str:
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)


def cached(path: Path, build: Callable[[], bytes], read: Callable[[Path], T]) -> T:
    """Reads a derived file. If it is missing or damaged, one process builds it while the others wait."""
    checksum = Path(f"{path}.sha256")

    def read_if_whole() -> T:
        # A graph with damaged weights still loads, and would be taken for one that this CPU runs badly.
        if _checksum(path) != checksum.read_text():
            raise ValueError(f"{path} is damaged")
        return read(path)

    with suppress(Exception):
        return read_if_whole()
    _prepare(path.parent)
    with FileLock(f"{path}.lock"):
        with suppress(Exception):
            return read_if_whole()
        if path.exists() and checksum.exists() and _checksum(path) != checksum.read_text(errors="replace"):
            log.warning("the cached %s is damaged, so it is being built again", path)
        partial = Path(f"{path}.partial")
        partial.write_bytes(build())
        checksum.write_text(_checksum(partial))
        partial.replace(path)
    return read(path)


@dataclass(frozen=True)
class ModelFiles:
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

    def cached(self, filename: str, build: Callable[[], bytes], read: Callable[[Path], T]) -> T:
        return cached(self._cache / filename, build, read)

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What only transformers can tell. It is cached because importing transformers takes seconds."""
        return self.cached(
            "facts.json",
            lambda: self.exporter.run(ModelFiles._gather_facts, self),
            lambda path: dict(json.loads(path.read_bytes())),
        )

    @cached_property
    def exporter(self) -> Exporter:
        return Exporter(self.name)

    def close(self) -> None:
        """Ends the process that exported it, if there was one."""
        self.exporter.close()

    def tokenizer(self) -> Tokenizer:
        """A new tokenizer that neither pads nor truncates. Threads can share it while nobody reconfigures it."""
        tokenizer = Tokenizer.from_str(self.facts["tokenizer"])
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @cached_property
    def _cache(self) -> Path:
        files = [path for path in sorted(self.folder.iterdir()) if path.is_file()]
        # Whole seconds, because archives and image layers keep no more.
        stamps = [(str(path.resolve()), path.stat().st_size, int(path.stat().st_mtime)) for path in files]
        return cache_root() / hashlib.sha256(repr((_CACHE_VERSION, stamps)).encode()).hexdigest()[:24]

    def _gather_facts(self) -> bytes:
        transformers = quiet_transformers()
        written = self.read_json("config.json")
        if written.get("auto_map") and not _is_built_in(transformers, written):
            raise ModelError(
                f"model {self.name} needs its own Python code (auto_map in config.json), which is never run"
            )
        try:
            config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            backend = tokenizer.backend_tokenizer
        except Exception as error:
            raise ModelError(f"model {self.name} cannot be loaded: {one_line(error)}") from error
        if backend.get_vocab_size() <= len(tokenizer.all_special_ids):
            raise ModelError(f"model {self.name} has no tokenizer files")
        digest = hashlib.sha256()
        for path in _weights(self.folder):
            with path.open("rb") as file:
                if file.peek().startswith(_LFS_POINTER):
                    raise ModelError(f"model {self.name}: {path.name} is only a Git LFS pointer; run `git lfs pull`")
                digest.update(hashlib.file_digest(file, "sha256").digest())
        declared = getattr(config, "max_position_embeddings", None) or 0  # relative positions: absent, or -1
        positions = declared - first_position(config) if declared > 0 else 512
        facts = {
            "tokenizer": backend.to_str(),
            "max_tokens": min(tokenizer.model_max_length, positions),
            "positions": positions,
            "uses_token_types": "token_type_ids" in tokenizer.model_input_names,
            "labels": [config.id2label[number] for number in range(config.num_labels)],
            "weights_digest": digest.hexdigest()[:12],
            "is_decoder": _is_decoder(transformers, config),
            "chat": rendered_pairs(tokenizer) if tokenizer.chat_template else None,
            "scripts": scripts_of_vocabulary(backend),
        }
        return json.dumps(facts).encode()


def quiet_transformers() -> Any:
    """Imports transformers, without the load reports and bars that would bury a one-line error."""
    try:
        import transformers
    except ImportError:
        raise ModelError(
            "this model has not been exported, and transformers is not installed to do it; bake it into the image"
        ) from None

    transformers.logging.set_verbosity_error()
    # disable_progress_bar would also hide the bars of later downloads.
    transformers.logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    return transformers


def first_position(config: Any) -> int:
    """RoBERTa's relatives number their positions from just past the padding token's id."""
    return config.pad_token_id + 1 if config.model_type in ("roberta", "xlm-roberta", "camembert", "mpnet") else 0


def find(name: str) -> ModelFiles:
    """A folder, or a model on the Hugging Face Hub, which is contacted only if there is no local copy."""
    if not name.strip():
        raise ModelError("a model's name is empty; give a folder or a Hugging Face name")
    folder = Path(os.path.expanduser(name))
    if folder.is_file():
        raise ModelError(f"model {name} is a file; give the folder that holds config.json and the weights")
    if not folder.is_dir():
        if name.startswith((".", "/", "~")):
            raise ModelError(f"model {name}: no such folder")
        folder = _download(name)
    if not (folder / "config.json").exists() or not _weights(folder):
        raise ModelError(f"model {name} needs a config.json, and weights in model.safetensors or pytorch_model.bin")
    return ModelFiles(name, folder)


def _is_built_in(transformers: Any, config: dict[str, Any]) -> bool:
    """If it is not, transformers may load the weights into a class of its own that computes something else."""
    classes = [getattr(transformers, name, None) for name in config.get("architectures") or [""]]
    known = all(one and one.config_class.model_type == config.get("model_type") for one in classes)
    return known and config.get("position_embedding_type", "absolute") in ("absolute", "sans_pos")


def _is_decoder(transformers: Any, config: Any) -> bool:
    kind = type(config)
    generates = (
        kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and kind not in transformers.MODEL_FOR_MASKED_LM_MAPPING
    )
    both_ways = not getattr(config, "is_causal", True) or getattr(config, "use_bidirectional_attention", False)
    return generates and not both_ways and not config.is_encoder_decoder


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _weights(folder: Path) -> list[Path]:
    return next((found for pattern in _WEIGHTS if (found := sorted(folder.glob(pattern)))), [])


def _download(name: str) -> Path:
    # The record saves asking the Hub at every start, and keeps the model from changing when its repository does.
    record = cache_root() / "downloads" / hashlib.sha256(name.encode()).hexdigest()[:24]
    if record.exists() and _weights(folder := Path(record.read_text())):
        return folder
    from rerankd.models import hub

    _prepare(record.parent)
    folder = hub.download(name, _WEIGHTS)
    record.write_text(str(folder))
    return folder


def _prepare(folder: Path) -> None:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise ReadOnlyCacheError(
            f"the model cache {cache_root()} is not writable; set RERANKD_CACHE_DIR to a folder that is"
        )
