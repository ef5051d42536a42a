"""What `search`, `rerank` and `suggest` return. search.proto describes each field."""

from dataclasses import dataclass, field
from typing import Any

from rerankd_client._enums import Degradation, Stage, Variant, WhyCause, from_wire
from rerankd_client._errors import RerankdError
from rerankd_client._fields import optional, plain, seconds
from rerankd_client.v1 import search_pb2 as pb


@dataclass(frozen=True, slots=True, kw_only=True)
class Citation:
    """Where a passage is in its document."""

    headings: tuple[str, ...]
    anchor: str
    page: int | None
    start_offset: int | None
    end_offset: int | None
    url: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Passage:
    """Another passage of a hit's document. It has a `score` and a `relevance` only with `max_context_tokens`."""

    number: int
    text: str
    citation: Citation
    score: float | None = None
    relevance: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Hit:
    """A document and its journey. Ranks count from 1, `index` and `passage` from 0; None means a step skipped it."""

    id: str
    index: int
    score: float
    text: str
    title: str
    metadata: dict[str, Any]
    stage: Stage
    lexical_rank: int | None
    dense_rank: int | None
    first_stage_rank: int
    cheap_rank: int | None
    cheap_logit: float | None
    strong_logit: float | None
    relevance: float | None
    truncated: bool
    passage: int
    lexical_score: float | None = None
    dense_score: float | None = None
    memory_rank: int | None = None
    memory_score: float | None = None
    contributions: dict[str, float] = field(default_factory=dict)
    citation: Citation | None = None
    other_passages: tuple[Passage, ...] = ()
    pinned: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    """How many candidates each model scores."""

    cheap_k: int
    strong_k: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Timings:
    """Wall time inside the server. A stage that did not run took 0."""

    queue_s: float
    first_stage_s: float
    cheap_s: float
    strong_s: float
    total_s: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Margins:
    """How clear the decisions were. Each is None unless one model scored both sides."""

    top: float | None
    cut: float | None
    shortlist: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """What the server did. `degradations` is empty when `target` ran whole."""

    retrieved_count: int
    cheap_count: int
    strong_count: int
    degradations: tuple[Degradation, ...]
    timings: Timings
    margins: Margins
    fingerprint: str
    request_id: str
    target: Plan
    plan: Plan
    budget_s: float
    truncated_count: int
    cached_count: int
    memory_version: str = ""
    variant: Variant | None = None
    unknown_filter_fields: tuple[str, ...] = ()
    further_passage_count: int = 0
    warnings: tuple[str, ...] = ()
    respelled_query: str = ""
    synonyms: tuple[str, ...] = ()
    hidden_count: int = 0
    hidden_ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Why:
    """Where the request lost one document, and the setting that would change that."""

    id: str
    cause: WhyCause
    sentence: str
    setting: str
    value: float | None
    rank: int | None
    lexical_rank: int | None
    dense_rank: int | None
    memory_rank: int | None
    first_stage_rank: int | None
    cheap_rank: int | None
    relevance: float | None
    missing_terms: tuple[str, ...]
    conditions: tuple[str, ...]
    rival_id: str
    signal_gaps: dict[str, float]


@dataclass(frozen=True, slots=True)
class Result:
    """The hits, best first, and the report of what ran. `error` is set only if `rerank` fell back, and says why."""

    hits: tuple[Hit, ...]
    report: Report
    error: RerankdError | None = None
    why: Why | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Suggestions:
    """The ids that past users found useful, best first. `error` is set only if `suggest` fell back, and says why."""

    ids: tuple[str, ...] = ()
    request_id: str = ""
    memory_version: str = ""
    variant: Variant | None = None
    error: RerankdError | None = None


def read_suggestions(response: pb.SuggestResponse) -> Suggestions:
    return Suggestions(
        ids=tuple(response.ids),
        request_id=response.request_id,
        memory_version=response.memory_version,
        variant=from_wire(Variant, response.variant) if response.variant else None,
    )


def read_result(response: pb.SearchResponse | pb.RerankResponse) -> Result:
    why = _why(response.why) if response.HasField("why") else None
    return Result(tuple(_hit(hit) for hit in response.hits), _report(response.report), why=why)


