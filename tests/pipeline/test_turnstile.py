"""On the simulation's clock. `test_simulation.py` has whole bursts."""

import asyncio

import pytest

from rerankd.pipeline import turnstile
from rerankd.pipeline.budget import Budget
from rerankd.pipeline.request import Request
from tests.pipeline.simulation import Clock, Loop


@pytest.mark.parametrize(("answered_s", "resumed_s"), [(0.2, 0.2), (5, 0.4)])
def test_workers_stay_paused_until_a_burst_is_answered_or_its_time_is_up(monkeypatch, answered_s, resumed_s):
    clock, in_flight, pauses = Clock(), [], []
    monkeypatch.setattr(turnstile, "time", clock)
    began = clock.now
    gate = turnstile.Turnstile(lambda paused: pauses.append((paused, clock.now - began)), in_flight)

    async def send():
        await gate.wait(Request("query", "", began), Budget(began, 0.4, reserve_s=0.0))
        in_flight.append(None)
        await asyncio.sleep(began + answered_s - clock.now)
        in_flight.pop()

    async def burst():
        await asyncio.gather(*(send() for _ in range(120)))
        await asyncio.sleep(1)

    with asyncio.Runner(loop_factory=lambda: Loop(clock)) as runner:
        runner.run(burst())
    assert [time_s for paused, time_s in pauses if not paused] == [pytest.approx(resumed_s, abs=0.005)]
    assert not pauses[-1][0]
