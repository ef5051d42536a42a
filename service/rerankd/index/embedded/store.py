"""The passages, titles and metadata, in SQLite."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from rerankd.index.embedded.connections import Connections, open_database
from rerankd.index.embedded.rows import Rows
from rerankd.index.protocols import Passage

STORE_FILE = "passages.sqlite"

_SCHEMA = """
CREATE TABLE documents (
    position INTEGER PRIMARY KEY, id TEXT NOT NULL, passage_count INTEGER NOT NULL, title TEXT NOT NULL,
    metadata TEXT NOT NULL
);
CREATE TABLE passages (row INTEGER PRIMARY KEY, document INTEGER NOT NULL, text TEXT NOT NULL);
"""
_FETCH = """
SELECT json_group_array(json_array(row, title, text, json(metadata)))
FROM passages JOIN documents ON position = document WHERE row IN (SELECT value FROM json_each(?))
"""


def create_database(path: Path) -> sqlite3.Connection:
    """Without a journal, since a failed build is thrown away whole."""
    database = sqlite3.connect(path)
    database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536;")
    return database


class StoreWriter:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._database.executescript(_SCHEMA)
        self.document_count = self.passage_count = 0

    def add(self, doc_id: str, title: str, texts: Sequence[str], metadata_json: bytes) -> None:
        document = (self.document_count, doc_id, len(texts), title, metadata_json.decode())
        passages = [(row, self.document_count, text) for row, text in enumerate(texts, self.passage_count)]
        self._database.execute("INSERT INTO documents VALUES (?, ?, ?, ?, ?)", document)
        self._database.executemany("INSERT INTO passages VALUES (?, ?, ?)", passages)
        self.document_count += 1
        self.passage_count += len(texts)


def scan_passages(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each passage's document id, title and text, by row."""
    with closing(open_database(path)) as database:
        yield from database.execute(
            "SELECT id, title, text FROM passages JOIN documents ON position = document ORDER BY row"
        )


class SqliteStore:
    """A `PassageStore`. Only the ids are held in memory."""

    def __init__(self, path: Path) -> None:
        self.connections = Connections(path)
        [listed] = self.connections.row(
            "SELECT json_array(json_group_array(id), json_group_array(passage_count)) "
            "FROM (SELECT id, passage_count FROM documents ORDER BY position)"
        )
        doc_ids, passage_counts = msgspec.json.decode(listed)
        self.rows = Rows(doc_ids, passage_counts)

    def fetch(self, keys: Sequence[tuple[str, int]]) -> list[Passage]:
        rows = self.rows.of(keys)
        [fetched] = self.connections.row(_FETCH, [str(rows)])
        found = {row: fields for row, *fields in msgspec.json.decode(fetched)}
        return [Passage(*key, *found[row]) for key, row in zip(keys, rows, strict=True)]

    def passages_of(self, doc_id: str) -> list[Passage]:
        count = self.rows.passage_counts[self.rows.positions[doc_id]] if doc_id in self else 0
        return self.fetch([(doc_id, number) for number in range(count)])

    def all_metadata(self) -> Iterator[dict[str, Any]]:
        """Each document's, in order."""
        with self.connections.one() as database:
            for (text,) in database.execute("SELECT metadata FROM documents ORDER BY position"):
                yield msgspec.json.decode(text)

    def __contains__(self, doc_id: str) -> bool:
        return doc_id in self.rows.positions

    def close(self) -> None:
        self.connections.close()
