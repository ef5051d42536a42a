"""A ledger's tables, and the step from each format version to the next."""

import sqlite3
from pathlib import Path

from rerankd.common.errors import InputError
from rerankd.index.memory.folder import memories_in
from rerankd.index.scopes import unscoped

FORMAT_VERSION = 2
_VERSION_1 = """
PRAGMA user_version = 1;
CREATE TABLE files (path TEXT PRIMARY KEY, size INTEGER, modified_ns INTEGER);
CREATE TABLE requests (
    request_id TEXT, caller TEXT, time_unix_s REAL, replica TEXT, session INTEGER, query INTEGER, shown BLOB,
    UNIQUE (request_id, caller, time_unix_s, replica)
);
CREATE INDEX requests_by_query ON requests (query, time_unix_s);
CREATE TABLE events (
    request_id TEXT, caller TEXT, doc_id TEXT, action TEXT, time_unix_s REAL,
    PRIMARY KEY (request_id, caller, doc_id, action)
) WITHOUT ROWID;
CREATE TABLE queries (query INTEGER PRIMARY KEY, text TEXT, model TEXT, vector BLOB);
CREATE TABLE fingerprints (fingerprint TEXT PRIMARY KEY, parts BLOB);
CREATE TABLE forgotten (session INTEGER PRIMARY KEY);
CREATE TABLE forgotten_requests (request INTEGER PRIMARY KEY);
"""
# Version 1 has a request's scope only in its query's text. One with no text takes that of its key's other requests,
# and the logs are read again for the rest.
_TO_VERSION_2 = """
PRAGMA user_version = 2;
ALTER TABLE requests ADD COLUMN scope TEXT NOT NULL DEFAULT '';
UPDATE requests SET scope = (SELECT scope_of(text) FROM queries q WHERE q.query = requests.query) WHERE query NOTNULL;
UPDATE requests SET scope = known.scope
    FROM (SELECT caller, max(scope) scope FROM requests GROUP BY caller) known
    WHERE query ISNULL AND known.caller = requests.caller;
DELETE FROM files;
CREATE INDEX requests_by_scope ON requests (scope, query, time_unix_s);
CREATE TABLE remembered (memory TEXT, scope TEXT, UNIQUE (memory, scope));
"""
# The rest of that step. event_tables.py and sources.py say what these hold.
_EVENT_TABLES = """
ALTER TABLE events ADD COLUMN value REAL;
CREATE TABLE table_files (path TEXT PRIMARY KEY, flags TEXT, skipped BLOB, notes BLOB, name TEXT, column_roles TEXT);
CREATE TABLE table_rows (
    event INTEGER, repeat INTEGER, file INTEGER, row INTEGER, request_id TEXT, query INTEGER, doc_id TEXT, action TEXT,
    time_unix_s REAL, session INTEGER, user INTEGER, position REAL, value REAL, count REAL, other_ids TEXT,
    source INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (event, repeat, file)
) WITHOUT ROWID;
CREATE TABLE searches (
    request_id TEXT PRIMARY KEY, file INTEGER, query INTEGER, time_unix_s REAL, session INTEGER, user INTEGER,
    other_ids TEXT
) WITHOUT ROWID;
CREATE TABLE untimed_files (file INTEGER, digest INTEGER, source INTEGER);
CREATE TABLE learned_history (digest TEXT);
"""


def bring_up_to_date(database: sqlite3.Connection, path: Path | None) -> None:
    """Each step is taken whole or not at all."""
    if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}")
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    if tables and not (version and "forgotten_requests" in tables):
        raise InputError(f"{path} is a database, but not one of rerankd's requests")
    if not tables:
        database.executescript(f"BEGIN; {_VERSION_1} COMMIT;")
    if version < 2:
        database.create_function("scope_of", 1, lambda text: unscoped(text)[0], deterministic=True)
        with database:
            database.executescript(f"BEGIN; {_TO_VERSION_2}")
            # Every memory beside a ledger of version 1 was made from it, for every scope.
            memories = memories_in(path.parent) if path and tables else []
            database.executemany("INSERT INTO remembered VALUES (?, NULL)", [(one.name,) for one in memories])
    if "table_rows" not in tables:
        database.executescript(f"BEGIN; {_EVENT_TABLES} COMMIT;")
