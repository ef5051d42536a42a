"""The most cores that one process could use: its CPU time, over the time for which the interpreter's lock is held."""

import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rerankd_client import Client
from rerankd_loadtest.bench import known_share
from rerankd_loadtest.bench.data import DL19
from rerankd_loadtest.bench.defaults import Baseline
from rerankd_loadtest.bench.lock_clock import LockClock
from rerankd_loadtest.bench.servers import Running, run_python, running_server, variables_for
from rerankd_loadtest.bench.table import header, row
from rerankd_loadtest.bench.tiny_reranker import save_tiny_reranker

# One that every release can use.
_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_CALLERS = 3
# So that a slow machine runs the same depth as a fast one.
_BUDGET_MS = 600_000
# The call, its options, and how many requests make a turn.
_PLANS: dict[str, tuple[str, dict[str, Any], int]] = {
    "Rerank, cascade 100 → 20": ("Rerank", {"cheap_k": 100, "strong_k": 20}, 43),
    "Rerank, cheap model on 100": ("Rerank", {"mode": "cheap-only", "cheap_k": 100}, 43),
    "Search, no model": ("Search", {"mode": "first-stage"}, 86),
}
# A release, and the kind of its models.
_Side = tuple[str, str]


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


def ceiling(baseline: Baseline = None, rounds: int = 6) -> None:
    """On DL19, with three callers and metrics on. The caches are on too, but no query is sent twice.

    On few cores, the models empty the CPU's caches between one turn of the event loop and the next. A process near its
    ceiling keeps the loop busy, and so quicker. Tiny models stand for that: they give the lock's time with a busy loop.
    """
    checkouts = {"own": None, "baseline": baseline} if baseline else {"own": None}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        scratch = Path(folder)
        known_s, measured_s = known_and_measured_s(scratch, 200)
        header("check of the method", "lock held, ms", "measured")
        row("three threads that time their own Python", f"{known_s * 1000:.0f}", f"{measured_s * 1000:.0f}")

        tiny = {
            "cheap_model": save_tiny_reranker(scratch / "cheap", seed=0),
            "strong_model": save_tiny_reranker(scratch / "strong", seed=1),
        }
        sides = {
            (name, kind): stack.enter_context(_serving(scratch / name / kind, checkout, models))
            for name, checkout in checkouts.items()
            for kind, models in (("default", {}), ("tiny", tiny))
        }
        measured = ("CPU ms a request", "event loop", "lock held", "times taken", "ceiling, cores", "range")
        header("", "release", *measured, "lock held with tiny models", "ceiling by that")
        queries = new_queries()
        for label, (call, options, per_turn) in _PLANS.items():
            turns = [list(islice(queries, per_turn)) for _ in range(1 + rounds)]
            used = _in_turns(sides, call, options, turns)
            for name in checkouts:
                row(label, name, *_figures(used[name, "default"], used[name, "tiny"]))


def _in_turns(
    sides: Mapping[_Side, _Measured], call: str, options: dict[str, Any], turns: list[list[tuple[str, str]]]
) -> dict[_Side, NDArray[np.float64]]:
    """What a request used in each turn but the first, which warms the servers."""
    used: dict[_Side, list[NDArray[np.float64]]] = {name: [] for name in sides}
    for turn in turns:
        for name, side in sides.items():
            before = side.totals()
            side.send(call, turn, options)
            used[name].append((side.totals() - before) / len(turn))
    return {name: np.array(each[1:]) for name, each in used.items()}


def known_and_measured_s(folder: Path, turns: int) -> tuple[float, float]:
    """A run of no turns is taken off, so that starting Python does not count."""
    clock = LockClock(folder)
    run_python(known_share.__file__, 0, variables=clock.variables)
    start_s, _ = clock.read()
    known_s = float(run_python(known_share.__file__, turns, variables=clock.variables).output)
    return known_s, clock.read()[0] - 2 * start_s


def _figures(turns: NDArray[np.float64], tiny_turns: NDArray[np.float64]) -> list[str]:
    cpu_s, loop_s, held_s, takes = turns.mean(axis=0)
    ceilings = turns[:, 0] / turns[:, 2]
    times = [f"{seconds * 1000:.2f}" for seconds in (cpu_s, loop_s, held_s)]
    measured = [*times, f"{takes:.0f}", f"{cpu_s / held_s:.1f}", f"{ceilings.min():.1f} to {ceilings.max():.1f}"]
    busy_held_s = tiny_turns[:, 2].mean()
    return [*measured, f"{busy_held_s * 1000:.2f}", f"{cpu_s / busy_held_s:.1f}"]


def search_index(checkout: Path | None) -> Path:
    return DL19.index(chunking=False, embedder=_EMBEDDER, checkout=checkout)


def new_queries() -> Iterator[tuple[str, str]]:
    """A number on the end makes each a new query to every cache."""
    for number in count():
        for name, text in DL19.queries.items():
            yield name, f"{text} {number}"


@contextmanager
def _serving(folder: Path, checkout: Path | None, models: Mapping[str, Path]) -> Iterator[_Measured]:
    clock = LockClock(folder)
    settings = {"index": search_index(checkout), "http_port": 0, "budget_ms": _BUDGET_MS, "score_cache_size": None}
    with (
        running_server(variables_for(checkout) | clock.variables, (), **settings, **models) as server,
        Client(server.address) as client,
    ):
        yield _Measured(server, clock, client)
