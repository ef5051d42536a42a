"""The format that docs/reference/records.md describes. Fields may be added, with defaults, but not changed."""

from typing import Literal

import msgspec
from msgspec import Struct

from rerankd.ranking.experiment import Variant
from rerankd.ranking.fusion import ArmName, Fusion
from rerankd.ranking.ranker import Ranker, Stage

FORMAT_VERSION = 1


class PairRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """What one model made of a candidate. The logit is None if the pair failed, and the time if it was cached."""

    logit: float | None
    tokens: int
    truncated: bool
    duration_ms: float | None
    # In this model's tier, as it was served.
    agreement: float | None = None
    # If the model read several of the document's passages, the one that the logit is for. The time is for them all.
    passage: int | None = None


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
    # Of the passage alone, however long. Only a sweep that ran a model counts them.
    tokens: int | None = None
    lexical_score: float | None = None
    dense_score: float | None = None
    memory_rank: int | None = None
    memory_score: float | None = None
    given_score: float | None = None
    boosts: dict[str, float] | None = None
    # Before any model ran. A sweep keeps the vector instead, from which any tier's can be worked out.
    agreement: float | None = None
    # The learned signals that are not 0. A hit has its `spelling` even if that had no weight, to learn one from.
    signals: dict[str, float] | None = None
    vector: bytes | None = None


class ArmRecord(Struct, frozen=True):
    ids: list[str]
    passages: list[int]
    scores: list[float] = []
    # The score of an unrelated document.
    floor: float = 0.0


class PlanRecord(Struct, frozen=True):
    cheap_k: int
    strong_k: int


class SweepRecord(Struct, frozen=True):
    """What only a sweep knows."""

    depth: int
    strong_depth: int
    # A digest of the index, or of the run and its texts.
    source: str
    # By "dense", "cheap" and "strong", for the models that ran.
    window_tokens: dict[str, int]
    # Each arm's whole list or, under "run", the run's.
    arms: dict[str, ArmRecord]
    # Scored passages that are not among the candidates, but would be under another fusion.
    extras: list[CandidateRecord]
    # False if no other fusion's candidates were scored.
    other_fusions: bool = True
    reply_reserve_ms: float | None = None
    memory_path: str | None = None
    # Whether its agreement was on vectors with the candidates' mean taken out.
    centred: bool = False


class Record(Struct, frozen=True, kw_only=True):
    format_version: int
    request_id: str
    trace_id: str | None = None
    time_unix_s: float
    call: Literal["search", "rerank"]
    query: str | None
    filtered: bool = False
    ranked: bool = True
    fingerprint: str
    fingerprint_parts: dict[str, str]

    budget_ms: float
    retrieve_k: int | None = None
    top_n: int
    min_relevance: float = 0.0
    max_context_tokens: int | None = None
    # The strong tier's weight for rank, negated.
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
    sweep: SweepRecord | None = None

    # By tier and then by signal. Only a file can have None.
    weights: dict[Stage, dict[str, float]] | None = None
    logit_spreads: tuple[float, float] = (1.0, 1.0)
    # By signal, the scores that count as 0 and as 1.
    scales: dict[str, tuple[float, float]] = {}
    fusion: Fusion = Fusion.RRF
    # Apart from the fingerprint, so that a log stays usable across the memory's updates.
    memory_version: str | None = None
    memory_similarity: float | None = None

    session_id: str | None = None
    # Stands for the API key, and is the same on every replica. None if the server has no keys.
    caller: str | None = None
    replica: str | None = None
    generation: int | None = None
    # While two configs are compared: a digest of both and the share, and the one that served this request.
    experiment: str | None = None
    variant: Variant | None = None
    # Only in older logs: the documents had no ids, and each is known by its position in the request.
    positional_ids: bool = False
    unknown_filter_fields: list[str] = []
    collection: str | None = None
    in_default_collection: bool = True
    # Stands for the key's filter, if it has one.
    scope: str | None = None
    # True for a Rerank that borrowed the settings of a collection which its key may not use.
    visiting: bool = False
    offset: int = 0
    collapse: str | None = None
    read_fields: list[str] = []
    # Feedback may name any of the documents by its position in the request, as well as by its id.
    feedback_by_position: bool = False
    # Whether the candidates are passages, so that a document can be among them several times.
    by_passage: bool = False
    # For a Search with max_context_tokens: best first, the fused rank of the best passage in each text returned.
    context: list[int] = []
    # Whether respelling was on, and what the models read in place of `query` if it changed a word.
    respell: bool = False
    respelled_query: str | None = None
    # The synonyms that stood for words of the query.
    synonyms: list[str] = []
    # The ids of the candidates that rules pinned, in their order, and of those that they hid.
    pinned: list[str] = []
    hidden: list[str] = []
    # How many of the last candidates are there only because they are pinned. They were not ranked.
    brought_in: int = 0
    # Of the settings that served it, whatever its own options were. None in a sweep and in older logs.
    config_digest: str | None = None

    def __post_init__(self) -> None:
        """Earlier releases wrote no weights if the order was by `prior_weight`."""
        if self.weights is None:
            tiers = Ranker.prior(self.prior_weight).tiers
            msgspec.structs.force_setattr(self, "weights", {stage: one.used() for stage, one in tiers.items()})


def encode(record: Record) -> bytes:
    return msgspec.json.encode(record) + b"\n"
