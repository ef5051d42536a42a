"""Orders a record's candidates again, through the function that serving calls."""

import math
from collections.abc import Sequence

from rerankd.ranking.ladder import Plan
from rerankd.ranking.order import Ranking, rank
from rerankd.records.record import CandidateRecord, PairRecord, Record


def replay(record: Record) -> Ranking:
    """The ranking that was served."""
    return rank_candidates(record.candidates, Plan(record.tiers.cheap_k, record.tiers.strong_k), record.prior_weight)


def rank_candidates(candidates: Sequence[CandidateRecord], plan: Plan, prior_weight: float) -> Ranking:
    """What a plan would make of these candidates. A pair that was never scored keeps its position."""
    ranking = rank(len(candidates), [_logit(one.cheap) for one in candidates[: plan.cheap_k]], prior_weight)
    return ranking.with_strong([_logit(candidates[number].strong) for number in ranking.shortlist(plan.strong_k)])


def _logit(pair: PairRecord | None) -> float:
    return math.nan if pair is None or pair.logit is None else pair.logit
