import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerankd.pipeline.budget import UNLIMITED, Budget, timeout_s, wait_s


def test_a_budget_worked_by_hand():
    # 6 ms for the reply, 3% of 400 ms spare, 5 ms to receive a megabyte, and twice a lag of 10 ms.
    budget = Budget.of(100.0, 0.4).enforced(0.006, size_bytes=10**6, loop_lag_s=0.01)
    assert (budget.due, budget.work_by, budget.first_stage_by) == pytest.approx((100.4, 100.357, 100.3785), abs=1e-9)
    assert (budget.may_queue_s(100.1785), budget.arms_by(100.1785)) == pytest.approx((0.1, 100.3385), abs=1e-9)
    budget = budget.finishing(hits=100, chars=10**6, counting_s=0.001)
    assert (budget.work_by, budget.scoring_by) == pytest.approx((100.357, 100.35), abs=1e-9)
    assert (budget.scoring_s(100.05), budget.idle_scoring_s(first_stage_s=0.02)) == pytest.approx((0.3, 0.35))


def test_a_shorter_grpc_deadline_replaces_the_budget_with_a_margin():
    assert Budget.of(0, 0.4, timeout_s(waited_s=0.01, remaining_s=0.1)).total_s == pytest.approx(0.106)
    assert Budget.of(0, 0.4, timeout_s(0.01, 10)).total_s == Budget.of(0, 0.4, timeout_s(0.01, None)).total_s == 0.4


def test_no_one_allowance_takes_the_whole_budget():
    budget = Budget(0, 0.1).enforced(0, size_bytes=10**9, loop_lag_s=9).finishing(10**6, 0)
    assert (budget.reserve_s, budget.lag_s, budget.finishing_s) == pytest.approx((0.003 + 0.025, 0.05, 0.05))
    assert Budget(0, 3600).enforced(0).reserve_s == 0.05


@pytest.mark.parametrize("budget", [Budget(5, 0.4).finishing(10, 1000), UNLIMITED])
def test_a_budget_that_is_not_enforced_never_stops_work(budget):
    assert budget.scoring_by == budget.first_stage_by == budget.arms_by(6) == budget.hashing_by(6) == math.inf
    assert math.isfinite(budget.scoring_s(6)) and math.isfinite(wait_s(budget.scoring_by, 6))


def test_hashing_gets_a_moment_even_when_the_time_has_gone():
    assert Budget(0, 0.1).enforced(0.006).hashing_by(now=1) == 1.001


def test_a_server_further_behind_than_the_budget_has_missed_it():
    assert Budget(0, 0.1).missed(0.11) and not Budget(0, 0.1).missed(0.09)


@settings(derandomize=True, max_examples=200)
@given(st.floats(1e-3, 1e3), st.floats(0, 1), st.integers(0, 2**28), st.floats(0, 10), st.integers(0, 5000))
def test_the_instants_keep_their_order(total_s, reserve_s, size_bytes, lag_s, hits):
    budget = Budget(7.0, total_s).enforced(reserve_s, size_bytes, lag_s).finishing(hits, 1000 * hits)
    assert budget.scoring_by <= budget.work_by < budget.first_stage_by < budget.due
    assert budget.idle_scoring_s(0) >= budget.scoring_s(budget.arrived) - 1e-9
