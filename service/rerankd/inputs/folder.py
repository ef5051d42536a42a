"""A folder of text and Markdown files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from rerankd.common.errors import InputError
from rerankd.inputs.lines import format_of, read_lines

_FORMATS = (".txt", ".md", ".markdown")
_FRONT_MATTER = re.compile(r"---\n.*?\n---\n", re.DOTALL)


def text_files(folder: Path) -> Iterator[Path]:
    """Every text file below the folder, in name order, except hidden ones."""
    for parent, folders, names in os.walk(folder, onerror=_refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if format_of(path) in _FORMATS)


def title_and_text(path: Path) -> tuple[str, str]:
    """The first heading, else the file's name. A heading that opens the file is not repeated in the text."""
    text = "".join(line for _, line in read_lines(path)).strip()
    front_matter = _FRONT_MATTER.match(text)
    lines = text[front_matter.end() if front_matter else 0 :].split("\n")
    if format_of(path) == ".txt":
        lines = lines[:2]  # further down, a # is as likely a comment or a list mark
    in_code = False
    for position, (line, below) in enumerate(zip(lines, [*lines[1:], ""], strict=True)):
        if line.lstrip().startswith(("```", "~~~")):
            in_code = not in_code
        hashes = re.match(r"#{1,6}[ \t]+(?=\S)", line)
        if not in_code and (hashes or (line.strip() and re.fullmatch(r"={3,}\s*", below))):
            title = re.sub(r"\s#+$", "", line[hashes.end() if hashes else 0 :].strip()).strip()
            if position == 0 and not front_matter:
                text = "\n".join(text.split("\n")[1 if hashes else 2 :]).strip()
            return title, text
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name).stem, text


def _refuse(error: OSError) -> NoReturn:
    raise InputError(f"{error.filename}: {error.strerror}")
