"""The stretch of a log to read, and the time zone that its days are in."""

import math
import re
from calendar import day_name
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from itertools import product
from zoneinfo import ZoneInfo, available_timezones

from rerankd.common.errors import InputError
from rerankd.inputs.events.cells import AmbiguousCellError, TimeColumn
from rerankd.inputs.lines import shown
from rerankd.inputs.values import BadValueError

_SPAN = re.compile(r"(?:last |-)?(\d{1,9}(?:\.\d+)?) ?(w|week|d|day|h|hr|hour|m|min|minute|s|sec|second)s?(?: ago)?")
_UNITS_S = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_CLOCK = re.compile(r"(?P<day>[a-z ]*?) ?(?P<clock>\d{1,2}:\d\d.*)?")
_OFFSET = re.compile(r"(?:utc|gmt)?([+-])([01]?\d)(?::?([0-5]\d))?")


@dataclass(frozen=True, slots=True)
class TimeWindow:
    since_unix_s: float = -math.inf
    until_unix_s: float = math.inf
    zone: tzinfo = UTC

    def local(self, unix_s: float) -> datetime:
        return datetime.fromtimestamp(unix_s, self.zone)

    def when(self, unix_s: float, with_seconds: bool = False) -> str:
        return self.local(unix_s).strftime("%Y-%m-%d %H:%M:%S %Z" if with_seconds else "%Y-%m-%d %H:%M %Z")

    def start_of(self, day: date, hour: int = 0) -> float:
        return datetime.combine(day, time(hour), self.zone).timestamp()


def window_of(since: str | None, until: str | None, zone_name: str, now: datetime | None = None) -> TimeWindow:
    zone = _zone(zone_name)
    now = (now or datetime.now(UTC)).astimezone(zone)
    start = -math.inf if since is None else _bounds("--since", since, now)[0]
    end = math.inf if until is None else _bounds("--until", until, now)[1]
    if start >= end:
        raise InputError(f"--since {shown(since)} is not before --until {shown(until)}")
    return TimeWindow(start, end, zone)


def _zone(name: str) -> tzinfo:
    wanted = name.strip().casefold()
    if wanted in ("utc", "z"):
        return UTC
    if found := _OFFSET.fullmatch(wanted):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return timezone(offset if found[1] == "+" else -offset)
    for known in available_timezones():
        if known.casefold() == wanted.replace(" ", "_"):
            return ZoneInfo(known)
    raise InputError(f"--timezone {shown(name)} is not the name of one, as Europe/Berlin and +05:30 are")


def _bounds(flag: str, typed: str, now: datetime) -> tuple[float, float]:
    """The start and the end of what was typed, which differ for a day."""
    text = " ".join(typed.split())
    if found := _SPAN.fullmatch("0s" if text.lower() == "now" else text.lower()):
        unix_s = max(now.timestamp() - float(found[1]) * _UNITS_S[found[2][0]], 0)
        return unix_s, unix_s
    try:
        if re.fullmatch(r"\d{9,}(\.\d+)?", text):
            return (TimeColumn().unix_s(text),) * 2
        moment = _moment(text, now)
        moment = moment if moment.tzinfo else moment.replace(tzinfo=now.tzinfo)
        has_clock = ":" in text or moment.time() != time()
        return moment.timestamp(), (moment if has_clock else moment + timedelta(days=1)).timestamp()
    except AmbiguousCellError as error:
        raise InputError(f"{flag} {error}") from None
    except (BadValueError, OverflowError):
        raise InputError(
            f"{flag} {shown(typed)} is not a time such as 2026-01-05, 2026-01-05 14:30, yesterday or 7d"
        ) from None


def _moment(text: str, now: datetime) -> datetime:
    days = [now.date() - timedelta(days=back) for back in range(7)]
    named = {day_name[day.weekday()].lower()[:length]: day for day in days for length in (3, None)}
    named |= {"": days[0], "today": days[0], "yesterday": days[1]}
    if text and (found := _CLOCK.fullmatch(text.lower())) and found["day"] in named:
        text = f"{named[found['day']]} {found['clock'] or ''}".strip()
    # A day with no year is the last such that there was.
    for year, form in product((now.year, now.year - 1), ("%d %b", "%d %B", "%b %d", "%B %d")):
        with suppress(ValueError):
            if (moment := datetime.strptime(f"{text} {year}", f"{form} %Y")).date() <= now.date():
                return moment
    return TimeColumn().moment(text)
