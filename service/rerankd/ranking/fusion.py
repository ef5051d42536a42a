"""Weighted reciprocal rank fusion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import count

RRF_CONSTANT = 60


class ArmName(StrEnum):
    LEXICAL = "lexical"
    DENSE = "dense"


@dataclass(frozen=True, slots=True)
class ArmHits:
    """One arm's documents, best first and each once, with the number (from 0) of each one's best passage."""

    doc_ids: Sequence[str]
    passages: Sequence[int]


@dataclass(slots=True)
class Fused:
    """A candidate: one document, the passage of the arm that ranked it higher, and its rank (from 1) in each arm."""

    doc_id: str
    passage: int
    ranks: dict[ArmName, int]


def fuse(arms: Mapping[ArmName, ArmHits], weights: Mapping[ArmName, float], depth: int) -> list[Fused]:
    """The best `depth` documents by the sum over arms of weight / (60 + rank).

    A weight defaults to 1, and 0 leaves the arm out. Ties go to the lexical arm's order, then the dense arm's.
    """
    used = [name for name in ArmName if name in arms and weights.get(name, 1.0) > 0]
    ranks = {name: dict(zip(arms[name].doc_ids, count(1))) for name in used}
    # A document that one arm alone found, and below `depth`, loses to all those above it there.
    contenders = ranks.get(ArmName.LEXICAL, {}).keys() & ranks.get(ArmName.DENSE, {}).keys()
    contenders.update(*(arms[name].doc_ids[:depth] for name in used))
    scores: dict[str, float] = {}
    for name, of_arm in ranks.items():
        weight = weights.get(name, 1.0)
        for doc_id in filter(contenders.__contains__, of_arm):
            scores[doc_id] = scores.get(doc_id, 0.0) + weight / (RRF_CONSTANT + of_arm[doc_id])

    fused = []
    for doc_id in sorted(scores, key=scores.__getitem__, reverse=True)[:depth]:
        found, best_rank, passage = {}, 0, 0
        for name, of_arm in ranks.items():
            if rank := of_arm.get(doc_id):
                found[name] = rank
                if not 0 < best_rank <= rank:
                    best_rank, passage = rank, arms[name].passages[rank - 1]
        fused.append(Fused(doc_id, passage, found))
    return fused
