"""Chooses a Search's candidates from its arms' lists."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from rerankd.ranking.columns import Column, array_of, numbered
from rerankd.ranking.evidence import Floats, Scale, scale_of

Places = NDArray[np.int64]

RRF_CONSTANT = 60
# The most candidates that the memory may bring in. Its other votes still count, for those that the arms found.
MAX_REMEMBERED = 10
# For an id, a passage's number and a score.
_COLUMN_BYTES_A_HIT = 24
_LIST_BYTES_A_HIT = 120


class ArmName(StrEnum):
    LEXICAL = "lexical"
    DENSE = "dense"
    MEMORY = "memory"


# The arms that search the documents themselves, and whose lists are fused.
INDEX_ARMS = (ArmName.LEXICAL, ArmName.DENSE)


class Fusion(StrEnum):
    RRF = "rrf"
    SCORE = "score"


@dataclass(frozen=True, slots=True)
class ArmHits:
    """One arm's documents, best first and each once, with the number (from 0) of each one's best passage.

    `scores` is empty for the lists of a sweep that did not keep them.
    """

    doc_ids: Sequence[str]
    passages: Sequence[int]
    scores: Sequence[float] = ()
    # Gives the passages of a document that the arm saw, best first. None if each document is one passage.
    others: Callable[[str], Sequence[int]] | None = field(default=None, compare=False, repr=False, kw_only=True)
    # Gives that many of the best passages, in a list where a document can come several times. None as for `others`.
    by_passage: "Callable[[int], ArmHits] | None" = field(default=None, compare=False, repr=False, kw_only=True)
    # True if `scores` only restates the order, since the back end's own would tell of documents that the caller
    # cannot see.
    from_ranks: bool = field(default=False, kw_only=True)
    # The score of a document that has nothing to do with the query.
    floor: float = field(default=0.0, compare=False, kw_only=True)
    # About how much memory `others` and `by_passage` keep.
    passages_bytes: int = field(default=0, compare=False, repr=False, kw_only=True)

    @property
    def size_bytes(self) -> int:
        hit_bytes = _COLUMN_BYTES_A_HIT if isinstance(self.doc_ids, Column) else _LIST_BYTES_A_HIT
        return len(self.doc_ids) * hit_bytes + self.passages_bytes


@dataclass(slots=True)
class Fused:
    """A candidate: a document, the passage of the arm that ranked it higher, and each arm's rank (from 1) and score."""

    doc_id: str
    passage: int
    ranks: dict[ArmName, int]
    scores: dict[ArmName, float]


def as_fused(doc_id: str, arms: Mapping[ArmName, ArmHits]) -> Fused:
    """Any document as a candidate. It has no ranks if no arm found it."""
    found = Fused(doc_id, 0, {}, {})
    for name, hits in arms.items():
        if doc_id in (doc_ids := list(hits.doc_ids)):
            place = doc_ids.index(doc_id)
            found.ranks[name] = place + 1
            if hits.scores:
                found.scores[name] = hits.scores[place]
    if best := min((name for name in INDEX_ARMS if name in found.ranks), key=found.ranks.__getitem__, default=None):
        found.passage = arms[best].passages[found.ranks[best] - 1]
    return found


def scales_of(arms: Mapping[ArmName, ArmHits]) -> dict[str, Scale]:
    lists = {str(name): arms[name] for name in INDEX_ARMS if name in arms and arms[name].scores}
    return {name: scale_of(one.scores[0], one.scores[-1], len(one.scores), one.floor) for name, one in lists.items()}


@dataclass(frozen=True, slots=True)
class FusedColumns:
    """Candidates, best first, with a column for each part of a `Fused`."""

    doc_ids: Sequence[str]
    passages: Sequence[int]
    # 0 where the arm did not find the document.
    ranks: Mapping[ArmName, Sequence[int]]
    # NaN there. An arm that gave no scores is left out.
    scores: Mapping[ArmName, Floats]

    @classmethod
    def of(cls, fused: Sequence[Fused]) -> "FusedColumns":
        ranks = {name: [one.ranks.get(name, 0) for one in fused] for name in ArmName}
        scores = {name: np.array([one.scores.get(name, np.nan) for one in fused], np.float64) for name in ArmName}
        return cls([one.doc_id for one in fused], [one.passage for one in fused], ranks, scores)

    def __len__(self) -> int:
        return len(self.doc_ids)

    def rows(self, positions: Iterable[int]) -> list[Fused]:
        fused = {position: Fused(self.doc_ids[position], self.passages[position], {}, {}) for position in positions}
        for name, ranks in self.ranks.items():
            scores = self.scores[name].tolist() if name in self.scores else None
            for position, one in fused.items():
                if ranks[position]:
                    one.ranks[name] = ranks[position]
                    if scores:
                        one.scores[name] = scores[position]
        return list(fused.values())


