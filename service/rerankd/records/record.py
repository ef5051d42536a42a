"""The record's format. docs/records.md describes each field. Fields may be added, with defaults, but not changed."""

from typing import Literal

import msgspec
from msgspec import Struct

from rerankd.ranking.fusion import ArmName

FORMAT_VERSION = 1


class PairRecord(Struct, frozen=True, gc=False):
    """What one model made of a candidate. The logit is None if the pair failed, and the time if it was cached."""

    logit: float | None
    tokens: int
    truncated: bool
    duration_ms: float | None


class CandidateRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """Ranks count from 1."""

    id: str
    passage: int
    chars: int
    fused_rank: int | None = None
    final_rank: int | None = None
    lexical_rank: int | None = None
    dense_rank: int | None = None
    cheap: PairRecord | None = None
    strong: PairRecord | None = None


class ArmRecord(Struct, frozen=True):
    ids: list[str]
    passages: list[int]


class PlanRecord(Struct, frozen=True):
    cheap_k: int
    strong_k: int


class Record(Struct, frozen=True, kw_only=True):
    format_version: int
    request_id: str
    trace_id: str | None = None
    time_unix_s: float
    call: Literal["search", "rerank"]
    query: str | None
    filtered: bool = False
    fingerprint: str
    fingerprint_parts: dict[str, str]

    budget_ms: float
    top_n: int
    prior_weight: float
    arm_weights: dict[ArmName, float]
    workers: int
    target: PlanRecord
    plan: PlanRecord
    rung: int
    # How many pairs each tier holds, failed ones included.
    tiers: PlanRecord
    # Text, so that a reason which a later release adds can still be read.
    degradations: list[str]
    timings_ms: dict[str, float]
    margins: dict[str, float]

    # In first-stage order.
    candidates: list[CandidateRecord]
    # The fused ranks of the hits that were returned, in order.
    hits: list[int]


def encode(record: Record) -> bytes:
    return msgspec.json.encode(record) + b"\n"
