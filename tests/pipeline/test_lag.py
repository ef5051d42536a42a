"""The time that a request keeps back for the event loop's lag, on the simulation's clock."""

import asyncio
from contextlib import ExitStack, closing

import pytest

from rerankd.config.settings import Config
from rerankd.pipeline import load
from rerankd.pipeline.budget import Budget
from rerankd.pipeline.request import Request
from rerankd.scoring.scheduler import Scheduler
from tests.pipeline.simulation import Clock, Loop

STALL_S = 0.04


@pytest.mark.parametrize(
    ("others_during", "others_after", "later_s", "kept_s"),
    [(2, 1, 1, STALL_S), (2, 1, 8, 0), (2, 0, 1, 0), (0, 1, 1, 0)],
    ids=["still busy", "long after", "idle again", "a stall while idle"],
)
def test_only_a_busy_server_remembers_a_stall(monkeypatch, others_during, others_after, later_s, kept_s):
    clock = Clock()
    monkeypatch.setattr(load, "time", clock)

    def admit(stack, loads):
        admitting = loads.admit(Request("query", "", clock.now), Budget(clock.now, 0.4), Config())
        return stack.enter_context(admitting)[1]

    async def run(loads):
        watching = asyncio.create_task(loads.watch_lag())
        await asyncio.sleep(0.009)
        with ExitStack() as stack:
            for _ in range(others_during):
                admit(stack, loads)
            clock.now += STALL_S
            await asyncio.sleep(later_s)
        watching.cancel()
        with ExitStack() as stack:
            return [admit(stack, loads) for _ in range(others_after + 1)][-1]

    with closing(Scheduler(1)) as scheduler, asyncio.Runner(loop_factory=lambda: Loop(clock)) as runner:
        budget = runner.run(run(load.Load(scheduler)))
    assert budget.lag_s == pytest.approx(kept_s, abs=0.003)
