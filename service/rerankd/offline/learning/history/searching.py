"""Asks a history's queries again, through the pipeline that serves, under any config and memory."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from rerankd.common.errors import ExhaustedError, LateError, UnavailableError
from rerankd.config.settings import Config
from rerankd.index.memory.memory import Memory
from rerankd.offline.learning.catalogue import Catalogue
from rerankd.offline.reports.progress import progress
from rerankd.offline.tuning.incumbent import Incumbent
from rerankd.pipeline.candidates import fetch_candidates
from rerankd.pipeline.outcome import Outcome
from rerankd.pipeline.pipeline import Pipeline, fingerprint_of
from rerankd.pipeline.request import GivenDocument, Request
from rerankd.pipeline.rerankers import for_index, load_rerankers
from rerankd.pipeline.runtime import Runtime
from rerankd.ranking.fusion import ArmName, fuse
from rerankd.ranking.ladder import Plan
from rerankd.ranking.ranker import Ranker
from rerankd.ranking.target import Options, resolve

# What a team with its own engine is taken to send: that engine's head, and then what Suggest adds.
ENGINE_DEPTH = 50
SUGGESTED = 10
_TRIAL_QUERIES = 5
_CACHED_SCORES = 100_000
_UNUSED_KEYS = ("experiment_config", "min_relevance", "max_context_tokens", "top_n", "rules", "collections")


class Order(NamedTuple):
    config: Incumbent
    memory: Memory | None = None


class HistorySearcher:
    def __init__(self, settings: Config, catalogue: Catalogue, text_of: Callable[[int], str]) -> None:
        self._catalogue = catalogue
        self._text_of = text_of
        self._index = None if catalogue.corpus else catalogue.index
        settings = for_index(settings, self._index).without(*_UNUSED_KEYS)
        self._settings = settings.changed(score_cache_size=_CACHED_SCORES)
        cheap, strong = load_rerankers(settings, settings.cheap_model, settings.strong_model)
        self._runtime = Runtime(self._settings, cheap, strong, self._index)
        self._runner = asyncio.Runner()
        cascade = self._runtime.pipeline.cascade
        self.spreads = cascade.spreads
        self.fingerprint_parts = fingerprint_of(self._index, {"cheap": cascade.cheap, "strong": cascade.strong}).parts

    def default_ranker(self, incumbent: Incumbent) -> Ranker:
        """With a memory, and the arms that the incumbent uses."""
        config = self._pipeline(Order(incumbent)).config
        if self._index is None:
            return Ranker.remembering_rerank(self.spreads)
        arms = {arm: config.arm_weights[arm] for arm in self._index.arms if arm in (config.arms or ArmName)}
        return Ranker.default(arms | {ArmName.MEMORY: 1.0}, self.spreads)

    def plan(self, order: Order, queries: Sequence[int], budget_ms: float) -> Plan:
        """As deep as a few requests went within the budget."""
        pipeline = self._pipeline(order)
        options = Options(budget_s=budget_ms / 1000, bypass_cache=True)
        # A request that got no reply in time had none for a model either.
        plans = [Plan(0, 0)]
        for query in queries[:_TRIAL_QUERIES]:
            with suppress(ExhaustedError, LateError):
                plans.append(self._run(pipeline, query, options).scoring.reached)
        return Plan(*map(max, zip(*plans, strict=True)))

    def outcomes(self, title: str, order: Order, queries: Sequence[int], plan: Plan) -> Iterator[tuple[int, Outcome]]:
        """Each goes as deep as `plan`, however long that takes. A pair is scored only once."""
        pipeline = self._pipeline(order)
        options = Options(
            cheap_k=plan.cheap_k,
            strong_k=plan.strong_k,
            budget_s=self._settings.max_budget_ms / 1000,
            scored_passages=1,
        )
        with progress(title, len(queries)) as advance:
            for query in queries:
                try:
                    outcome = self._whole(pipeline, query, options)
                except (ExhaustedError, LateError, UnavailableError):
                    outcome = self._whole(pipeline, query, options)
                yield query, outcome
                advance(1)

    def _whole(self, pipeline: Pipeline, query: int, options: Options) -> Outcome:
        outcome = self._run(pipeline, query, options)
        # A page that lacks an arm would count against whichever order was being measured.
        if reasons := outcome.retrieved.degradations:
            raise UnavailableError(f"a search of the history was degraded ({min(reasons)}); learn again")
        if outcome.request.respelling_result == "skipped":
            raise UnavailableError("a query of the history could not be respelled; learn again")
        return outcome

    def close(self) -> None:
        self._runtime.close()
        self._runner.close()

    def _pipeline(self, order: Order) -> Pipeline:
        config = order.config if order.memory else order.config.without_memory()
        keys = {key: getattr(config.config, key) for key in config.keys}
        return replace(self._runtime.pipeline, written=self._settings.changed(**keys), memory=order.memory)

    def _run(self, pipeline: Pipeline, query: int, options: Options) -> Outcome:
        text = self._text_of(query)[: self._settings.max_query_chars]
        suggests = resolve(Options(), pipeline.config.options, ()).remembers
        documents = None if self._index else self._documents(text, pipeline.memory if suggests else None)
        return self._runner.run(pipeline.run(Request(text, "", time.monotonic(), options, documents)))

    def _documents(self, query: str, memory: Memory | None) -> list[GivenDocument]:
        index = self._catalogue.index
        hits = index.arms[ArmName.LEXICAL].search(query, ENGINE_DEPTH, ())
        found = fetch_candidates(index.store, fuse({ArmName.LEXICAL: hits}, {}, ENGINE_DEPTH))
        documents = {one.id: GivenDocument(one.id, one.text, one.title, one.metadata) for one in found}
        for doc_id in memory.suggest(query, "", SUGGESTED) if memory else ():
            if doc_id not in documents and (passages := index.store.passages_of(doc_id)):
                documents[doc_id] = GivenDocument(doc_id, passages[0].text, passages[0].title, passages[0].metadata)
        return list(documents.values())
