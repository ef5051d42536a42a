"""Turns a filter into a mask over passage rows, without reading any document.

One array lists documents in order of (field, kind, value), and a table gives each value's span of that array. An
equality or a range, however wide, is then one slice.
"""

import hashlib
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from rerankd.index.embedded.arrays import save_array
from rerankd.index.embedded.rows import Rows
from rerankd.index.embedded.store import open_database
from rerankd.index.filters import AnyOf, Condition, Equals, Filter, Range, Scalar, kind_of

POSTINGS_FILE = "metadata.npy"

_CACHED_MASKS = 32
_VALUES_PER_QUERY = 500
_OPERATORS = {"gte": ">=", "gt": ">", "lte": "<=", "lt": "<"}


@dataclass(frozen=True, slots=True)
class Mask:
    """The rows that pass a filter: as booleans, as the bitmap that faiss takes, and how many."""

    allowed: NDArray[np.bool_]
    bitmap: NDArray[np.uint8]
    count: int

    @classmethod
    def of(cls, allowed: NDArray[np.bool_]) -> "Mask":
        return cls(allowed, np.packbits(allowed, bitorder="little"), int(np.count_nonzero(allowed)))


class MetadataWriter:
    """Sorts on disk, in a scratch database, so that memory does not grow with the corpus."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        self._scratch = scratch
        scratch.execute(
            "CREATE TABLE entries (field, kind, value, document, PRIMARY KEY (field, kind, value, document)) "
            "WITHOUT ROWID"
        )

    def add(self, document: int, metadata: Mapping[str, Any]) -> None:
        entries = [
            (_stored(field), kind, _stored(value), document)
            for field, held in metadata.items()
            for value in (held if isinstance(held, list) else [held])
            if (kind := kind_of(value))
        ]
        self._scratch.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?)", entries)

    def write(self, database: sqlite3.Connection, postings_path: Path) -> None:
        database.execute(
            "CREATE TABLE metadata_values (field BLOB, kind TEXT, value, start INTEGER, stop INTEGER, "
            "PRIMARY KEY (field, kind, value)) WITHOUT ROWID"
        )
        database.executemany("INSERT INTO metadata_values VALUES (?, ?, ?, ?, ?)", self._spans())
        documents = self._scratch.execute("SELECT document FROM entries ORDER BY field, kind, value, document")
        save_array(postings_path, np.fromiter((document for (document,) in documents), np.int32))

    def _spans(self) -> Iterator[tuple[Any, ...]]:
        start = 0
        for *key, count in self._scratch.execute(
            "SELECT field, kind, value, count(*) FROM entries GROUP BY field, kind, value ORDER BY field, kind, value"
        ):
            yield (*key, start, start + count)
            start += count


class MetadataIndex:
    """Safe to call from several threads. It has its own connection, so a slow filter does not hold up fetches."""

    def __init__(self, database_path: Path, postings_path: Path, rows: Rows) -> None:
        self._database = open_database(database_path)
        self._postings = np.asarray(np.load(postings_path, mmap_mode="r"))
        self._rows = rows
        self._cache: LRUCache[bytes, Mask] = LRUCache(_CACHED_MASKS)
        self._lock = threading.Lock()

    def mask(self, where: Filter) -> Mask | None:
        """None if there is nothing to test."""
        if not where:
            return None
        # Not the filter itself, since Python holds True equal to 1, and a filter can be large.
        key = hashlib.sha256(repr(where).encode()).digest()
        with self._lock:
            mask = self._cache[key] = self._cache.get(key) or self._evaluate(where)
        return mask

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _evaluate(self, where: Filter) -> Mask:
        passing = np.ones(len(self._rows.doc_ids), np.bool_)
        for condition in where:
            matches = np.zeros_like(passing)
            for start, stop in self._spans(condition):
                matches[self._postings[start:stop]] = True
            passing &= matches
        return Mask.of(passing.repeat(self._rows.passage_counts))

    def _spans(self, condition: Condition) -> list[tuple[int, int]]:
        match condition:
            case Equals(field, value):
                return self._spans_of_values(field, (value,))
            case AnyOf(field, values):
                return self._spans_of_values(field, values)
            case Range():
                return self._span_of_range(condition)

    def _spans_of_values(self, field: str, values: tuple[Scalar, ...]) -> list[tuple[int, int]]:
        spans = []
        for kind in {kind_of(value) for value in values}:
            stored = list({_stored(value) for value in values if kind_of(value) == kind})
            for first in range(0, len(stored), _VALUES_PER_QUERY):
                batch = stored[first : first + _VALUES_PER_QUERY]
                [(found,)] = self._database.execute(
                    "SELECT json_group_array(json_array(start, stop)) FROM metadata_values "
                    f"WHERE field = ? AND kind = ? AND value IN ({', '.join('?' * len(batch))})",
                    [_stored(field), kind, *batch],
                )
                spans += msgspec.json.decode(found)
        return spans

    def _span_of_range(self, condition: Range) -> list[tuple[int, int]]:
        bounds = list(condition.bounds.values())
        tests = " AND ".join(f"value {_OPERATORS[name]} ?" for name in condition.bounds)
        within = f"FROM metadata_values WHERE field = ? AND kind = ? AND {tests} ORDER BY value"
        [(start, stop)] = self._database.execute(
            f"SELECT (SELECT start {within} LIMIT 1), (SELECT stop {within} DESC LIMIT 1)",
            [_stored(condition.field), kind_of(bounds[0]), *map(_stored, bounds)] * 2,
        )
        return [] if start is None else [(start, stop)]


def _stored(value: Scalar) -> bytes | float:
    """Strings as UTF-8, whose byte order is code point order, and which may hold a NUL."""
    return value.encode(errors="surrogatepass") if isinstance(value, str) else float(value)
