"""Why a reply got less than its target."""

from enum import StrEnum

from rerankd.ranking.ladder import Plan
from rerankd.ranking.order import Ranking


class Degradation(StrEnum):
    BUDGET_LIMITED = "budget-limited"
    LOAD_SHED = "load-shed"
    DEADLINE_REACHED = "deadline-reached"
    LEXICAL_ARM_FAILED = "lexical-arm-failed"
    DENSE_ARM_FAILED = "dense-arm-failed"
    CHEAP_MODEL_FAILED = "cheap-model-failed"
    STRONG_MODEL_FAILED = "strong-model-failed"
    PAIR_FAILED = "pair-failed"
    THRESHOLD_NOT_APPLIED = "threshold-not-applied"
    DENSE_ARM_SKIPPED = "dense-arm-skipped"
    MEMORY_ARM_FAILED = "memory-arm-failed"
    LEXICAL_ARM_LATE = "lexical-arm-late"
    DENSE_ARM_LATE = "dense-arm-late"
    MEMORY_ARM_LATE = "memory-arm-late"


def depth_reasons(target: Plan, idle: Plan, planned: Plan, ended: Plan, contended: bool) -> set[Degradation]:
    """`idle` is what an idle server would have planned, and `ended` the pairs that ended in time."""
    if ended == target:
        return set()
    reasons = set()
    if ended != planned:
        reasons.add(Degradation.DEADLINE_REACHED)
    shed = contended and (ended.cheap_k < idle.cheap_k or ended.strong_k < idle.strong_k)
    if shed:
        reasons.add(Degradation.LOAD_SHED)
    if idle != target or (planned != target and not shed):
        reasons.add(Degradation.BUDGET_LIMITED)
    return reasons


def failure_reasons(ranking: Ranking, ended: Plan) -> set[Degradation]:
    tiers = {Degradation.CHEAP_MODEL_FAILED: ranking.cheap, Degradation.STRONG_MODEL_FAILED: ranking.strong}
    return {
        Degradation.PAIR_FAILED if tier.logits else model_failed
        for (model_failed, tier), count in zip(tiers.items(), ended, strict=True)
        if len(tier.logits) < count
    }
