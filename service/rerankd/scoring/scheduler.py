"""The workers that all requests share: one thread for each core, fed by the fair queue."""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from rerankd.common.throttle import Throttle
from rerankd.models.native.runs import NativePairs
from rerankd.scoring.cache import Scored
from rerankd.scoring.cost import new_stretch
from rerankd.scoring.pairs import Pairs, Scorer
from rerankd.scoring.queue import MIN_RUN_S, FairQueue, Job
from rerankd.scoring.stage import Claim, ModelStage, PairsRun
from rerankd.scoring.warm_up import work_clock

log = logging.getLogger(__name__)

# After a chore, busy workers take no other for this long, or for this many times as long as it took.
_CHORE_INTERVAL_S = 0.07
_CHORE_INTERVALS = 3

T = TypeVar("T")
_Batch = Sequence[tuple[Job[ModelStage], range]]


class Scheduler:
    def __init__(self, workers: int, fair: bool = True, times_work: bool = False) -> None:
        """With `times_work`, a pair's duration leaves out any time for which its worker had no core."""
        self.workers = workers
        self._times_work = times_work
        self.stretch = new_stretch()
        # Told of the pairs that a model ran, at the end of their stage. Any that end later are told by their worker.
        self.on_pairs: Callable[[Scorer, PairsRun], None] = lambda scorer, ran: None
        self._queue: FairQueue[ModelStage] = FairQueue(fair, workers)
        self._changed = threading.Condition(threading.Lock())
        self._stopping = self._paused = False
        self._chores = deque[tuple[Callable[[], Any], Future[Any]]]()
        self._running_chores = 0
        self._chore_due = 0.0
        self._throttle = Throttle()
        self._threads = [threading.Thread(target=self._work, name=f"score-{n}", daemon=True) for n in range(workers)]
        for thread in self._threads:
            thread.start()

    async def score(
        self, pairs: Pairs, candidates: Sequence[int], claim: Claim, deadline: float, later_s: float = 0.0
    ) -> list[Scored]:
        """Scores the candidates in order, and returns those before the first one that did not end in time.

        `later_s` is the work that the request plans to bring after this.
        """
        claim.later_s = later_s
        wanted = [candidate for candidate in candidates if pairs.results[candidate] is None]
        if wanted:
            await self._run(pairs, wanted, claim, deadline)
        ended = []
        for candidate in candidates:
            if (result := pairs.results[candidate]) is None:
                break  # past a gap, a score would jump the queue by luck
            ended.append(result)
        return ended

    def when_idle(self, work: Callable[[], T]) -> Future[T]:
        """For short work that no search waits on. Busy workers still take one now and then, so that none starves."""
        future: Future[T] = Future()
        with self._changed:
            if self._stopping:
                future.cancel()
            else:
                self._chores.append((work, future))
                self._changed.notify()
        return future

    def pause(self, paused: bool) -> None:
        """While it is paused, no run of pairs starts."""
        if paused != self._paused:
            with self._changed:
                self._paused = paused
                self._changed.notify(self.workers)

    def close(self) -> None:
        with self._changed:
            self._stopping = True
            for _, future in self._chores:
                future.cancel()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(timeout=5)

    async def _run(self, pairs: Pairs, candidates: list[int], claim: Claim, deadline: float) -> None:
        loop = asyncio.get_running_loop()
        done = asyncio.Event()
        now = time.monotonic()
        stage = ModelStage(pairs, candidates, claim)
        claim.job = job = Job(
            owner=stage,
            model=pairs.scorer,
            costs_s=stage.costs_s,
            tokens=[pairs.tokens[candidate] for candidate in candidates],
            deadline=deadline,
            on_done=lambda: loop.call_soon_threadsafe(done.set),
            batch_tokens=pairs.scorer.model.network.batch_tokens,
            batch_s=pairs.scorer.cost.batch_s,
            batch_pairs=math.ceil(len(candidates) / self.workers),
            caller=claim.caller,
            heaviness=claim.heaviness,
            in_runs=stage.native is not None,
        )
        # The timer does not wait for running pairs, so a wrong prediction costs depth and not time.
        timer = loop.call_later(min(deadline - now, 86_400), done.set)
        runs = min(len(candidates), math.ceil(job.left_s / MIN_RUN_S)) if job.in_runs else len(candidates)
        with self._changed:
            self._queue.add(job)
            self._changed.notify(max(runs, 1))
        try:
            await done.wait()
        finally:
            timer.cancel()
            with self._changed:
                self._queue.cancel(job)
                job.on_done = lambda: None
            claim.job = None
            stage.leave()
            self._collect(stage)

    def _work(self) -> None:
        batch: _Batch = []
        while True:
            with self._changed:
                self._queue.finish(batch)
                batch, chore = [], None
                while not (self._stopping or batch or chore):
                    now = time.monotonic()
                    overdue = self._chores and not self._running_chores and now > self._chore_due
                    if not self._paused and not overdue:
                        batch = self._queue.take(now, self.stretch.value(now))
                    if not self._paused and not batch and self._chores:
                        chore = self._chores.popleft()
                        self._running_chores += 1
                    elif not batch:
                        self._changed.wait()
            if batch:
                self._attempt(batch)
            elif not chore:
                return
            else:
                self._do_chore(*chore)

    def _do_chore(self, work: Callable[[], T], future: Future[T]) -> None:
        began = time.monotonic()
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        now = time.monotonic()
        with self._changed:
            self._running_chores -= 1
            self._chore_due = now + max(_CHORE_INTERVAL_S, _CHORE_INTERVALS * (now - began))

    def _attempt(self, batch: _Batch) -> None:
        stage = batch[0][0].owner
        clock = work_clock(stage.pairs.scorer.model)
        began, work_began = time.monotonic(), clock()
        stretch = self.stretch.value(began)
        for job, _ in batch:
            if job.owner.claim.first_work is None:
                job.owner.claim.first_work = began
        if stage.native:
            self._score_run(*batch[0], stage.native, stretch)
        else:
            self._try_batch([(job.owner, position) for job, (position,) in batch], stretch)
        now = time.monotonic()
        self.stretch.add(now - began, clock() - work_began, now)
        for job, _ in batch:
            if job.owner.left:
                self._collect(job.owner)

    def _score_run(self, job: Job[ModelStage], positions: range, native: NativePairs, stretch: float) -> None:
        position, stop = positions.start, positions.stop
        while (position := native.score(position, stop, job.deadline - time.monotonic(), stretch)) < stop:
            self._try_batch([(job.owner, position)], stretch)
            position += 1

    def _try_batch(self, batch: Sequence[tuple[ModelStage, int]], stretch: float) -> None:
        try:
            self._score_batch(batch, stretch)
        except BaseException:  # a panic in native code is no Exception, and must not cost a worker either
            if len(batch) > 1:
                for member in batch:
                    self._try_batch([member], stretch)
                return
            [(stage, position)] = batch
            stage.fail(position)
            if self._throttle.allows():
                stage.claim.context.copy().run(log.exception, "%s failed on a pair", stage.pairs.scorer.model.name)

    def _score_batch(self, batch: Sequence[tuple[ModelStage, int]], stretch: float) -> None:
        scorer = batch[0][0].pairs.scorer
        clock = work_clock(scorer.model)
        began = time.monotonic()
        inputs = [stage.encode(position) for stage, position in batch]
        run_began = clock()
        logits = scorer.model.score(inputs)
        run_s = max(clock() - run_began - scorer.cost.batch_s, 0.0)
        wall_s = time.monotonic() - began
        tokens = sum(len(encoded.ids) for encoded in inputs)
        for (stage, position), encoded, logit in zip(batch, inputs, logits, strict=True):
            share = len(encoded.ids) / tokens
            stage.record(position, encoded, logit, run_s * share, wall_s * share, stretch)

    def _collect(self, stage: ModelStage) -> None:
        if ran := stage.collect(time.monotonic(), self._times_work):
            self.on_pairs(stage.pairs.scorer, ran)
