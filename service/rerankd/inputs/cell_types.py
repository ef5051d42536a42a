"""Types for CSV cells, which are all text, so that a filter finds in CSV what it finds in JSON Lines."""

import json
import logging
import re
import shlex
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rerankd.inputs.lines import bad_row, shown

log = logging.getLogger(__name__)

TYPES = ("text", "number", "boolean", "date", "json")

Parser = Callable[[str], Any]  # gives None for a cell that is not of its type

_NO_VALUE = re.compile(r"-?(?:nan|inf|infinity)|n/?a|null|none|\\n|-|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_CODE = re.compile(r"(?=\D*\d)[\w.-]+")
_TIME = re.compile(r",? (\d{1,2}:\d\d)(:\d\d)?( [AP]M)?$")


@dataclass(slots=True)
class _Spellings:
    """Finds cells that differ and are the same number. Most are written as Python would, and take only 8 bytes."""

    plain: "array[float]" = field(default_factory=lambda: array("d"))
    others: dict[float, str] = field(default_factory=dict)
    clashes: dict[float, tuple[str, str]] = field(default_factory=dict)

    def add(self, cell: str, value: float) -> None:
        if cell == _plainly(value):
            self.plain.append(value)
        elif (first := self.others.setdefault(value, cell)) != cell:
            self.clashes.setdefault(value, (first, cell))

    def merged(self) -> dict[float, tuple[str, str]]:
        both = np.intersect1d(np.asarray(self.plain), list(self.others)).tolist()
        return {value: (_plainly(value), self.others[value]) for value in both} | self.clashes


@dataclass(slots=True)
class _Column:
    """The evidence from one column's cells so far."""

    misses: dict[Parser, int]  # the parsers still in the running
    filled: int = 0
    doubts: dict[tuple[Parser, Parser], tuple[int, str]] = field(default_factory=dict)
    spellings: dict[Parser, _Spellings] = field(default_factory=lambda: defaultdict(_Spellings))
    padded: tuple[int, str] | None = None

    def add(self, number: int, cell: str) -> None:
        self.filled += 1
        readings = {parse: parse(cell) for parse in self.misses}
        for parse, value in readings.items():
            guessed_number = parse in (_point_number, _comma_number)
            if value is not None:
                for rival, other in readings.items():
                    if other is not None and other != value:
                        self.doubts.setdefault((parse, rival), (number, cell))
                if guessed_number:
                    self.spellings[parse].add(cell, value)
            elif guessed_number and not _CODE.fullmatch(cell):
                self.misses[parse] += 1  # "on request" among prices
            else:
                del self.misses[parse]

    def best(self) -> list[Parser]:
        fewest = min(self.misses.values(), default=0)
        return [parse for parse, misses in self.misses.items() if misses == fewest and misses * 2 < self.filled]


def column_parsers(
    path: Path,
    rows: Iterable[tuple[int, Mapping[str, str]]],
    names: Iterable[str],
    separator: str,
    stated: Mapping[str, str] = {},
) -> dict[str, Parser]:
    """For each of the named columns, what turns a cell into its value. `stated` has the types that the user gave.

    The whole column decides, so that the postcode 10001 stays text beside 02139, and one filter fits every row.
    """
    marks = 1 if separator == "," else 2
    guesses: list[Parser] = [_point_number, _boolean, _structure, *_DATES, *[_comma_number][: marks - 1]]
    of_type: dict[str, list[Parser]] = {
        "text": [],
        "number": _ANY_NUMBERS[:marks],
        "boolean": [_boolean],
        "json": [_structure],
    }
    of_type["date"] = [_iso_date, *_DATES]
    columns = {name: _Column(dict.fromkeys(of_type[stated[name]] if name in stated else guesses, 0)) for name in names}
    for number, row in rows if columns else ():
        for name, column in columns.items():
            cell = row[name].strip()
            if cell and cell != row[name] and not column.padded:
                column.padded = number, row[name]
            if column.misses and cell and not _NO_VALUE.fullmatch(cell):
                column.add(number, cell)
                if name in stated and not column.misses:
                    raise bad_row(path, number, f"{shown(cell)} does not fit column {shown(name)} as a {stated[name]}")
    return {
        name: str if stated.get(name) == "text" else _parser(path, name, one, separator)
        for name, one in columns.items()
    }


def _parser(path: Path, name: str, column: _Column, separator: str) -> Parser:
    def warn(what: str, remedy: str, kind: str) -> None:
        log.warning(
            "%s, column %s: %s; to %s, add --column-type %s",
            path,
            shown(name),
            what,
            remedy,
            shlex.quote(f"{name}={kind}"),
        )

    if not (best := column.best()):
        if column.padded:
            number, cell = column.padded
            warn(f"the spaces around cells such as {shown(cell)} on line {number} are removed", "keep them", "text")
        return str.strip
    for rival in best[1:]:
        number, cell = column.doubts.get((best[0], rival), (0, ""))
        # Only where semicolons suggest a decimal comma might 1.250 be a thousand and more.
        if cell and (separator == ";" or not _CODE.fullmatch(cell)):
            cause = f"{shown(cell)} in column {shown(name)} may mean {best[0](cell)} or {rival(cell)}"
            fix = "write dates as YYYY-MM-DD and numbers as 1250 or 1.25, or leave the column out"
            raise bad_row(path, number, f"{cause}; {fix}")
    merged = column.spellings[best[0]].merged()
    # 12 and 12.00 are one price, but 3.1 and 3.10 may well be two versions.
    if cells := next((cells for value, cells in merged.items() if value % 1), None):
        warn(f"it is text, since {cells[0]} and {cells[1]} would be one number", "compare numbers", "number")
        return partial(_typed, str)
    if cells := next(iter(merged.values()), None):
        warn(f"{cells[0]} and {cells[1]} are read as one number", "keep them apart", "text")
    return partial(_typed, best[0])


def _typed(parse: Parser, cell: str) -> Any:
    text = cell.strip()
    if _NO_VALUE.fullmatch(text):
        return None
    value = parse(text)
    return text if value is None else value


def _plainly(value: float) -> str:
    return str(value).removesuffix(".0")


def _number_parser(decimal: str, thousands: str, digits: str = r"0|[1-9][0-9]{0,14}") -> Parser:
    """By default with no leading zeros, and no more digits than a float keeps: 02139 and account numbers are codes."""
    whole = rf"{digits}|[1-9][0-9]{{0,2}}(?:[{thousands} ][0-9]{{3}}){{1,4}}"
    pattern = re.compile(rf"(-?)({whole})(?:[{decimal}]([0-9]+))?([eE][-+][0-9]{{1,2}})?")

    def parse(cell: str) -> int | float | None:
        found = pattern.fullmatch(unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-"))
        if not found or " " in cell:  # spreadsheets group with no-break spaces, phone numbers with plain ones
            return None
        sign, grouped, fraction, exponent = found.groups("")
        written = sign + grouped.replace(thousands, "").replace(" ", "")
        return float(f"{written}.{fraction}{exponent}") if fraction or exponent else int(written)

    return parse


def _iso_date(cell: str) -> str | None:
    try:
        return cell if datetime.fromisoformat(cell) and cell[4] == "-" else None
    except ValueError:
        return None


def _date(spelling: str, cell: str) -> str | None:
    time = _TIME.search(cell)
    if time:
        clock = ("%I:%M" if time[3] else "%H:%M") + (":%S" if time[2] else "") + (" %p" if time[3] else "")
        cell, spelling = f"{cell[: time.start()]} {time[0].lstrip(', ')}", f"{spelling} {clock}"
    try:
        moment = datetime.strptime(cell, spelling)
    except ValueError:
        return None
    return (moment if time else moment.date()).isoformat()


def _boolean(cell: str) -> bool | None:
    return {"true": True, "false": False}.get(cell.lower())


def _structure(cell: str) -> Any:
    try:
        return json.loads(cell) if cell.startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        return None


_point_number = _number_parser(".", ",")
_comma_number = _number_parser(",", ".")
_ANY_NUMBERS = [_number_parser(marks[0], marks[1], "[0-9]{1,300}") for marks in (".,", ",.")]
# Filters know dates only in ISO 8601.
_DATES = [
    partial(_date, spelling)
    for spelling in (
        *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d"),
        *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
    )
]
