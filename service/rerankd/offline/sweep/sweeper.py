"""One query's record. It holds the reply that the settings would give with time to spare, and every other score."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from rerankd.common.errors import UnavailableError
from rerankd.config.settings import Config
from rerankd.index.filters import Ids, Not
from rerankd.index.manifest import digest
from rerankd.index.protocols import Passage
from rerankd.inputs.lines import shown
from rerankd.offline.sweep.sources import CandidateSource, Found
from rerankd.pipeline.drift import without_stale
from rerankd.pipeline.model_text import model_texts
from rerankd.pipeline.outcome import Candidate, Outcome, Retrieved, Scoring, Span
from rerankd.pipeline.passages import best_of, other_passages, with_named
from rerankd.pipeline.pipeline import fingerprint_of
from rerankd.pipeline.request import Request
from rerankd.pipeline.rerankers import for_index, load_rerankers
from rerankd.pipeline.rulebook import synonyms_of
from rerankd.pipeline.runtime import worker_count
from rerankd.pipeline.signals import learned_signals
from rerankd.pipeline.sources import defaults_for, language_of
from rerankd.ranking.cut import cut
from rerankd.ranking.evidence import Floats
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ladder import Plan
from rerankd.ranking.order import Ranking, rank
from rerankd.ranking.ranker import Ranker, Spreads
from rerankd.ranking.reasons import failure_reasons
from rerankd.ranking.target import Mode, Options, Target, resolve
from rerankd.records.coverage import PRIOR_WEIGHTS, candidates_under, default_ranker, shortlisted
from rerankd.records.record import CandidateRecord, Record, SweepRecord
from rerankd.records.replay import evidence_of, logit_of
from rerankd.scoring.cache import Scored
from rerankd.scoring.pairs import Pairs, Scorer, Texts
from rerankd.scoring.scheduler import Scheduler
from rerankd.scoring.stage import Claim
from rerankd.scoring.warm_up import measure_costs
from rerankd.telemetry.recording import at_passage, candidate_record, record_of

_ROLES = {Mode.CASCADE: ("cheap", "strong"), Mode.CHEAP_ONLY: ("cheap",), Mode.STRONG_ONLY: ("strong",)}
# Fitted weights often give the cheap model about this say, and their shortlist has to be scored too.
_FITTED_LOGIT = 0.12


def _positions(found: Found) -> dict[tuple[str, int], int]:
    return {(one.id, one.passage): position for position, one in enumerate(found.pool.candidates)}


class Sweeper:
    def __init__(
        self,
        source: CandidateSource,
        config: Config,
        mode: Mode,
        depth: int,
        strong_depth: int,
        priors: bool = True,
        own_documents: bool = True,
    ) -> None:
        """Without `priors`, the strong model scores only what orders by all the evidence would send to it.

        Without `own_documents`, a document that has its query's id is left out.
        """
        self._own_documents = own_documents
        config = for_index(config, source.index)
        names = {role: getattr(config, f"{role}_model") for role in _ROLES.get(mode, ())}
        models = dict(zip(names, load_rerankers(config, *names.values()), strict=True))
        self.source = source
        self._priors = PRIOR_WEIGHTS if priors else ()
        self.workers = min((worker_count(config, model) for model in models.values()), default=0)
        self.scorers = {role: Scorer(model, measure_costs(model, self.workers)) for role, model in models.items()}
        self._spreads = Spreads(**{role: model.spread for role, model in models.items()})
        self._scheduler = Scheduler(self.workers, times_work=True)
        self.depth = depth
        self.strong_depth = min(strong_depth, depth) if "strong" in models else 0
        self.fingerprint = fingerprint_of(source.index, self.scorers)
        self.config = config = without_stale(config, self.fingerprint)
        asked = Options(retrieve_k=depth, cheap_k=depth, mode=mode)
        self._target = resolve(asked, defaults_for(source.index, config.options), ())
        # A record holds what the boosts added, and not the boosts, so only this shows that they have changed.
        # Without an unset `linear`, the digest is that of the releases that lacked it.
        boosts = [one.model_dump(exclude=None if one.linear else {"linear"}) for one in config.boosts]
        self.digest = digest(source.digest, boosts) if boosts else source.digest
        if config.synonyms:
            self.digest = digest(self.digest, config.synonyms)
        if config.scored_passages or not own_documents:
            self.digest = digest(self.digest, config.scored_passages, own_documents)
        self._windows = {role: model.encoder.max_tokens for role, model in models.items()}
        if source.index and source.index.manifest.dense:
            self._windows["dense"] = source.index.manifest.dense.max_tokens

    @property
    def target(self) -> Target:
        plan = self._target.plan
        return replace(self._target, plan=Plan(plan.cheap_k, min(plan.strong_k, self.strong_depth)))

    @property
    def ranker(self) -> Ranker:
        """The one that orders each record."""
        weights = self.source.weights(self.target)
        if self.source.index:
            return self.target.ranker(weights, self._spreads)
        return self.target.documents_ranker(False, bool(weights), self._spreads)

    async def record(self, query_id: str, query: str) -> Record:
        where = () if self._own_documents or not self.source.index else (Not((Ids((query_id,)),)),)
        documents = None if self.source.index else ()
        synonyms = synonyms_of(self.config.synonyms, language_of(self.source.index))
        request = Request(query, query_id, time.monotonic(), documents=documents, where=where, synonyms=synonyms)
        if self.target.respell:
            request = await self.source.respelled(request, self.target)
            if request.respelling_result == "skipped":
                raise UnavailableError(f"respelling failed on query {shown(query_id)}")
        found = await self.source.find(request, self.target)
        if self.source.index and self.target.boosts_ids:
            found = replace(found, retrieved=with_named(found.retrieved, query), pool=with_named(found.pool, query))
        query = request.query
        first = found.retrieved.ranked(self.ranker, self.target, self._learned(found.retrieved, query))
        passages = model_texts(found.pool.candidates, self.target, request.matches)
        texts = Texts(query, passages, max(self._windows.values(), default=0), None)

        start = time.monotonic()
        cheap = await self._score("cheap", texts, range(texts.count))
        cheap_span = Span(start, time.monotonic())
        draft = self._record(self._outcome(request, found, first, cheap, None, cheap_span), found, cheap, {})
        strong = await self._score("strong", texts, self._shortlisted(draft, found, first))
        best, readings = await self._read_further(request, found, strong)
        strong |= best
        record = self._record(self._outcome(request, found, first, cheap, strong, cheap_span), found, cheap, strong)
        positions = _positions(found)

        def completed(entry: CandidateRecord) -> CandidateRecord:
            position = positions[entry.id, entry.passage]
            pair = at_passage(entry.strong, readings[position][0].passage) if position in readings else entry.strong
            tokens = self._tokens(texts, position, found.pool.candidates[position].scored_text)
            return msgspec.structs.replace(entry, strong=pair, tokens=tokens)

        assert record.sweep
        sweep = msgspec.structs.replace(record.sweep, extras=[*map(completed, record.sweep.extras)])
        return msgspec.structs.replace(record, candidates=[*map(completed, record.candidates)], sweep=sweep)

    def _learned(self, retrieved: Retrieved, query: str) -> dict[str, Floats]:
        """All that exist, since a fit may find a use for one that has no weight yet."""
        return learned_signals(retrieved, query, self.target, lambda name: True)

    async def _read_further(
        self, request: Request, found: Found, strong: Mapping[int, Scored]
    ) -> tuple[dict[int, Scored], dict[int, list[Candidate]]]:
        if (index := self.source.index) is None:
            return {}, {}

        async def fetch(keys: Sequence[tuple[str, int]]) -> list[Passage]:
            return index.store.fetch(keys)

        async def score(passages: Sequence[Candidate]) -> list[Scored]:
            read = model_texts(passages, self.target, request.matches)
            texts = Texts(request.query, read, max(self._windows.values()), None)
            return list((await self._score("strong", texts, range(texts.count))).values())

        candidates = found.pool.candidates
        others = await other_passages(candidates, found.retrieved.arms, strong, self.target.scored_passages, fetch)
        return await best_of(candidates, others, strong, score)

    def close(self) -> None:
        self._scheduler.close()

    async def _score(self, role: str, texts: Texts, positions: Sequence[int]) -> dict[int, Scored]:
        if role not in self.scorers:
            return {}
        pairs = Pairs(self.scorers[role], texts, texts.count, time.monotonic())
        return dict(zip(positions, await self._scheduler.score(pairs, positions, Claim(), math.inf), strict=True))

    def _shortlisted(self, draft: Record, found: Found, first: Ranking) -> list[int]:
        """By replaying the cheap stage as the analysis will."""
        if not self.strong_depth:
            return []
        positions = _positions(found)
        chosen = set()
        for candidates, ranking in ((draft.candidates, first), *self._alternatives(draft, found)):
            logits = [logit_of(one.cheap) for one in candidates] if "cheap" in self.scorers else []
            for number in set(shortlisted(ranking, logits, self.strong_depth)):
                chosen.add(positions[candidates[number].id, candidates[number].passage])
        return sorted(chosen)

    def _alternatives(self, draft: Record, found: Found) -> Iterator[tuple[list[CandidateRecord], Ranking]]:
        for weights in found.fusions:
            candidates = candidates_under(draft, weights, self.depth)
            usual = default_ranker(draft, weights)
            evidence = evidence_of(draft, candidates)
            fitted = replace(usual, cheap=usual.cheap._replace(logit=_FITTED_LOGIT))
            priors = () if weights.get(ArmName.MEMORY) else map(Ranker.prior, self._priors)
            yield from ((candidates, rank(evidence, ranker)) for ranker in (usual, fitted, *priors))

    def _record(
        self, outcome: Outcome, found: Found, cheap: Mapping[int, Scored], strong: Mapping[int, Scored]
    ) -> Record:
        record = record_of(outcome)
        pool = found.pool
        entries = []
        served = outcome.scoring.ranking.evidence
        extra = pool.evidence(self.target.boosts, time.time(), self._learned(pool, outcome.request.query))
        for position, candidate in enumerate(pool.candidates):
            is_served = position < served.count
            entry = candidate_record(
                found.retrieved.candidates[position] if is_served else candidate,
                cheap.get(position),
                strong.get(position),
                (position + 1, record.candidates[position].final_rank) if is_served else (None, None),
                served if is_served else extra,
                position,
            )
            vector = None if pool.vectors is None else pool.vectors[position].tobytes()
            entries.append(msgspec.structs.replace(entry, vector=vector))
        candidates = entries[: served.count]
        extras = entries[served.count :]
        if pool.vectors is not None and served.vectors is None and outcome.scoring.ranking.ranker.uses("agreement"):
            # With no dense arm the reply had no agreement, so only the other fusions may see the vectors.
            candidates = [msgspec.structs.replace(one, vector=None) for one in candidates]
            extras = entries
        sweep = SweepRecord(
            self.depth,
            self.strong_depth,
            self.digest,
            self._windows,
            found.arms,
            extras,
            other_fusions=len({weights.get(ArmName.DENSE) for weights in found.fusions}) > 1,
            reply_reserve_ms=self.config.reply_reserve_ms,
            memory_path=str(self.source.memory.folder.resolve()) if self.source.memory else None,
            centred=True,
        )
        return msgspec.structs.replace(
            record,
            candidates=candidates,
            sweep=sweep,
            scales=dict(pool.scales),
            logit_spreads=self._spreads,
            memory_version=pool.memory and pool.memory.version,
            memory_similarity=pool.memory and pool.memory.similarity,
        )

    def _outcome(
        self,
        request: Request,
        found: Found,
        first: Ranking,
        cheap: Mapping[int, Scored],
        strong: Mapping[int, Scored] | None,
        cheap_span: Span,
    ) -> Outcome:
        """`strong` is None before that model has run."""
        target = self.target
        plan = target.ladder(len(found.retrieved.candidates))[0]
        cheap = {position: cheap[position] for position in first.head(plan.cheap_k)}
        ranking = first.with_cheap([result.logit for result in cheap.values()])
        strong = {} if strong is None else {position: strong[position] for position in ranking.shortlist(plan.strong_k)}
        ranking = ranking.with_strong([result.logit for result in strong.values()])
        reasons = failure_reasons(ranking, Plan(len(cheap), len(strong)))
        scoring = Scoring(
            ranking=ranking,
            target=plan,
            plan=plan,
            degradations=reasons,
            workers=self.workers,
            cheap_span=cheap_span,
            strong_span=Span(cheap_span.end, time.monotonic()),
            cheap=cheap,
            strong=strong,
            calibrations=self.config.calibrations,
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
        if not self.scorers:
            return None
        encoder = [*self.scorers.values()][-1].model.encoder
        tokens = texts.known(encoder, position)
        # A model read the fields too, and they are no part of the passage.
        if tokens is None or tokens.cut or self.target.read_fields:
            tokens = encoder.tokenise(passage, len(passage))
        return len(tokens.ids)
