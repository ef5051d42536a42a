"""A log as a few numbers for each request, so that millions fit in memory."""

import math
import struct
import zlib
from array import array
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rerankd.offline.reports.words import shortened
from rerankd.offline.traffic.joining import Join
from rerankd.offline.traffic.trends.settings import FACETS, rulings_of, settings_of
from rerankd.offline.traffic.trends.window import TimeWindow
from rerankd.records.record import Record

# By their codes in `struct`. A measure that a request does not have is NaN.
_FIELDS = {
    "time_unix_s": "d",
    # In the ledger.
    "row": "q",
    "session": "q",
    # 0 if the log has no text.
    "query": "q",
    # A checksum of its id, or 0 if there is none.
    "first_hit": "I",
    # Checksums of what synonyms and rules did to it, or 0 if it cannot be compared.
    "synonyms": "I",
    "rules": "I",
    "is_search": "?",
    "is_cached": "?",
    "is_respelled": "?",
    "empty": "f",
    "degraded": "f",
    "latency_ms": "f",
    "cheap_depth": "f",
    "strong_depth": "f",
    # The rest come from feedback.
    "success": "f",
    "reciprocal_rank": "f",
    "has_event": "?",
    "feedback_delay_s": "f",
}
ROW = np.dtype([(name, f"={code}") for name, code in _FIELDS.items()])
_PACKED = struct.Struct("=" + "".join(_FIELDS.values()))
_NO_FEEDBACK = (math.nan, math.nan, False, math.nan)
QUERY_CHARS = 80

# Of ROW, from the earliest.
Rows = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Categories:
    """Each request's value, as a place in `values`."""

    codes: NDArray[np.int32]
    values: Sequence[Any]


@dataclass(frozen=True, slots=True)
class LoggedRequests:
    rows: Rows
    # By the name of a facet, and under "replica" and "degradations".
    categories: Mapping[str, Categories]


class ColumnWriter:
    """Watches a ledger read its files."""

    def __init__(self, window: TimeWindow) -> None:
        self._window = window
        self._rows = bytearray()
        self._codes = array("i")
        self._values: dict[str, dict[Hashable, int]] = {name: {} for name in (*FACETS, "replica", "degradations")}
        self.respellings: dict[int, str] = {}
        # These are of the whole log.
        self.first_unix_s = math.inf
        self.last_unix_s = -math.inf

    def wants(self, record: Record) -> bool:
        self.first_unix_s = min(self.first_unix_s, record.time_unix_s)
        self.last_unix_s = max(self.last_unix_s, record.time_unix_s)
        return self._window.since_unix_s <= record.time_unix_s < self._window.until_unix_s

    def add(self, record: Record, row: int, session: int, query: int | None) -> None:
        first = record.candidates[record.hits[0] - 1] if record.hits else None
        pair = first and (first.strong or first.cheap)
        self._rows += _PACKED.pack(
            record.time_unix_s,
            row,
            session,
            query or 0,
            zlib.crc32(first.id.encode(errors="replace")) if first else 0,
            *rulings_of(record),
            record.call == "search",
            bool(pair and pair.duration_ms is None),
            bool(record.respelled_query),
            math.nan if record.offset else not record.hits,
            bool(record.degradations),
            record.timings_ms.get("total", math.nan),
            record.tiers.cheap_k,
            record.tiers.strong_k,
            *_NO_FEEDBACK,
        )
        values = (*settings_of(record), record.replica, tuple(record.degradations))
        for known, value in zip(self._values.values(), values, strict=True):
            self._codes.append(known.setdefault(value, len(known)))
        if query and record.respelled_query:
            self.respellings[query] = shortened(record.respelled_query, QUERY_CHARS)

    def joined(self, join: Join) -> LoggedRequests:
        """A request whose id is ambiguous has no success, good or bad."""
        rows = np.frombuffer(self._rows, ROW)
        # A new ledger's rows only go up.
        ledger_rows = np.ascontiguousarray(rows["row"])
        success, reciprocal_rank, has_event = rows["success"], rows["reciprocal_rank"], rows["has_event"]
        for one in join.impressions():
            place = ledger_rows.searchsorted(one.row)
            ranks = one.successes
            success[place] = bool(ranks)
            reciprocal_rank[place] = 1 / (one.shown.offset + ranks[0] + 1) if ranks else 0
            has_event[place] = bool(one.actions)
        heard = np.fromiter(join.first_feedback(), [("row", np.int64), ("time_unix_s", np.float64)])
        places = ledger_rows.searchsorted(heard["row"])
        rows["feedback_delay_s"][places] = heard["time_unix_s"] - rows["time_unix_s"][places]

        order = np.argsort(rows["time_unix_s"], kind="stable")
        codes = np.frombuffer(self._codes, np.int32).reshape(-1, len(self._values))
        categories = {
            name: Categories(codes[order, column], list(known))
            for column, (name, known) in enumerate(self._values.items())
        }
        self._rows, self._codes = bytearray(), array("i")
        return LoggedRequests(rows[order], categories)
