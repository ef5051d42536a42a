"""Joins a ledger's events to the hits that they name, and says what became of the others."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum

import msgspec

from rerankd.offline.traffic.hit_names import Conventions, Sender, ranks_of
from rerankd.offline.traffic.impressions import Impression, Shown
from rerankd.offline.traffic.ledger_keys import ANY_CALLER, number_of
from rerankd.records.feedback import Action

# Counts stop at 2, or a client that sends one id with every request would make the join quadratic.
_USES = "(SELECT count(*) FROM (SELECT 1 FROM requests o WHERE o.request_id = x.request_id {} LIMIT 2))"
_ALL_USES = _USES.format("")
_OWN_USES = _USES.format("AND o.caller = x.caller")
# An event from a table needs an id that no other request has, and one from a caller an id that it used only once.
OWN_EVENTS = f"FROM events e WHERE e.request_id = x.request_id AND e.caller IN (x.caller, '{ANY_CALLER}')"
_EVENT_LIST = f"(SELECT json_group_array(json_array(e.caller = x.caller, doc_id, action, value)) {OWN_EVENTS})"
_SOME_IMPRESSIONS = f"""
SELECT rowid, scope, caller, time_unix_s, session, query, shown, {_ALL_USES}, {_EVENT_LIST}
FROM requests x WHERE {_OWN_USES} = 1 {{}} ORDER BY query, time_unix_s
"""
_IMPRESSIONS = _SOME_IMPRESSIONS.format("")
_SCOPE_IMPRESSIONS = _SOME_IMPRESSIONS.format("AND scope = ?")
_OUTLINES = f"""
SELECT rowid, caller, time_unix_s, query, shown, {_EVENT_LIST} FROM requests x WHERE scope = ? ORDER BY time_unix_s
"""
_REQUESTS_WITH_EVENTS = f"""
SELECT caller, time_unix_s, shown, {_ALL_USES}, {_EVENT_LIST}
FROM requests x WHERE {_OWN_USES} = 1 AND EXISTS (SELECT 1 {OWN_EVENTS})
"""
_FIRST_FEEDBACK = """
SELECT x.rowid, min(e.time_unix_s) FROM requests x JOIN events e USING (request_id, caller) GROUP BY x.rowid
"""
_EVENT_USES = f"""
SELECT {_ALL_USES}, CASE x.caller WHEN '{ANY_CALLER}' THEN {_ALL_USES} ELSE {_OWN_USES} END, action,
    x.caller = '{ANY_CALLER}' AND EXISTS (SELECT 1 FROM searches s WHERE s.request_id = x.request_id)
