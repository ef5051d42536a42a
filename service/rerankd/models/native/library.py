"""Compiles the C files beside it into the cache, and loads the build that suits this CPU."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from ctypes import c_float, c_int, c_size_t, c_void_p
from functools import cache, partial
from pathlib import Path

from rerankd.common.errors import ModelError
from rerankd.models.files import ReadOnlyCacheError, cache_root, cached, one_line

_FOLDER = Path(__file__).parent
_PREBUILT = _FOLDER / "prebuilt"
# Fastest first.
BUILDS = {"vnni": ["-mavx512bw", "-mavx512vnni"], "avx512": ["-mavx512bw"], "avx2": []}
_FLAGS = ["-O2", "-std=gnu11", "-shared", "-fPIC", "-mavx2", "-mfma", "-ffp-contract=fast", "-fno-math-errno"]


class NoKernelError(ModelError):
    """The native engine cannot be used here, or for this model."""


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class _Norm(ctypes.Structure):
    _fields_ = _fields(c_void_p, "gain bias")


class _Linear(ctypes.Structure):
    _fields_ = _fields(c_void_p, "weights smooth scale sum bias") + _fields(c_int, "inputs outputs")


class _Layer(ctypes.Structure):
    _fields_ = (
        *_fields(_Linear, "qkv out up down"),
        *_fields(_Norm, "first second"),
        ("rotary", c_void_p),
        ("reach", c_int),
    )


class _Dense(ctypes.Structure):
    _fields_ = (*_fields(c_void_p, "weights bias"), ("norm", _Norm), *_fields(c_int, "outputs activation"))


class ModelStruct(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "words bfloat16_words types positions"),
        *_fields(_Norm, "embedded last"),
        ("layers", ctypes.POINTER(_Layer)),
        ("head", ctypes.POINTER(_Dense)),
        *_fields(c_int, "layer_count head_count width heads activation pre_norm first_only"),
        *_fields(c_int, "word_count type_count position_count"),
        ("epsilon", c_float),
    )


def fastest() -> ctypes.CDLL:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise NoKernelError(
            f"the native engine needs Linux on x86-64, and this is {sys.platform} on {platform.machine()}"
        )
    for name in BUILDS:
        if (library := build(name)).supported():
            return library
    raise NoKernelError("the native engine needs AVX2 and FMA, which this CPU lacks")


@cache
def build(name: str) -> ctypes.CDLL:
    """Any build loads on any CPU, and its `supported` says whether it can run there."""
    filename = _filename(name)
    try:
        if (_PREBUILT / filename).exists():
            library = _load(_PREBUILT / filename)
        else:
            library = cached(cache_root() / "kernels" / filename, partial(_compiled, name), _load)
    except (OSError, ReadOnlyCacheError) as error:  # a cache that is read-only, or mounted with noexec
        raise NoKernelError(f"the native engine cannot be loaded: {one_line(error)}") from error
    check_mirrors(library, Norm=_Norm, Linear=_Linear, Layer=_Layer, Dense=_Dense, Model=ModelStruct)
    library.scratch_bytes.argtypes = (c_void_p, c_int)
    library.scratch_bytes.restype = c_size_t
    library.run.argtypes = (c_void_p, c_void_p, c_void_p, c_int, c_void_p, c_void_p)
    return library


def prebuild() -> list[Path]:
    """Compiles every build for this architecture into the package, where it needs neither a compiler nor the cache."""
    _PREBUILT.mkdir(exist_ok=True)
    paths = {name: _PREBUILT / _filename(name) for name in BUILDS}
    for name, path in paths.items():
        # A process that has the old file loaded would crash if it were overwritten in place.
        unfinished = path.with_suffix(".partial")
        unfinished.write_bytes(_compiled(name))
        unfinished.replace(path)
    return list(paths.values())


def check_mirrors(library: ctypes.CDLL, **mirrors: type[ctypes.Structure]) -> None:
    """Each keyword names a C struct that is declared MIRRORED, and gives its ctypes class."""
    for name, mirror in mirrors.items():
        size = c_size_t.in_dll(library, f"sizeof_{name}").value
        if size != ctypes.sizeof(mirror):
            raise NoKernelError(
                f"the native engine's {name} takes {size} bytes in C and {ctypes.sizeof(mirror)} in Python"
            )


def _filename(name: str) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(_FOLDER.glob("*.[ch]")))
    digest = hashlib.sha256(sources + repr([*_FLAGS, *BUILDS[name]]).encode()).hexdigest()[:12]
    return f"{name}-{digest}.so"


def _load(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))


def _compiled(name: str) -> bytes:
    flags = [*_FLAGS, *BUILDS[name]]
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise NoKernelError(f"the faster native engine needs a C compiler once, and {compiler[0]} was not found")
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "kernel.so")
        sources = sorted(_FOLDER.glob("*.c"))
        done = subprocess.run([*compiler, *flags, *sources, "-o", out, "-lm"], capture_output=True, text=True)
        if done.returncode:
            raise NoKernelError(f"{compiler[0]} could not compile the native engine: {done.stderr.strip()[:200]}")
        return out.read_bytes()
