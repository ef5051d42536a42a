"""The rows of users' tables of events, as a ledger keeps them. The ledger begins and ends the transactions."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import msgspec

from rerankd.index.scopes import scoped
from rerankd.inputs.events.actions import ACTION_MEANINGS
from rerankd.inputs.events.columns import EVENT_COLUMNS
from rerankd.inputs.events.reading import EventTable
from rerankd.offline.traffic.ledger_keys import ANY_CALLER, event_number, number_of, query_number, session_number

CheckIds = Callable[[Path, Sequence[str]], None]

# An event that is sent twice is one event, with the larger value, so that the order of reading does not matter.
KEEP_LARGER_VALUE = "ON CONFLICT DO UPDATE SET value = excluded.value WHERE value ISNULL OR excluded.value > value"
_TEMPORARY = """
CREATE TEMP TABLE staged (
    event, request_id, query, text, doc_id, action, time_unix_s, session, user, position, value, count
);
CREATE TEMP VIEW history AS
SELECT event, repeat, t.file, s.file AS search_file, row, doc_id, action, position, value, count, request_id,
    coalesce(t.query, s.query) AS query, coalesce(t.time_unix_s, s.time_unix_s) AS time_unix_s,
    coalesce(t.session, s.session) AS session, coalesce(t.user, s.user) AS user
FROM table_rows t LEFT JOIN searches s USING (request_id)
WHERE coalesce(t.query, s.query) NOTNULL AND NOT EXISTS (SELECT 1 FROM requests r WHERE r.request_id = t.request_id);
"""
# Rows that are alike are numbered, so that each counts, and an overlapping export brings the same numbers again.
_ADD_ROWS = """
INSERT OR REPLACE INTO table_rows
SELECT event, row_number() OVER (PARTITION BY event ORDER BY rowid), ?, rowid,
    request_id, query, doc_id, action, time_unix_s, session, user, position, value, count
FROM staged WHERE action NOTNULL
"""
# A row with no time stays with each file that has it, since any of them may drop it.
_DROP_EARLIER_COPIES = """
DELETE FROM table_rows AS t WHERE file != ?1 AND time_unix_s NOTNULL
    AND EXISTS (SELECT 1 FROM table_rows WHERE (event, repeat, file) = (t.event, t.repeat, ?1))
"""
_OF_FORGOTTEN_SESSION = " OR ".join(
    f"({column} NOTNULL AND (request_number({column}, '') IN forgotten OR {column} IN forgotten))"
    for column in ("session", "user")
)
_OF_FORGOTTEN_REQUEST = f"request_id NOTNULL AND request_number(request_id, '{ANY_CALLER}') IN forgotten_requests"


class EventTables:
    """`table_rows` has every row that is feedback, and `searches` the query of each request id that came with one.

    The view `history` has the rows that have a query, their own or their search's, and no logged request.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript(_TEMPORARY)

    def is_read_as_before(self, path: Path) -> bool:
        found = "SELECT 1 FROM table_files WHERE path = ? AND flags = ?"
        return bool(self._database.execute(found, (file_name(path), _flags())).fetchall())

    def add(self, path: Path, table: EventTable, check_ids: CheckIds | None) -> None:
        execute = self._database.execute
        self._database.executemany("INSERT INTO staged VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", _staged(table))
        self._drop_forgotten(["staged"])
        file = number_of(file_name(path))
        self._drop_replaced(file, whole=not self.is_read_as_before(path))
        execute(
            "INSERT OR REPLACE INTO table_files VALUES (?, ?, ?, ?)",
            (file_name(path), _flags(), msgspec.json.encode(dict(table.skipped)), msgspec.json.encode(table.notes)),
        )
        execute(_ADD_ROWS, [file])
        execute(_DROP_EARLIER_COPIES, [file])
        execute("INSERT OR IGNORE INTO queries (query, text) SELECT query, text FROM staged WHERE query NOTNULL")
        execute(
            """INSERT OR IGNORE INTO searches SELECT request_id, ?, query, time_unix_s, session, user FROM staged
            WHERE request_id NOTNULL AND query NOTNULL""",
            [file],
        )
        execute(
            f"""INSERT INTO events SELECT request_id, '{ANY_CALLER}', doc_id, action, ?, value FROM staged
            WHERE request_id NOTNULL AND action NOTNULL {KEEP_LARGER_VALUE}""",
            [path.stat().st_mtime],
        )
        execute("DELETE FROM staged")
        if check_ids:
            found = execute("SELECT DISTINCT doc_id FROM history WHERE ? IN (file, search_file) ORDER BY 1", [file])
            if doc_ids := [doc_id for (doc_id,) in found]:
                check_ids(path, doc_ids)

    def skipped(self) -> dict[str, int]:
        """By their action, from the commonest, the rows that were not feedback."""
        counts = Counter[str]()
        for (skipped,) in self._database.execute("SELECT skipped FROM table_files ORDER BY path"):
            counts.update(msgspec.json.decode(skipped, type=dict[str, int]))
        return dict(counts.most_common())

    def notes(self) -> list[str]:
        found = self._database.execute("SELECT notes FROM table_files ORDER BY path")
        return [note for (notes,) in found for note in msgspec.json.decode(notes, type=list[str])]

    def history_count(self) -> int:
        count = "SELECT count(*) FROM (SELECT 1 FROM history GROUP BY event, repeat)"
        return int(self._database.execute(count).fetchone()[0])

    def history_digest(self) -> tuple[float, ...]:
        sums = "SELECT count(*), total(event % 1000003), total(count), total(value), total(position) FROM history"
        return tuple(self._database.execute(sums).fetchone())

    def clicked_queries(self, session: int) -> set[int]:
        """Those that would lose feedback if the session, or the user, with this number were forgotten."""
        theirs = "?1 IN (session, user)"
        requests = (
            f"SELECT request_id FROM table_rows WHERE {theirs} UNION SELECT request_id FROM searches WHERE {theirs}"
        )
        found = f"""
            SELECT query FROM history WHERE {theirs} OR request_id IN ({requests})
            UNION SELECT query FROM requests WHERE request_id IN ({requests})"""
        return {query for (query,) in self._database.execute(found, [session]) if query is not None}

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

    def _drop_replaced(self, file: int, whole: bool) -> None:
        """Otherwise rows that have a time stay, since the file may be a window that has moved on."""
        execute = self._database.execute
        if not whole:
            execute("DELETE FROM table_rows WHERE file = ? AND time_unix_s ISNULL AND query NOTNULL", [file])
            return
        own = f"SELECT request_id, '{ANY_CALLER}', doc_id, action FROM table_rows WHERE file = ? AND request_id NOTNULL"
        execute(f"DELETE FROM events WHERE (request_id, caller, doc_id, action) IN ({own})", [file])
        execute("DELETE FROM table_rows WHERE file = ?", [file])
        execute("DELETE FROM searches WHERE file = ?", [file])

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


def _flags() -> str:
    return ascii((sorted((ACTION_MEANINGS.get() or {}).items()), sorted(EVENT_COLUMNS.get())))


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
        yield event, *row, one.position, one.value, one.event_count
