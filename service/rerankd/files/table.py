"""JSON Lines, CSV, TSV and Parquet as one stream of numbered rows with named cells."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from rerankd.errors import InputError
from rerankd.files.delimited import split_line, split_rows
from rerankd.files.lines import bad_row, format_of, place, read_lines, shown

JSON_FORMATS = (".jsonl", ".ndjson", ".json")
DELIMITED_FORMATS = (".csv", ".tsv")
TABLE_FORMATS = (*JSON_FORMATS, *DELIMITED_FORMATS, ".parquet")
SEPARATORS = ("\t", ";", ",", "|")
HEAD_LINES = 30

Row = tuple[int, dict[str, Any]]
Head = Sequence[tuple[int, str]]


@dataclass(frozen=True, slots=True)
class Header:
    """How a delimited file is laid out. `line` is 0 where the file itself has no header."""

    line: int
    separator: str
    names: tuple[str, ...]


def find_name(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    """The first wanted column that is there, as the file spells it. Case, spaces, `_` and `-` do not count."""
    present = list(names)
    for name in wanted:
        if name in present:
            return name
        for candidate in present:
            if _folded(candidate) == _folded(name):
                return candidate
    return None


def missing_column(role: str, wanted: Sequence[str], names: Iterable[str]) -> str:
    found = ", ".join(map(shown, islice(names, 12)))
    return f"no {role} column: looked for {', '.join(wanted)}, and found {found or 'none'}"


def find_table(folder: Path, stem: str) -> Path | None:
    """The file in a BEIR folder that holds its corpus or its queries."""
    candidates = (folder / f"{stem}{suffix}{packed}" for suffix in TABLE_FORMATS for packed in ("", ".gz"))
    return next((path for path in candidates if path.exists()), None)


def note_id(seen: dict[str, int], key: str, path: Path, number: int) -> None:
    first = seen.setdefault(key, number)
    if first != number:
        raise bad_row(path, number, f"duplicate id {shown(key)}, first used on {place(path, first)}")


def read_records(path: Path) -> Iterator[Row]:
    """The rows of a file that names its own columns: Parquet or JSON Lines."""
    if format_of(path) == ".parquet":
        from rerankd.files.parquet import read_parquet  # pyarrow is slow to import

        yield from read_parquet(path)
        return
    for number, line in read_lines(path):
        if not line.strip():
            continue
        try:
            record = json.loads(line, strict=False)
        except json.JSONDecodeError as error:
            cause = f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1})"
            raise bad_row(path, number, f"{cause}; each line must be one JSON object") from None
        except (ValueError, RecursionError):
            raise bad_row(path, number, "JSON that is nested too deeply, or holds too long a number") from None
        if not isinstance(record, dict):
            raise bad_row(path, number, f"each line must be one JSON object, not {shown(record)}")
        yield number, record


def read_head(path: Path) -> Head:
    """The first lines that hold anything."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path}: is a pipe or a device, which cannot be read twice; save it to a file")
    return list(islice((item for item in read_lines(path) if not is_blank(item[1])), HEAD_LINES))


def is_blank(line: str) -> bool:
    return not line.strip(' \t\n,;|"\xa0')


def find_header(path: Path, head: Head, *roles: Sequence[str]) -> Header | None:
    """The first line that has a column for each role. Lines above it are titles, unless they look like rows."""
    for position, (number, line) in enumerate(head):
        for separator in SEPARATORS:
            names = header_names(line, separator)
            found = [find_name(names, role) for role in roles]
            if None in found:
                continue
            for above, text in head[:position]:
                cells = split_line(text, separator)
                if len(cells) == len(names) and all(cells) and _is_code(cells[names.index(found[0])]):
                    raise bad_row(path, above, f"a row above the header, which is on line {number}")
            return Header(number, separator, names)
    return None


def header_names(line: str, separator: str) -> tuple[str, ...]:
    return tuple(cell.strip() for cell in split_line(line.removeprefix("#"), separator))


def likely_header(head: Head) -> Header:
    """The line that a person would take for the header, to say which columns it has."""
    choices = [Header(number, mark, header_names(line, mark)) for number, line in head for mark in SEPARATORS]
    wide = [header for header in choices if sum(map(bool, header.names)) > 1] or choices
    return max((header for header in wide if header.line == wide[0].line), key=lambda header: len(header.names))


def starts_with_pair(head: Head, separator: str, column_names: Sequence[str]) -> bool:
    """Whether the first line is an id and its text, as in MS MARCO, and not a header of unknown names."""
    first, *rest = (split_line(line, separator) for _, line in head)
    if len(first) < 2 or any(cell.strip() for cell in first[2:]):
        return False
    if _is_code(first[0]):
        return True
    rest = [cells for cells in rest if len(cells) > 1]
    ids_differ = all(_is_code(cells[0]) for cells in rest)
    texts_differ = len(first[1].split()) == 1 and all(len(cells[1].split()) > 1 for cells in rest)
    return not (find_name(first[:2], column_names) or (rest and (ids_differ or texts_differ)))


def read_delimited(path: Path, header: Header) -> Iterator[Row]:
    """The rows under the header. Empty rows, repeats of the header and unnamed columns are passed over."""
    named = [name for name in header.names if name]
    if len(set(named)) < len(named):
        twice = next(name for name in named if named.count(name) > 1)
        raise bad_row(path, header.line, f"two columns are named {shown(twice)}")
    width = max(position for position, name in enumerate(header.names, 1) if name)
    lines = islice(read_lines(path), header.line, None)
    for number, cells in split_rows(path, lines, header.separator, width):
        if not any(map(str.strip, cells)):
            continue
        if len(cells) < width or any(map(str.strip, cells[width:])):
            cause = f"expected {width} cells separated by {header.separator!r}, found {len(cells)}"
            raise bad_row(path, number, f"{cause}; quote a cell that holds the separator or a line break")
        row = {name: cell for name, cell in zip(header.names, cells, strict=False) if name}
        if not (header.line and all(name == cell.strip(" \ufeff") for name, cell in row.items())):
            yield number, row


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _is_code(cell: str) -> bool:
    return len(cell.split()) == 1 and any(map(str.isdigit, cell))
