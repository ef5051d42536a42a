import math
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerankd.ranking.cut import sigmoid
from rerankd.ranking.evidence import Evidence
from rerankd.ranking.order import Margins, rank
from rerankd.ranking.ranker import Ranker, Stage

NAN = math.nan
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def both_stages(count, cheap, strong, prior_weight):
    return rank(Evidence(count), Ranker.prior(prior_weight)).with_cheap(cheap).with_strong(strong)


def test_three_tiers():
    # The cheap order is 2 0 3 1, so the strong logits belong to 2 and 0. Both are below every cheap logit.
    ranking = both_stages(6, [3.0, 1.0, 4.0, 2.0], [-9.0, -7.0], 0)
    assert ranking.order == [0, 2, 3, 1, 4, 5]
    assert [ranking.stage(c) for c in ranking.order] == [Stage.STRONG] * 2 + [Stage.CHEAP] * 2 + [Stage.FIRST_STAGE] * 2
    assert [ranking.logit(c) for c in ranking.order] == [-7, -9, 2, 1, None, None]


@pytest.mark.parametrize(
    ("logit", "weight", "order"), [(0.69, 1, [0, 1]), (0.70, 1, [1, 0]), (1.38, 2, [0, 1]), (1.39, 2, [1, 0])]
)
def test_second_overtakes_first_by_weight_times_ln_2(logit, weight, order):
    assert both_stages(2, [0.0, logit], [], weight).order == order
    assert both_stages(2, [], [0.0, logit], weight).order == order


def test_the_strong_tiers_prior_is_the_first_stage_rank_not_the_cheap_one():
    ranking = both_stages(3, [0.0, -9.0, 9.0], [1.0, 0.0], 1)
    assert ranking.cheap.order == [2, 0, 1]
    assert ranking.order == [0, 2, 1]  # 0 - ln 1 beats 1 - ln 3


def test_ties_go_to_the_first_stage_rank():
    assert both_stages(3, [1.0, 2.0, 3.0], [5.0, 5.0, 5.0], 0).order == [0, 1, 2]


@pytest.mark.parametrize("failed", [NAN, math.inf, -math.inf])
def test_a_failed_pair_keeps_its_position(failed):
    ranking = both_stages(4, [1.0, failed, 2.0, 3.0], [], 0)
    assert ranking.order == [3, 1, 2, 0]
    assert (ranking.stage(1), ranking.logit(1)) == (Stage.FIRST_STAGE, None)


def test_a_failed_strong_pair_keeps_its_cheap_position_and_logit():
    ranking = both_stages(3, [1.0, 3.0, 2.0], [0.0, NAN, 5.0], 0)
    assert ranking.order == [0, 2, 1]
    assert (ranking.stage(2), ranking.logit(2)) == (Stage.CHEAP, 2.0)


def test_logits_whose_sigmoids_saturate_are_still_told_apart():
    assert sigmoid(40) == sigmoid(50) == sigmoid(45) == 1
    ranking = both_stages(3, [], [40.0, 50.0, 45.0], 0)
    assert ranking.order == [1, 2, 0]
    assert ranking.scores(ranking.order) == [50, 45, 40]
    assert ranking.margins(ranking.order, 3).top == 5


def test_margins_are_within_one_tier():
    ranking = both_stages(6, [8.0, 7.0, 4.0, 3.5, 0.0], [1.0, 2.0, -4.0], 0)
    assert ranking.order == [1, 0, 2, 3, 4, 5]
    assert ranking.margins([1, 0], 3) == Margins(top=1, cut=5, shortlist=0.5)
    assert ranking.margins([1, 0, 2], 3).cut is None
    assert ranking.margins([1, 0, 2, 3], 3).cut == 3.5
    assert ranking.margins(ranking.order, 3).cut is None
    assert ranking.margins([], 0) == both_stages(3, [], [], 1).margins([0, 1], 0) == Margins()


@st.composite
def rankings(draw):
    logit = st.one_of(st.floats(-60, 60), st.sampled_from([0.0, 1.0, NAN, math.inf]))
    count = draw(st.integers(0, 12))
    cheap, strong = draw(st.lists(logit, max_size=count)), draw(st.lists(logit, max_size=count))
    return count, cheap, strong, draw(st.sampled_from([0, 0.5, 1, 1000]))


@seeded
@given(rankings())
def test_each_model_sorts_its_head_and_moves_nothing_else(case):
    count, cheap, strong, weight = case
    ranking = both_stages(*case)
    steps = [(range(count), cheap, ranking.cheap.order), (ranking.cheap.order, strong, ranking.order)]
    for before, logits, after in steps:
        assert sorted(after) == list(range(count))
        scored = {before[place]: logit for place, logit in enumerate(logits) if math.isfinite(logit)}
        assert all(old == new for old, new in zip(before, after, strict=True) if old not in scored)
        keys = [(scored[c] - weight * math.log(c + 1), -c) for c in after if c in scored]
        assert keys == sorted(keys, reverse=True)


@seeded
@given(rankings(), st.sets(st.integers(0, 11)))
def test_scores_never_rise_and_margins_are_never_negative(case, dropped):
    ranking = both_stages(*case)
    page = [candidate for candidate in ranking.order if candidate not in dropped]
    scores = ranking.scores(page)
    assert len(scores) == len(page) and all(map(math.isfinite, scores))
    assert all(above >= below for above, below in pairwise(scores))
    margins = ranking.margins(page, len(case[2]))
    assert all(margin is None or margin >= 0 for margin in (margins.top, margins.cut, margins.shortlist))
