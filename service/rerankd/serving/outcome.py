"""Everything that happened to one request. The reply, the metrics, the spans and the log are all read from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rerankd.ranking.cut import sigmoid
from rerankd.ranking.fusion import ArmHits, ArmName
from rerankd.ranking.ladder import Plan
from rerankd.ranking.order import Margins, Ranking, Stage
from rerankd.ranking.reasons import Degradation
from rerankd.ranking.target import Target
from rerankd.scoring.cache import Scored
from rerankd.serving.request import Request


class Candidate(NamedTuple):
    id: str
    title: str
    text: str
    passage: int = 0
    metadata: Mapping[str, Any] = {}
    arm_ranks: Mapping[ArmName, int] = {}

    @property
    def scored_text(self) -> str:
        return f"{self.title} {self.text}" if self.title else self.text


class Span(NamedTuple):
    """By time.monotonic."""

    start: float
    end: float

    @property
    def duration_s(self) -> float:
        return self.end - self.start


@dataclass(frozen=True, slots=True)
class Retrieved:
    candidates: list[Candidate]
    span: Span
    # When its first work began, which for a Search may follow a wait for a thread.
    began: float
    arms: Mapping[ArmName, ArmHits]
    failed_arms: tuple[ArmName, ...] = ()


@dataclass(frozen=True, slots=True)
class Scoring:
    """What the cascade did. Results are by candidate, for the pairs that count towards a tier."""

    ranking: Ranking
    target: Plan
    plan: Plan
    rung: int
    cheap: dict[int, Scored]
    strong: dict[int, Scored]
    cheap_span: Span
    strong_span: Span
    # Waiting for a worker to take the first pair.
    wait_s: float
    degradations: set[Degradation]

    @property
    def results(self) -> list[Scored]:
        return [*self.cheap.values(), *self.strong.values()]

    def relevance(self, candidate: int) -> float | None:
        logit = self.ranking.logit(candidate)
        return None if logit is None else sigmoid(logit)

    def truncated(self, candidate: int) -> bool:
        placed_by = {Stage.STRONG: self.strong, Stage.CHEAP: self.cheap}.get(self.ranking.stage(candidate))
        return placed_by[candidate].truncated if placed_by else False


@dataclass(frozen=True, slots=True)
class Outcome:
    request: Request
    target: Target
    budget_s: float
    fingerprint: str
    retrieved: Retrieved
    scoring: Scoring
    # The hits, as positions in `retrieved.candidates`.
    page: list[int]
    margins: Margins
    degradations: list[Degradation]
    span: Span

    @property
    def queue_s(self) -> float:
        return self.retrieved.began - self.request.arrived + self.scoring.wait_s
