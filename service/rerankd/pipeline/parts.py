"""The threads of an arm or of the passage store, and how work passes from one to the next."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import Any, TypeVar

from rerankd.common.errors import LateError, OverloadedError, Refusal, RerankdError, UnavailableError
from rerankd.common.throttle import Throttle
from rerankd.config.settings import Config
from rerankd.index.protocols import DEADLINE
from rerankd.index.query_vectors import QUERY_VECTORS, QueryVectors
from rerankd.pipeline.budget import wait_s
from rerankd.pipeline.pace import Lateness, Stopwatch, Turn

log = logging.getLogger(__name__)

T = TypeVar("T")


class FirstStagePart:
    """An arm or the store. Each has threads of its own, so one that hangs cannot hold up the others."""

    def __init__(self, name: str, backend: str | None, config: Config, threads: int) -> None:
        """`threads` is for work done in this process. A thread that calls a back end mostly waits, so more are kept."""
        self._role = name
        self.name = f"{name}, on {backend}," if backend else name
        self.watch = Stopwatch(remote=bool(backend))
        self._throttle = Throttle()
        self.pool = ThreadPoolExecutor(config.engine_threads if backend else threads, name.replace(" ", "-"))

    def start(self, work: Callable[[], T], deadline: float, vectors: QueryVectors | None = None) -> Future[T]:
        return self.pool.submit(self._run, work, deadline, vectors)

    def after(self, others: Collection[Future[Any]], work: Callable[[], T], deadline: float) -> Future[T]:
        """Starts when the last of the others ends, with no turn of the event loop between.

        Waking a thread costs about as much as the store's work in this process, so that runs on the thread that ended.
        """
        result: Future[T] = Future()
        loop_thread = threading.get_ident()
        left = count(len(others) - 1, -1)

        def run() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(self._run(work, deadline, None))
                except BaseException as error:
                    result.set_exception(error)

        def ended(_: object) -> None:
            if next(left) or result.cancelled():
                return
            if self.watch.remote or threading.get_ident() == loop_thread:
                self.pool.submit(run)
            else:
                run()

        for other in others:
            other.add_done_callback(ended)
        return result

    async def required(self, running: Future[T], turn: Turn) -> T:
        """The result of work that there can be no reply without."""
        deadline = turn.budget.reading_by
        try:
            return await result_by(running, deadline)
        except TimeoutError:
            raise self.too_late(turn) from None
        except UnavailableError as error:
            if time.monotonic() >= deadline:
                raise self.too_late(turn) from error
            self.log_failure(error)
            raise UnavailableError(f"the {self._role} failed; the server's log has the cause") from error

    def _run(self, work: Callable[[], T], deadline: float, vectors: QueryVectors | None) -> T:
        DEADLINE.set(deadline)
        QUERY_VECTORS.set(vectors)
        with self.watch.timing():
            return work()

    def log_failure(self, error: BaseException) -> None:
        if self._throttle.allows():
            if isinstance(error, RerankdError):
                log.error("the %s failed: %s", self.name, error)
            else:
                log.error("the %s failed", self.name, exc_info=error)

    def too_late(self, turn: Turn) -> RerankdError:
        """For a request that cannot do without it."""
        late = f"the {self.name} did not answer within the budget of {turn.budget.total_s * 1000:.4g} ms"
        match self.watch.lateness(turn, time.monotonic()):
            case Lateness.LOAD:
                return OverloadedError(f"{late}, since the server is busy", Refusal.FIRST_STAGE_LATE)
            case Lateness.BUDGET if not (self.watch.remote or self.watch.fits_if_idle(turn.budget)):
                return LateError(f"{late}, which is too short for it even on an idle server")
        return LateError(late)


async def any_ended(futures: Collection[Future[Any]], until: float) -> bool:
    """Waits for the first of them to end, or for that time. It cancels none, and reads no result."""
    if not any(future.done() for future in futures):
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[None] = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        def ended(_: object) -> None:
            if not woken.done():
                loop.call_soon_threadsafe(wake)

        # asyncio.wait over wrapped futures takes three more turns of the loop.
        timer = loop.call_later(wait_s(until, time.monotonic()), wake)
        for future in futures:
            future.add_done_callback(ended)
        try:
            await woken
        finally:
            timer.cancel()
    return any(future.done() for future in futures)


async def result_by(future: Future[T], until: float) -> T:
    """TimeoutError if it has not ended by then. Work that has yet to begin is dropped."""
    try:
        if not await any_ended([future], until):
            raise TimeoutError
        return future.result()
    finally:
        future.cancel()
