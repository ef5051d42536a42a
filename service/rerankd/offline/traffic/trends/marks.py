"""Finds the moments at which a new generation, config, memory or experiment began to serve."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rerankd.offline.traffic.trends.columns import Categories, LoggedRequests
from rerankd.offline.traffic.trends.settings import FACETS, NONE, MarkKind

# A value that this many requests in a row did not have has gone.
_GAP = 30
# A setting that callers can vary is the config's if it has this many requests, and this share while it lasts.
_LEAST_REQUESTS = 10
_LEAST_SHARE = 0.4
# Replicas take up a change within this time.
_ROLLOUT_S = 6 * 3600

Places = NDArray[np.intp]


@dataclass(slots=True)
class TrafficMark:
    kind: MarkKind
    # The place of the first request that had it, and of the one after the last that did not, on any replica.
    start: int
    complete: int
    # By facet, the old value and the new. They are None if they would mean nothing to a reader.
    changes: dict[str, tuple[object, object]] = field(default_factory=dict)

    @property
    def value(self) -> object:
        """The generation's number, the config's digest, the memory's version or the experiment's id, if it is new."""
        return self.changes.get(self.kind, (None, None))[1]

    @property
    def label(self) -> str:
        if self.kind is MarkKind.OPTIONS:
            return "a change in callers' options"
        if self.value == NONE:
            return "no memory" if self.kind is MarkKind.MEMORY else "the experiment's end"
        return f"a new {self.kind}" if self.value is None else f"{self.kind} {self.value}"

    @property
    def details(self) -> str:
        words = []
        for name, values in self.changes.items():
            old, new = (f"{value:g}" if isinstance(value, float) else value for value in values)
            if name != self.kind:
                words.append(f"{name} changed" if old is None else f"{name} from {old} to {new}")
        return ", ".join(words)


class _Switch(NamedTuple):
    start: int
    complete: int
    old: int
    new: int


class _Change(NamedTuple):
    # It came after this place, and showed at `start`.
    earliest: int
    start: int
    complete: int
    kind: MarkKind
    name: str
    values: tuple[object, object]


def find_marks(requests: LoggedRequests) -> list[TrafficMark]:
    """From the earliest. What changed together, and is of one kind, is one mark."""
    found = sorted([*_facet_changes(requests), *_ruling_changes(requests)], key=lambda one: one.start)
    if "config" not in requests.categories:
        return _merged(found)
    digests = [one for one in found if one.name == "config"]
    configs = [TrafficMark(one.kind, one.start, one.complete, {one.name: one.values}) for one in digests]
    has_digest = _known(requests.categories["config"])
    first_digest = np.argmax(has_digest)
    others = []
    for one in found:
        if one.name == "config":
            continue
        if one.kind is not MarkKind.CONFIG or not has_digest[one.start] or one.earliest < first_digest:
            others.append(one)
        elif near := [mark for mark in configs if one.earliest < mark.complete and mark.start <= one.complete]:
            # A query that is seldom asked cannot tell which of several configs changed its rules.
            if one.name in FACETS or len(near) == 1:
                near[-1].changes.setdefault(one.name, one.values)
        elif (facet := FACETS.get(one.name)) and facet.varies and facet.is_readable:
            # Not the weights and the arms, which a memory or a generation can change too.
            others.append(one._replace(kind=MarkKind.OPTIONS))
    return sorted([*configs, *_merged(others)], key=lambda one: one.start)


def _known(column: Categories) -> NDArray[np.bool_]:
    return np.array([value is not None for value in column.values])[column.codes]


def _merged(changes: list[_Change]) -> list[TrafficMark]:
    marks: list[TrafficMark] = []
    latest: dict[MarkKind, TrafficMark] = {}
    for _, start, complete, kind, name, values in changes:
        mark = latest.get(kind)
        is_part = mark and start <= mark.complete + _LEAST_REQUESTS and mark.changes.get(name, values) == values
        if mark is None or not is_part:
            mark = latest[kind] = TrafficMark(kind, start, complete)
            marks.append(mark)
        mark.complete = max(mark.complete, complete)
        mark.changes[name] = values
    return marks


def _ruling_changes(requests: LoggedRequests) -> Iterator[_Change]:
    """A record has only the synonyms and rules that met its query, so a change lies between two requests for one."""
    rows = requests.rows
    generations = requests.categories["generation"].codes
    # A new generation can lack a pinned document, or find a hidden one.
    for name, keys in (("synonyms", rows["query"] ^ rows["is_search"]), ("rules", rows["query"] ^ generations)):
        places = np.flatnonzero(rows[name])
        places = places[np.argsort(keys[places], kind="stable")]
        differs = (np.diff(keys[places]) == 0) & (np.diff(rows[name][places]) != 0)
        latest = -1
        for after, before in sorted(zip(places[1:][differs].tolist(), places[:-1][differs].tolist(), strict=True)):
            # Unless the change that was last found would explain it too.
            if before >= latest:
                latest = after
                yield _Change(before, after, after, MarkKind.CONFIG, name, (None, None))


def _facet_changes(requests: LoggedRequests) -> Iterator[_Change]:
    times = np.ascontiguousarray(requests.rows["time_unix_s"])
    is_search = requests.rows["is_search"]
    replicas = requests.categories["replica"].codes
    for name, column in requests.categories.items():
        if name not in FACETS or len(column.values) < 2:
            continue
        known = _known(column)
        facet = FACETS[name]
        for kept in (known & is_search, known & ~is_search) if facet.varies else (known,):
            if not len(places := np.flatnonzero(kept)):
                continue
            codes = column.codes[places]
            switches = (
                _replacements(codes, times[places])
                if facet.varies
                else _arrivals(codes, times[places], replicas[places])
            )
            for one in switches:
                values = (column.values[one.old], column.values[one.new])
                if name != "memory in use" or NONE in values:
                    yield _Change(
                        int(places[max(one.start - (_LEAST_REQUESTS if facet.varies else 1), 0)]),
                        int(places[one.start]),
                        int(places[one.complete]),
                        facet.kind,
                        "memory" if facet.kind is MarkKind.MEMORY else name,
                        values if facet.is_readable else (None, None),
                    )


def _spells(codes: NDArray[np.int32], least: int = 1) -> list[Places]:
    """The places of each value, split where it had gone for a time. From the one that starts first."""
    order = np.argsort(codes, kind="stable")
    breaks = np.flatnonzero((np.diff(codes[order]) != 0) | (np.diff(order) > _GAP)) + 1
    starts, ends = np.r_[0, breaks], np.r_[breaks, len(order)]
    long = ends - starts >= least
    return sorted((order[start:end] for start, end in zip(starts[long], ends[long], strict=True)), key=lambda s: s[0])


def _arrivals(codes: NDArray[np.int32], times: NDArray[np.float64], replicas: NDArray[np.int32]) -> Iterator[_Switch]:
    """For what only the server sets. A value that comes back counts if its replica had another just before."""
    order = np.argsort(replicas, kind="stable")
    before = codes.copy()
    same_replica = np.diff(replicas[order]) == 0
    before[order[1:][same_replica]] = codes[order[:-1][same_replica]]
    spells = _spells(codes)
    last_seen = {codes[0]: spells[0][-1]}
    for spell in spells[1:]:
        start = int(spell[0])
        new = codes[start]
        old = codes[start - 1] if before[start] == new else before[start]
        # A slower replica that takes up what the others already serve is no news.
        if new not in last_seen or (before[start] != new and last_seen[new] < last_seen[old]):
            after_old = int(last_seen[old]) + 1
            is_rollout = start < after_old < len(codes) - _GAP and times[after_old] - times[start] < _ROLLOUT_S
            # A trial on some replicas, or a brief one, can be undone while the old value has never gone.
            later = slice(spell[-1] + 1, after_old)
            back = spell[-1] + 1 + np.flatnonzero((before[later] == new) & (codes[later] == old))
            yield _Switch(start, after_old if is_rollout and not len(back) else start, old, new)
            if len(back):
                yield _Switch(int(back[0]), int(back[0]), new, old)
        last_seen[new] = spell[-1]


def _replacements(codes: NDArray[np.int32], times: NDArray[np.float64]) -> Iterator[_Switch]:
    """For what callers may set too: a common value that ends as another begins."""
    common = [one for one in _spells(codes, _LEAST_REQUESTS) if len(one) >= _LEAST_SHARE * (one[-1] - one[0] + 1)]
    for number, new in enumerate(common):
        start = int(new[0])
        for old in reversed(common[max(number - 3, 0) : number]):
            ends_then = start - _GAP <= old[-1] <= new[-_LEAST_REQUESTS] and times[old[-1]] - times[start] < _ROLLOUT_S
            if ends_then and codes[old[0]] != codes[start]:
                yield _Switch(start, max(int(old[-1]) + 1, start), codes[old[0]], codes[start])
                break
