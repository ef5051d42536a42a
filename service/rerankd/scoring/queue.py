"""Decides which pairs run next. It is given the time, and never touches a thread or a tensor."""

import heapq
import itertools
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Owner = TypeVar("Owner")

# A worker takes the interpreter's lock between runs, so they must not be short. Other jobs wait, so not long either.
MIN_RUN_S = 0.001
MAX_RUN_S = 0.016
_RUNS_BEFORE_DEADLINE = 8


@dataclass(eq=False, slots=True)
class Job(Generic[Owner]):
    """One stage of one request: pairs to run in order, with the predicted work and tokens of each."""

    owner: Owner
    model: Hashable
    costs_s: Sequence[float]
    tokens: Sequence[float]
    deadline: float
    on_done: Callable[[], object]
    # The most tokens in one batch of this model's pairs; 0 runs them one by one.
    batch_tokens: int = 0
    # What a batch costs besides its pairs.
    batch_s: float = 0.0
    # The most of this job's pairs in one batch, so that the other workers have their share.
    batch_pairs: int = sys.maxsize
    caller: Hashable = None
    # How many times smaller its caller's share is than usual.
    heaviness: float = 1.0
    # Whether a worker can take several of its pairs, and run them one after another.
    in_runs: bool = False
    started: int = 0
    running: int = 0
    closed: bool = False
    # The work before each pair, and lastly of them all.
    before_s: list[float] = field(init=False)

    def __post_init__(self) -> None:
        self.before_s = [0.0, *itertools.accumulate(self.costs_s)]

    @property
    def left_s(self) -> float:
        return self.before_s[-1] - self.before_s[self.started]

    def next_run(self, most_s: float) -> tuple[range, float]:
        """The positions of the next pair and of any more that fit in `most_s`, and their work."""
        start, stop = self.started, self.started + 1
        if not self.in_runs:
            return range(start, stop), self.costs_s[start]
        stop = max(stop, bisect_right(self.before_s, self.before_s[start] + min(most_s, MAX_RUN_S)) - 1)
        return range(start, stop), self.before_s[stop] - self.before_s[start]


class FairQueue(Generic[Owner]):
    """Gives each caller a share of worker time, and its jobs equal shares of that, whatever their sizes.

    A job's turn advances by the work that it starts, times its heaviness and the number of jobs that its caller has
    waiting. The lowest turn runs next, and the earlier deadline breaks a tie. With `fair` off, turns stand still and
    jobs run first in, first out.
    """

    def __init__(self, fair: bool = True, workers: int = 1) -> None:
        self._fair = fair
        self._workers = workers
        self._heap: list[tuple[float, float, int, Job[Owner]]] = []
        self._turn = 0.0
        self._numbers = itertools.count()
        self._waiting = Counter[Hashable]()

    def add(self, job: Job[Owner]) -> None:
        self._waiting[job.caller] += 1
        # Or a caller could get a run ahead of the others with every request.
        turn = self._turn + job.next_run(MAX_RUN_S)[1] * (self._rivals(job) - 1) * self._fair
        heapq.heappush(self._heap, (turn, job.deadline, next(self._numbers), job))

    def cancel(self, job: Job[Owner]) -> None:
        """No more of its pairs will start."""
        if not job.closed:
            self._leave(job)
            self._heap = [entry for entry in self._heap if entry[3] is not job]
            heapq.heapify(self._heap)

    def take(self, now: float, stretch: float = 1.0) -> list[tuple[Job[Owner], range]]:
        """The next batch or run, as jobs and positions in them. A pair that would end late is not started."""
        batch: list[tuple[Job[Owner], range]] = []
        others = []
        taken: dict[Job[Owner], int] = {}
        tokens, end = 0.0, now
        while self._heap:
            turn, deadline, number, job = entry = heapq.heappop(self._heap)
            # Runs get shorter as a job's end or its deadline nears, so that its workers finish together.
            share_s = job.left_s * (1 + len(self._heap) * self._fair) / self._workers
            most_s = min(max(share_s, MIN_RUN_S), (deadline - now) / stretch / _RUNS_BEFORE_DEADLINE)
            positions, cost_s = job.next_run(most_s)
            alone_end = now + (job.batch_s + cost_s) * stretch
            if alone_end > deadline:
                self._close(job)
                continue
            tokens_with = tokens + job.tokens[job.started]
            end_with = end + cost_s * stretch if batch else alone_end
            if batch and (
                job.model != batch[0][0].model
                or tokens_with > job.batch_tokens
                or taken.get(job, 0) == job.batch_pairs
                or end_with > min(deadline, *(member.deadline for member, _ in batch))
            ):
                others.append(entry)
                continue
            # Newcomers join at this turn. If it stood still, a stream of them would always be first.
            self._turn = max(turn, self._turn + cost_s * self._fair / self._shares())
            batch.append((job, positions))
            tokens, end = tokens_with, end_with
            taken[job] = taken.get(job, 0) + 1
            job.started = positions.stop
            job.running += 1
            if job.started == len(job.costs_s):
                self._close(job)
            else:
                heapq.heappush(self._heap, (turn + cost_s * self._rivals(job) * self._fair, deadline, number, job))
            if not job.batch_tokens:
                break
        for entry in others:
            heapq.heappush(self._heap, entry)
        return batch

    def finish(self, batch: Sequence[tuple[Job[Owner], range]]) -> None:
        for job, _ in batch:
            job.running -= 1
            if job.closed and not job.running:
                job.on_done()

    def _rivals(self, job: Job[Owner]) -> float:
        """How many times smaller its share is than a usual caller's. A caller that is alone has none to keep to."""
        return self._waiting[job.caller] * job.heaviness if len(self._waiting) > 1 else 1

    def _shares(self) -> int:
        return len(self._waiting) if len(self._waiting) > 1 else self._waiting.total()

    def _leave(self, job: Job[Owner]) -> None:
        job.closed = True
        self._waiting[job.caller] -= 1
        if not self._waiting[job.caller]:
            del self._waiting[job.caller]

    def _close(self, job: Job[Owner]) -> None:
        self._leave(job)
        if not job.running:
            job.on_done()
