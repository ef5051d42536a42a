"""Keeps faiss and torch apart on macOS, where each brings an OpenMP runtime and the second to start aborts."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from rerankd.common.errors import ModelError

# Where the wheels for macOS have theirs. Other builds have no such file, and share the system's.
_RUNTIMES = {"faiss": ".dylibs/libomp.dylib", "torch": "lib/libomp.dylib"}


def import_apart(name: Literal["faiss", "torch"]) -> Any:
    """Imports one of the two, unless the other is loaded and they would clash."""
    other = "torch" if name == "faiss" else "faiss"
    if sys.modules.get(other) and name not in sys.modules:
        of_faiss, of_torch = _runtime("faiss"), _runtime("torch")
        if of_faiss and of_torch and not of_faiss.samefile(of_torch):
            raise ModelError(
                "on macOS, torch cannot run in a process that searches vectors with faiss, since each brings its own "
                "OpenMP runtime; use models that run on the native or onnx engine, or have the two share one: "
                f"ln -sf '{of_torch}' '{of_faiss}'"
            )
    return import_module(name)


def _runtime(name: str) -> Path | None:
    spec = find_spec(name)
    if spec and spec.origin and (path := Path(spec.origin).parent / _RUNTIMES[name]).exists():
        return path
    return None
