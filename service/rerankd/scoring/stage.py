"""The pairs that a request has given the workers for one model, and what they have made of them so far."""

import math
import operator
import threading
from collections.abc import Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from rerankd.models.native.runs import RESULT, NativePairs
from rerankd.models.tokens import Encoded
from rerankd.scoring.cache import Scored
from rerankd.scoring.pairs import QUERY, Pairs
from rerankd.scoring.queue import Job
from rerankd.scoring.warm_up import work_clock


@dataclass(slots=True, eq=False)
class Claim:
    """One request's call on the workers, as other requests' planning sees it. Only the scheduler changes it."""

    caller: str = ""
    # How many times smaller its share is than usual, because its caller has lately had much of the workers.
    heaviness: float = 1.0
    later_s: float = 0.0  # work planned for a stage that has not begun
    job: "Job[ModelStage] | None" = None
    first_work: float | None = None  # when a worker first took one of its pairs
    context: Context = field(default_factory=copy_context)  # so that a worker's log line names the request

    @property
    def left_s(self) -> float:
        return self.later_s + (self.job.left_s if self.job else 0.0)


class PairsRun(NamedTuple):
    """Pairs that a model really ran, with an element for each."""

    tokens: Sequence[int]
    truncated: Sequence[int]
    durations_s: Sequence[float]
    predicted_s: Sequence[float]


class ModelStage:
    """Workers only fill in `results`. Everything else about a pair is done by `collect`, for many at once."""

    def __init__(self, pairs: Pairs, candidates: Sequence[int], claim: Claim) -> None:
        self.pairs = pairs
        self.claim = claim
        self.candidates = candidates
        self.costs_s = [pairs.costs_s[candidate] for candidate in candidates]
        self.results = np.zeros(len(candidates), RESULT)
        # Whether its request has stopped waiting for it.
        self.left = False
        self.native: NativePairs | None = None
        if reranker := pairs.scorer.model.native:
            query = pairs.texts.tokens(reranker.encoder, QUERY)
            self.native = NativePairs(reranker, query, pairs.texts.utf8, self.candidates, self.costs_s, self.results)
        self._uncollected: Sequence[int] = range(len(candidates))
        self._collecting = threading.Lock()

    def encode(self, position: int) -> Encoded:
        texts, model = self.pairs.texts, self.pairs.scorer.model
        candidate = self.candidates[position]
        query = texts.tokens(model.encoder, QUERY)
        passage = texts.known(model.encoder, candidate)
        if passage is None:
            clock = work_clock(model)
            began = clock()
            passage = texts.tokenise(model.encoder, candidate)
            result = self.results[position]
            result["tokenise_s"], result["passage_tokens"] = clock() - began, len(passage.ids)
        return model.encoder.pair(query, passage)

    def record(
        self, position: int, encoded: Encoded, logit: float, run_s: float, wall_s: float, stretch: float
    ) -> None:
        result = self.results[position]
        result["logit"], result["tokens"], result["truncated"] = logit, len(encoded.ids), encoded.truncated
        result["run_s"], result["wall_s"], result["predicted_s"] = run_s, wall_s, self.costs_s[position] * stretch
        result["ended"] = True

    def fail(self, position: int) -> None:
        result = self.results[position]
        result["logit"], result["tokens"], result["truncated"], result["tokenise_s"] = math.nan, 0, False, 0.0
        result["ended"] = True

    def leave(self) -> None:
        self.left = True
        if self.native:
            self.native.cancel()

    def collect(self, now: float, times_work: bool) -> PairsRun | None:
        """Gives the results that are new to the request, the cache and the cost model, and returns those that ran."""
        with self._collecting:
            # A worker sets `ended` last, so it is read first.
            ended = self.native.ended() if self.native else self.results["ended"].tolist()
            positions = [position for position in self._uncollected if ended[position]]
            self._uncollected = [position for position in self._uncollected if not ended[position]]
            return self._collect(positions, now, times_work) if positions else None

    def _collect(self, positions: Sequence[int], now: float, times_work: bool) -> PairsRun | None:
        rows = self.results.tolist()
        columns = zip(*[rows[position] for position in positions], strict=True)
        logits, tokenise_s, runs_s, walls_s, predicted_s, passage_tokens, truncated, tokens, _ = columns
        durations_s = [*map(operator.add, tokenise_s, runs_s)] if times_work else walls_s
        candidates = [self.candidates[position] for position in positions]
        self.pairs.record(candidates, map(Scored, logits, tokens, map(bool, truncated), durations_s))

        cost = self.pairs.scorer.cost
        if any(tokenise_s):
            size = sum(map(self.pairs.texts.sizes.item, compress(candidates, tokenise_s)))
            cost.saw_tokenising(size, sum(compress(passage_tokens, tokenise_s)), sum(tokenise_s), now)
        # A pair that failed has no tokens.
        ran = PairsRun(*([*compress(column, tokens)] for column in (tokens, truncated, durations_s, predicted_s)))
        if not ran.tokens:
            return None
        cost.saw_pairs(ran.tokens, [*compress(runs_s, tokens)], sum(walls_s), now)
        return ran
