"""A command's outputs: checked before its work begins, and written after it."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rerankd.common.errors import InputError

if TYPE_CHECKING:
    from rerankd.offline.reports.report import Report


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


def present(report: "Report", figures: object, as_json: bool, html: Path | None = None, unfold: bool = False) -> None:
    """Print the report, or for --json its figures, which are dataclasses or plain data. Write the page for --html."""
    import msgspec

    from rerankd.offline.reports.terminal import show

    try:
        if as_json:
            print(json.dumps(msgspec.to_builtins(figures), indent=2, allow_nan=False), flush=True)
        else:
            show(report, unfold)
    except BrokenPipeError:
        # A reader such as `head` has left, and the command still has files to write and an exit code to give.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        if os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno()):
            os.dup2(nowhere, sys.stderr.fileno())
        os.dup2(nowhere, sys.stdout.fileno())
    if html:
        write_page(report, html)


def write_page(report: "Report", path: Path) -> None:
    from rerankd.inputs.lines import write_lines
    from rerankd.offline.reports.page import page

    write_lines(path, [page(report)])
    print(f"Wrote {path}", file=sys.stderr)
