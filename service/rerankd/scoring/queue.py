"""Decides which pairs run next. It is given the time, and never touches a thread or a tensor."""

import heapq
import itertools
import sys
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Owner = TypeVar("Owner")
Member = TypeVar("Member")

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


class _Turns(Generic[Member]):
    """Start-time fair queuing. A member's turn advances by the work that it starts, and the lowest turn is next.

    The earlier deadline breaks a tie, and then the earlier arrival.
    """

    def __init__(self) -> None:
        self.count = 0
        self._heap: list[tuple[float, float, int, Member]] = []
        self._passed_over: list[tuple[float, float, int, Member]] = []
        self._turn = 0.0
        self._numbers = itertools.count()

    def first(self) -> Member | None:
        return self._heap[0][3] if self._heap else None

    def add(self, member: Member, deadline: float) -> None:
        self.count += 1
        heapq.heappush(self._heap, (self._turn, deadline, next(self._numbers), member))

    def remove(self, member: Member) -> None:
        self.count -= 1
        if member is self.first():
            heapq.heappop(self._heap)
        else:
            self._heap = [entry for entry in self._heap if entry[3] is not member]
            heapq.heapify(self._heap)

    def charge_first(self, work_s: float, heaviness: float = 1.0) -> None:
        turn, deadline, number, member = self._heap[0]
        # Newcomers join at this turn. If it stood still, a stream of them would always be first.
        self._turn = max(turn, self._turn + work_s / self.count)
        heapq.heapreplace(self._heap, (turn + work_s * heaviness, deadline, number, member))

    def pass_over_first(self) -> None:
        """It keeps its turn, and is left out until `restore`."""
        self._passed_over.append(heapq.heappop(self._heap))

    def restore(self) -> None:
        while self._passed_over:
            heapq.heappush(self._heap, self._passed_over.pop())


class FairQueue(Generic[Owner]):
    """Gives each caller a share of worker time, and its jobs equal shares of that, whatever their sizes.

    Callers take turns, and a caller's jobs take turns at its turn. So however many jobs one has waiting, another waits
    for only one run of them. With `fair` off, turns stand still and jobs run first in, first out.
    """

    def __init__(self, fair: bool = True, workers: int = 1) -> None:
        self._fair = fair
        self._workers = workers
        self._callers: _Turns[_Turns[Job[Owner]]] = _Turns()
        self._jobs_by_caller: dict[Hashable, _Turns[Job[Owner]]] = {}

    def add(self, job: Job[Owner]) -> None:
        jobs = self._jobs_by_caller.get(self._caller(job))
        if jobs is None:
            jobs = self._jobs_by_caller[self._caller(job)] = _Turns()
            self._callers.add(jobs, job.deadline)
        jobs.add(job, job.deadline)

    def cancel(self, job: Job[Owner]) -> None:
        """No more of its pairs will start."""
        if not job.closed:
            self._remove(job)

    def take(self, now: float, stretch: float = 1.0) -> list[tuple[Job[Owner], range]]:
        """The next batch or run, as jobs and positions in them. A pair that would end late is not started."""
        batch: list[tuple[Job[Owner], range]] = []
        to_restore = []
        taken: dict[Job[Owner], int] = {}
        tokens, end = 0.0, now
        while jobs := self._callers.first():
            if (job := jobs.first()) is None:
                self._callers.pass_over_first()
                continue
            # Runs get shorter as a job's end or its deadline nears, so that its workers finish together.
            shares = self._callers.count * jobs.count if self._fair else 1
            share_s = max(job.left_s * shares / self._workers, MIN_RUN_S)
            positions, cost_s = job.next_run(min(share_s, (job.deadline - now) / stretch / _RUNS_BEFORE_DEADLINE))
            alone_end = now + (job.batch_s + cost_s) * stretch
            if alone_end > job.deadline:
                self._close(job)
                continue
            tokens_with = tokens + job.tokens[job.started]
            end_with = end + cost_s * stretch if batch else alone_end
            if batch and (
                job.model != batch[0][0].model
                or tokens_with > job.batch_tokens
                or taken.get(job, 0) == job.batch_pairs
                or end_with > min(job.deadline, *(member.deadline for member, _ in batch))
            ):
                jobs.pass_over_first()
                to_restore.append(jobs)
                continue
            if self._fair:
                self._callers.charge_first(cost_s, job.heaviness)
                jobs.charge_first(cost_s)
            batch.append((job, positions))
            tokens, end = tokens_with, end_with
            taken[job] = taken.get(job, 0) + 1
            job.started = positions.stop
            job.running += 1
            if job.started == len(job.costs_s):
                self._close(job)
            if not job.batch_tokens:
                break
        self._callers.restore()
        for jobs in to_restore:
            jobs.restore()
        return batch

    def finish(self, batch: Sequence[tuple[Job[Owner], range]]) -> None:
        for job, _ in batch:
            job.running -= 1
            if job.closed and not job.running:
                job.on_done()

    def _caller(self, job: Job[Owner]) -> Hashable:
        return job.caller if self._fair else None

    def _remove(self, job: Job[Owner]) -> None:
        job.closed = True
        jobs = self._jobs_by_caller[self._caller(job)]
        jobs.remove(job)
        if not jobs.count:
            del self._jobs_by_caller[self._caller(job)]
            self._callers.remove(jobs)

    def _close(self, job: Job[Owner]) -> None:
        self._remove(job)
        if not job.running:
            job.on_done()
