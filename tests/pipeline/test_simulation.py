"""The p95 promise, from a fifth of capacity to fifty times it. The clock is fake, so nothing here is timed."""

import numpy as np
import pytest

from rerankd.ranking.reasons import Degradation
from tests.pipeline.simulation import capacity, simulate

BUDGET_S = 0.4
LOADS = (0.2, 0.5, 1, 2, 5, 10, 50)


def poisson(load, count, seed=0):
    return np.cumsum(np.random.default_rng(seed).exponential(1 / (load * capacity()), count)).tolist()


def p95(answers):
    return np.percentile([one.latency_s for one in answers], 95)


def pairs(answers, stage):
    return np.mean([one.outcome.depths[stage][1] for one in answers])


@pytest.mark.parametrize("call", ["rerank", "search"])
def test_depth_gives_way_and_time_does_not(monkeypatch, call):
    work = []
    for load in LOADS:
        answers = simulate(monkeypatch, poisson(load, 400 if load > 5 else 100), call)
        assert all(one.outcome for one in answers), f"refused at {load} times capacity"
        assert p95(answers) <= BUDGET_S, f"late at {load} times capacity"
        for one in answers:
            whole = all(target == reached for target, reached in one.outcome.depths.values())
            assert len(one.outcome.page) == 10 and whole == (not one.outcome.degradations)
        work.append((pairs(answers, "cheap") + 15 * pairs(answers, "strong")) / (100 + 15 * 30))
    assert work == sorted(work, reverse=True) and work[0] > 0.9
    # Overloaded workers stay busy with pairs that count, and do not just shed everything.
    assert all(0.5 < load * share < 1.3 for load, share in zip(LOADS, work, strict=True) if load > 1)


@pytest.mark.parametrize("budget_ms", [30, 100, 2000])
def test_other_budgets_hold(monkeypatch, budget_ms):
    assert p95(simulate(monkeypatch, poisson(3, 150), "search", budget_ms=budget_ms)) <= budget_ms / 1000


def test_with_depth_fixed_the_same_load_is_late(monkeypatch):
    assert p95(simulate(monkeypatch, poisson(2, 60), adaptive=False)) > 5 * BUDGET_S


def test_full_depth_returns_after_a_burst(monkeypatch):
    burst = poisson(50, 300)
    answers = simulate(monkeypatch, [*burst, burst[-1] + 1.5])
    assert Degradation.LOAD_SHED in answers[-2].outcome.degradations
    assert answers[-1].outcome.degradations == []


def test_a_machine_that_slows_down_loses_depth_and_then_regains_it(monkeypatch):
    answers = simulate(monkeypatch, range(60), slowdown=lambda time_s: 3 if 10 <= time_s < 30 else 1)
    assert max(one.latency_s for one in answers) <= BUDGET_S
    assert pairs(answers[15:30], "strong") < 15 and pairs(answers[40:], "strong") > 28


def test_a_seed_gives_the_same_run(monkeypatch):
    runs = [[one.latency_s for one in simulate(monkeypatch, poisson(2, 20), seed=seed)] for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def work(answers):
    return pairs(answers, "cheap") + 15 * pairs(answers, "strong")


def test_a_caller_keeps_its_share_beside_one_that_sends_ten_times_as_much(monkeypatch):
    small, large = poisson(1, 30), poisson(10, 300, seed=1)
    alone = simulate(monkeypatch, small)
    apart, together = (
        simulate(monkeypatch, small + large, peers=["small"] * 30 + [name] * 300) for name in ("large", "small")
    )
    assert work(apart[:30]) > 0.5 * work(alone) > work(together[:30])
    # With equal shares at every moment, it would keep 53%.
    assert pairs(apart[:30], "strong") > 0.57 * pairs(alone, "strong")
    assert p95(apart[:30]) <= BUDGET_S and p95(apart[30:]) <= BUDGET_S and work(apart[30:]) > 0


def test_no_model_runs_for_the_last_of_a_burst_that_swamps_the_server(monkeypatch):
    answers = simulate(monkeypatch, [*[0] * 100, 2], "search")
    assert all(one.outcome for one in answers)
    assert pairs(answers[10:-1], "cheap") == pairs(answers[10:-1], "strong") == 0
    assert answers[-1].outcome.degradations == []


@pytest.mark.parametrize("call", ["rerank", "search"])
def test_a_burst_is_shed_before_it_is_refused_and_nothing_comes_after_the_budget(monkeypatch, call):
    answers = simulate(monkeypatch, [0] * 300, call)
    assert max(one.latency_s for one in answers) <= BUDGET_S
    assert sum(bool(one.outcome) for one in answers) >= (300 if call == "rerank" else 150)


def test_quick_requests_that_do_not_pile_up_are_not_held_as_a_burst(monkeypatch):
    answers = simulate(monkeypatch, [0.002 * number for number in range(100)], mode="first-stage")
    assert all(one.outcome for one in answers) and max(one.latency_s for one in answers) < 0.002


@pytest.mark.parametrize("call", ["rerank", "search"])
def test_a_small_caller_does_not_wait_behind_a_flood_that_is_being_refused(monkeypatch, call):
    small = [0.05 + 0.1 * number for number in range(10)]
    flood = [number / 1500 for number in range(1500)]
    answers = simulate(monkeypatch, small + flood, call, peers=["small"] * 10 + ["flood"] * 1500)
    assert all(one.outcome and one.latency_s <= BUDGET_S for one in answers[:10])
    assert not all(one.outcome for one in answers[10:])
