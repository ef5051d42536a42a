"""Made-up records, so that every expected figure can be worked out on paper."""

import math

from msgspec.structs import replace

from rerankd.offline.evaluation.cases import Cases, case_of
from rerankd.ranking.fusion import ArmHits, ArmName, fuse
from rerankd.records.record import (
    FORMAT_VERSION,
    ArmRecord,
    CandidateRecord,
    PairRecord,
    PlanRecord,
    Record,
    SweepRecord,
)

BOTH = {ArmName.LEXICAL: 1.0, ArmName.DENSE: 1.0}


def ids(count, prefix="d"):
    """d1 is at rank 1."""
    return [f"{prefix}{rank}" for rank in range(1, count + 1)]


def gain(rank):
    """The nDCG@10 of a query whose one relevant document is at this rank."""
    return 1 / math.log2(rank + 1) if rank <= 10 else 0.0


def logits(count, **raised):
    """A model that keeps the order, but for the documents named."""
    return {doc_id: -rank / 1000 for rank, doc_id in enumerate(ids(count), 1)} | raised


def record(name, ranked, cheap=(), strong=(), *, pair_ms=(1.0, 10.0), tokens=50, truncated=(), **fields):
    """A logged request. `cheap` and `strong` give the logits by document."""

    def pair(scores, doc_id, time_ms):
        return PairRecord(scores[doc_id], 60, doc_id in truncated, time_ms) if doc_id in scores else None

    candidates = [
        CandidateRecord(
            doc_id,
            0,
            240,
            rank,
            cheap=pair(cheap, doc_id, pair_ms[0]),
            strong=pair(strong, doc_id, pair_ms[1]),
            tokens=tokens,
        )
        for rank, doc_id in enumerate(ranked, 1)
    ]
    plan = PlanRecord(*fields.pop("plan", (min(len(cheap), len(ranked)), min(len(strong), len(ranked)))))
    defaults = {
        "format_version": FORMAT_VERSION,
        "request_id": name,
        "time_unix_s": 0.0,
        "call": "search",
        "query": f"about {name}",
        "fingerprint": "f1",
        "fingerprint_parts": {},
        "budget_ms": 400.0,
        "top_n": 10,
        "prior_weight": 0.0,
        "arm_weights": {},
        "workers": 1,
        "target": plan,
        "plan": plan,
        "rung": 0,
        "tiers": plan,
        "degradations": [],
        "timings_ms": {"total": 100.0},
        "margins": {},
        "candidates": candidates,
        "hits": list(range(1, min(len(ranked), 10) + 1)),
    }
    return Record(**defaults | fields)


def swept(name, ranked, cheap=(), strong=(), *, depth=None, arms=None, window=None, **fields):
    """A sweep of a run that lists `ranked`, scored to `depth`."""
    depth = depth or len(ranked)
    lists = {key: ArmRecord(list(docs), [0] * len(docs)) for key, docs in (arms or {"run": ranked}).items()}
    sweep = SweepRecord(depth, min(len(strong), depth), "s", {"dense": window} if window else {}, lists, [])
    return record(name, ranked[:depth], cheap, strong, sweep=sweep, **fields)


def fused(name, lexical, dense, depth, weights=BOTH, **fields):
    """A sweep of an index."""
    arms = {ArmName.LEXICAL: lexical, ArmName.DENSE: dense}
    hits = {arm: ArmHits(docs, [0] * len(docs)) for arm, docs in arms.items()}
    ranked = [one.doc_id for one in fuse(hits, {arm: weights.get(arm, 0) for arm in arms}, depth)]
    return swept(name, ranked, depth=depth, arms=arms, arm_weights=weights, **fields)


def weighed(record, weights, **signals):
    """The record, ordered by these weights and a logit. A keyword gives a candidate's field, by document."""
    candidates = [
        replace(one, **{name: values.get(one.id) for name, values in signals.items()}) for one in record.candidates
    ]
    scored = {"logit": 1.0, **weights}
    return replace(record, candidates=candidates, weights={"first-stage": weights, "cheap": scored, "strong": scored})


def remembering(name, found, votes, depth, **fields):
    """A sweep of an index whose arms both list `found`, with a memory that gives these votes, the highest first."""
    weights, ranks = BOTH | {ArmName.MEMORY: 1.0}, {doc_id: rank for rank, doc_id in enumerate(votes, 1)}
    arms = dict.fromkeys(BOTH, ArmRecord(found, [0] * len(found)))
    arms[ArmName.MEMORY] = ArmRecord(list(votes), [0] * len(votes), list(votes.values()))
    hits = {arm: ArmHits(one.ids, one.passages, one.scores) for arm, one in arms.items()}
    ranked = [one.doc_id for one in fuse(hits, weights, depth)]
    pushed_out = record(name, found[:depth], fields.get("cheap", ()), fields.get("strong", ())).candidates
    made = swept(name, ranked, arm_weights=weights, memory_version="m1", **fields)
    made = replace(
        made, sweep=replace(made.sweep, arms=arms, extras=[one for one in pushed_out if one.id not in ranked])
    )
    return weighed(made, {"memory": 6.0}, memory_score=votes, memory_rank=ranks)


def cases(records, qrels):
    return Cases([case_of(one, one.request_id, qrels[one.request_id]) for one in records])
