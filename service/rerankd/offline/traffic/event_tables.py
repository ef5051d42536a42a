"""The rows of users' tables of events, as a ledger keeps them. The ledger begins and ends the transactions."""

import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import msgspec

from rerankd.common.errors import InputError
from rerankd.index.scopes import scoped
from rerankd.inputs.events.flags import current_flags, using_flags
from rerankd.inputs.events.reading import EventTable
from rerankd.offline.reports.words import counted
from rerankd.offline.traffic.ledger_keys import ANY_CALLER, event_number, number_of, query_number, session_number
from rerankd.offline.traffic.sources import TIMED, UNTIMED, timed_source, untimed_source

CheckIds = Callable[[Path, Sequence[str]], None]

# An event that is sent twice is one event, with the larger value, so that the order of reading does not matter.
KEEP_LARGER_VALUE = "ON CONFLICT DO UPDATE SET value = excluded.value WHERE value ISNULL OR excluded.value > value"
_TEMPORARY = """
CREATE TEMP TABLE staged (
    event, request_id, query, text, doc_id, action, time_unix_s, session, user, position, value, count, other_ids
);
CREATE TEMP TABLE reread (event, request_id);
CREATE TEMP VIEW history AS
SELECT event, repeat, source, t.file, s.file AS search_file, row, doc_id, action, position, value, count, request_id,
    coalesce(t.query, s.query) AS query, coalesce(t.time_unix_s, s.time_unix_s) AS time_unix_s,
    coalesce(t.session, s.session) AS session, coalesce(t.user, s.user) AS user, t.other_ids
FROM table_rows t LEFT JOIN searches s USING (request_id)
WHERE coalesce(t.query, s.query) NOTNULL AND NOT EXISTS (SELECT 1 FROM requests r WHERE r.request_id = t.request_id);
"""
# Rows that are alike are numbered, so that each counts, and an overlapping export brings the same numbers again.
_ADD_ROWS = f"""
INSERT INTO table_rows
SELECT event, row_number() OVER (PARTITION BY event ORDER BY count DESC, rowid), :file, rowid,
    request_id, query, doc_id, action, time_unix_s, session, user, position, value, count, other_ids,
    CASE WHEN {TIMED} THEN :timed WHEN {UNTIMED} THEN :untimed ELSE 0 END
FROM staged WHERE action NOTNULL
ON CONFLICT DO UPDATE SET row = excluded.row, position = excluded.position, value = excluded.value,
    count = excluded.count, user = coalesce(excluded.user, user), other_ids = coalesce(excluded.other_ids, other_ids)
WHERE excluded.count >= count
"""
_COPY = "SELECT 1 FROM table_rows c WHERE (c.event, c.repeat, c.source) = (t.event, t.repeat, t.source)"
_OVERLAP = f"SELECT count(*) FROM table_rows t WHERE file = ?1 AND EXISTS ({_COPY} AND c.file != ?1)"
# A row with no time stays with each file that has it, since any of them may drop it.
_DROP_EARLIER_COPIES = f"""
DELETE FROM table_rows AS t WHERE file != ?1 AND time_unix_s NOTNULL
    AND EXISTS ({_COPY} AND c.file = ?1 AND c.count >= t.count)
"""
_IS_FORGOTTEN = "({0} NOTNULL AND (request_number({0}, '') IN forgotten OR {0} IN forgotten))"
_OF_FORGOTTEN_SESSION = f"""{_IS_FORGOTTEN.format("session")} OR {_IS_FORGOTTEN.format("user")}
    OR EXISTS (SELECT 1 FROM json_each(other_ids) other WHERE {_IS_FORGOTTEN.format("other.value")})"""
_THEIRS = "(?1 IN (session, user) OR ?1 IN (SELECT other.value FROM json_each(other_ids) other))"
_THEIR_REQUESTS = f"""
SELECT request_id FROM table_rows WHERE {_THEIRS} UNION SELECT request_id FROM searches WHERE {_THEIRS}
"""
_THEIR_HISTORY = f"SELECT query FROM history WHERE {_THEIRS} OR request_id IN ({_THEIR_REQUESTS})"
_OF_FORGOTTEN_REQUEST = f"request_id NOTNULL AND request_number(request_id, '{ANY_CALLER}') IN forgotten_requests"


