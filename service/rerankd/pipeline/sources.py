"""Where a request's candidates come from, which is all that tells a Search from a Rerank."""

import asyncio
import itertools
import time
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.filter_spellings import boosts_as_stored
from rerankd.index.memory.memory import Memory, MemoryArm
from rerankd.index.protocols import Arm
from rerankd.index.respelling.given import GivenVocabulary
from rerankd.pipeline.budget import Budget
from rerankd.pipeline.candidates import count_to_read
from rerankd.pipeline.cascade import Cascade
from rerankd.pipeline.first_stage import FirstStage
from rerankd.pipeline.first_stage_cache import Searched
from rerankd.pipeline.load import Load
from rerankd.pipeline.outcome import Candidate, Candidates, Readings, Retrieved, Scoring, Span
from rerankd.pipeline.pace import Turn
from rerankd.pipeline.pages import with_later
from rerankd.pipeline.passages import Fetch, Others, beside, other_passages, other_windows, with_named
from rerankd.pipeline.preorder import needs_preorder, preordered, with_preorder
from rerankd.pipeline.request import LARGE_BYTES, Request
from rerankd.pipeline.rulebook import Rulebook
from rerankd.ranking.boosts import Boost
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ranker import Ranker, Spreads
from rerankd.ranking.target import Options, Target, resolve
from rerankd.scoring.stage import Claim

# Predictions can be out by this much.
_PREORDER_SHARE = 0.6


class RequestSource(Protocol):
    """One is made for each request."""

    # `retrieve` respells its query.
    request: Request
    target: Target
    generation: int | None
    # Whether the reply is to be the best passages that fit in max_context_tokens.
    fills_context: bool
    # The boosts and the read fields to warn of if they have no effect.
    expected_boosts: Sequence[Boost]
    expected_fields: Sequence[str]

    async def retrieve(self, claim: Claim, turn: Turn) -> tuple[Retrieved, Target]:
        """The candidates, and what to aim for now that they are known."""

    async def read(self, retrieved: Retrieved, positions: Sequence[int], turn: Turn) -> Retrieved:
        """With the passages of these candidates, whose reading counts as part of the first stage."""

    def idle_s(self) -> float:
        """How long `retrieve` takes on an idle server."""

    def ranker(self, retrieved: Retrieved, spreads: Spreads) -> Ranker: ...

    def field_kinds(self, field: str) -> Set[str] | None:
        """The kinds of value that a field has in documents beyond the candidates. None if that is not known."""

    async def to_read(self, retrieved: Retrieved, scoring: Scoring, budget: Budget) -> tuple[Retrieved, Others]:
        """The other passages or windows of what the strong model has scored, likeliest first."""

    async def to_return(self, retrieved: Retrieved, hits: Readings, target: Target, budget: Budget) -> Others | None:
        """The passages to send beside the hits, most wanted first. None if they did not come in time."""


def arms_of(
    index: Index,
    memory: Memory | None,
    measuring: bool = False,
    scope: str = "",
    repeats: bool = False,
    respelled_query: str | None = None,
) -> dict[ArmName, Arm]:
    if memory is None:
        return index.arms
    arm = MemoryArm(memory, index.store.passing, measuring, scope, repeats, respelled_query)
    return index.arms | {ArmName.MEMORY: arm}


def language_of(index: Index | None) -> str:
    """That which a Rerank's documents are taken to be in."""
    language = index.manifest.lexical.analyser.language if index else "none"
    return "english" if language == "none" else language


def defaults_for(index: Index | None, configured: Options) -> Options:
    """An index of format 1 keeps its order until it is rebuilt."""
    if index and index.manifest.has_format_1_passages:
        return replace(configured, boosts_ids=False, default_scored_passages=1)
    return configured


