"""The request path, from a request to its outcome."""

import asyncio
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from rerankd.common.errors import NotConfiguredError, RerankdError
from rerankd.common.throttle import Throttle
from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.memory.memory import Memory
from rerankd.index.synonyms import Synonyms
from rerankd.pipeline.budget import Budget, explaining_by
from rerankd.pipeline.cascade import Admitted, Cascade
from rerankd.pipeline.cutting import cut_page, with_time_to_cut
from rerankd.pipeline.drift import without_stale
from rerankd.pipeline.fields import Unusable, unusable, uses_of
from rerankd.pipeline.first_stage import FirstStage
from rerankd.pipeline.load import Load
from rerankd.pipeline.outcome import Outcome, Retrieved, Scoring, Span
from rerankd.pipeline.pace import Turn
from rerankd.pipeline.pages import FirstPages, Paging, no_pages
from rerankd.pipeline.request import Request, check
from rerankd.pipeline.rerankers import unread
from rerankd.pipeline.rulebook import Rulebook, rulebook_of, synonyms_of
from rerankd.pipeline.signals import learned_signals
from rerankd.pipeline.sources import RequestSource, RerankSource, SearchSource, language_of
from rerankd.pipeline.why.asking import undetermined, why_in_rerank, why_in_search
from rerankd.pipeline.why.unfiltered import explained_by, without_ids
from rerankd.ranking.experiment import Experiment, Variant
from rerankd.ranking.order import Ranking
from rerankd.ranking.ranker import Ranker
from rerankd.ranking.reasons import Degradation
from rerankd.ranking.target import Target
from rerankd.records.fingerprint import Drift, Fingerprint
from rerankd.scoring.pairs import Scorer

# Reading more fields of metadata than this, or a larger request's lists, would hold up the event loop.
_MAX_INLINE_BOOSTS = 500
_MAX_INLINE_BYTES = 32_768
_UNREAD = Throttle(600)
_NOT_RESPELLED = "the query's spelling could not be checked in time, so it was used as typed"

log = logging.getLogger(__name__)


def fingerprint_of(index: Index | None, scorers: Mapping[str, Scorer]) -> Fingerprint:
    models = {f"{role}_model": scorer.model.identity for role, scorer in scorers.items()}
    return Fingerprint({**(index.fingerprint_parts() if index else {}), **models})


