"""Resolves a request's options, then the configured ones, then the defaults, into what the request is to get."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TypeVar

from rerankd.ranking.boosts import Boost
from rerankd.ranking.fusion import INDEX_ARMS, ArmName
from rerankd.ranking.ladder import Plan, clipped, default_ladder
from rerankd.ranking.ranker import (
    LEARNED_SIGNALS,
    LOGIT_ALONE,
    LOGIT_AND_RANK,
    MEMORY_SIGNALS,
    Ranker,
    Spreads,
    Stage,
    Weights,
)

RETRIEVE_K = 100
STRONG_K = 30
TOP_N = 10
BUDGET_S = 0.4
SCORED_PASSAGES = 3
MAX_PASSAGES = 8
MAX_DOCUMENT_TOKENS = 32_768
MAX_READ_FIELDS = 8

T = TypeVar("T")


class Mode(StrEnum):
    CASCADE = "cascade"
    STRONG_ONLY = "strong-only"
    CHEAP_ONLY = "cheap-only"
    FIRST_STAGE = "first-stage"


@dataclass(frozen=True, slots=True)
class Options:
    """A request's settings, or the configured ones. None is unset."""

    retrieve_k: int | None = None
    cheap_k: int | None = None
    strong_k: int | None = None
    top_n: int | None = None
    budget_s: float | None = None
    mode: Mode | None = None
    arms: tuple[ArmName, ...] | None = None
    min_relevance: float | None = None
    max_context_tokens: int | None = None
    bypass_cache: bool = False
    boosts: tuple[Boost, ...] = ()
    explain: bool = False
    scored_passages: int | None = None
    returned_passages: int | None = None
    neighbours: int | None = None
    max_document_tokens: int | None = None
    offset: int = 0
    collapse: str | None = None
    read_fields: tuple[str, ...] = ()
    respell: bool | None = None
    # The id of a document whose fate the reply is to give.
    why: str | None = None
    # For the tiers that have them. A request that has any sets aside the configured weights and boosts.
    weights: Mapping[Stage, Weights] = field(default_factory=dict)
    # The rest go with the weights. These are the terms of the `fields` signal, and the time that its dates count from.
    fields: tuple[Boost, ...] = ()
    fields_unix_s: float | None = None
    # Puts the document whose id is the query on top.
    boosts_ids: bool = True
    default_scored_passages: int = SCORED_PASSAGES

    @property
    def sets_plan(self) -> bool:
        return (self.mode, self.cheap_k, self.strong_k) != (None, None, None)


@dataclass(frozen=True, slots=True)
class Target:
    retrieve_k: int
    plan: Plan
    # The rungs below `plan`, or none if the default ladder applies.
    tuned_rungs: tuple[Plan, ...]
    top_n: int
    budget_s: float
    arms: tuple[ArmName, ...] | None
    min_relevance: float
    max_context_tokens: int | None
    ranked: bool = True
    boosts: tuple[Boost, ...] = ()
    # For the tiers that have them. The others have the default weights.
    weights: Mapping[Stage, Weights] = field(default_factory=dict)
    fields: tuple[Boost, ...] = ()
    fields_unix_s: float | None = None
    boosts_ids: bool = True
    scored_passages: int = SCORED_PASSAGES
    returned_passages: int = 1
    neighbours: int = 0
    # How many of one document's passages may be candidates. It is more than 1 only in a Search that fills a context.
    candidate_passages: int = 1
    max_document_tokens: int = MAX_DOCUMENT_TOKENS
    # The fields of the metadata that the models read.
    read_fields: tuple[str, ...] = ()
    respell: bool = True
    # The most passages or windows for the strong model to read beyond each candidate's first. None for no limit.
    further_k: int | None = None

    def weighs(self, signal: str) -> bool:
        """Whether a signal that takes work to get would count in any tier."""
        by_default = len(self.weights) < len(Stage) and signal not in LEARNED_SIGNALS
        return by_default or any(getattr(weights, signal) for weights in self.weights.values())

    @property
    def remembers(self) -> bool:
        """Whether the memory would have a say."""
        return any(map(self.weighs, MEMORY_SIGNALS))

    def ranker(self, arms: Mapping[ArmName, float], spreads: Spreads, searches: bool = True) -> Ranker:
        """For a Search, given the weights of the arms that answered."""
        return Ranker.default(arms, spreads, searches).with_tiers(self.weights)

    def documents_ranker(self, scored: bool, remembered: bool, spreads: Spreads) -> Ranker:
        """For a Rerank, given whether its documents brought scores, and whether the memory answered."""
        if not (self.weights or scored or remembered):
            return LOGIT_AND_RANK if self.ranked else LOGIT_ALONE
        arms = dict.fromkeys(ArmName if remembered else INDEX_ARMS, 1.0)
        rank_counts = self.ranked or any(weights.rank for weights in self.weights.values())
        return self.ranker(arms, spreads, searches=False).for_documents(rank_counts, scored)

    def ladder(self, candidates: int) -> tuple[Plan, ...]:
        """What may run for this many candidates: the target first, and first-stage order last."""
        if self.tuned_rungs:
            return clipped((self.plan, *self.tuned_rungs), Plan(candidates, candidates))
        target = Plan(min(self.plan.cheap_k, candidates), min(self.plan.strong_k, candidates))
        return default_ladder(target, self.ranked)


