import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerankd.ranking.ladder import FIRST_STAGE, Plan, default_ladder
from rerankd.ranking.planner import Capacity, Costs, choose, choose_again
from rerankd.ranking.reasons import Degradation, depth_reasons

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
LADDER = default_ladder(Plan(100, 30))
CHEAP, STRONG = Costs([0.001] * 100), Costs([0.01] * 100)
work = st.lists(st.floats(0, 1), max_size=8)


@st.composite
def situations(draw):
    count = draw(st.integers(0, 150))
    target = Plan(draw(st.integers(0, count)), draw(st.integers(0, count)))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    cheap, strong = (Costs([*random.uniform(0.2, 2, count) * mean_s]) for mean_s in (0.001, 0.015))
    capacity = Capacity(
        draw(st.floats(-0.1, 2)), draw(st.integers(1, 8)), draw(st.floats(1, 4)), draw(work), draw(work)
    )
    return default_ladder(target), cheap, strong, capacity


def shared_finish_s(work_s, others_s, workers):
    """Plays equal sharing out, one departure at a time."""
    now, done_s, present = 0.0, 0.0, sorted(others_s)
    while present and present[0] < work_s:
        now += (present[0] - done_s) * (len(present) + 1) / workers
        done_s = present.pop(0)
    return now + (work_s - done_s) * (len(present) + 1) / workers


@pytest.mark.parametrize(
    ("time_s", "plan"), [(0.44, (100, 30)), (0.42, (100, 25)), (0.1, (50, 4)), (0.03, (25, 0)), (0.002, (0, 0))]
)
def test_the_highest_rung_within_93_percent_of_the_time(time_s, plan):
    assert choose(LADDER, CHEAP, STRONG, Capacity(time_s, workers=1)).plan == plan


@quick
@given(situations())
def test_no_plan_is_predicted_late(situation):
    ladder, cheap, strong, capacity = situation
    choice = choose(*situation)
    assert choice.plan == ladder[choice.rung]
    if choice.plan != FIRST_STAGE:
        cheap_k, strong_k = choice.plan
        work_s = sum(cheap.pairs_s[:cheap_k]) + strong_k * np.mean(strong.pairs_s[: max(choice.plan)])
        assert shared_finish_s(work_s, capacity.in_flight_s, capacity.workers) * capacity.stretch <= capacity.time_s


@quick
@given(situations(), st.floats(0.001, 1))
def test_another_request_never_deepens_a_plan(situation, other_s):
    *inputs, capacity = situation
    busier = Capacity(
        capacity.time_s, capacity.workers, capacity.stretch, [*capacity.in_flight_s, other_s], capacity.recent_s
    )
    assert choose(*inputs, busier).rung >= choose(*situation).rung


def test_a_huge_request_in_flight_costs_a_small_one_only_half_of_the_workers():
    assert choose(LADDER, CHEAP, STRONG, Capacity(0.88, 1, in_flight_s=[1000.0])).plan == (100, 30)


def test_recent_arrivals_lower_the_rung():
    def plan(recent_s):
        return choose(LADDER, CHEAP, STRONG, Capacity(0.5, 1, in_flight_s=[0.0], recent_s=recent_s)).plan

    assert (plan([]), plan([0.05] * 20)) == ((100, 30), (80, 10))


def test_cached_pairs_cost_nothing_even_with_no_time_left():
    free = Costs([0.0] * 100)
    assert choose(LADDER, free, free, Capacity(-1, 2)).plan == (100, 30)


def test_the_strong_depth_is_chosen_again_from_the_real_shortlist():
    shortlist = Costs([0.01] * 10 + [1.0] * 20)
    assert choose_again(LADDER, shortlist, Capacity(0.5, 1)).plan.strong_k == 10


@pytest.mark.parametrize(
    ("idle", "planned", "ended", "contended", "expected"),
    [
        ((100, 30), (100, 30), (100, 30), True, []),
        ((80, 10), (80, 10), (80, 10), False, ["budget-limited"]),
        ((80, 10), (80, 10), (80, 10), True, ["budget-limited"]),
        ((100, 30), (100, 25), (100, 25), False, ["budget-limited"]),
        ((100, 30), (50, 0), (50, 0), True, ["load-shed"]),
        ((80, 10), (50, 0), (50, 0), True, ["budget-limited", "load-shed"]),
        ((100, 30), (100, 30), (100, 28), False, ["deadline-reached"]),
        ((100, 30), (100, 30), (100, 28), True, ["deadline-reached", "load-shed"]),
    ],
)
def test_reasons_keep_the_budget_and_the_load_apart(idle, planned, ended, contended, expected):
    reasons = depth_reasons(Plan(100, 30), Plan(*idle), Plan(*planned), Plan(*ended), contended)
    assert reasons == set(map(Degradation, expected))


def test_a_burst_costs_no_depth_when_the_budget_is_ample():
    ladder, others_s = default_ladder(Plan(100, 30)), [1.0] * 30
    costs = Costs([0.001] * 100), Costs([0.03] * 100)
    assert choose(ladder, *costs, Capacity(3600, 2, in_flight_s=others_s, recent_s=others_s)).rung == 0
    assert choose(ladder, *costs, Capacity(4, 2, in_flight_s=others_s, recent_s=others_s)).rung > 0


def test_an_unranked_request_gives_up_its_shortlist_before_it_skips_a_document():
    ladder = default_ladder(Plan(1000, 30), ranked=False)
    assert ladder[0] == (1000, 30) and (1000, 0) in ladder and ladder[-1] == (0, 0)
    assert all(plan.cheap_k == 1000 or plan.strong_k == 0 for plan in ladder)
    assert list(ladder) == sorted(set(ladder), reverse=True)


def test_the_second_choice_never_adds_a_strong_stage_that_the_target_lacks():
    ladder = [Plan(100, 0), Plan(20, 2), Plan(0, 0)]
    assert choose_again(ladder, Costs([0.001] * 2), Capacity(10, 2)).plan.strong_k == 0


def test_a_repeated_query_s_cached_shortlist_is_free_though_the_rest_of_its_pool_is_not():
    cached = Costs([0.0 if candidate % 3 == 0 and candidate < 90 else 0.01 for candidate in range(100)])
    choice = choose(LADDER, Costs([0.0] * 100), cached, Capacity(0, 2))
    assert (choice.plan, choice.work_s) == ((100, 30), 0)