@dataclass(frozen=True)
class Pipeline:
    # As the operator wrote it. Requests go by `config`.
    written: Config
    index: Index | None
    first_stage: FirstStage
    cascade: Cascade
    load: Load
    memory: Memory | None = None
    experiment: Experiment | None = None
    # During an experiment, the control holds the candidate.
    candidate: "Pipeline | None" = None
    first_pages: FirstPages = field(default_factory=no_pages)
    # What its cached first stages go by. Even a copy gets a new one.
    version: object = field(default_factory=object, init=False)

    @cached_property
    def config(self) -> Config:
        return without_stale(self.written, self.fingerprint)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint_of(self.index, {"cheap": self.cascade.cheap, "strong": self.cascade.strong})

    @cached_property
    def config_digest(self) -> str:
        """Of the config as it was written, since a new generation can set some of it aside."""
        return self.written.digest(*(model.weights_digest for model in self.cascade.models))

    @cached_property
    def drift(self) -> list[Drift]:
        return self.fingerprint.drift_from(self.written.tuned_fingerprint)

    @cached_property
    def synonyms(self) -> Synonyms | None:
        return synonyms_of(self.written.synonyms, language_of(self.index))

    @cached_property
    def rulebook(self) -> Rulebook | None:
        return rulebook_of(self.written.rules, language_of(self.index))

    @property
    def variant(self) -> Variant | None:
        if self.experiment is None:
            return None
        return Variant.CONTROL if self.candidate else Variant.CANDIDATE

    def serving(self, session_id: str, request_id: str) -> "Pipeline":
        """The pipeline that should run this request."""
        if self.experiment and self.candidate:
            variant = self.experiment.variant(session_id or request_id)
            return self.candidate if variant is Variant.CANDIDATE else self
        return self

    async def run(self, request: Request) -> Outcome:
        config = self.config
        cascade = self.cascade
        check(request, config)
        source = self._source(request)
        asked = Budget.of(request.arrived, source.target.budget_s, request.timeout_s)

        await self.load.wait(request, asked, config)
        with self.load.admit(request, asked, config) as (claim, budget):
            # The respelled query, and the candidates: the fused arms, or the caller's documents.
            turn = Turn(budget, self.load.contended(claim))
            retrieved, target = await source.retrieve(claim, turn)
            request = source.request

            # Their order by all the evidence but the models'.
            ranking = await _ranked(request, retrieved, source.ranker(retrieved, cascade.spreads), target)
            unused = Unusable()
            if uses := list(uses_of(request, source.expected_boosts, source.expected_fields, ranking)):
                unused = await unusable(iter(uses), retrieved.candidates, source.field_kinds, budget)

            # The plan, the cheap model and the strong one. A later page goes as deep as the first one did.
            paging = None
            if target.plan.depth or request.options.offset:
                paging = Paging(self.first_pages, request, retrieved, target)
                target = paging.limited(target)
                budget = with_time_to_cut(budget, retrieved, ranking, target, cascade.strong)
                admitted = Admitted(request, target, claim, budget, config)
                retrieved, scoring = await self._scored(admitted, source, retrieved, ranking)
                scoring = paging.scored(scoring)
            else:
                retrieved = await source.read(retrieved, ranking.head(target.top_n), turn)
                scoring = Scoring.unscored(ranking, cascade.workers)

            # The pins and the hides.
            if retrieved.ruling:
                scoring = replace(scoring, ranking=scoring.ranking.with_rules(retrieved.ids, retrieved.ruling))

            # The cut.
            page = await cut_page(source, retrieved, scoring, request.options, cascade.strong, budget)

        reasons = retrieved.degradations | scoring.degradations | page.degradations
        outcome = Outcome(
            request=request,
            target=target,
            budget_s=budget.total_s,
            fingerprint=self.fingerprint,
            retrieved=retrieved,
            scoring=scoring,
            page=page.hits,
            margins=scoring.ranking.margins(page.hits, len(scoring.strong)),
            degradations=[reason for reason in Degradation if reason in reasons],
            span=Span(request.arrived, time.monotonic()),
            generation=source.generation,
            config_digest=self.config_digest,
            unknown_filter_fields=unused.unknown_fields,
            other_passages=page.other_passages,
            context=page.context,
            warnings=[
                *self._unread(request, retrieved, scoring),
                *([_NOT_RESPELLED] if request.respelled and request.respelled.skipped else []),
                *retrieved.warnings,
                *unused.warnings,
                *page.warnings,
                *(paging.warnings(retrieved, scoring) if paging else []),
            ],
            collection=request.collection or config.default_collection,
            experiment=self.experiment,
            variant=self.variant,
        )
        if request.options.why:
            outcome = await self._with_why(outcome, request.options.why)
        if request.options.explain and outcome.page and (whole := without_ids(request)):
            outcome = explained_by(outcome, await self._run_after(whole))
        return outcome

    async def _with_why(self, outcome: Outcome, doc_id: str) -> Outcome:
        request = outcome.request
        if self.index and request.method == "search":
            find = partial(why_in_search, outcome, doc_id, self.index, self.config)
        else:
            find = partial(why_in_rerank, outcome, doc_id)
        why = await self.first_stage.why(find, explaining_by(request.arrived, request.timeout_s, time.monotonic()))
        return replace(outcome, why=why or undetermined(doc_id))

    async def _run_after(self, request: Request) -> Outcome | None:
        """With a budget of its own, in what is left of the caller's deadline. None if it is refused."""
        now = time.monotonic()
        timeout_s = None if request.timeout_s is None else request.arrived + request.timeout_s - now
        if timeout_s is not None and timeout_s <= 0:
            return None
        try:
            return await self.run(replace(request, arrived=now, timeout_s=timeout_s, backlog_s=0.0))
        except RerankdError:
            return None

    async def _scored(
        self, admitted: Admitted, source: RequestSource, retrieved: Retrieved, ranking: Ranking
    ) -> tuple[Retrieved, Scoring]:
        scoring = await self.cascade.run(admitted, retrieved.candidates, ranking, source.idle_s())
        if Degradation.LOAD_SHED in scoring.degradations:
            return retrieved, scoring
        # The strong model again, on other passages, in the time that is left.
        retrieved, others = await source.to_read(retrieved, scoring, admitted.budget)
        return retrieved, await self.cascade.read_further(admitted, retrieved.candidates, others, scoring)

    def _source(self, request: Request) -> RequestSource:
        if self.synonyms:
            request = replace(request, synonyms=self.synonyms)
        if request.method == "rerank":
            # A visitor's documents are not those that the rules name.
            rulebook = None if request.access.visiting else self.rulebook
            return RerankSource(
                request, self.config, self.memory, self.first_stage, self.cascade, self.load, self.index, rulebook
            )
        if self.index is None:
            raise NotConfiguredError("this server has no index, so it offers Rerank alone; start it with --index")
        return SearchSource(
            request, self.config, self.memory, self.first_stage, self.index, self.version, self.rulebook
        )

    def _unread(self, request: Request, retrieved: Retrieved, scoring: Scoring) -> list[str]:
        if not (scoring.cheap or scoring.strong):
            return []
        used = (model for model, tier in zip(self.cascade.models, (scoring.cheap, scoring.strong), strict=True) if tier)
        warnings = unread(used, [request.query, *(one.text for one in retrieved.candidates[:1])])
        if warnings and _UNREAD.allows():
            log.warning("%s", ". ".join(warnings))
        return warnings


async def _ranked(request: Request, retrieved: Retrieved, ranker: Ranker, target: Target) -> Ranking:
    def ranked() -> Ranking:
        return retrieved.ranked(ranker, target, learned_signals(retrieved, request.query, target, ranker.uses))

    fields = len(target.boosts) + len(target.fields)
    many_fields = (fields + ranker.uses("spelling")) * len(retrieved.candidates) > _MAX_INLINE_BOOSTS
    long_fields = fields * request.size_bytes > _MAX_INLINE_BYTES
    return await asyncio.to_thread(ranked) if many_fields or long_fields else ranked()
