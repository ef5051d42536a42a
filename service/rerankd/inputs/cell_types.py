"""Types for CSV cells, which are all text, so that a filter finds in CSV what it finds in JSON Lines."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from rerankd.inputs.lines import bad_row, shown

Parser = Callable[[str], Any]  # gives None for a cell that is not of its type

_NO_VALUE = re.compile(r"-?(?:nan|inf|infinity)|n/?a|null|none|\\n|-|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_CODE = re.compile(r"(?=\D*\d)[\w.-]+")
_TIME = re.compile(r",? (\d{1,2}:\d\d)(:\d\d)?( [AP]M)?$")


@dataclass(slots=True)
class _Column:
    """The evidence from one column's cells so far."""

    misses: dict[Parser, int]  # the parsers still in the running
    filled: int = 0
    doubts: dict[tuple[Parser, Parser], tuple[int, str]] = field(default_factory=dict)

    def add(self, number: int, cell: str) -> None:
        self.filled += 1
        readings = {parse: parse(cell) for parse in self.misses}
        for parse, value in readings.items():
            if value is not None:
                for rival, other in readings.items():
                    if other is not None and other != value:
                        self.doubts.setdefault((parse, rival), (number, cell))
            elif parse in (_point_number, _comma_number) and not _CODE.fullmatch(cell):
                self.misses[parse] += 1  # "on request" among prices
            else:
                del self.misses[parse]

    def best(self) -> list[Parser]:
        fewest = min(self.misses.values(), default=0)
        return [parse for parse, misses in self.misses.items() if misses == fewest and misses * 2 < self.filled]


def column_parsers(
    path: Path, rows: Iterable[tuple[int, Mapping[str, str]]], names: Iterable[str], separator: str
) -> dict[str, Parser]:
    """A parser for each of the named columns that holds numbers, booleans, dates or JSON.

    The whole column decides, so that the postcode 10001 stays text beside 02139, and one filter fits every row.
    """
    kinds: list[Parser] = [_point_number, _boolean, _structure, *_DATES]
    if separator != ",":
        kinds.append(_comma_number)
    columns = {name: _Column(dict.fromkeys(kinds, 0)) for name in names}
    for number, row in rows:
        if not any(column.misses for column in columns.values()):
            break
        for name, column in columns.items():
            if column.misses and (cell := row[name].strip()) and not _NO_VALUE.fullmatch(cell):
                column.add(number, cell)
    parsers = {}
    for name, column in columns.items():
        if best := column.best():
            for rival in best[1:]:
                number, cell = column.doubts.get((best[0], rival), (0, ""))
                # Only where semicolons suggest a decimal comma might 1.250 be a thousand and more.
                if cell and (separator == ";" or not _CODE.fullmatch(cell)):
                    cause = f"{shown(cell)} in column {shown(name)} may mean {best[0](cell)} or {rival(cell)}"
                    fix = "write dates as YYYY-MM-DD and numbers as 1250 or 1.25, or leave the column out"
                    raise bad_row(path, number, f"{cause}; {fix}")
            parsers[name] = best[0]
    return parsers


def typed(cell: str, parse: Parser) -> Any:
    text = cell.strip()
    if _NO_VALUE.fullmatch(text):
        return None
    value = parse(text)
    return text if value is None else value


def _number_parser(decimal: str, thousands: str) -> Parser:
    # No leading zeros, and no more digits than a float keeps: 02139 and long account numbers are codes.
    whole = rf"0|[1-9][0-9]{{0,14}}|[1-9][0-9]{{0,2}}(?:[{thousands} ][0-9]{{3}}){{1,4}}"
    pattern = re.compile(rf"(-?)({whole})(?:[{decimal}]([0-9]+))?([eE][-+][0-9]{{1,2}})?")

    def parse(cell: str) -> int | float | None:
        found = pattern.fullmatch(unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-"))
        if not found or " " in cell:  # spreadsheets group with no-break spaces, phone numbers with plain ones
            return None
        sign, grouped, fraction, exponent = found.groups("")
        digits = sign + grouped.replace(thousands, "").replace(" ", "")
        return float(f"{digits}.{fraction}{exponent}") if fraction or exponent else int(digits)

    return parse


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
# Range filters compare dates as strings, which is right for ISO 8601 alone.
_DATES = [
    partial(_date, spelling)
    for spelling in (
        *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d"),
        *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
    )
]
