"""Which hit an event names, where its id could be one document's own and another's place in the request."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rerankd.common.text_ids import is_text_id
from rerankd.offline.traffic.impressions import Shown

_DAY_S = 86_400
# Fewer events could be strays.
_LEAST_EVENTS = 3


class Sender(NamedTuple):
    """A table of events need not name hits in the way that the caller's own feedback does."""

    caller: str
    is_table: bool


class Ranks(NamedTuple):
    """From 0, of the hit that has an event's id, and of the one that was sent in that place."""

    by_id: int | None
    by_position: int | None

    @property
    def is_ambiguous(self) -> bool:
        return self.by_id is not None and self.by_position is not None and self.by_id != self.by_position


def ranks_of(shown: Shown, name: str) -> Ranks:
    by_id = next((rank for rank, hit in enumerate(shown.hits) if hit.id == name), None)
    if name.isdigit():
        for rank, hit in enumerate(shown.hits):
            if str(hit.position) == name and (shown.feedback_by_position or is_text_id(hit.id)):
                return Ranks(by_id, rank)
    return Ranks(by_id, None)


@dataclass(slots=True)
class _Counts:
    by_id: int = 0
    by_position: int = 0


class Conventions:
    """How each sender names the documents that have ids, to judge by its events that can mean only one hit."""

    def __init__(self) -> None:
        self._days = defaultdict[Sender, dict[int, _Counts]](dict)

    def see(self, sender: Sender, time_unix_s: float, shown: Shown, name: str) -> None:
        if not shown.feedback_by_position:
            return
        by_id, by_position = ranks_of(shown, name)
        counts = self._days[sender].setdefault(int(time_unix_s // _DAY_S), _Counts())
        if by_id is not None and by_position is None:
            counts.by_id += 1
        elif by_id is None and by_position is not None and not is_text_id(shown.hits[by_position].id):
            counts.by_position += 1

    def choose(self, sender: Sender, time_unix_s: float, shown: Shown, ranks: Ranks) -> int | None:
        """None unless the sender's other events all agree. The nearest days come first, since a sender can change."""
        assert ranks.by_position is not None
        days = self._days[sender]
        day = int(time_unix_s // _DAY_S)
        counts = _total(days[near] for near in (day - 1, day, day + 1) if near in days)
        if counts.by_id + counts.by_position < _LEAST_EVENTS:
            counts = _total(days.values())
        if counts.by_position >= _LEAST_EVENTS and not counts.by_id:
            return ranks.by_position
        # Even a sender of ids names a document that has none by its place.
        if counts.by_id >= _LEAST_EVENTS and not counts.by_position:
            return None if is_text_id(shown.hits[ranks.by_position].id) else ranks.by_id
        return None


def _total(days: Iterable[_Counts]) -> _Counts:
    total = _Counts()
    for counts in days:
        total.by_id += counts.by_id
        total.by_position += counts.by_position
    return total
