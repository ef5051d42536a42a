"""The most cores that one process could use: its CPU time, over the time for which the interpreter's lock is held."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from typer import Option

from rerankd.common.errors import InputError
from rerankd_client import Client
from rerankd_loadtest.bench import known_share
from rerankd_loadtest.bench.data import DL19
from rerankd_loadtest.bench.defaults import Baseline
from rerankd_loadtest.bench.lock_clock import LockClock
from rerankd_loadtest.bench.servers import Running, run_python, running_server, variables_for
from rerankd_loadtest.bench.table import header, row

# One that every release can use.
_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_CALLERS = 3
# So that a slow machine runs the same depth as a fast one.
_BUDGET_MS = 600_000
# The call, its options, and how many requests make a turn of about a second.
_PLANS: dict[str, tuple[str, dict[str, Any], int]] = {
    "Rerank, cascade 100 → 20": ("Rerank", {"cheap_k": 100, "strong_k": 20}, 15),
    "Rerank, cheap model on 100": ("Rerank", {"mode": "cheap-only", "cheap_k": 100}, 43),
    "Search, no model": ("Search", {"mode": "first-stage"}, 86),
}


@dataclass(frozen=True)
class _Measured:
    server: Running
    clock: LockClock
    client: Client

    def totals(self) -> NDArray[np.float64]:
        """CPU seconds, the event loop's, those with the lock held, and the times that it was taken."""
        return np.array([self.server.cpu_s(), self.server.event_loop_cpu_s(), *self.clock.read()])

    def send(self, call: str, queries: list[tuple[str, str]], options: dict[str, Any]) -> None:
        def one(name: str, text: str) -> None:
            if call == "Search":
                self.client.search(text, **options)
            else:
                self.client.rerank(text, DL19.candidates[name], ranked=True, **options)

        with ThreadPoolExecutor(_CALLERS) as pool:
            list(pool.map(one, *zip(*queries, strict=True)))


def ceiling(
    baseline: Baseline = None,
    rounds: int = 6,
    search: Annotated[bool, Option(help="It needs an index.")] = True,
    apart: Annotated[bool, Option(help="Keep one core for the event loop, as a large machine would.")] = False,
) -> None:
    """On DL19, with three callers and metrics on. The caches are on too, but no query is sent twice.

    On few cores the models empty the event loop's caches, and its timers' cost is shared among few requests. Both
    make the ceiling lower than it would be with more.
    """
    checkouts = {"own": None, "baseline": baseline} if baseline else {"own": None}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        known_s, measured_s = known_and_measured_s(Path(scratch), 200)
        header("check of the method", "lock held, ms", "measured")
        row("three threads that time their own Python", f"{known_s * 1000:.0f}", f"{measured_s * 1000:.0f}")

        loop_core = _leave_one_core() if apart else None
        sides = [
            stack.enter_context(_serving(Path(scratch, name), checkout, search, loop_core))
            for name, checkout in checkouts.items()
        ]
        header("", "release", "CPU ms a request", "event loop", "lock held", "times taken", "ceiling, cores", "range")
        queries = new_queries()
        for label, (call, options, per_turn) in _PLANS.items():
            if call == "Search" and not search:
                continue
            for side in sides:
                side.send(call, list(islice(queries, per_turn)), options)
            used = np.zeros((len(sides), rounds, 4))
            for number in range(rounds):
                turn = list(islice(queries, per_turn))
                for position, side in enumerate(sides):
                    before = side.totals()
                    side.send(call, turn, options)
                    used[position, number] = (side.totals() - before) / per_turn
            for name, turns in zip(checkouts, used, strict=True):
                row(label, name, *_figures(turns))


def known_and_measured_s(folder: Path, turns: int) -> tuple[float, float]:
    """A run of no turns is taken off, so that starting Python does not count."""
    clock = LockClock(folder)
    run_python(known_share.__file__, 0, variables=clock.variables)
    start_s, _ = clock.read()
    known_s = float(run_python(known_share.__file__, turns, variables=clock.variables).output)
    return known_s, clock.read()[0] - 2 * start_s


def _figures(turns: NDArray[np.float64]) -> list[str]:
    cpu_s, loop_s, held_s, takes = turns.mean(axis=0)
    ceilings = turns[:, 0] / turns[:, 2]
    times = [f"{seconds * 1000:.2f}" for seconds in (cpu_s, loop_s, held_s)]
    return [*times, f"{takes:.0f}", f"{cpu_s / held_s:.1f}", f"{ceilings.min():.1f} to {ceilings.max():.1f}"]


def search_index(checkout: Path | None) -> Path:
    return DL19.index(chunking=False, embedder=_EMBEDDER, checkout=checkout)


def new_queries() -> Iterator[tuple[str, str]]:
    """A number on the end makes each a new query to every cache."""
    for number in count():
        for name, text in DL19.queries.items():
            yield name, f"{text} {number}"


def _leave_one_core() -> int:
    """The callers, and the servers that are started from now on, get the others."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise InputError("--apart needs two cores or more")
    os.sched_setaffinity(0, others)
    return first


@contextmanager
def _serving(folder: Path, checkout: Path | None, search: bool, loop_core: int | None) -> Iterator[_Measured]:
    clock = LockClock(folder)
    settings: dict[str, Any] = {"http_port": 0, "budget_ms": _BUDGET_MS, "score_cache_size": None}
    if search:
        settings["index"] = search_index(checkout)
    with (
        running_server(variables_for(checkout) | clock.variables, **settings) as server,
        Client(server.address) as client,
    ):
        if loop_core is not None:
            # This moves the main thread alone. The workers have started, and stay where they are.
            os.sched_setaffinity(server.process.pid, {loop_core})
        yield _Measured(server, clock, client)
