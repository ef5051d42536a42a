import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerankd_client._info import read_info
from rerankd_loadtest.bound import Bound, bound_for
from tests.loadtest.samples import info


def test_220_ms_of_one_worker_at_0_7_ms_a_pair_is_314_pairs():
    bound = Bound(time_ms=400, first_stage_ms=180, workers=1, pair_ms=0.7)
    assert bound.depth == 314
    assert bound.working == "(400 ms − 180 ms first stage) × 1 worker ÷ 0.7 ms a pair"
    assert bound.rate(100) == pytest.approx(1000 / 70)


def test_a_whole_quotient_is_not_rounded_down():
    assert Bound(33, 0, 1, 1.1).depth == 30


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 500), st.integers(0, 200), st.integers(1, 4), st.integers(1, 9), st.integers(0, 50))
def test_the_depth_is_the_last_whose_work_fits(time_ms, first_stage_ms, workers, pair_ms, shortlist):
    work_ms = (time_ms - first_stage_ms) * workers
    fitting = [k for k in range(2001) if k * pair_ms + min(k, shortlist) * 12 <= work_ms]
    assert Bound(time_ms, first_stage_ms, workers, pair_ms, shortlist, 12).depth == max(fitting, default=0)


STRONG_ONLY = {"mode": "MODE_STRONG_ONLY", "cheap_k": 0}


@pytest.mark.parametrize(
    ("configured", "mode", "strong_k", "depth"),
    [
        ({}, None, None, 100),
        ({"strong_k": 2}, None, None, 300),
        ({}, None, 2, 300),
        ({}, None, 0, 314),
        ({}, "cheap-only", None, 314),
        ({}, "strong-only", None, 44),
        ({**STRONG_ONLY, "strong_k": 100}, None, None, 44),
        ({"mode": "MODE_CHEAP_ONLY", "strong_k": 0}, "cascade", None, 100),
        # In these, a deeper retrieve-k gives the models no more to do.
        ({}, "first-stage", None, None),
        ({}, "strong-only", 20, None),
        ({**STRONG_ONLY, "strong_k": 20}, None, None, None),
        ({"cheap_k": 0, "strong_k": 20}, None, None, None),
    ],
)
def test_the_bound_counts_the_models_that_would_run(configured, mode, strong_k, depth):
    bound = bound_for(read_info(info(**configured)), mode, strong_k, time_ms=400, first_stage_ms=180)
    assert (bound and bound.depth) == depth