class EventTables:
    """`table_rows` has every row that is feedback, and `searches` the query of each request id that came with one.

    The view `history` has the rows that have a query, their own or their search's, and no logged request.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript(_TEMPORARY)
        # These two are about the files that this process has read.
        self.log_notes: dict[Path, str] = {}
        self._overlap_notes: dict[Path, list[str]] = {}

    def is_read_as_before(self, path: Path) -> bool:
        return self._earlier_flags(path) == current_flags()

    def add(self, path: Path, table: EventTable, check_ids: CheckIds | None) -> None:
        execute = self._database.execute
        self._database.executemany("INSERT INTO staged VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", _staged(table))
        file = number_of(file_name(path))
        # A copy is known by all its rows, so this comes before any are forgotten.
        untimed = untimed_source(self._database, file, path)
        self._drop_forgotten(["staged"])
        timed = timed_source(self._database, file)
        if (flags := self._earlier_flags(path)) and flags != current_flags():
            self._drop_reread(path, file, flags, table.beside_log)
        # Rows that have a time stay, since the file may be a window that has moved on.
        execute("DELETE FROM table_rows WHERE file = ? AND time_unix_s ISNULL AND query NOTNULL", [file])
        reports = (msgspec.json.encode(dict(table.skipped)), msgspec.json.encode(table.notes))
        execute(
            "INSERT OR REPLACE INTO table_files VALUES (?, ?, ?, ?, ?, ?)",
            (file_name(path), current_flags(), *reports, _printable(path.name), table.column_roles),
        )
        execute(_ADD_ROWS, {"file": file, "timed": timed.number, "untimed": untimed})
        (overlap,) = execute(_OVERLAP, [file]).fetchone()
        execute(_DROP_EARLIER_COPIES, [file])
        execute("INSERT OR IGNORE INTO queries (query, text) SELECT query, text FROM staged WHERE query NOTNULL")
        execute(
            """INSERT OR IGNORE INTO searches SELECT request_id, ?, query, time_unix_s, session, user, other_ids
            FROM staged WHERE request_id NOTNULL AND query NOTNULL""",
            [file],
        )
        execute(
            f"""INSERT INTO events SELECT request_id, '{ANY_CALLER}', doc_id, action, ?, value FROM staged
            WHERE request_id NOTNULL AND action NOTNULL {KEEP_LARGER_VALUE}""",
            [min(path.stat().st_mtime, time.time())],
        )
        execute("DELETE FROM staged")
        if check_ids:
            found = execute("SELECT DISTINCT doc_id FROM history WHERE ? IN (file, search_file) ORDER BY 1", [file])
            if doc_ids := [doc_id for (doc_id,) in found]:
                check_ids(path, doc_ids)
        self._overlap_notes[path] = _overlap_notes(path, overlap, timed.adds_to_another)

    def skipped(self) -> dict[str, int]:
        """By their action, from the commonest, the rows that were not feedback."""
        counts = Counter[str]()
        for (skipped,) in self._database.execute("SELECT skipped FROM table_files ORDER BY path"):
            counts.update(msgspec.json.decode(skipped, type=dict[str, int]))
        return dict(counts.most_common())

    def notes(self) -> list[str]:
        found = self._database.execute("SELECT notes FROM table_files ORDER BY path")
        kept = [note for (notes,) in found for note in msgspec.json.decode(notes, type=list[str])]
        return [*self.log_notes.values(), *kept]

    def reading_notes(self) -> list[str]:
        """How the tables were understood. Those that have the same columns share a note."""
        files = defaultdict[str, list[str]](list)
        found = "SELECT name, column_roles FROM table_files WHERE column_roles != '' ORDER BY path"
        for name, roles in self._database.execute(found):
            files[roles].append(name)
        notes = []
        for roles, names in files.items():
            others = f" and {counted(len(names) - 1, 'other file')}" if len(names) > 1 else ""
            notes.append(f"The columns of {names[0]}{others}: {roles}.")
        return notes + [note for of_file in self._overlap_notes.values() for note in of_file]

    def history_count(self) -> int:
        count = "SELECT count(*) FROM (SELECT 1 FROM history GROUP BY event, repeat, source)"
        return int(self._database.execute(count).fetchone()[0])

    def history_digest(self) -> tuple[float, ...]:
        sums = """
            SELECT count(*), total(event % 1000003), total(count), total(value), total(position), total(source)
            FROM history"""
        return tuple(self._database.execute(sums).fetchone())

    def clicked_queries(self, session: int) -> set[int]:
        """Those that would lose feedback if the session, or the user, with this number were forgotten."""
        found = f"{_THEIR_HISTORY} UNION SELECT query FROM requests WHERE request_id IN ({_THEIR_REQUESTS})"
        return {query for (query,) in self._database.execute(found, [session]) if query is not None}

    def has_history_of(self, session: int) -> bool:
        return bool(self._database.execute(f"{_THEIR_HISTORY} LIMIT 1", [session]).fetchall())

    def drop_forgotten(self) -> int:
        """Returns how many rows went."""
        return self._drop_forgotten(["table_rows", "searches"])

    def expire(self, before_unix_s: float) -> int:
        """Returns how many rows went. Call it before the old requests go, or their rows would become history."""
        execute = self._database.execute
        logged = "request_id IN (SELECT request_id FROM requests WHERE time_unix_s < ?1)"
        searched = "request_id IN (SELECT request_id FROM searches WHERE time_unix_s < ?1)"
        unlogged = "request_id NOT IN (SELECT request_id FROM requests)"
        execute(f"DELETE FROM events WHERE caller = '{ANY_CALLER}' AND {searched} AND {unlogged}", [before_unix_s])
        # One that is still waiting for a query goes with its event.
        waiting = """query ISNULL AND request_id NOT IN (SELECT request_id FROM searches)
            AND NOT EXISTS (SELECT 1 FROM events e WHERE e.request_id = table_rows.request_id)"""
        old = f"time_unix_s < ?1 OR {logged}"
        rows = execute(
            f"DELETE FROM table_rows WHERE {old} OR (query ISNULL AND {searched}) OR ({waiting})", [before_unix_s]
        )
        return rows.rowcount + execute(f"DELETE FROM searches WHERE {old}", [before_unix_s]).rowcount

    def _earlier_flags(self, path: Path) -> str | None:
        found = self._database.execute("SELECT flags FROM table_files WHERE path = ?", [file_name(path)]).fetchone()
        return str(found[0]) if found else None

    def _drop_reread(self, path: Path, file: int, flags: str, beside_log: bool) -> None:
        """Drops what the earlier flags made of the rows that the file still has. Those it no longer has stay."""
        execute = self._database.execute
        try:
            with using_flags(flags):
                rows = (row[:2] for row in _staged(EventTable(path, beside_log)))
                self._database.executemany("INSERT INTO reread VALUES (?, ?)", rows)
        except InputError:
            # The file has changed so that it needs the new flags. Its rows are then known by their times.
            execute(
                """INSERT INTO reread SELECT event, request_id FROM table_rows WHERE file = ? AND (
                time_unix_s IN (SELECT time_unix_s FROM staged) OR request_id IN (SELECT request_id FROM staged))""",
                [file],
            )
            execute("INSERT INTO reread SELECT NULL, request_id FROM staged WHERE request_id NOTNULL")
        own = "FROM table_rows WHERE file = ? AND event IN (SELECT event FROM reread)"
        events = f"SELECT request_id, '{ANY_CALLER}', doc_id, action {own} AND request_id NOTNULL"
        execute(f"DELETE FROM events WHERE (request_id, caller, doc_id, action) IN ({events})", [file])
        execute(f"DELETE {own}", [file])
        execute("DELETE FROM searches WHERE file = ? AND request_id IN (SELECT request_id FROM reread)", [file])
        execute("DELETE FROM reread")

    def _drop_forgotten(self, tables: Sequence[str]) -> int:
        """A request goes whole, since only some of its rows may name the session."""
        execute = self._database.execute
        if not execute("SELECT 1 FROM forgotten LIMIT 1").fetchall():
            return 0
        for table in tables:
            execute(
                f"""INSERT OR IGNORE INTO forgotten_requests SELECT request_number(request_id, '{ANY_CALLER}')
                FROM {table} WHERE request_id NOTNULL AND ({_OF_FORGOTTEN_SESSION})"""
            )
        execute(f"DELETE FROM events WHERE caller = '{ANY_CALLER}' AND {_OF_FORGOTTEN_REQUEST}")
        theirs = f"{_OF_FORGOTTEN_SESSION} OR ({_OF_FORGOTTEN_REQUEST})"
        return sum(execute(f"DELETE FROM {table} WHERE {theirs}").rowcount for table in tables)


def file_name(path: Path) -> str:
    return ascii(str(path.resolve()))


def _printable(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="replace").decode()


def _overlap_notes(path: Path, overlap: int, adds_to_another: bool) -> list[str]:
    notes = []
    if adds_to_another:
        notes.append(f"{path.name} has other totals than another file for the same times, so the two are added up.")
    if overlap:
        notes.append(
            f"In {path.name}, rows that another file also has are taken as overlap: {overlap:,}. Each counts once, "
            "with the larger total. If they are different events, join the files into one."
        )
    return notes


def _staged(table: EventTable) -> Iterator[tuple[object, ...]]:
    cached_query_number = lru_cache(maxsize=4096)(query_number)
    cached_session_number = lru_cache(maxsize=4096)(session_number)
    for one in table.events():
        text = scoped("", one.query) if one.query else None
        query = cached_query_number(text) if text else None
        session = cached_session_number(one.session) if one.session else None
        user = cached_session_number(one.user) if one.user else None
        # The count, the value and the mean position of an aggregated row change while its day goes on.
        event = event_number(one.request_id, query, one.doc_id, one.action, one.time_unix_s, session or user)
        row = (one.request_id, query, text, one.doc_id, one.action, one.time_unix_s, session, user)
        others = [cached_session_number(name) for name in one.other_ids]
        other_ids = msgspec.json.encode(others).decode() if others else None
        yield event, *row, one.position, one.value, one.event_count, other_ids
