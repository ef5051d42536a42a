import pytest

from rerankd_loadtest import sizing
from rerankd_loadtest.sizing import SizingCell, deepest, sweep_idle, sweep_rates
from rerankd_loadtest.summary import summarise
from tests.loadtest.samples import sample


def server(pairs_a_second=1000, most=100, candidates=1000):
    def measure(depth, rate):
        summary = summarise([sample(latency_s=depth / pairs_a_second, retrieved_count=min(depth, candidates))])
        return SizingCell(depth, rate, depth <= most and depth * (rate or 0) <= pairs_a_second, False, summary)

    return measure


def swept(depth, own_rate=0.5, rates=(), max_rate=400, **limits):
    measure = server(**limits)
    return sweep_rates(measure, measure(depth, None), own_rate, rates, max_rate)


def rates_run(depth):
    return [cell.rate for cell in depth.loaded]


def test_the_sweep_stops_at_the_first_depth_that_fails_idle():
    cells = sweep_idle(server(most=50), [200, 10, 100, 50, 10])
    assert [(cell.retrieve_k, cell.undegraded) for cell in cells] == [(10, True), (50, True), (100, False)]
    assert rates_run(swept(100, most=50)) == []


@pytest.mark.parametrize(("candidates", "depths"), [(70, [10, 50, 70]), (50, [10, 50]), (4, [4])])
def test_no_depth_is_promised_past_the_candidates(candidates, depths):
    assert [cell.retrieve_k for cell in sweep_idle(server(candidates=candidates), [10, 50, 100, 200])] == depths


@pytest.mark.parametrize("depth", [3, 10, 37, 100])
def test_the_search_brackets_the_true_limit(depth):
    found = swept(depth)
    assert found.highest_rate <= 1000 / depth < found.failing_rate <= found.highest_rate * sizing.PRECISION


def test_the_search_keeps_within_its_limits():
    assert rates_run(swept(1, max_rate=30)) == [30]
    assert rates_run(swept(100, pairs_a_second=10)) == [sizing.MIN_RATE]


def test_listed_rates_are_climbed_until_one_fails():
    assert rates_run(swept(100, rates=[40, 5, 20, 2])) == [2, 5, 20]


@pytest.mark.parametrize(("own_rate", "expected"), [(4, [5, 20]), (8, [5, 20, 8]), (25, [5, 20])])
def test_the_users_rate_is_run_only_if_the_others_leave_it_in_doubt(own_rate, expected):
    assert rates_run(swept(100, own_rate, rates=[5, 20])) == expected


def test_the_three_answers():
    depths = [swept(depth, rates=[10, 20, 100, 200]) for depth in (10, 50, 100, 200)]
    assert [depth.highest_rate for depth in depths] == [100, 20, 10, None]
    assert [deepest(depths, rate).retrieve_k for rate in (10, 11, 100)] == [100, 50, 10]
    assert deepest(depths, 101) is None
    assert [depth.replicas(110) for depth in depths] == [2, 6, 11, None]
