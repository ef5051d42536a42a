"""Loads the build of the kernel that suits this CPU, and compiles it into the cache if there is none."""

import ctypes
import logging
import sys
from ctypes import c_float, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path

from rerankd.models.files import ReadOnlyCacheError, cache_root, cached, one_line
from rerankd.models.native.compiler import INSTRUCTION_SETS, architecture, compile_kernel, find_compiler
from rerankd.models.native.compiler import NoKernelError as NoKernelError

log = logging.getLogger(__name__)

_PREBUILT = Path(__file__).parent / "prebuilt"
_LEAST_CPU = {"x86_64": "AVX2 and FMA", "arm64": "the dot-product instructions of ARMv8.2"}
# This architecture's, fastest first.
BUILDS = {one.name: one for one in INSTRUCTION_SETS if one.architecture == architecture()}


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


@cache
def fastest() -> ctypes.CDLL:
    if sys.platform not in ("linux", "darwin") or architecture() not in _LEAST_CPU:
        raise NoKernelError(
            f"the native engine needs Linux or macOS on x86-64 or ARM64, and this is {sys.platform} on {architecture()}"
        )
    failure = None
    for name in BUILDS:
        try:
            library = build(name)
        except NoKernelError as error:
            failure = error
            continue
        if library.supported():
            if failure:
                log.warning("the native engine is using its %s build, and may have a faster one: %s", name, failure)
            return library
        # This CPU could not have run the faster builds either.
        failure = None
    raise failure or NoKernelError(f"the native engine needs {_LEAST_CPU[architecture()]}, which this CPU lacks")


@cache
def build(name: str) -> ctypes.CDLL:
    """Any build loads on any CPU, and its `supported` says whether it can run there."""
    filename = BUILDS[name].filename()
    try:
        if (_PREBUILT / filename).exists():
            library = _load(_PREBUILT / filename)
        else:
            library = cached(
                cache_root() / "kernels" / filename, lambda: compile_kernel(BUILDS[name], find_compiler()), _load
            )
    except (OSError, ReadOnlyCacheError) as error:  # a cache that is read-only, or mounted with noexec
        raise NoKernelError(f"the native engine cannot be loaded: {one_line(error)}") from error
    check_mirrors(library, Norm=_Norm, Linear=_Linear, Layer=_Layer, Dense=_Dense, Model=ModelStruct)
    library.scratch_bytes.argtypes = (c_void_p, c_int)
    library.scratch_bytes.restype = c_size_t
    library.run.argtypes = (c_void_p, c_void_p, c_void_p, c_int, c_void_p, c_void_p)
    return library


def prebuild() -> list[Path]:
    """Compiles each build that it can into the package, where it needs neither a compiler nor the cache."""
    compiler = find_compiler()
    _PREBUILT.mkdir(exist_ok=True)
    paths = []
    for instructions in BUILDS.values():
        try:
            compiled = compile_kernel(instructions, compiler)
        except NoKernelError as error:
            log.warning("%s", error)
            continue
        path = _PREBUILT / instructions.filename()
        # A process that has the old file loaded would crash if it were overwritten in place.
        unfinished = path.with_suffix(".partial")
        unfinished.write_bytes(compiled)
        paths.append(unfinished.replace(path))
    if not paths:
        raise NoKernelError(f"{compiler[0]} could not compile any build of the native engine")
    return paths


def check_mirrors(library: ctypes.CDLL, **mirrors: type[ctypes.Structure]) -> None:
    """Each keyword names a C struct that is declared MIRRORED, and gives its ctypes class."""
    for name, mirror in mirrors.items():
        size = c_size_t.in_dll(library, f"sizeof_{name}").value
        if size != ctypes.sizeof(mirror):
            raise NoKernelError(
                f"the native engine's {name} takes {size} bytes in C and {ctypes.sizeof(mirror)} in Python"
            )


def _load(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))
