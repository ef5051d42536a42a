"""Serves the judged queries with each model in turn, through the real pipeline, one at a time and with no caches."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from rerankd.common.errors import InputError, RerankdError
from rerankd.config.settings import Config
from rerankd.inputs.queries import plain
from rerankd.models.reranker import Reranker
from rerankd.offline.evaluation.answers import Judgments
from rerankd.offline.evaluation.cases import served_ndcg
from rerankd.offline.evaluation.measures import CUTOFF
from rerankd.offline.evaluation.statistics import Gain
from rerankd.offline.fitting.gate import gain_over
from rerankd.offline.fitting.lists import Measured
from rerankd.offline.reports.progress import progress
from rerankd.offline.sweep.sources import CandidateSource, RunSource
from rerankd.pipeline.outcome import Outcome
from rerankd.pipeline.request import Request
from rerankd.pipeline.rerankers import for_index, load_rerankers
from rerankd.pipeline.runtime import Runtime
from rerankd.ranking.reasons import Degradation
from rerankd.ranking.target import Mode, Options

# Giving up depth for time is what is being measured.
_EXPECTED = {Degradation.BUDGET_LIMITED, Degradation.DEADLINE_REACHED}


@dataclass(frozen=True)
class ModelTrial:
    """`model` is None for the first stage, against which each `gain` is measured."""

    model: str | None
    mode: Mode
    engine: str
    ndcg: float
    gain: Gain | None
    cheap_depth: float
    strong_depth: float
    pair_ms: float | None
    p95_ms: float
    warnings: Sequence[str]
    # By query id, why it got no reply.
    unanswered: Mapping[str, str]
    # By the reason, the replies that lacked part of the search or met a failure.
    impaired: Mapping[str, int]


@dataclass(frozen=True)
class ModelComparison:
    trials: Sequence[ModelTrial]
    # Those that every trial answered. No other counts in any trial, so that the trials stay comparable.
    query_count: int


@dataclass(frozen=True)
class _Reply:
    page: Sequence[str]
    cost_ms: float
    cheap_depth: int
    strong_depth: int
    pairs_s: Sequence[float]


@dataclass
class _Served:
    """One model's pass over the queries."""

    model: Reranker | None
    mode: Mode
    replies: dict[str, _Reply] = field(default_factory=dict)
    unanswered: dict[str, str] = field(default_factory=dict)
    impaired: Counter[str] = field(default_factory=Counter)
    warnings: set[str] = field(default_factory=set)


def compare_models(
    config: Config, source: CandidateSource, names: Sequence[str], judgments: Judgments
) -> ModelComparison:
    """Each model runs after the cheap one, and then alone. All are loaded first, so that a wrong name fails early."""
    config = for_index(config, source.index).without("min_relevance", "max_context_tokens")
    cheap, *models = load_rerankers(config, config.cheap_model, *names)
    passes = [_Served(None, Mode.FIRST_STAGE)]
    for model in models:
        modes = [Mode.STRONG_ONLY] if model is cheap else [Mode.CASCADE, Mode.STRONG_ONLY]
        passes += [_Served(model, mode) for mode in modes]
    texts = judgments.texts
    common = list(texts)
    for served in passes:
        asyncio.run(_serve(served, config, cheap, source, texts))
        if not (common := [query_id for query_id in common if query_id in served.replies]):
            [(cause, _)] = Counter(served.unanswered.values()).most_common(1)
            raise InputError(f"no query got a reply from every model, so there is nothing to compare: {cause}")
    baseline = _measured(passes[0], common, judgments)
    return ModelComparison([_trial(one, common, judgments, baseline) for one in passes], len(common))


async def _serve(
    served: _Served, config: Config, cheap: Reranker, source: CandidateSource, texts: Mapping[str, str]
) -> None:
    options = Options(mode=served.mode, top_n=CUTOFF, bypass_cache=True)
    model = served.model
    title = f"{model.name}, {served.mode}".replace("{", "").replace("[", "") if model else "The first stage"
    runtime = Runtime(config, cheap, model or cheap, source.index)
    with closing(runtime), progress(title, len(texts)) as advance:
        await runtime.start()
        for query_id, text in texts.items():
            documents = source.given(query_id) if isinstance(source, RunSource) else None
            try:
                outcome = await runtime.pipeline.run(Request(text, query_id, time.monotonic(), options, documents))
            except RerankdError as error:
                served.unanswered[query_id] = str(error)
            else:
                served.replies[query_id] = _reply(outcome)
                served.impaired.update(str(reason) for reason in outcome.degradations if reason not in _EXPECTED)
                served.warnings.update(outcome.warnings)
            advance(1)


def _reply(outcome: Outcome) -> _Reply:
    scoring = outcome.scoring
    return _Reply(
        page=[outcome.retrieved.candidates[hit].id for hit in outcome.page],
        cost_ms=outcome.span.duration_s * 1000,
        cheap_depth=len(scoring.cheap),
        strong_depth=len(scoring.strong),
        pairs_s=[one.duration_s for one in scoring.strong.values() if one.duration_s],
    )


def _measured(served: _Served, query_ids: Sequence[str], judgments: Judgments) -> Measured:
    ndcg = served_ndcg({name: served.replies[name].page for name in query_ids}, judgments.grades)
    costs_ms = [served.replies[name].cost_ms for name in query_ids]
    wordings = [plain(judgments.texts[name]) or name for name in query_ids]
    return Measured(ndcg, np.array(costs_ms), np.array(wordings))


def _trial(served: _Served, query_ids: Sequence[str], judgments: Judgments, baseline: Measured) -> ModelTrial:
    model = served.model
    measured = _measured(served, query_ids, judgments)
    replies = [served.replies[name] for name in query_ids]
    pairs_s = [pair_s for reply in replies for pair_s in reply.pairs_s]
    return ModelTrial(
        model=model.name if model else None,
        mode=served.mode,
        engine=f"{model.network.info.engine} {model.network.info.precision}" if model else "",
        ndcg=float(measured.quality.mean()),
        gain=gain_over(measured, baseline) if model else None,
        cheap_depth=float(np.median([reply.cheap_depth for reply in replies])),
        strong_depth=float(np.median([reply.strong_depth for reply in replies])),
        pair_ms=float(np.mean(pairs_s)) * 1000 if pairs_s else None,
        p95_ms=float(np.percentile(measured.cost_ms, 95)),
        warnings=sorted(served.warnings),
        unanswered=served.unanswered,
        impaired=dict(served.impaired),
    )