def _order(asked: Options, configured: Options, searches: bool) -> Options:
    """The options whose weights apply."""
    if asked.weights:
        return asked
    # Whoever asks for the first stage wants the fused order, as a baseline.
    if searches and not configured.weights and (asked.mode or configured.mode) is Mode.FIRST_STAGE:
        return replace(configured, weights=LOGIT_AND_RANK.tiers, boosts_ids=False)
    return configured


def _first(asked: T | None, configured: T | None, default: T) -> T:
    if asked is not None:
        return asked
    return default if configured is None else configured


def resolve(
    asked: Options, configured: Options, ladder: tuple[Plan, ...], documents: int | None = None, ranked: bool = True
) -> Target:
    """`documents` is the number given to a Rerank, or None for a Search.

    A configured ladder starts with its own target. An unranked order, or setting a mode or a model's depth, steps
    outside what it was measured for, so the default ladder applies instead. So does a threshold, if the configured
    ladder has no model to give a relevance.
    """
    if documents is None:
        retrieve_k = _first(asked.retrieve_k, configured.retrieve_k, max([RETRIEVE_K, *(p.depth for p in ladder)]))
    else:
        retrieve_k = min(documents, _first(asked.retrieve_k, None, documents))

    min_relevance = _first(asked.min_relevance, configured.min_relevance, 0.0)
    lacks_model = bool(min_relevance and ladder and not ladder[0].depth)
    if ladder and ranked and not (asked.sets_plan or configured.sets_plan or lacks_model):
        plan = ladder[0]
        rungs = ladder
        if plan.cheap_k and asked.retrieve_k is not None:
            plan = Plan(retrieve_k, plan.strong_k)
    else:
        plan = _plan(asked, configured, retrieve_k)
        rungs = ()

    order = _order(asked, configured, searches=documents is None)
    return Target(
        retrieve_k=retrieve_k,
        plan=plan,
        tuned_rungs=rungs,
        top_n=_first(asked.top_n, configured.top_n, TOP_N),
        budget_s=_first(asked.budget_s, configured.budget_s, BUDGET_S),
        arms=asked.arms or configured.arms,
        min_relevance=min_relevance,
        max_context_tokens=_first(asked.max_context_tokens, None, configured.max_context_tokens),
        ranked=ranked,
        boosts=asked.boosts or order.boosts,
        weights=order.weights,
        fields=order.fields,
        fields_unix_s=order.fields_unix_s,
        boosts_ids=order.boosts_ids,
        scored_passages=asked.scored_passages or configured.scored_passages or order.default_scored_passages,
        returned_passages=asked.returned_passages or 1,
        neighbours=asked.neighbours or 0,
        max_document_tokens=asked.max_document_tokens or MAX_DOCUMENT_TOKENS,
        read_fields=tuple(dict.fromkeys(asked.read_fields or configured.read_fields)),
        respell=_first(asked.respell, configured.respell, True),
    )


def _plan(asked: Options, configured: Options, retrieve_k: int) -> Plan:
    mode = _first(asked.mode, configured.mode, Mode.CASCADE)
    cheap_k = _first(asked.cheap_k, configured.cheap_k if asked.retrieve_k is None else None, retrieve_k)
    strong_k = _first(asked.strong_k, configured.strong_k, retrieve_k if mode is Mode.STRONG_ONLY else STRONG_K)
    return Plan(
        cheap_k if mode in (Mode.CASCADE, Mode.CHEAP_ONLY) else 0,
        strong_k if mode in (Mode.CASCADE, Mode.STRONG_ONLY) else 0,
    )
