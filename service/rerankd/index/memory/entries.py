"""What a memory knows of its past queries, apart from their vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# A query counts as having had this many more events, on no document, so that one click is not yet a certainty.
_UNSEEN_EVENTS = 1.0
# `repeat` is logarithmic above about this share, so that a query's lesser choices keep their order too.
_SMALL_SHARE = 0.05
SIGNAL_PLACES = 4


class Vote(NamedTuple):
    """What a past query says of one document."""

    doc_id: str
    # From 0 to 1.
    strength: float
    # How many times it was useful to users, with older times counting for less.
    events: float = 0.0
    is_judged: bool = True


@dataclass(frozen=True)
class Entries:
    """Past query n votes for `documents[starts[n] : starts[n + 1]]`, which are positions in `doc_ids`."""

    doc_ids: Sequence[str]
    text_keys: NDArray[np.uint64]
    starts: NDArray[np.int64]
    documents: NDArray[np.int32]
    strengths: NDArray[np.float32]
    events: NDArray[np.float32]
    judged: NDArray[np.bool_]
    # Each past query's. Empty for the keys with no filter.
    scopes: NDArray[np.str_]

    def span(self, row: int) -> slice:
        return slice(self.starts[row], self.starts[row + 1])

    def votes(self, row: int) -> list[Vote]:
        span = self.span(row)
        doc_ids = [self.doc_ids[number] for number in self.documents[span].tolist()]
        columns = (self.strengths[span].tolist(), self.events[span].tolist(), self.judged[span].tolist())
        return [Vote(*one) for one in zip(doc_ids, *columns, strict=True)]

    def repeats(self, row: int, limit: int) -> dict[str, float]:
        """The `repeat` signal of a past query's documents, from the highest. A judgment's strength is its share."""
        span = self.span(row)
        events = self.events[span].astype(np.float64)
        shares = np.where(self.judged[span], self.strengths[span], events / (events.sum() + _UNSEEN_EVENTS))
        values = (np.log1p(shares / _SMALL_SHARE) / np.log1p(1 / _SMALL_SHARE)).round(SIGNAL_PLACES)
        best = np.argsort(-values, kind="stable")[:limit]
        pairs = zip(self.documents[span][best].tolist(), values[best].tolist(), strict=True)
        return {self.doc_ids[number]: value for number, value in pairs if value}

    def unseen_share(self, row: int) -> float:
        """How much of a past query's demand its own evidence leaves open."""
        span = self.span(row)
        evidence = self.events[span].sum() + self.strengths[span][self.judged[span]].sum()
        return float(_UNSEEN_EVENTS / (evidence + _UNSEEN_EVENTS))

    def popularity(self, scope: str) -> dict[str, float]:
        """The `popularity` signal of each document that has any in this scope."""
        is_theirs = np.repeat(self.scopes == scope, np.diff(self.starts))
        totals = np.bincount(self.documents[is_theirs], self.events[is_theirs], len(self.doc_ids))
        values = np.log1p(totals).round(SIGNAL_PLACES)
        return {self.doc_ids[number]: values.item(number) for number in np.flatnonzero(values).tolist()}
