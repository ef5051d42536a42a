"""Checks a command's output files before its work begins."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rerankd.common.errors import InputError


def check_outputs(outputs: Mapping[str, Path | None], inputs: Sequence[Path]) -> None:
    """`outputs` is by flag."""
    flags: dict[Path, str] = {}
    for flag, path in outputs.items():
        if path and (path.is_dir() or not os.access(path.parent, os.W_OK)):
            raise InputError(f"{flag} {path} must name a file in a folder that exists and can be written")
        if path and flags.setdefault(path.resolve(), flag) != flag:
            raise InputError(f"{flags[path.resolve()]} and {flag} name the same file")
    spare_inputs(inputs, filter(None, outputs.values()))


def spare_inputs(inputs: Sequence[Path], outputs: Iterable[Path]) -> None:
    for output in outputs:
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise InputError(f"{output} is one of the inputs, and would be overwritten")
