"""Lines of CSV or TSV as lists of cells."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from rerankd.files.lines import MAX_LINE_CHARS, bad_row

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


def split_line(line: str, separator: str) -> list[str]:
    """One line's cells. Quotes that do not follow the CSV rules are text."""
    if '"' in line:
        try:
            return _parse(iter([line]), separator)
        except csv.Error:
            pass
    return [_unquoted(cell) for cell in line.rstrip("\n").split(separator)]


def split_rows(
    path: Path, lines: Iterator[tuple[int, str]], separator: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it starts. A quoted cell may span lines.

    Spreadsheets quote TSV cells and MS MARCO does not, so a passage there may open a quote and never close it.
    A tab-separated line that is a whole row, and is followed by another, therefore never runs on.
    """
    ahead: list[tuple[int, str]] = []

    def take() -> tuple[int, str] | None:
        return ahead.pop(0) if ahead else next(lines, None)

    def whole_row_follows() -> bool:
        while not ahead or not ahead[-1][1].strip():
            if (following := next(lines, None)) is None:
                return True
            ahead.append(following)
        return ahead[-1][1].count("\t") >= width - 1

    for number, line in iter(take, None):
        if '"' not in line:
            yield number, line.rstrip("\n").split(separator)
        elif separator == "\t" and line.count("\t") >= width - 1 and whole_row_follows():
            yield number, split_line(line, separator)
        else:
            try:
                yield number, _parse(chain([line], (text for _, text in iter(take, None))), separator)
            except csv.Error as error:
                cause = f"a quote opened in this row is not closed properly ({error})"
                raise bad_row(path, number, f'{cause}; inside a quoted cell, write a quote as ""') from None


def _parse(lines: Iterator[str], separator: str) -> list[str]:
    csv.field_size_limit(MAX_LINE_CHARS)
    return next(csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t"))


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell
