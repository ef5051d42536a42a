"""Weighted reciprocal rank fusion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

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
    ranks: dict[ArmName, dict[str, int]] = {}
    scores: dict[str, float] = {}
    for name in ArmName:
        weight = weights.get(name, 1.0)
        if name in arms and weight > 0:
            ranks[name] = {doc_id: rank for rank, doc_id in enumerate(arms[name].doc_ids, 1)}
            for doc_id, rank in ranks[name].items():
                scores[doc_id] = scores.get(doc_id, 0.0) + weight / (RRF_CONSTANT + rank)

    fused = []
    for doc_id in sorted(scores, key=scores.__getitem__, reverse=True)[:depth]:
        found = {name: of_arm[doc_id] for name, of_arm in ranks.items() if doc_id in of_arm}
        best = min(found, key=found.__getitem__)
        fused.append(Fused(doc_id, arms[best].passages[found[best] - 1], found))
    return fused
