"""Orders a record's candidates again, through the functions that serving calls."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rerankd.ranking.evidence import Codes, Evidence, Floats, Scale
from rerankd.ranking.ladder import Plan
from rerankd.ranking.order import Ranking, rank
from rerankd.ranking.ranker import Ranker, Spreads, Stage, Weights
from rerankd.ranking.rules import Ruling
from rerankd.records.record import CandidateRecord, PairRecord, Record


def replay(record: Record) -> Ranking:
    """The ranking that was served."""
    plan = Plan(record.tiers.cheap_k, record.tiers.strong_k)
    count = record.retrieve_k
    if record.brought_in:
        found = len(record.candidates) - record.brought_in
        count = found if count is None else min(count, found)
    ranking = rank_candidates(record, record.candidates, plan, ranker_of(record), count)
    if not (record.pinned or record.hidden):
        return ranking
    return ranking.with_rules([one.id for one in record.candidates], Ruling(record.pinned, set(record.hidden)))


def rank_candidates(
    record: Record, candidates: Sequence[CandidateRecord], plan: Plan, ranker: Ranker, count: int | None = None
) -> Ranking:
    """What a plan would make of some of a record's candidates. A pair that was never scored keeps its position.

    Any past `count` were fetched for a later page, and are not ranked.
    """
    ranking = rank(evidence_of(record, candidates), ranker, count)
    ranking = ranking.with_cheap([logit_of(candidates[number].cheap) for number in ranking.head(plan.cheap_k)])
    return ranking.with_strong([logit_of(candidates[number].strong) for number in ranking.shortlist(plan.strong_k)])


def ranker_of(record: Record) -> Ranker:
    assert record.weights is not None
    first_stage, cheap, strong = (Weights(**record.weights.get(stage, {})) for stage in Stage)
    return Ranker(first_stage, cheap, strong, Spreads(*record.logit_spreads))


def evidence_of(record: Record, candidates: Sequence[CandidateRecord]) -> Evidence:
    scores = {
        "lexical": [one.lexical_score for one in candidates],
        "dense": [one.dense_score for one in candidates],
        "memory": [one.memory_score for one in candidates],
        "given_score": [one.given_score for one in candidates],
    }
    boosts = _columns([one.boosts or {} for one in candidates])
    learned = _columns([one.signals or {} for one in candidates])
    scales = {name: Scale(*ends) for name, ends in record.scales.items()}
    evidence = Evidence.of(
        len(candidates), scores, scales, boosts, vectors_of(candidates), _agreements(candidates), learned
    )
    return replace(evidence, centres=False) if record.sweep and not record.sweep.centred else evidence


def logit_of(pair: PairRecord | None) -> float:
    return math.nan if pair is None or pair.logit is None else pair.logit


def _columns(rows: Sequence[Mapping[str, float]]) -> dict[str, Floats]:
    names = sorted({name for row in rows for name in row})
    return {name: np.array([row.get(name, 0.0) for row in rows]) for name in names}


def vectors_of(candidates: Sequence[CandidateRecord]) -> Codes | None:
    if not (size := max((len(one.vector or b"") for one in candidates), default=0)):
        return None
    return np.frombuffer(b"".join(one.vector or bytes(size) for one in candidates), np.int8).reshape(-1, size)


def _agreements(candidates: Sequence[CandidateRecord]) -> dict[str, Floats]:
    """Under another plan than the one served, a candidate has that of the last tier that it was in."""
    if all(one.agreement is None for one in candidates):
        return {}
    rows = [
        [one.agreement, one.cheap and one.cheap.agreement, one.strong and one.strong.agreement] for one in candidates
    ]
    found = {}
    before = np.zeros(len(candidates))
    for stage, values in zip(Stage, np.array(rows, np.float64).T, strict=True):
        before = np.where(np.isnan(values), before, values)
        found[str(stage)] = before
    return found