@dataclass
class SearchSource(RequestSource):
    """The arms of an index."""

    request: Request
    config: Config
    memory: Memory | None
    first_stage: FirstStage
    index: Index
    # Its pipeline's.
    version: object
    rulebook: Rulebook | None

    def __post_init__(self) -> None:
        self.target = resolve(self.request.options, defaults_for(self.index, self.config.options), self.config.plans)
        if self.target.boosts:
            self.target = replace(self.target, boosts=boosts_as_stored(self.target.boosts, self.index.manifest.schema))
        self.fills_context = self.target.max_context_tokens is not None
        if self.fills_context:
            self.target = replace(self.target, candidate_passages=self._candidate_passages())
        self.generation = self.index.generation
        self.expected_boosts = self.target.boosts
        self.expected_fields = self.target.read_fields
        self._key = self.first_stage.cache.key_of(self.version, self.request, self.target)

    async def retrieve(self, claim: Claim, turn: Turn) -> tuple[Retrieved, Target]:
        request = self.request
        target = self.target
        read_count = count_to_read(request, target, self.config)
        search = partial(self._search, turn, read_count)
        searched = await (
            self.first_stage.cache.get(self._key, request, turn.budget, search) if self._key else search()
        )
        if searched.respelled:
            self.request = replace(request, query=searched.query, respelled=searched.respelled)
        found = searched.retrieved
        if ruling := self.rulebook and self.rulebook.ruling(request.query, searched.query):
            found = replace(found, ruling=ruling)
            read_count = None
        if found.reused or ruling:
            found = await self.read(found, range(len(found.candidates))[:read_count], turn)
        if target.boosts_ids:
            found = with_named(found, request.query)
        if read_count is None:
            fetch = self._fetching(turn.budget.arms_by(time.monotonic()))
            found = await with_later(found, self.request, target, self.config, fetch)
        if ruling:
            found = await self.first_stage.with_pinned(found, ruling.pins, self.index.store, request.scoped_where, turn)
        return found, target

    async def read(self, retrieved: Retrieved, positions: Sequence[int], turn: Turn) -> Retrieved:
        candidates = retrieved.candidates
        if isinstance(candidates, Candidates) and candidates.unread(positions):
            await self.first_stage.read(candidates, positions, turn)
            retrieved = replace(retrieved, span=Span(retrieved.span.start, time.monotonic()))
        if self._key:
            self.first_stage.cache.measure_again(self._key)
        return retrieved

    def idle_s(self) -> float:
        return self.first_stage.queue.pace.best_s(time.monotonic())

    def ranker(self, retrieved: Retrieved, spreads: Spreads) -> Ranker:
        return self.target.ranker({name: retrieved.weights[name] for name in retrieved.arms}, spreads)

    def field_kinds(self, field: str) -> Set[str] | None:
        return self.index.store.field_kinds(field, self.request.access.scope)

    async def to_read(self, retrieved: Retrieved, scoring: Scoring, budget: Budget) -> tuple[Retrieved, Others]:
        fetch = self._fetching(budget.scoring_by)
        count = 1 if retrieved.passage_arms else self.target.scored_passages
        return retrieved, await other_passages(retrieved.candidates, retrieved.arms, scoring.best_first, count, fetch)

    async def to_return(self, retrieved: Retrieved, hits: Readings, target: Target, budget: Budget) -> Others | None:
        if target.returned_passages == 1 and not target.neighbours:
            return []
        return await beside(hits, retrieved.arms, target, self._fetching(budget.first_stage_by))

    async def _search(self, turn: Turn, read_count: int | None) -> Searched:
        """Whatever changes its result, but for which passages are read, must be in the cache's key."""
        request = self.request
        target = self.target
        scope = request.access.scope
        if target.respell and self.index.vocabulary:
            vocabulary = self.index.vocabulary.within(scope)
            request = await self.first_stage.respellers.respelled(request, vocabulary, self.memory, turn.budget)
        arms = arms_of(self.index, self.memory, False, scope.id, target.weighs("repeat"), request.respelled_query)
        async with self.first_stage.queue.in_turn(request.sender, turn.budget):
            found = await self.first_stage.retrieve(
                arms, self.index.store, request, target, self.config, turn, read_count
            )
        return Searched(request.query, request.respelled, found)

    def _candidate_passages(self) -> int:
        """Only options that are set limit them, since a context may be best filled from one document."""
        asked = self.request.options
        if asked.returned_passages == 1:
            return 1
        if asked.scored_passages or self.config.scored_passages:
            return max(self.target.scored_passages, self.target.returned_passages)
        return self.target.retrieve_k

    def _fetching(self, until: float) -> Fetch:
        return partial(self.first_stage.passages, self.index.store, self.request, until=until)


