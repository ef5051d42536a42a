"""Whether two files that have the same rows are exports of one source, or of two whose events add up.

A row that names its request or its visitor says which event it is. These others do not, so each gets the number of a
source, and is the same event as another only within that.
"""

import hashlib
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rerankd.offline.traffic.ledger_keys import event_number, number_of

_UNNAMED = "action NOTNULL AND request_id ISNULL AND session ISNULL"
TIMED = f"{_UNNAMED} AND user ISNULL AND time_unix_s NOTNULL"
# With no time, a user's click in one month looks like the same user's in the next.
UNTIMED = f"{_UNNAMED} AND time_unix_s ISNULL"

# Two files that begin with this many different rows, in the same order, are one file that has grown.
_OPENING_ROWS = 50
# Exports of one source may still differ a little, by corrections or by a limit on their rows.
_TOLERANCE = 0.1

_SHARED_DAYS = f"""
WITH sides AS (
    SELECT event, time_unix_s, action, count AS ours, 0 AS theirs FROM staged WHERE {TIMED}
    UNION ALL
    SELECT event, time_unix_s, action, 0, max(count) FROM table_rows
    WHERE {TIMED} AND source = ? AND time_unix_s BETWEEN ? AND ? GROUP BY event, repeat
), totals AS (
    SELECT time_unix_s, action, total(ours) AS ours, total(theirs) AS theirs FROM sides GROUP BY event
), moments AS (
    SELECT time_unix_s, count(*) AS pairs, total(ours = theirs) AS equal_pairs,
        total(iif(ours = theirs, ours, 0)) AS equal, total(iif(ours AND theirs, max(ours, theirs), 0)) AS common,
        total(min(ours, theirs)) AS shared, min(total(ours), total(theirs)) AS smaller,
        total(max(ours, theirs)) AS either
    FROM totals GROUP BY time_unix_s, action HAVING total(ours) AND total(theirs)
)
SELECT total(pairs), total(equal_pairs), total(equal), total(common), total(shared), total(smaller), total(either)
FROM moments GROUP BY CAST(time_unix_s / 86400 AS INTEGER) ORDER BY min(time_unix_s)
"""


class SharedDay(NamedTuple):
    """A new file beside a source, at the times of one day that both have. A pair is a query and a document."""

    pairs: float
    equal_pairs: float
    # The rest count events. These are of the pairs whose totals are equal,
    equal: float
    # and these of the pairs that both have, by the larger total.
    common: float
    # Those that both sides have, that the smaller side has, and that either has.
    shared: float
    smaller: float
    either: float


class EventSource(NamedTuple):
    number: int
    # Whether another source has the same times.
    adds_to_another: bool = False


def are_different_sources(days: Sequence[SharedDay]) -> bool:
    # The parts of one export have different pairs, and agree on any that they share.
    if sum(day.equal for day in days) >= (1 - _TOLERANCE) * sum(day.common for day in days):
        return False
    # Of two exports of one source, the later has all that the earlier had for the same time.
    if sum(day.shared for day in days) < (1 - _TOLERANCE) * sum(day.smaller for day in days):
        return True
    # They can have cut only their first and last days short.
    whole_days = days[1:-1]
    return sum(day.equal_pairs for day in whole_days) * 2 < sum(day.pairs for day in whole_days)


def timed_source(database: sqlite3.Connection, file: int) -> EventSource:
    """Of the staged rows."""
    execute = database.execute
    span = execute(f"SELECT min(time_unix_s), max(time_unix_s) FROM staged WHERE {TIMED}").fetchone()
    if span[0] is None:
        return EventSource(0)
    own = f"""
        SELECT source FROM table_rows
        WHERE file = ? AND {TIMED} AND time_unix_s IN (SELECT time_unix_s FROM staged WHERE {TIMED})
        GROUP BY source ORDER BY count(*) DESC LIMIT 1"""
    if earlier := execute(own, [file]).fetchone():
        return EventSource(earlier[0])

    present = f"SELECT DISTINCT source FROM table_rows WHERE {TIMED} AND time_unix_s BETWEEN ? AND ? ORDER BY 1"
    numbers = [number for (number,) in execute(present, span)]
    likeness: dict[int, float] = {}
    for number in numbers:
        days = [SharedDay(*row) for row in execute(_SHARED_DAYS, (number, *span))]
        if not are_different_sources(days):
            likeness[number] = sum(day.shared for day in days) / (sum(day.either for day in days) or 1)
    unused = min(set(range(len(numbers) + 1)) - set(numbers))
    return EventSource(max(likeness, key=likeness.__getitem__, default=unused), len(likeness) < len(numbers))


def untimed_source(database: sqlite3.Connection, file: int, path: Path) -> int:
    """Of the staged rows. Each file is a source of its own, unless it has another's content."""
    execute = database.execute
    execute("DELETE FROM untimed_files WHERE file = ?", [file])
    if not execute(f"SELECT 1 FROM staged WHERE {UNTIMED} LIMIT 1").fetchall():
        return 0
    digests = [_digest_of_bytes(path), *_digests_of_rows(database)]
    (source,) = execute("SELECT coalesce(max(source) + 1, 0) FROM untimed_files").fetchone()
    for digest in digests:
        if same := execute("SELECT source FROM untimed_files WHERE digest = ?", [digest]).fetchone():
            source = same[0]
            break
    database.executemany("INSERT INTO untimed_files VALUES (?, ?, ?)", [(file, one, source) for one in digests])
    return int(source)


def _digest_of_bytes(path: Path) -> int:
    """It knows a copy that is read with other flags."""
    with path.open("rb") as file:
        return number_of("bytes", hashlib.file_digest(file, "sha256").hexdigest())


def _digests_of_rows(database: sqlite3.Connection) -> list[int]:
    """One of all the rows, in any order, and one of the opening rows, if there are enough."""
    total = 0
    opening = 0
    seen = set[int]()
    for event, count in database.execute(f"SELECT event, count FROM staged WHERE {UNTIMED} ORDER BY rowid"):
        row = event_number(event, float(count))
        total += row
        if len(seen) < _OPENING_ROWS:
            seen.add(row)
            opening = event_number(opening, row)
    return [number_of("rows", total), *([opening] if len(seen) == _OPENING_ROWS else [])]