def fuse(
    arms: Mapping[ArmName, ArmHits], weights: Mapping[ArmName, float], depth: int, fusion: Fusion = Fusion.RRF
) -> list[Fused]:
    """The best `depth` documents by the sum over arms of weight / (60 + rank), or else of weight * scaled score.

    A weight defaults to 1, and 0 leaves the arm out. Ties go to the lexical arm's order, then the dense arm's. The
    memory's best documents take the last places if they have none, and the ranker then decides how far they rise.
    """
    fused = fuse_columns(arms, weights, depth, fusion)
    return fused.rows(range(len(fused)))


def fuse_columns(
    arms: Mapping[ArmName, ArmHits], weights: Mapping[ArmName, float], depth: int, fusion: Fusion = Fusion.RRF
) -> FusedColumns:
    """As `fuse`, with nothing made for each candidate but its id."""
    used = {name: arms[name] for name in ArmName if name in arms and weights.get(name, 1.0) > 0}
    found = {name: hits for name, hits in used.items() if hits.doc_ids}
    if not found:
        return FusedColumns([], [], {}, {})
    columns = numbered([hits.doc_ids for hits in found.values()])
    # The arms' lists, end to end. A document goes by the place where it first comes there.
    documents = np.concatenate([column.array for column in columns])
    firsts = _first_places(documents)
    ends = accumulate(map(len, columns))
    places = {
        name: firsts[end - len(hits.doc_ids) : end] for (name, hits), end in zip(found.items(), ends, strict=True)
    }

    best = _best(places, _votes(found, weights, fusion), len(documents), depth)
    if ArmName.MEMORY in found:
        room = depth if len(used) == 1 else min(MAX_REMEMBERED, (depth + 3) // 5)
        best = np.array(_joined(best.tolist(), places[ArmName.MEMORY][:room].tolist(), depth), np.intp)

    ranks = {}
    scores = {}
    passages = np.zeros(len(best), np.int64)
    best_ranks = np.full(len(best), len(documents) + 1)
    for name, hits in found.items():
        by_place = np.zeros(len(documents), np.int64)
        by_place[places[name]] = np.arange(1, len(hits.doc_ids) + 1)
        own = by_place[best]
        ranks[name] = own.tolist()
        if hits.scores:
            scores[name] = np.where(own, array_of(hits.scores, np.float64)[own - 1], np.nan)
        if name is not ArmName.MEMORY:
            is_best = (own > 0) & (own < best_ranks)
            best_ranks[is_best] = own[is_best]
            passages[is_best] = array_of(hits.passages, np.int64)[own[is_best] - 1]
    return FusedColumns(columns[0].listed(documents[best]), passages.tolist(), ranks, scores)


def _first_places(documents: Places) -> Places:
    """For each entry, the place of the first that is the same."""
    count = len(documents)
    # Sorting each with its place in the low bits is several times quicker than a stable argsort.
    bits = count.bit_length()
    packed = np.sort((documents << bits) | np.arange(count))
    places = packed & ((1 << bits) - 1)
    firsts = np.arange(count)
    repeats = np.flatnonzero((packed[1:] ^ packed[:-1]) < (1 << bits))
    # A document is in each list at most once, and each pass takes it back by one list.
    for _ in INDEX_ARMS:
        firsts[places[repeats + 1]] = firsts[places[repeats]]
    return firsts


def _votes(arms: Mapping[ArmName, ArmHits], weights: Mapping[ArmName, float], fusion: Fusion) -> dict[ArmName, Floats]:
    """What each entry of an index arm's list adds to its document's total."""
    if fusion is Fusion.SCORE:
        scales = {ArmName(name): scale for name, scale in scales_of(arms).items()}
        return {
            name: weights.get(name, 1.0) * scale.of(array_of(arms[name].scores, np.float64))
            for name, scale in scales.items()
        }
    return {name: _by_rank(weights.get(name, 1.0), len(arms[name].doc_ids)) for name in INDEX_ARMS if name in arms}


def _by_rank(weight: float, count: int) -> Floats:
    return weight / np.arange(RRF_CONSTANT + 1, RRF_CONSTANT + 1 + count, dtype=np.float64)


def _best(places: Mapping[ArmName, Places], votes: Mapping[ArmName, Floats], count: int, depth: int) -> Places:
    """Of the documents that have a vote. Ties go to the earlier place."""
    totals = np.zeros(count)
    has_vote = np.zeros(count, np.bool_)
    for name, values in votes.items():
        totals[places[name]] += values
        has_vote[places[name]] = True
    contenders = np.flatnonzero(has_vote)
    if 0 < depth < len(contenders):
        theirs = totals[contenders]
        contenders = contenders[theirs >= np.partition(theirs, -depth)[-depth]]
    return contenders[np.argsort(-totals[contenders], kind="stable")[:depth]]


def _joined(best: list[int], remembered: Sequence[int], depth: int) -> list[int]:
    others = [place for place in best if place not in remembered]
    dropped = set(others[depth - len(remembered) :])
    return [place for place in dict.fromkeys([*best, *remembered]) if place not in dropped]
