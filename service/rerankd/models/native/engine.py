"""Runs a packed model on the kernel."""

import ctypes
import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rerankd.models.blueprint import why_no_blueprint
from rerankd.models.native.library import ModelStruct, NoKernelError, fastest
from rerankd.models.native.packing import CACHE_LINE, pack
from rerankd.models.network import EngineInfo, Floats, Output
from rerankd.models.reference import Original, Reference
from rerankd.models.tokens import Encoded

T = TypeVar("T")

_HEAD_SIZES = (32, 64, 96, 128)


class _Scratch(threading.local):
    """One for each thread, whatever it runs. Fresh memory for each pair would be slow to fault in."""

    size = 0
    pointer = ctypes.c_void_p()


_SCRATCH = _Scratch()


class NativeNetwork:
    batch_tokens = 0

    def __init__(self, path: Path, library: ctypes.CDLL) -> None:
        self.info = EngineInfo("native", "int8", "cpu")
        with path.open("rb") as file:
            described = json.loads(file.readline())
            self._arrays = _aligned(path.stat().st_size - file.tell())
            file.readinto(self._arrays.data)
        self._model = model = self._struct(ModelStruct, described)
        self.library = library
        self.address = ctypes.addressof(model)
        self._columns = model.head[model.head_count - 1].outputs if model.head_count else model.width
        self._one_row = bool(model.first_only or model.head_count)
        self._scratch_bytes: dict[int, int] = {}

    def run(self, inputs: Sequence[Encoded]) -> list[Floats]:
        return [self._run(one) for one in inputs]

    def scratch(self, tokens: int) -> ctypes.c_void_p:
        """This thread's working memory, which is enough for an input of so many tokens.

        The pointer owns it. At exit, Python frees a daemon thread's own variables while it may still be in the kernel,
        but not the arguments of the call.
        """
        # Each call to the library hands over the interpreter's lock, and may wait to get it back.
        if (needed := self._scratch_bytes.get(size := (tokens // 128 + 1) * 128)) is None:
            needed = self._scratch_bytes[size] = self.library.scratch_bytes(self.address, size)
        if _SCRATCH.size < needed:
            _SCRATCH.pointer = np.zeros(needed, np.uint8).ctypes.data_as(ctypes.c_void_p)
            _SCRATCH.size = needed
        return _SCRATCH.pointer

    def _run(self, one: Encoded) -> Floats:
        count = len(one.ids)
        out = np.empty((1 if self._one_row else count, self._columns), np.float32)
        ids, types = (np.asarray(array, np.int32).tobytes() for array in (one.ids, one.types))
        if len(types) != len(ids) or self.library.run(
            self.address, ids, types, count, self.scratch(count), out.ctypes.data
        ):
            raise IndexError("the input is too long for the model, or has a token that is not in its tables")
        return out

    def _struct(self, kind: Any, described: Any) -> Any:
        if kind is ctypes.c_void_p and described is not None:
            return self._arrays.ctypes.data + described
        if isinstance(described, list):
            return (kind._type_ * len(described))(*(self._struct(kind._type_, one) for one in described))
        if isinstance(described, dict):
            kinds = dict(kind._fields_)
            return kind(**{name: self._struct(kinds[name], value) for name, value in described.items()})
        return described


def why_unsuited(config: dict[str, Any], output: Output) -> str:
    """What in a model's config.json keeps it off the kernel, or nothing. The kernel's tiles must divide its sizes."""
    if cause := why_no_blueprint(config, output):
        return cause
    for key in ("hidden_size", "intermediate_size", "num_attention_heads"):
        if key not in config:
            return f"its config.json gives no {key}, which the native engine needs"
    for key in ("hidden_size", "intermediate_size"):
        if config[key] % 64:
            return f"its {key} is {config[key]}, and the native engine needs a multiple of 64"
    width = config["hidden_size"]
    if config.get("embedding_size", width) != width:
        return f"its embedding_size is {config['embedding_size']}, and the native engine needs its hidden_size, {width}"
    if (head_size := width / config["num_attention_heads"]) not in _HEAD_SIZES:
        return f"its heads are {head_size:g} wide, and the native engine needs one of {_HEAD_SIZES}"
    return ""


def load(reference: Reference, library: ctypes.CDLL | None = None) -> NativeNetwork:
    if cause := why_unsuited(reference.source.read_json("config.json"), reference.output):
        raise NoKernelError(cause)
    read = partial(NativeNetwork, library=library or fastest())
    network = export(reference, read)
    error, failure = reference.check(network)
    if failure:
        raise NoKernelError(f"the native engine {failure}")
    network.info = replace(network.info, parity_error=error)
    return network


def export(reference: Reference, read: Callable[[Path], T]) -> T:
    """Packing a model needs no kernel, so any CPU can do it."""
    return reference.cached(f"{reference.output}-native.bin", _packed, read)


def _packed(original: Original) -> bytes:
    return pack(original.blueprint(smoothed=True))


def _aligned(size: int) -> NDArray[np.uint8]:
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]
