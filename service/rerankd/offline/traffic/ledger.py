"""Keeps requests and their feedback in SQLite, so that a log of any size takes disk and not memory."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

import msgspec

from rerankd.common.errors import InputError
from rerankd.index.scopes import scoped
from rerankd.inputs.events.cells import latest_believable_unix_s
from rerankd.inputs.events.reading import EventTable
from rerankd.inputs.lines import shown as quoted
from rerankd.offline.reports.progress import progress
from rerankd.offline.traffic.event_tables import KEEP_LARGER_VALUE, CheckIds, EventTables, file_name
from rerankd.offline.traffic.impressions import Shown, shown_by
from rerankd.offline.traffic.joining import OWN_EVENTS, Join, in_scope
from rerankd.offline.traffic.ledger_file import bring_up_to_date
from rerankd.offline.traffic.ledger_keys import ANY_CALLER, number_of, query_number, session_number
from rerankd.records.reading import COLLECTION, feedback_files, read_feedback, read_records, record_files
from rerankd.records.record import Record

_ADD_REQUEST = """
INSERT INTO requests VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
ON CONFLICT (request_id, caller, time_unix_s, replica) DO UPDATE SET scope = ?8 WHERE scope != ?8
"""
_SHOWN = msgspec.msgpack.Decoder(Shown)


class RequestWatcher(Protocol):
    """For a report that needs more of each record than a ledger keeps."""

    def wants(self, record: Record) -> bool: ...

    def add(self, record: Record, row: int, session: int, query: int | None) -> None: ...


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        database.create_function("request_number", 2, number_of, deterministic=True)
        self.tables = EventTables(database)
        self.join = Join(database)
        # By this process.
        self.expired_history_count = 0

    def read(
        self,
        logs: Sequence[Path],
        tables: Sequence[Path] = (),
        check_ids: CheckIds | None = None,
        takes_history: bool = True,
        watcher: RequestWatcher | None = None,
    ) -> int:
        """Returns how many files were new or had grown. Each is taken in whole or not at all.

        `check_ids` is given each new table's documents that are history, and may refuse it with an InputError.
        """
        self._keep_to(COLLECTION.get() or "")
        files: list[tuple[Path, Callable[[Path], None]]] = []
        for folder in logs:
            files += [(path, partial(self._add_requests, watcher)) for path in record_files(folder, required=False)]
            files += [(path, self._add_feedback) for path in feedback_files(folder)]
        # These go last, since a row whose request is logged is no history.
        files += [(path, partial(self._add_table, check_ids, takes_history)) for path in tables]
        new = 0
        self.join.reset()
        with progress("Reading files", len(files)) as advance:
            for path, add in files:
                if self._once(path, add, is_table=path in tables):
                    new += 1
                advance(1)
            if new:
                # A new file may show that a row which was already here is of a forgotten session.
                with self.database:
                    removed = self.tables.drop_forgotten()
                    if removed or tables:
                        self._remove_unused_texts()
                self._scrub(removed)
        return new

    def request_count(self) -> int:
        return int(self.database.execute("SELECT count(*) FROM requests").fetchone()[0])

    def history_count(self) -> int:
        return self.tables.history_count()

    def newest_unix_s(self) -> float:
        times = "SELECT time_unix_s FROM requests UNION ALL SELECT time_unix_s FROM history"
        return float(self.database.execute(f"SELECT max(time_unix_s) FROM ({times})").fetchone()[0] or 0)

    def text(self, query: int) -> str:
        return str(self.database.execute("SELECT text FROM queries WHERE query = ?", [query]).fetchone()[0])

    def shown(self, row: int) -> Shown:
        return _SHOWN.decode(self.database.execute("SELECT shown FROM requests WHERE rowid = ?", [row]).fetchone()[0])

    def fingerprint_parts(self, fingerprint: str) -> Mapping[str, str]:
        row = self.database.execute("SELECT parts FROM fingerprints WHERE fingerprint = ?", [fingerprint]).fetchone()
        return msgspec.json.decode(row[0], type=dict[str, str])

    def ends_in_experiment(self) -> bool:
        row = self.database.execute("SELECT shown, max(time_unix_s) FROM requests").fetchone()
        return row[0] is not None and _SHOWN.decode(row[0]).experiment is not None

    def is_source_of(self, memory: str, scope: str) -> bool:
        """Whether the memory of this name has that scope's entries from here."""
        found = "SELECT 1 FROM remembered WHERE memory = ? AND (scope ISNULL OR scope = ?)"
        return bool(self.database.execute(found, (memory, scope)).fetchall())

    def note_source_of(self, memory: str, scopes: Iterable[str]) -> None:
        with self.database:
            self.database.executemany("INSERT OR IGNORE INTO remembered VALUES (?, ?)", [(memory, s) for s in scopes])

    def clicked_text_keys(self, session_ids: Iterable[str], caller: str | None = None) -> set[int]:
        """Of the queries on which these sessions gave feedback."""
        clicked = f"""
            SELECT query FROM requests x
            WHERE session = ? AND scope = ? AND query NOTNULL AND EXISTS (SELECT 1 {OWN_EVENTS})"""
        sessions = self._sessions(session_ids, caller)
        queries = {query for one in sessions for (query,) in self.database.execute(clicked, one)}
        for session, scope in sessions:
            if not scope:
                queries |= self.tables.clicked_queries(session)
        return {query + 2**63 for query in queries}

    def forget(self, session_ids: Iterable[str], caller: str | None = None) -> int:
        """Returns how many requests and rows of history went. Whatever is read of these sessions later is left out too.

        Each is the session of one tenant, which `caller`, the name of one of its keys, may have to single out.
        """
        execute = self.database.execute
        theirs = "request_number(session, scope) IN forgotten"
        history_count = self.history_count()
        with self.database:
            rows = [(number_of(*one),) for one in self._sessions(session_ids, caller)]
            self.database.executemany("INSERT OR IGNORE INTO forgotten VALUES (?)", rows)
            for names in execute(f"SELECT request_id, caller FROM requests WHERE {theirs}"):
                self._forget_events(*names)
            row_count = self.tables.drop_forgotten()
            request_count = self._remove(theirs)
        self._scrub(request_count + row_count)
        return request_count + history_count - self.history_count()

    def _sessions(self, session_ids: Iterable[str], caller: str | None) -> list[tuple[int, str]]:
        """Each one's number and scope."""
        execute = self.database.execute
        found = []
        callers = execute("SELECT DISTINCT scope, caller FROM requests ORDER BY 2").fetchall()
        scopes = {scope for scope, name in callers if caller in (None, name)}
        if caller is not None and not scopes:
            raise InputError(f"no request was made with a key named {quoted(caller)}")
        if caller is None and execute("SELECT 1 FROM history LIMIT 1").fetchall():
            scopes.add("")
        forgotten = {session for (session,) in execute("SELECT session FROM forgotten")}
        for name in session_ids:
            session = session_number(name)
            owners = scopes or {""}
            if caller is None and len(scopes) > 1:
                owners = {one for (one,) in execute("SELECT DISTINCT scope FROM requests WHERE session = ?", [session])}
                owners |= {scope for scope in scopes if number_of(session, scope) in forgotten}
                if self.tables.has_history_of(session):
                    owners.add("")
                if len(owners) != 1:
                    names = ", ".join([quoted(one) for scope, one in callers if scope in (owners or scopes)][:10])
                    raise InputError(
                        f"{'several tenants have' if owners else 'no tenant yet has'} the session {quoted(name)}; "
                        f"say whose to forget with --key-name, such as {names}"
                    )
            found += [(session, scope) for scope in owners]
        return found

    def expire(self, before_unix_s: float) -> None:
        """Call it after `read`, since a file that has grown brings its old requests back.

        The time between a history's end and the log's start does not age the history.
        """
        gap = "SELECT (SELECT min(time_unix_s) FROM requests) - (SELECT max(time_unix_s) FROM history)"
        gap_s = max(self.database.execute(gap).fetchone()[0] or 0.0, 0.0)
        old = "FROM requests WHERE time_unix_s < ?1"
        senders = f"SELECT request_id, caller {old} UNION SELECT request_id, '{ANY_CALLER}' {old}"
        theirs = f"(request_id, caller) IN ({senders})"
        history_count = self.history_count()
        with self.database:
            self.database.execute(f"DELETE FROM events WHERE time_unix_s < ?1 OR {theirs}", [before_unix_s])
            row_count = self.tables.expire(before_unix_s - gap_s)
            request_count = self._remove("time_unix_s < ?", before_unix_s)
        if row_count and (expired := history_count - self.history_count()):
            self.expired_history_count += expired
        self._scrub(request_count + row_count)

    def has_new_history(self) -> bool:
        """Whether it has changed since `note_history_learned`."""
        learned = self.database.execute("SELECT digest FROM learned_history").fetchall()
        return bool(self.history_count()) and learned != [(repr(self.tables.history_digest()),)]

    def note_history_learned(self) -> None:
        with self.database:
            self.database.execute("DELETE FROM learned_history")
            self.database.execute("INSERT INTO learned_history VALUES (?)", [repr(self.tables.history_digest())])

    def _forget_events(self, request_id: str, caller: str) -> None:
        """An event names no session, so its request is what it is known by."""
        execute = self.database.execute
        for sender in (caller, ANY_CALLER):
            execute("INSERT OR IGNORE INTO forgotten_requests VALUES (?)", [number_of(request_id, sender)])
            execute("DELETE FROM events WHERE request_id = ? AND caller = ?", (request_id, sender))

    def _remove(self, where: str, *values: float) -> int:
        self.join.reset()
        removed = self.database.execute(f"DELETE FROM requests WHERE {where}", values).rowcount
        self._remove_unused_texts()
        return removed

    def _remove_unused_texts(self) -> None:
        self.database.execute(
            """DELETE FROM queries WHERE NOT EXISTS (SELECT 1 FROM requests r WHERE r.query = queries.query)
            AND query NOT IN (SELECT query FROM table_rows WHERE query NOTNULL UNION SELECT query FROM searches)"""
        )

    def _scrub(self, removed: int) -> None:
        """A row that once moved between pages can have left a copy, which secure_delete does not know of."""
        if removed:
            self.database.execute("VACUUM")

    def _keep_to(self, collection: str) -> None:
        with self.database as database:
            database.execute("CREATE TABLE IF NOT EXISTS collection (name TEXT)")
            if not (held := database.execute("SELECT name FROM collection").fetchone()):
                database.execute("INSERT INTO collection VALUES (?)", [collection])
            elif held[0] != collection:
                given = f"--collection {held[0]}" if held[0] else "no --collection"
                raise InputError(f"this folder has learned with {given}; give each collection its own --out")

    def _once(self, path: Path, add: Callable[[Path], None], is_table: bool) -> bool:
        """A file that has grown is read again from its start, and the rows that are already here are ignored."""
        try:
            status = path.stat()
            mark = file_name(path), status.st_size, status.st_mtime_ns
            known = self.database.execute("SELECT 1 FROM files WHERE (path, size, modified_ns) = (?, ?, ?)", mark)
            if known.fetchall() and (not is_table or self.tables.is_read_as_before(path)):
                return False
            with self.database:
                add(path)
                # It may be this machine's clock that is wrong, so a log that was not taken whole is read again.
                if path not in self.tables.log_notes:
                    self.database.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", mark)
        except (FileNotFoundError, InputError):
            if path.exists():
                raise
            if is_table:
                raise InputError(f"{path} does not exist") from None
            return False  # a running server removes the oldest
        return True

    def _add_requests(self, watcher: RequestWatcher | None, path: Path) -> None:
        execute = self.database.execute
        fingerprints = {}
        forgotten = {session for (session,) in execute("SELECT session FROM forgotten")}
        latest_unix_s = latest_believable_unix_s()
        count = 0
        future_count = 0
        for one in read_records(path):
            if one.sweep:
                raise InputError(f"{path} is a sweep, which nobody was shown; give a server's request log")
            if watcher and not watcher.wants(one):
                continue
            names = (one.request_id, one.caller or "", one.time_unix_s, one.replica or "")
            session = session_number(one.session_id) if one.session_id else number_of(*names)
            scope = one.scope or ""
            # Format version 1 forgot a session for every tenant.
            if forgotten and not forgotten.isdisjoint((number_of(session, scope), session)):
                self._forget_events(*names[:2])
                continue
            count += 1
            if one.time_unix_s > latest_unix_s:
                future_count += 1
                continue
            text = None if one.query is None else scoped(scope, one.query)
            query = None if text is None else query_number(text)
            row = (*names, session, query, msgspec.msgpack.encode(shown_by(one)), scope)
            added = execute(_ADD_REQUEST, row)
            if watcher and added.rowcount and added.lastrowid:
                watcher.add(one, added.lastrowid, in_scope(session, scope), query)
            if query is not None:
                execute("INSERT OR IGNORE INTO queries (query, text) VALUES (?, ?)", (query, text))
            fingerprints[one.fingerprint] = one.fingerprint_parts
        rows = [(name, msgspec.json.encode(parts)) for name, parts in fingerprints.items()]
        self.database.executemany("INSERT OR IGNORE INTO fingerprints VALUES (?, ?)", rows)
        self._note_future_requests(path, future_count, count)

    def _note_future_requests(self, path: Path, future_count: int, count: int) -> None:
        if future_count * 2 > count:
            raise InputError(
                f"{path}: {future_count:,} of {count:,} requests are more than a day ahead of this machine's clock; "
                "set the clock that is wrong, and if it was the server's, move this file out of the log"
            )
        self.tables.log_notes.pop(path, None)
        if future_count:
            note = f"In {path.name}, requests whose time is in the future are left out: {future_count:,}."
            self.tables.log_notes[path] = note

    def _add_feedback(self, path: Path) -> None:
        now_unix_s = time.time()
        rows = (
            (call.request_id, call.caller or "", event.id, event.action, min(call.time_unix_s, now_unix_s), event.value)
            for call in read_feedback(path)
            for event in call.events
        )
        kept = "request_number(?1, ?2) NOT IN forgotten_requests"
        add = f"INSERT INTO events SELECT ?1, ?2, ?3, ?4, ?5, ?6 WHERE {kept} {KEEP_LARGER_VALUE}"
        self.database.executemany(add, rows)

    def _add_table(self, check_ids: CheckIds | None, takes_history: bool, path: Path) -> None:
        has_log = bool(self.database.execute("SELECT 1 FROM requests LIMIT 1").fetchall())
        table = EventTable(path, beside_log=has_log)
        if table.is_history_alone and not takes_history:
            raise InputError(
                f"{path} is click history, since it has queries and no request ids. That is for `rerankd learn "
                "--events`; here each event needs the request_id of a logged request"
            )
        self.tables.add(path, table, check_ids)


@contextmanager
def open_ledger(path: Path | None = None) -> Iterator[Ledger]:
    """Without a path it is a temporary file."""
    try:
        if path:
            path.touch(0o600)  # it holds users' queries
        with closing(sqlite3.connect(path or "")) as database:
            # What is forgotten must not stay in the file's free pages.
            database.execute("PRAGMA secure_delete = ON")
            bring_up_to_date(database, path)
            yield Ledger(database)
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        raise InputError(f"{path or 'the temporary file of requests'} cannot be used: {error}") from error