@dataclass
class RerankSource(RequestSource):
    """The caller's documents."""

    request: Request
    config: Config
    memory: Memory | None
    first_stage: FirstStage
    cascade: Cascade
    load: Load
    index: Index | None
    rulebook: Rulebook | None

    def __post_init__(self) -> None:
        request = self.request
        count = len(request.documents or ())
        self.target = resolve(request.options, request.defaults(self.config), self.config.plans, count, request.ranked)
        self.fills_context = False
        self.generation = None
        # The configured ones may be meant for the index's documents.
        self.expected_boosts = request.options.boosts
        self.expected_fields = request.options.read_fields

    async def retrieve(self, claim: Claim, turn: Turn) -> tuple[Retrieved, Target]:
        request = self.request
        target = self.target
        start = time.monotonic()
        candidates = await asyncio.to_thread(self._read) if request.size_bytes > LARGE_BYTES else self._read()
        given = Retrieved(candidates, Span(start, time.monotonic()))
        if target.respell:
            vocabulary = GivenVocabulary(candidates, language_of(self.index), request.query)
            request = await self.first_stage.respellers.respelled(request, vocabulary, self.memory, turn.budget)
            self.request = request
        if self.memory and target.remembers and any(one.id for one in candidates):
            scope = request.access.memory_scope
            arm = MemoryArm(self.memory, None, False, scope, target.weighs("repeat"), request.respelled_query)
            given = await self.first_stage.recall(arm, request.typed_query, given, turn)
        if ruling := self.rulebook and self.rulebook.ruling(request.typed_query, request.query):
            if self.index and request.access.scope.id:
                # Otherwise a key could send any id, and see whether a rule names it.
                ruling = await self.first_stage.visible(ruling, self.index.store, request.access.scope.where, turn)
            given = replace(given, ruling=ruling)
        if not target.plan.depth:
            return given, target

        budget = turn.budget
        until = budget.splitting_by(time.monotonic(), self.load.in_flight)
        given = await self.cascade.splitter.before_scoring(given, self._words, target, until)
        if self.config.too_many_documents == "refuse" or not budget.scores or not needs_preorder(given, target):
            return given, target
        share = self.cascade.share_of_time(given.candidates, target.plan, claim, budget)
        if share < _PREORDER_SHARE:
            return given, target
        given = await preordered(given, self._words, target, budget.preordering_s(time.monotonic()))
        # It is now a ranking, so the strong model on its head is worth more than the cheap one on its tail.
        return given, replace(target, ranked=given.preordered and share > 1)

    async def read(self, retrieved: Retrieved, positions: Sequence[int], turn: Turn) -> Retrieved:
        return retrieved

    def idle_s(self) -> float:
        return 0.0

    def ranker(self, retrieved: Retrieved, spreads: Spreads) -> Ranker:
        ranker = self.target.documents_ranker(retrieved.has_given_scores, bool(retrieved.memory), spreads)
        return with_preorder(ranker) if retrieved.preordered else ranker

    def field_kinds(self, field: str) -> Set[str] | None:
        return set() if self.target.retrieve_k else None

    async def to_read(self, retrieved: Retrieved, scoring: Scoring, budget: Budget) -> tuple[Retrieved, Others]:
        until = budget.splitting_by(time.monotonic(), self.load.in_flight)
        splitter = self.cascade.splitter
        retrieved = await splitter.after_scoring(retrieved, scoring.strong, self._words, self.target, until)
        return retrieved, other_windows(retrieved, scoring.best_first)

    async def to_return(self, retrieved: Retrieved, hits: Readings, target: Target, budget: Budget) -> Others | None:
        return []

    @property
    def _words(self) -> str:
        """What to look for, in choosing the documents and the windows that a model reads first."""
        matches = self.request.matches
        return matches.widened if matches else self.request.query

    def _read(self) -> list[Candidate]:
        documents = itertools.islice(self.request.documents or (), self.target.retrieve_k)
        return [Candidate(one.id, one.title, one.text, 0, one.metadata, given_score=one.score) for one in documents]