FROM events x
"""
_SHOWN = msgspec.msgpack.Decoder(Shown)
_EVENTS = msgspec.json.Decoder(list[tuple[int, str, str, float | None]])
_ACTIONS = frozenset(Action)


class Fate(StrEnum):
    """What became of an event. One that was sent twice is one event."""

    COUNTED = "counted"
    UNKNOWN_REQUEST = "unknown-request"
    HISTORY = "history"
    OTHER_KEY = "other-key"
    AMBIGUOUS_REQUEST = "ambiguous-request"
    AMBIGUOUS_HIT = "ambiguous-hit"
    NOT_SERVED = "not-served"
    # From a later release.
    UNKNOWN_ACTION = "unknown-action"


class Join:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        database.create_function("hit_id", 2, self._hit_id)
        # By scope, or under None for all of them: the events that named a hit, once `impressions` has run to its end.
        self._joined: dict[str | None, Counter[Fate]] = {}
        # Found when an event first needs them.
        self._conventions: Conventions | None = None

    def reset(self) -> None:
        """For when requests or events have come or gone."""
        self._joined = {}
        self._conventions = None

    def impressions(self, scope: str | None = None) -> Iterator[Impression]:
        """Each query's together, and from the earliest. A request whose id is ambiguous is left out."""
        execute = self.database.execute
        fates = Counter[Fate]()
        rows = execute(_IMPRESSIONS) if scope is None else execute(_SCOPE_IMPRESSIONS, [scope])
        for row, own_scope, caller, time_unix_s, session, query, packed, id_uses, events in rows:
            shown = _SHOWN.decode(packed)
            actions = defaultdict[int, frozenset[str]](frozenset)
            values: dict[int, float] = {}
            for is_own, doc_id, action, value in _EVENTS.decode(events):
                if not (is_own or id_uses == 1) or action not in _ACTIONS:
                    continue
                rank = self._rank_of(Sender(caller, not is_own), time_unix_s, shown, doc_id)
                if rank is not None:
                    actions[rank] |= {action}
                    fates[Fate.COUNTED] += 1
                    if action == Action.CONVERSION and value is not None:
                        values[rank] = max(value, values.get(rank, value))
                elif ranks_of(shown, doc_id).is_ambiguous:
                    fates[Fate.AMBIGUOUS_HIT] += 1
            yield Impression(time_unix_s, in_scope(session, own_scope), query, shown, dict(actions), row, values)
        self._joined[scope] = fates

    def outlines(self, scope: str) -> Iterator[tuple[int, float, int | None, list[str]]]:
        """From the earliest, each request's row, time and query, and the documents that its events name."""
        for row, caller, time_unix_s, query, packed, events in self.database.execute(_OUTLINES, [scope]):
            doc_ids = []
            for is_own, doc_id, _, _ in _EVENTS.decode(events):
                if doc_id.isdigit():
                    shown = _SHOWN.decode(packed)
                    rank = self._rank_of(Sender(caller, not is_own), time_unix_s, shown, doc_id)
                    doc_ids.append(doc_id if rank is None else shown.hits[rank].id)
                else:
                    doc_ids.append(doc_id)
            yield row, time_unix_s, query, list(dict.fromkeys(doc_ids))

    def first_feedback(self) -> Iterator[tuple[int, float]]:
        """The row of each request that had a Feedback call, and when the first came. A table does not say that."""
        yield from self.database.execute(_FIRST_FEEDBACK)

    def _rank_of(self, sender: Sender, time_unix_s: float, shown: Shown, doc_id: str) -> int | None:
        """From 0, of the hit that an event names."""
        ranks = ranks_of(shown, doc_id)
        if not ranks.is_ambiguous:
            return ranks.by_position if ranks.by_id is None else ranks.by_id
        if self._conventions is None:
            self._conventions = self._find_conventions()
        return self._conventions.choose(sender, time_unix_s, shown, ranks)

    def _hit_id(self, packed: bytes, doc_id: str) -> str:
        """For SQL: the id of the hit that an event names, perhaps by its place in the request."""
        if not doc_id.isdigit():
            return doc_id
        shown = _SHOWN.decode(packed)
        caller, time_unix_s = shown.origin
        for is_table in (False, True):
            if (rank := self._rank_of(Sender(caller, is_table), time_unix_s, shown, doc_id)) is not None:
                return shown.hits[rank].id
        return doc_id

    def _find_conventions(self) -> Conventions:
        conventions = Conventions()
        for caller, time_unix_s, packed, id_uses, events in self.database.execute(_REQUESTS_WITH_EVENTS):
            shown = _SHOWN.decode(packed)
            for is_own, doc_id, _, _ in _EVENTS.decode(events):
                if is_own or id_uses == 1:
                    conventions.see(Sender(caller, not is_own), time_unix_s, shown, doc_id)
        return conventions

    def scopes(self) -> list[str]:
        """That of the keys with no filter is empty, and comes first."""
        return [scope for (scope,) in self.database.execute("SELECT DISTINCT scope FROM requests ORDER BY 1")]

    def fates(self) -> dict[Fate, int]:
        parts: Sequence[str | None] = [None] if None in self._joined else self.scopes()
        for scope in parts:
            if scope not in self._joined:
                for _ in self.impressions(scope):  # reading them all is what counts their events
                    pass
        found = Counter[Fate]()
        for logged, own, action, has_query in self.database.execute(_EVENT_USES):
            if own > 1:
                found[Fate.AMBIGUOUS_REQUEST] += 1
            elif own:
                found[Fate.NOT_SERVED if action in _ACTIONS else Fate.UNKNOWN_ACTION] += 1
            elif logged:
                found[Fate.OTHER_KEY] += 1
            else:
                found[Fate.HISTORY if has_query else Fate.UNKNOWN_REQUEST] += 1
        for scope in parts:
            found.update(self._joined[scope])
            found[Fate.NOT_SERVED] -= self._joined[scope].total()
        return {fate: found[fate] for fate in Fate}


def in_scope(session: int, scope: str) -> int:
    """Two tenants may use the same name for a session."""
    return number_of(session, scope) if scope else session
