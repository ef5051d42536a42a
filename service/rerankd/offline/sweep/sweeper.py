"""One query's record. It holds the reply that the settings would give with time to spare, and every other score."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec

from rerankd.config.settings import Config
from rerankd.models.loading import load_reranker
from rerankd.offline.sweep.sources import CandidateSource, Found
from rerankd.pipeline.outcome import Outcome, Scoring, Span
from rerankd.pipeline.pipeline import fingerprint_of
from rerankd.pipeline.request import Request
from rerankd.pipeline.runtime import worker_count
from rerankd.ranking.cut import cut
from rerankd.ranking.ladder import Plan
from rerankd.ranking.order import rank
from rerankd.ranking.reasons import failure_reasons
from rerankd.ranking.target import Mode, Options, resolve
from rerankd.records.coverage import PRIOR_WEIGHTS, shortlisted
from rerankd.records.record import Record, SweepRecord
from rerankd.scoring.cache import Scored
from rerankd.scoring.pairs import Pairs, Scorer, Texts
from rerankd.scoring.scheduler import Claim, Scheduler
from rerankd.scoring.warm_up import measure_costs
from rerankd.telemetry.recording import candidate_record, record_of

_ROLES = {Mode.CASCADE: ("cheap", "strong"), Mode.CHEAP_ONLY: ("cheap",), Mode.STRONG_ONLY: ("strong",)}


class Sweeper:
    def __init__(self, source: CandidateSource, config: Config, mode: Mode, depth: int, strong_depth: int) -> None:
        engine = (config.engine, config.device, config.precision)
        models = {role: load_reranker(getattr(config, f"{role}_model"), *engine) for role in _ROLES.get(mode, ())}
        self._source, self._calibrations = source, config.calibrations
        self._workers = min((worker_count(config, model) for model in models.values()), default=0)
        self._scorers = {role: Scorer(model, measure_costs(model, self._workers)) for role, model in models.items()}
        self._scheduler = Scheduler(self._workers, times_work=True)
        self.depth, self.strong_depth = depth, min(strong_depth, depth) if "strong" in models else 0
        self.fingerprint = fingerprint_of(source.index, self._scorers)

        target = resolve(Options(retrieve_k=depth, cheap_k=depth, mode=mode), config.options, ())
        self.target = replace(target, plan=Plan(target.plan.cheap_k, min(target.plan.strong_k, self.strong_depth)))
        self._windows = {role: model.encoder.max_tokens for role, model in models.items()}
        if source.index and source.index.manifest.dense:
            self._windows["dense"] = source.index.manifest.dense.max_tokens

    async def record(self, query_id: str, query: str) -> Record:
        request = Request(query, query_id, time.monotonic(), documents=None if self._source.index else ())
        found = await self._source.find(request, self.target)
        passages = [candidate.scored_text for candidate in found.pool]
        texts = Texts(query, passages, max(self._windows.values(), default=0), None)

        start = time.monotonic()
        cheap = await self._score("cheap", texts, range(texts.count))
        between = time.monotonic()
        strong = await self._score("strong", texts, self._shortlisted(found, cheap))
        spans = Span(start, between), Span(between, time.monotonic())

        record = record_of(self._outcome(request, found, cheap, strong, spans))
        served, pool = record.candidates, []
        for position, candidate in enumerate(found.pool):
            ranks = (position + 1, served[position].final_rank) if position < len(served) else (None, None)
            entry = candidate_record(candidate, cheap.get(position), strong.get(position), *ranks)
            pool.append(msgspec.structs.replace(entry, tokens=self._tokens(texts, position, passages[position])))
        extras = pool[len(served) :]
        sweep = SweepRecord(self.depth, self.strong_depth, self._source.digest, self._windows, found.arms, extras)
        return msgspec.structs.replace(record, candidates=pool[: len(served)], sweep=sweep)

    def close(self) -> None:
        self._scheduler.close()

    async def _score(self, role: str, texts: Texts, positions: Sequence[int]) -> dict[int, Scored]:
        if role not in self._scorers:
            return {}
        pairs = Pairs(self._scorers[role], texts, texts.count, time.monotonic())
        return dict(zip(positions, await self._scheduler.score(pairs, positions, Claim(), math.inf), strict=True))

    def _shortlisted(self, found: Found, cheap: Mapping[int, Scored]) -> list[int]:
        weights, chosen = {*PRIOR_WEIGHTS, self.target.prior_weight} if cheap else (), set[int]()
        for order in found.orders:
            logits = [cheap[position].logit if cheap else math.nan for position in order]
            chosen.update(order[place] for place in shortlisted(logits, self.strong_depth, weights))
        return sorted(chosen)

    def _outcome(
        self,
        request: Request,
        found: Found,
        cheap: Mapping[int, Scored],
        strong: Mapping[int, Scored],
        spans: tuple[Span, Span],
    ) -> Outcome:
        target, count = self.target, len(found.retrieved.candidates)
        plan = target.ladder(count)[0]
        cheap = {position: cheap[position] for position in range(plan.cheap_k)}
        ranking = rank(count, [result.logit for result in cheap.values()], target.prior_weight)
        strong = {position: strong[position] for position in ranking.shortlist(plan.strong_k)}
        ranking = ranking.with_strong([result.logit for result in strong.values()])
        reasons = failure_reasons(ranking, Plan(len(cheap), len(strong)))
        scoring = Scoring(
            ranking, plan, plan, 0, cheap, strong, *spans, 0.0, reasons, self._workers, 0, self._calibrations
        )
        page = cut(ranking.order, scoring.relevance, target.min_relevance, target.top_n, plan.depth)
        return Outcome(
            request=request,
            target=target,
            budget_s=target.budget_s,
            fingerprint=self.fingerprint,
            retrieved=found.retrieved,
            scoring=scoring,
            page=page,
            margins=ranking.margins(page, len(strong)),
            degradations=sorted(reasons),
            span=Span(request.arrived, time.monotonic()),
        )

    def _tokens(self, texts: Texts, position: int, passage: str) -> int | None:
        if not self._scorers:
            return None
        encoder = [*self._scorers.values()][-1].model.encoder
        tokens = texts.known(encoder, position)
        return len((encoder.tokenise(passage, len(passage)) if tokens is None or tokens.cut else tokens).ids)
