"""Times and numbers. Only a whole column can say whether 01/02/2026 is in January, or 1.250 above a thousand."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Generic, TypeVar

from rerankd.inputs.cell_types import ColumnType, readings
from rerankd.inputs.lines import shown
from rerankd.inputs.values import BadValueError

T = TypeVar("T")

# From 1990 to 2100. Anything else is a placeholder, or in another unit.
_EARLIEST_UNIX_S = 631_152_000
_LATEST_UNIX_S = 4_102_444_800
# A time with no zone can be 14 hours ahead.
_MOST_AHEAD_S = 86_400
_UNIX_EPOCH = datetime(1970, 1, 1)
_TICKS_A_SECOND = (1, 10**3, 10**6, 10**9)
# Eight digits are a date, such as 20260105.
_EPOCH = re.compile(r"[0-9]{9,19}(\.[0-9]+)?")
_CLOCK = (
    r"(?P<hour>\d{1,2}):(?P<rest>\d\d(:\d\d([.,]\d+)?)?)\s*(?P<half>[AP]M)?\s*"
    r"(Z|UTC|GMT)?(?P<offset>[+-]\d\d(:?\d\d)?)?"
)
TIME_OF_DAY = re.compile(_CLOCK, re.IGNORECASE)
_DAY_AND_CLOCK = re.compile(rf"(?P<day>.{{6,30}}?)(T|,? (@ |at )?){_CLOCK}", re.IGNORECASE)
_DAY_OR_MONTH_FIRST = re.compile(r"(\d{1,2})[/-]\d{1,2}[/-]\d+")
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,2})?")
_SWAPPED_MARKS = str.maketrans(".,", ",.")


class _Convention(Generic[T]):
    """Which of two ways a column is written in. `read` gives a cell's value in each, or None."""

    def __init__(self, read: Callable[[str], tuple[T | None, T | None]], remedy: str, assumed: int | None) -> None:
        self._read = read
        self._remedy = remedy
        self._assumed = assumed
        self._ways = set[int]()

    def see(self, cell: str) -> None:
        first, second = self._read(cell)
        if (first is None) != (second is None):
            self._ways.add(1 if first is None else 0)

    def value(self, cell: str) -> T | None:
        first, second = both = self._read(cell)
        if first is None or second is None or first == second:
            return second if first is None else first
        if len(self._ways) == 1:
            return both[min(self._ways)]
        if self._assumed is not None and not self._ways:
            return both[self._assumed]
        raise AmbiguousCellError(f"{shown(cell)} may mean {first} or {second}; {self._remedy}")


class AmbiguousCellError(BadValueError):
    """Leaving such cells out would lose a part of the table that is not random."""


class FutureTimeError(BadValueError):
    """Evidence fades and expires from the newest time, so one such time would outweigh all the others."""


def latest_believable_unix_s() -> float:
    return time.time() + _MOST_AHEAD_S


class NumberColumn(_Convention[float]):
    def __init__(self, may_have_decimal_comma: bool) -> None:
        super().__init__(_numbers, "write numbers as 1250 or 1.25", None if may_have_decimal_comma else 0)


class TimeColumn:
    """Call `see` with every cell before `unix_s`. A time with no zone is in UTC."""

    def __init__(self) -> None:
        self._days = _Convention(_days, "write dates as YYYY-MM-DD", None)
        self._latest_unix_s = latest_believable_unix_s()

    def see(self, cell: str) -> None:
        if _DAY_OR_MONTH_FIRST.match(cell):
            self._days.see(found["day"] if (found := _DAY_AND_CLOCK.fullmatch(cell)) else cell)

    def unix_s(self, cell: str) -> float:
        if _EPOCH.fullmatch(cell):
            candidates = [float(cell) / ticks for ticks in _TICKS_A_SECOND]
        else:
            moment = self.moment(cell)
            candidates = [moment.timestamp() if moment.tzinfo else (moment - _UNIX_EPOCH).total_seconds()]
        for unix_s in candidates:
            if _EARLIEST_UNIX_S <= unix_s <= self._latest_unix_s:
                return unix_s
            if self._latest_unix_s < unix_s < _LATEST_UNIX_S:
                reading = ", counted from 1970," if len(candidates) > 1 else ""
                day = datetime.fromtimestamp(unix_s, UTC).date()
                raise FutureTimeError(f"{shown(cell)}{reading} is on {day}, which is in the future")
        raise BadValueError(f"{shown(cell)} is not between 1990 and 2100")

    def moment(self, cell: str) -> datetime:
        try:
            return datetime.fromisoformat(cell)
        except ValueError:
            found = _DAY_AND_CLOCK.fullmatch(cell)
        if day := self._days.value(found["day"] if found else cell):
            with suppress(ValueError):
                return datetime.fromisoformat(f"{day}T{_iso_clock(found)}" if found else str(day))
        raise BadValueError(f"{shown(cell)} is not a time such as 2026-01-05 10:00:00, or seconds since 1970")


def _iso_clock(found: re.Match[str]) -> str:
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].upper() == "PM" else 0)
    return f"{hour:02}:{found['rest']}{found['offset'] or ''}"


@lru_cache(maxsize=16_384)
def _days(cell: str) -> tuple[date | None, date | None]:
    """With the day first, and with the month first."""
    days = [datetime.fromisoformat(text).date() for text in readings(cell, ColumnType("date", stated=True))]
    if not (found := _DAY_OR_MONTH_FIRST.fullmatch(cell)):
        return (days[0], days[0]) if days else (None, None)
    leading = int(found[1])
    return (
        next((day for day in days if day.day == leading), None),
        next((day for day in days if day.month == leading), None),
    )


@lru_cache(maxsize=4096)
def _numbers(cell: str) -> tuple[float | None, float | None]:
    """With a decimal point, and with a decimal comma."""
    if _PLAIN_NUMBER.fullmatch(cell):
        return float(cell), None if "." in cell else float(cell)
    return _number(cell), _number(cell.translate(_SWAPPED_MARKS))


def _number(cell: str) -> float | None:
    found = readings(cell, ColumnType("number", stated=True))
    # History keeps them in 32 bits.
    return float(found[0]) if found and abs(found[0]) < 1e30 else None
