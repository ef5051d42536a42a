"""Waits for one request's arms, and notes each one that it has to do without."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from rerankd.common.errors import InputError, UnavailableError
from rerankd.index.protocols import PartialHits
from rerankd.index.query_vectors import QueryVectors
from rerankd.pipeline.pace import Lateness, Turn
from rerankd.pipeline.parts import FirstStagePart, any_ended
from rerankd.ranking.fusion import ArmHits, ArmName
from rerankd.ranking.reasons import Degradation

T = TypeVar("T")


class ArmCalls:
    def __init__(self, arms: Mapping[ArmName, FirstStagePart], store: FirstStagePart, turn: Turn) -> None:
        self.degradations = set[Degradation]()
        self._arms = arms
        self._store = store
        self._turn = turn

    async def gather(
        self,
        names: Sequence[ArmName],
        search: Callable[[ArmName], ArmHits],
        fuse: Callable[[Mapping[ArmName, ArmHits]], T],
    ) -> T:
        """Fuses the arms that answer in their share of the time or, failing that, the first to answer at all.

        `fuse` counts as the store's work. The memory alone is no answer, unless nothing else was asked.
        """
        turn = self._turn
        budget = turn.budget
        arms_by = budget.arms_by(time.monotonic())
        needed = [name for name in names if name is not ArmName.MEMORY] or names
        vectors = QueryVectors()
        futures = {
            name: self._arms[name].start(partial(search, name), budget.first_stage_by, vectors) for name in names
        }

        def fuse_all() -> T:
            return fuse({name: future.result() for name, future in futures.items() if _has_answered(future)})

        fusing = self._store.after(futures.values(), fuse_all, budget.reading_by)
        try:
            await any_ended([fusing], arms_by)
            all_ended = not fusing.cancel()
            while not any(_has_answered(futures[name]) for name in needed):
                late = [future for future in futures.values() if not future.done()]
                if not (late and await any_ended(late, budget.first_stage_by)):
                    break
            hits = self._answers(futures, needed)
            if not all_ended:
                fusing = self._store.start(partial(fuse, hits), budget.reading_by)
            return await self._store.required(fusing, turn)
        finally:
            fusing.cancel()
            for future in futures.values():
                future.cancel()
            # Their callbacks refer to this, and the cycle would keep the index open until a garbage collection.
            futures.clear()

    async def optional(self, name: ArmName, work: Callable[[], T]) -> T | None:
        """What `work` gives on an arm's threads, or None if it fails or is late."""
        budget = self._turn.budget
        until = budget.signal_by(time.monotonic())
        running = self._arms[name].start(work, budget.first_stage_by)
        try:
            if await any_ended([running], until):
                return running.result()
            self._note_late(name)
        except Exception as error:
            self._arms[name].log_failure(error)
            self._note_failed(name)
        finally:
            running.cancel()
        return None

    def _answers(self, futures: Mapping[ArmName, Future[ArmHits]], needed: Sequence[ArmName]) -> dict[ArmName, ArmHits]:
        """Of the arms that have answered by now. It fails unless one of them is `needed`."""
        hits = {}
        waited_for = []
        for name, future in futures.items():
            is_done = future.done()
            error = future.exception() if is_done else None
            if isinstance(error, InputError):
                raise error
            # A back end's call ends in an error at the deadline.
            if not is_done or (isinstance(error, UnavailableError) and self._turn.budget.passed(time.monotonic())):
                waited_for.append(name)
                self._note_late(name)
            elif error:
                self._arms[name].log_failure(error)
                self._note_failed(name)
            else:
                hits[name] = future.result()
                if isinstance(hits[name], PartialHits):
                    self._note_failed(name)
        if hits.keys().isdisjoint(needed):
            for name in needed:
                if name in waited_for:
                    raise self._arms[name].too_late(self._turn)
            raise UnavailableError(f"the {' and '.join(needed)} arm failed; the server's log has the cause")
        return hits

    def _note_late(self, name: ArmName) -> None:
        lateness = self._arms[name].watch.lateness(self._turn, time.monotonic())
        if lateness is Lateness.STUCK:
            self._note_failed(name)
        else:
            cause = Degradation.LOAD_SHED if lateness is Lateness.LOAD else Degradation.BUDGET_LIMITED
            self.degradations |= {Degradation(f"{name}-arm-late"), cause}

    def _note_failed(self, name: ArmName) -> None:
        self.degradations.add(Degradation(f"{name}-arm-failed"))


def _has_answered(future: Future[ArmHits]) -> bool:
    return future.done() and not future.cancelled() and not future.exception()
