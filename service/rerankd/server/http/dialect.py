"""What a rerank route asks of the pipeline, and what it is told, whichever service's shapes it uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from grpc import StatusCode

from rerankd.config.settings import Config
from rerankd.pipeline.outcome import Outcome
from rerankd.pipeline.pipeline import Pipeline
from rerankd.ranking.ranker import Stage
from rerankd.ranking.target import Mode, Options
from rerankd.server.http.body import Body
from rerankd.server.http.scores import scores


@dataclass(frozen=True)
class Question:
    query: str
    texts: Sequence[str]
    top_n: int | None = None
    raw_scores: bool = False
    # To send back with each result, if the caller asked for that.
    echoes: Sequence[Any] | None = None
    warnings: Sequence[str] = ()

    def options(self, config: Config, budget_s: float | None) -> Options:
        """The best document may be anywhere, so the first model aims at them all, whatever depths are configured."""
        count = len(self.texts)
        return Options(
            cheap_k=count,
            strong_k=count if config.mode is Mode.STRONG_ONLY else None,
            top_n=count if self.top_n is None else self.top_n,
            budget_s=budget_s,
            prior_weight=0,  # callers sort by the logit's score, and their documents have no ids to remember
        )


@dataclass(frozen=True)
class Answer:
    request_id: str
    # Each is a document's index and its score, best first.
    results: list[tuple[int, float]]
    models: list[str]
    warnings: list[str]


class Dialect(Protocol):
    invalid_status: int

    def read(self, body: Body, pipeline: Pipeline) -> Question: ...
    def write(self, job: Question, answer: Answer) -> object: ...
    def error(self, code: StatusCode, message: str, request_id: str) -> object: ...


def answer_of(job: Question, outcome: Outcome, pipeline: Pipeline) -> Answer:
    ranking, cascade = outcome.scoring.ranking, pipeline.cascade
    tiers = ((cascade.cheap, ranking.cheap), (cascade.strong, ranking.strong))
    return Answer(
        request_id=outcome.request.request_id,
        results=list(zip(outcome.page, scores(ranking, outcome.page, job.raw_scores), strict=True)),
        models=[scorer.model.name for scorer, tier in tiers if tier.logits],
        warnings=[*_warnings(outcome), *job.warnings],
    )


def _warnings(outcome: Outcome) -> list[str]:
    scoring, warnings = outcome.scoring, [f"degraded: {reason}" for reason in outcome.degradations]
    stages = {hit: scoring.ranking.stage(hit) for hit in scoring.ranking.order}
    # Said even if none of them is returned, since one of them may be the best.
    if unscored := list(stages.values()).count(Stage.FIRST_STAGE):
        advice = "; send fewer or raise X-Rerankd-Budget-Ms" if scoring.plan != scoring.target else ""
        warnings.append(
            f"{unscored} of {len(stages)} documents were not scored and keep the order given, "
            f"with scores that say nothing of relevance{advice}"
        )
    cheap = sum(stages[hit] is Stage.CHEAP for hit in outcome.page)
    if cheap and scoring.ranking.strong.logits:
        warnings.append(f"{cheap} results were scored only by the cheap model and are scaled to lie beneath the others")
    if truncated := sum(map(scoring.truncated, stages)):
        warnings.append(f"{truncated} documents were scored on their beginning alone, to fit the model's window")
    return warnings
