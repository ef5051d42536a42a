"""Turns an outcome into its record."""

import math
import time
from collections.abc import Mapping, Sequence
from itertools import chain, count

import msgspec

from rerankd.pipeline.outcome import Candidate, Outcome
from rerankd.pipeline.signals import spelling_of
from rerankd.ranking.evidence import Evidence, Floats
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ranker import LEARNED_SIGNALS, Stage
from rerankd.records.record import FORMAT_VERSION, CandidateRecord, PairRecord, PlanRecord, Record
from rerankd.scoring.cache import Scored

_LEXICAL = ArmName.LEXICAL
_DENSE = ArmName.DENSE
_MEMORY = ArmName.MEMORY
# A learning reads no more of a page.
_MAX_SPELT_HITS = 100


def record_of(
    outcome: Outcome, trace_id: str | None = None, with_query: bool = True, replica: str | None = None
) -> Record:
    request = outcome.request
    scoring = outcome.scoring
    memory = outcome.retrieved.memory
    ranker = scoring.ranking.ranker
    timings_s = {name: span.duration_s for name, span in outcome.stages.items()}
    timings_s |= {"queue": outcome.queue_s, "total": outcome.span.duration_s}
    return Record(
        format_version=FORMAT_VERSION,
        request_id=request.request_id,
        trace_id=trace_id,
        time_unix_s=round(time.time() - (time.monotonic() - request.arrived), 3),
        call=request.method,
        query=request.typed_query if with_query else None,
        respell=outcome.target.respell,
        respelled_query=request.respelled_query if with_query else None,
        synonyms=matches.synonyms if with_query and (matches := request.matches) else [],
        pinned=outcome.ids_of(scoring.ranking.pinned),
        hidden=outcome.ids_of(scoring.ranking.hidden),
        brought_in=outcome.retrieved.brought_in,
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
        tiers=PlanRecord(*scoring.reached),
        degradations=[str(reason) for reason in outcome.degradations],
        timings_ms={name: _ms(duration_s) for name, duration_s in timings_s.items()},
        margins=outcome.margins.known,
        candidates=_candidates(outcome),
        hits=[number + 1 for number in outcome.page],
        weights={stage: one.used() for stage, one in ranker.tiers.items()},
        logit_spreads=ranker.spreads,
        scales=dict(outcome.retrieved.scales),
        fusion=outcome.retrieved.fusion,
        memory_version=memory.version if memory else None,
        memory_similarity=memory.similarity if memory else None,
        session_id=request.session_id or None,
        caller=request.caller,
        replica=replica,
        generation=outcome.generation,
        config_digest=outcome.config_digest,
        experiment=outcome.experiment.id if outcome.experiment else None,
        variant=outcome.variant,
        collection=outcome.collection,
        in_default_collection=not request.collection,
        scope=request.access.memory_scope or None,
        visiting=request.access.visiting,
        offset=request.options.offset,
        collapse=request.options.collapse,
        read_fields=list(outcome.target.read_fields),
        feedback_by_position=request.feedback_by_position,
        by_passage=bool(outcome.retrieved.passage_arms),
        context=[number + 1 for number in outcome.context],
        unknown_filter_fields=list(outcome.unknown_filter_fields),
    )


def _candidates(outcome: Outcome) -> list[CandidateRecord]:
    scoring = outcome.scoring
    ranking = outcome.scoring.ranking
    unscored, of_cheap, of_strong = (ranking.tier(stage).signal("agreement") for stage in Stage)
    cheap = {number: _pair(result, of_cheap.get(number)) for number, result in scoring.cheap.items()}
    strong = {number: _pair(result, of_strong.get(number)) for number, result in scoring.strong.items()}
    for number, passages in scoring.readings.items():
        strong[number] = at_passage(strong[number], passages[0].passage)
    final_ranks = dict(zip(chain(ranking.order, ranking.hidden), count(1)))
    evidence = ranking.evidence
    signals = _signals(outcome)
    return [
        _candidate(
            one,
            number + 1,
            final_ranks[number],
            cheap.get(number),
            strong.get(number),
            _of_candidate(evidence.boosts, number) if evidence.boosts else None,
            unscored.get(number),
            signals.get(number),
        )
        for number, one in enumerate(outcome.retrieved.candidates)
    ]


def at_passage(pair: PairRecord | None, passage: int) -> PairRecord | None:
    return pair and msgspec.structs.replace(pair, passage=passage)


def _signals(outcome: Outcome) -> dict[int, dict[str, float]]:
    """By candidate, those that are not 0."""
    candidates = outcome.retrieved.wholes or outcome.retrieved.candidates
    learned = _learned(outcome.scoring.ranking.evidence)
    found: dict[int, dict[str, float]] = {}

    def add(name: str, numbers: Sequence[int], values: Floats) -> None:
        for number, value in zip(numbers, values.tolist(), strict=True):
            if value:
                found.setdefault(number, {})[name] = value

    for name, values in learned.items():
        add(name, range(len(values)), values)
    if "spelling" not in learned and (hits := outcome.page[:_MAX_SPELT_HITS]):
        add("spelling", hits, spelling_of(outcome.request.query, [candidates[number] for number in hits]))
    return found


def _learned(evidence: Evidence) -> dict[str, Floats]:
    return {name: evidence.scores[name] for name in LEARNED_SIGNALS if name in evidence.scores}


def _of_candidate(columns: Mapping[str, Floats], number: int) -> dict[str, float] | None:
    return {name: values.item(number) for name, values in columns.items() if values[number]} or None


def candidate_record(
    candidate: Candidate,
    cheap: Scored | None,
    strong: Scored | None,
    ranks: tuple[int | None, int | None],
    evidence: Evidence,
    number: int,
) -> CandidateRecord:
    """For a sweep, which keeps no agreement. `ranks` is the fused and the final one, and `number` is in `evidence`."""
    boosts = _of_candidate(evidence.boosts, number)
    signals = _of_candidate(_learned(evidence), number)
    return _candidate(candidate, *ranks, _pair(cheap, None), _pair(strong, None), boosts, None, signals)


def _candidate(
    candidate: Candidate,
    fused_rank: int | None,
    final_rank: int | None,
    cheap: PairRecord | None,
    strong: PairRecord | None,
    boosts: dict[str, float] | None,
    agreement: float | None,
    signals: dict[str, float] | None,
) -> CandidateRecord:
    """In the order of the fields, since keywords would make this the dearest part of logging a request."""
    doc_id, title, text, passage, _, ranks, scores, given_score, place, _ = candidate
    return CandidateRecord(
        doc_id,
        passage,
        len(place.scored(title, text)) if place.headings else len(text) + (len(title) + 1 if title else 0),
        fused_rank,
        final_rank,
        ranks.get(_LEXICAL),
        ranks.get(_DENSE),
        cheap,
        strong,
        None,
        scores.get(_LEXICAL),
        scores.get(_DENSE),
        ranks.get(_MEMORY),
        scores.get(_MEMORY),
        given_score,
        boosts,
        agreement,
        signals,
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
