"""The pairs that a request has given the workers for one model, and what they have made of them so far."""

import math
import threading
from collections.abc import Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rerankd.models.native.runs import RESULT, NativePairs
from rerankd.models.tokens import Encoded
from rerankd.ranking.planner import Seconds
from rerankd.scoring.cache import Scored
from rerankd.scoring.pairs import QUERY, Pairs
from rerankd.scoring.queue import Job
from rerankd.scoring.warm_up import work_clock


@dataclass(slots=True, eq=False)
class Claim:
    """One request's call on the workers, as other requests' planning sees it. Only the scheduler changes it."""

    caller: str = ""
    later_s: float = 0.0  # work planned for a stage that has not begun
    job: "Job[Stage] | None" = None
    first_work: float | None = None  # when a worker first took one of its pairs
    context: Context = field(default_factory=copy_context)  # so that a worker's log line names the request

    @property
    def left_s(self) -> float:
        return self.later_s + (self.job.left_s if self.job else 0.0)


class PairsRun(NamedTuple):
    """Pairs that a model really ran, with an element for each."""

    tokens: NDArray[np.int32]
    truncated: NDArray[np.int32]
    durations_s: Seconds
    predicted_s: Seconds


class Stage:
    """Workers only fill in `results`. Everything else about a pair is done by `collect`, for many at once."""

    def __init__(self, pairs: Pairs, candidates: Sequence[int], claim: Claim, now: float) -> None:
        self.pairs = pairs
        self.claim = claim
        self.candidates = np.array(candidates, np.int64)
        self.costs_s = pairs.costs(now, self.candidates).pairs_s
        self.results = np.zeros(len(candidates), RESULT)
        self.stretches = np.ones(len(candidates))
        # Whether its request has stopped waiting for it.
        self.left = False
        self.native: NativePairs | None = None
        if reranker := pairs.scorer.model.native:
            query = pairs.texts.tokens(reranker.encoder, QUERY)
            self.native = NativePairs(reranker, query, pairs.texts.utf8, self.candidates, self.costs_s, self.results)
        self._collected = np.zeros(len(candidates), np.int32)
        self._collecting = threading.Lock()

    def encode(self, position: int) -> Encoded:
        texts, model = self.pairs.texts, self.pairs.scorer.model
        candidate = self.candidates.item(position)
        query = texts.tokens(model.encoder, QUERY)
        passage = texts.known(model.encoder, candidate)
        if passage is None:
            clock = work_clock(model)
            began = clock()
            passage = texts.tokenise(model.encoder, candidate)
            result = self.results[position]
            result["tokenise_s"], result["passage_tokens"] = clock() - began, len(passage.ids)
        return model.encoder.pair(query, passage)

    def record(self, position: int, encoded: Encoded, logit: float, run_s: float, wall_s: float) -> None:
        result = self.results[position]
        result["logit"], result["tokens"], result["truncated"] = logit, len(encoded.ids), encoded.truncated
        result["run_s"], result["wall_s"] = run_s, wall_s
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
            positions = np.flatnonzero(self.results["ended"] > self._collected)
            self._collected[positions] = True
            return self._collect(positions, now, times_work) if len(positions) else None

    def _collect(self, positions: NDArray[np.intp], now: float, times_work: bool) -> PairsRun | None:
        results, candidates = self.results[positions], self.candidates[positions]
        durations_s = results["tokenise_s"] + results["run_s"] if times_work else results["wall_s"]
        columns = (results["logit"], results["tokens"], results["truncated"] > 0, durations_s)
        self.pairs.record(candidates.tolist(), [*map(Scored, *(column.tolist() for column in columns))])

        cost = self.pairs.scorer.cost
        if (tokenised := results["tokenise_s"] > 0).any():
            size = self.pairs.texts.sizes[candidates] @ tokenised
            cost.saw_tokenising(size, results["passage_tokens"] @ tokenised, results["tokenise_s"].sum(), now)
        if not (ran := results["tokens"] > 0).all():
            results, positions, durations_s = results[ran], positions[ran], durations_s[ran]
        if not len(results):
            return None
        cost.saw_pairs(results["tokens"], results["run_s"], results["wall_s"].sum(), now)
        predicted_s = self.costs_s[positions] * self.stretches[positions]
        return PairsRun(results["tokens"], results["truncated"], durations_s, predicted_s)
