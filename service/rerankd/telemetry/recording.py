"""Turns an outcome into its record."""

import math
import time
from dataclasses import asdict

from rerankd.pipeline.outcome import Candidate, Outcome
from rerankd.ranking.fusion import ArmName
from rerankd.records.record import FORMAT_VERSION, CandidateRecord, PairRecord, PlanRecord, Record
from rerankd.scoring.cache import Scored


def record_of(outcome: Outcome, trace_id: str | None = None, with_query: bool = True) -> Record:
    request, scoring = outcome.request, outcome.scoring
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
        prior_weight=outcome.target.prior_weight,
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
                one, scoring.cheap.get(number), scoring.strong.get(number), number + 1, final_ranks[number]
            )
            for number, one in enumerate(outcome.retrieved.candidates)
        ],
        hits=[number + 1 for number in outcome.page],
    )


def candidate_record(
    candidate: Candidate, cheap: Scored | None, strong: Scored | None, fused_rank: int | None, final_rank: int | None
) -> CandidateRecord:
    return CandidateRecord(
        id=candidate.id,
        passage=candidate.passage,
        chars=len(candidate.text) + (len(candidate.title) + 1 if candidate.title else 0),
        fused_rank=fused_rank,
        final_rank=final_rank,
        lexical_rank=candidate.arm_ranks.get(ArmName.LEXICAL),
        dense_rank=candidate.arm_ranks.get(ArmName.DENSE),
        cheap=_pair(cheap),
        strong=_pair(strong),
    )


def _pair(result: Scored | None) -> PairRecord | None:
    if result is None:
        return None
    # The logit is never rounded, so that a replay breaks near-ties as the server did.
    logit = result.logit if math.isfinite(result.logit) else None
    duration_ms = None if result.duration_s is None else _ms(result.duration_s)
    return PairRecord(logit, result.tokens, result.truncated, duration_ms)


def _ms(seconds: float) -> float:
    return round(seconds * 1e6) / 1000
