"""Turns an outcome into its record."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict

from rerankd.pipeline.outcome import Candidate, Outcome
from rerankd.ranking.evidence import Evidence
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ranker import Stage
from rerankd.records.record import FORMAT_VERSION, CandidateRecord, PairRecord, PlanRecord, Record
from rerankd.scoring.cache import Scored


def record_of(
    outcome: Outcome, trace_id: str | None = None, with_query: bool = True, replica: str | None = None
) -> Record:
    request, scoring, memory = outcome.request, outcome.scoring, outcome.retrieved.memory
    ranking, ranker = scoring.ranking, scoring.ranking.ranker
    agreements = [ranking.tier(stage).signal("agreement") for stage in Stage]
    final_ranks = {number: rank for rank, number in enumerate(scoring.ranking.order, 1)}
    timings_s = {name: span.duration_s for name, span in outcome.stages.items()}
    timings_s |= {"queue": outcome.queue_s, "total": outcome.span.duration_s}
    return Record(
        format_version=FORMAT_VERSION,
        request_id=request.request_id,
        trace_id=trace_id,
        time_unix_s=round(time.time() - (time.monotonic() - request.arrived), 3),
        call="search" if request.documents is None else "rerank",
        query=request.query if with_query else None,
        filtered=bool(request.where),
        ranked=request.ranked,
        fingerprint=outcome.fingerprint.digest,
        fingerprint_parts=dict(outcome.fingerprint.parts),
        budget_ms=_ms(outcome.budget_s),
        retrieve_k=outcome.target.retrieve_k,
        top_n=outcome.target.top_n,
        min_relevance=outcome.target.min_relevance,
        max_context_tokens=outcome.target.max_context_tokens,
        prior_weight=0.0 - ranker.strong.rank,
        arm_weights=dict(outcome.retrieved.weights),
        workers=scoring.workers,
        target=PlanRecord(*scoring.target),
        plan=PlanRecord(*scoring.plan),
        rung=scoring.rung,
        tiers=PlanRecord(len(scoring.cheap), len(scoring.strong)),
        degradations=[str(reason) for reason in outcome.degradations],
        timings_ms={name: _ms(duration_s) for name, duration_s in timings_s.items()},
        margins={name: margin for name, margin in asdict(outcome.margins).items() if margin is not None},
        candidates=[
            candidate_record(
                one,
                scoring.cheap.get(number),
                scoring.strong.get(number),
                (number + 1, final_ranks[number]),
                boosts_of(ranking.evidence, number),
                [of_tier.get(number) for of_tier in agreements],
            )
            for number, one in enumerate(outcome.retrieved.candidates)
        ],
        hits=[number + 1 for number in outcome.page],
        weights={stage: one.used() for stage, one in ranker.tiers.items()} if ranker.prior_weight is None else None,
        logit_spreads=ranker.spreads,
        scales=dict(outcome.retrieved.scales),
        fusion=outcome.retrieved.fusion,
        memory_version=memory.version if memory else None,
        memory_similarity=memory.similarity if memory else None,
        session_id=request.session_id or None,
        caller=request.caller,
        replica=replica,
        generation=outcome.generation,
        experiment=outcome.experiment.id if outcome.experiment else None,
        variant=outcome.variant,
        positional_ids=request.positional_ids,
    )


def boosts_of(evidence: Evidence, number: int) -> dict[str, float] | None:
    return {name: added.item(number) for name, added in evidence.boosts.items() if added[number]} or None


def candidate_record(
    candidate: Candidate,
    cheap: Scored | None,
    strong: Scored | None,
    ranks: tuple[int | None, int | None],
    boosts: dict[str, float] | None,
    agreements: Sequence[float | None] = (None, None, None),
) -> CandidateRecord:
    """`ranks` is the fused and the final one, and `agreements` has one for each tier."""
    return CandidateRecord(
        id=candidate.id,
        passage=candidate.passage,
        chars=len(candidate.text) + (len(candidate.title) + 1 if candidate.title else 0),
        fused_rank=ranks[0],
        final_rank=ranks[1],
        lexical_rank=candidate.arm_ranks.get(ArmName.LEXICAL),
        dense_rank=candidate.arm_ranks.get(ArmName.DENSE),
        cheap=_pair(cheap, agreements[1]),
        strong=_pair(strong, agreements[2]),
        lexical_score=candidate.arm_scores.get(ArmName.LEXICAL),
        dense_score=candidate.arm_scores.get(ArmName.DENSE),
        memory_rank=candidate.arm_ranks.get(ArmName.MEMORY),
        memory_score=candidate.arm_scores.get(ArmName.MEMORY),
        given_score=candidate.given_score,
        boosts=boosts,
        agreement=agreements[0],
    )


def _pair(result: Scored | None, agreement: float | None) -> PairRecord | None:
    if result is None:
        return None
    # The logit is never rounded, so that a replay breaks near-ties as the server did.
    logit = result.logit if math.isfinite(result.logit) else None
    duration_ms = None if result.duration_s is None else _ms(result.duration_s)
    return PairRecord(logit, result.tokens, result.truncated, duration_ms, agreement)


def _ms(seconds: float) -> float:
    return round(seconds * 1e6) / 1000