def read_plan(plan: pb.Plan) -> Plan:
    return Plan(plan.cheap_k, plan.strong_k)


def _hit(hit: pb.Hit) -> Hit:
    return Hit(
        id=hit.id,
        index=hit.index,
        score=hit.score,
        text=hit.text,
        title=hit.title,
        metadata=plain(hit.metadata),
        stage=from_wire(Stage, hit.stage),
        lexical_rank=optional(hit, "lexical_rank"),
        dense_rank=optional(hit, "dense_rank"),
        first_stage_rank=hit.first_stage_rank,
        cheap_rank=optional(hit, "cheap_rank"),
        cheap_logit=optional(hit, "cheap_logit"),
        strong_logit=optional(hit, "strong_logit"),
        relevance=optional(hit, "relevance"),
        truncated=hit.truncated,
        passage=hit.passage,
        lexical_score=optional(hit, "lexical_score"),
        dense_score=optional(hit, "dense_score"),
        memory_rank=optional(hit, "memory_rank"),
        memory_score=optional(hit, "memory_score"),
        contributions=dict(sorted(hit.contributions.items())),
        citation=_citation(hit.citation) if hit.HasField("citation") else None,
        other_passages=tuple(map(_passage, hit.other_passages)),
        pinned=hit.pinned,
    )


def _why(why: pb.Why) -> Why:
    value = optional(why, "value")
    return Why(
        id=why.id,
        cause=from_wire(WhyCause, why.cause),
        sentence=why.sentence,
        setting=why.setting,
        # So that it can be passed as the option, most of which take only an int.
        value=int(value) if value is not None and value.is_integer() else value,
        rank=optional(why, "rank"),
        lexical_rank=optional(why, "lexical_rank"),
        dense_rank=optional(why, "dense_rank"),
        memory_rank=optional(why, "memory_rank"),
        first_stage_rank=optional(why, "first_stage_rank"),
        cheap_rank=optional(why, "cheap_rank"),
        relevance=optional(why, "relevance"),
        missing_terms=tuple(why.missing_terms),
        conditions=tuple(why.conditions),
        rival_id=why.rival_id,
        signal_gaps=dict(sorted(why.signal_gaps.items())),
    )


def _passage(passage: pb.Passage) -> Passage:
    return Passage(
        number=passage.number,
        text=passage.text,
        citation=_citation(passage.citation),
        score=optional(passage, "score"),
        relevance=optional(passage, "relevance"),
    )


def _citation(citation: pb.Citation) -> Citation:
    return Citation(
        headings=tuple(citation.headings),
        anchor=citation.anchor,
        page=optional(citation, "page"),
        start_offset=optional(citation, "start_offset"),
        end_offset=optional(citation, "end_offset"),
        url=citation.url,
    )


def _report(report: pb.Report) -> Report:
    timings, margins = report.timings, report.margins
    return Report(
        retrieved_count=report.retrieved_count,
        cheap_count=report.cheap_count,
        strong_count=report.strong_count,
        degradations=tuple(from_wire(Degradation, number) for number in report.degradations),
        timings=Timings(
            queue_s=seconds(timings, "queue"),
            first_stage_s=seconds(timings, "first_stage"),
            cheap_s=seconds(timings, "cheap"),
            strong_s=seconds(timings, "strong"),
            total_s=seconds(timings, "total"),
        ),
        margins=Margins(
            top=optional(margins, "top"), cut=optional(margins, "cut"), shortlist=optional(margins, "shortlist")
        ),
        fingerprint=report.fingerprint,
        request_id=report.request_id,
        target=read_plan(report.target),
        plan=read_plan(report.plan),
        budget_s=seconds(report, "budget"),
        truncated_count=report.truncated_count,
        cached_count=report.cached_count,
        memory_version=report.memory_version,
        unknown_filter_fields=tuple(report.unknown_filter_fields),
        further_passage_count=report.further_passage_count,
        warnings=tuple(report.warnings),
        respelled_query=report.respelled_query,
        synonyms=tuple(report.synonyms),
        hidden_count=report.hidden_count,
        hidden_ids=tuple(report.hidden_ids),
        variant=from_wire(Variant, report.variant) if report.variant else None,
    )
