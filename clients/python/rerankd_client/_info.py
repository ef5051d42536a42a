"""What `info` returns. search.proto describes each field."""

from dataclasses import dataclass

from rerankd_client._enums import Arm, Mode, from_wire
from rerankd_client._fields import optional, optional_seconds, plain, seconds
from rerankd_client._requests import Boost
from rerankd_client._results import Plan, read_plan
from rerankd_client.v1 import search_pb2 as pb


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelInfo:
    """A loaded model."""

    name: str
    engine: str
    precision: str
    device: str
    max_tokens: int
    parity_error: float | None
    note: str
    calibrated: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Drift:
    """A part of the fingerprint that is not what the server's config was tuned under."""

    part: str
    tuned: str
    current: str


@dataclass(frozen=True, slots=True, kw_only=True)
class IndexInfo:
    """The index being served."""

    generation: int
    document_count: int
    passage_count: int
    arms: tuple[Arm, ...]
    writable: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryInfo:
    """The memory of past queries that is being served."""

    version: str
    query_count: int
    embedding_model: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ExperimentInfo:
    """The comparison of two configs that is running. `share` of the sessions get the candidate."""

    id: str
    share: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """A request past one of these gets INVALID_ARGUMENT."""

    max_documents: int
    max_request_bytes: int
    max_query_chars: int
    max_budget_s: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Diagnostics:
    """For people and sizing tools: not a stable basis for a program's decisions."""

    ladder: tuple[Plan, ...]
    cheap_pair_cost_s: float | None
    strong_pair_cost_s: float | None
    workers: int
    cpu_time_s: float | None = None
    event_loop_cpu_time_s: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Defaults:
    """The configured options that a search gets if it sets none."""

    retrieve_k: int | None
    cheap_k: int | None
    strong_k: int | None
    top_n: int | None
    budget_s: float | None
    prior_weight: float | None
    mode: Mode | None
    arms: tuple[Arm, ...]
    min_relevance: float | None
    max_context_tokens: int | None
    bypass_cache: bool | None
    boosts: tuple[Boost, ...] = ()
    read_fields: tuple[str, ...] = ()
    respell: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Info:
    """The server's description of itself. `index` is None if it offers `rerank` alone."""

    version: str
    cheap_model: ModelInfo | None
    strong_model: ModelInfo | None
    embedding_model: ModelInfo | None
    index: IndexInfo | None
    fingerprint: str
    limits: Limits
    diagnostics: Diagnostics
    defaults: Defaults
    drift: tuple[Drift, ...]
    memory: MemoryInfo | None = None
    experiment: ExperimentInfo | None = None
    collection: str = ""
    collections: tuple[str, ...] = ()


def read_info(info: pb.GetInfoResponse) -> Info:
    limits, diagnostics = info.limits, info.diagnostics
    return Info(
        version=info.version,
        cheap_model=_model(optional(info, "cheap_model")),
        strong_model=_model(optional(info, "strong_model")),
        embedding_model=_model(optional(info, "embedding_model")),
        index=_index(optional(info, "index")),
        fingerprint=info.fingerprint,
        limits=Limits(
            max_documents=limits.max_documents,
            max_request_bytes=limits.max_request_bytes,
            max_query_chars=limits.max_query_chars,
            max_budget_s=seconds(limits, "max_budget"),
        ),
        diagnostics=Diagnostics(
            ladder=tuple(read_plan(plan) for plan in diagnostics.ladder),
            cheap_pair_cost_s=optional_seconds(diagnostics, "cheap_pair_cost"),
            strong_pair_cost_s=optional_seconds(diagnostics, "strong_pair_cost"),
            workers=diagnostics.workers,
            cpu_time_s=optional_seconds(diagnostics, "cpu_time"),
            event_loop_cpu_time_s=optional_seconds(diagnostics, "event_loop_cpu_time"),
        ),
        defaults=_defaults(info.defaults),
        drift=tuple(Drift(part=one.part, tuned=one.tuned, current=one.current) for one in info.drift),
        collection=info.collection,
        collections=tuple(info.collections),
        memory=_memory(optional(info, "memory")),
        experiment=ExperimentInfo(id=info.experiment.id, share=info.experiment.share) if info.experiment.id else None,
    )


def _model(model: pb.ModelInfo | None) -> ModelInfo | None:
    if model is None:
        return None
    return ModelInfo(
        name=model.name,
        engine=model.engine,
        precision=model.precision,
        device=model.device,
        max_tokens=model.max_tokens,
        parity_error=optional(model, "parity_error"),
        note=model.note,
        calibrated=model.calibrated,
    )


def _index(index: pb.IndexInfo | None) -> IndexInfo | None:
    if index is None:
        return None
    return IndexInfo(
        generation=index.generation,
        document_count=index.document_count,
        passage_count=index.passage_count,
        writable=index.writable,
        arms=tuple(from_wire(Arm, arm) for arm in index.arms),
    )


def _memory(memory: pb.MemoryInfo | None) -> MemoryInfo | None:
    if memory is None:
        return None
    return MemoryInfo(version=memory.version, query_count=memory.query_count, embedding_model=memory.embedding_model)


def _boost(boost: pb.Boost) -> Boost:
    kind = boost.equals.WhichOneof("kind")
    return Boost(
        boost.field,
        boost.weight,
        equals=plain(getattr(boost.equals, kind)) if kind else None,
        log=boost.log,
        linear=boost.linear,
        half_life=boost.half_life.ToTimedelta() if boost.HasField("half_life") else None,
    )


def _defaults(options: pb.Options) -> Defaults:
    return Defaults(
        retrieve_k=optional(options, "retrieve_k"),
        cheap_k=optional(options, "cheap_k"),
        strong_k=optional(options, "strong_k"),
        top_n=optional(options, "top_n"),
        budget_s=optional_seconds(options, "budget"),
        prior_weight=optional(options, "prior_weight"),
        mode=from_wire(Mode, options.mode) if options.mode else None,
        arms=tuple(from_wire(Arm, arm) for arm in options.arms),
        min_relevance=optional(options, "min_relevance"),
        max_context_tokens=optional(options, "max_context_tokens"),
        bypass_cache=optional(options, "bypass_cache"),
        boosts=tuple(_boost(boost) for boost in options.boosts),
        read_fields=tuple(options.read_fields),
        respell=optional(options, "respell"),
    )
