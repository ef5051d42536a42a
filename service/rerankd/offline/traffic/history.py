"""Click history: events that come with their query's text, and with no logged request."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rerankd.offline.reports.words import counted
from rerankd.offline.traffic.ledger import Ledger
from rerankd.records.feedback import Action

# The division gives each source's rows other numbers, and cannot overflow as a sum could.
_ROWS = """
SELECT doc_id, action, time_unix_s, coalesce(session, user, event / (source + 1) + repeat),
    query, position, value, max(count), row
FROM history GROUP BY event, repeat, source
"""
_COLUMNS = np.dtype(
    [
        *(("documents", np.int32), ("actions", np.int8), ("times_unix_s", np.float64), ("sessions", np.int64)),
        *(("queries", np.int64), ("positions", np.float32), ("values", np.float32), ("counts", np.float32)),
        ("rows", np.int64),
    ]
)


@dataclass(frozen=True, eq=False, kw_only=True)
class History:
    """Each array has a value for each row, from the earliest. Rows with no time come last, in their files' order."""

    # NaN if the row has none.
    times_unix_s: NDArray[np.float64]
    # A row with no session has a number of its own.
    sessions: NDArray[np.int64]
    # For `Ledger.text`.
    queries: NDArray[np.int64]
    # Places in `doc_ids`.
    documents: NDArray[np.int32]
    doc_ids: list[str]
    # Places in `list(Action)`.
    actions: NDArray[np.int8]
    # From 1, or NaN.
    positions: NDArray[np.float32]
    # NaN if the row has none.
    values: NDArray[np.float32]
    # How many events the row stands for.
    counts: NDArray[np.float32]
    # By their action, the rows of every table that were not feedback.
    skipped: dict[str, int]

    def __len__(self) -> int:
        return len(self.queries)


def read_history(ledger: Ledger) -> History:
    documents: dict[str, int] = {}
    actions = {str(action): place for place, action in enumerate(Action)}
    numbered = (
        (documents.setdefault(doc_id, len(documents)), actions[action], *rest)
        for doc_id, action, *rest in ledger.database.execute(_ROWS)
    )
    rows = np.fromiter(numbered, _COLUMNS)
    order = np.lexsort((rows["rows"], rows["times_unix_s"]))
    return History(
        times_unix_s=rows["times_unix_s"][order],
        sessions=rows["sessions"][order],
        queries=rows["queries"][order],
        documents=rows["documents"][order],
        doc_ids=list(documents),
        actions=rows["actions"][order],
        positions=rows["positions"][order],
        values=rows["values"][order],
        counts=rows["counts"][order],
        skipped=ledger.tables.skipped(),
    )


def history_notes(ledger: Ledger) -> list[str]:
    notes = [*ledger.tables.reading_notes(), *ledger.tables.notes()]
    if expired := ledger.expired_history_count:
        notes.append(f"{counted(expired, 'row')} of history expired, being too much older than the newest traffic.")
    return notes
