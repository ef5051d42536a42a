import pytest

from rerankd.ranking.cut import cut, fit_context, sigmoid

ORDER = [2, 0, 1, 3, 4, 5]
RELEVANCE = {2: 0.9, 0: 0.2, 1: 0.5}.get


def test_sigmoid_does_not_overflow():
    assert [sigmoid(logit) for logit in (-1e6, -2, 0, 2, 1e6)] == pytest.approx([0, 0.119203, 0.5, 0.880797, 1], 1e-5)


@pytest.mark.parametrize("top_n", [0, 2, 6, 99])
def test_without_a_threshold_the_page_is_the_head(top_n):
    assert cut(ORDER, RELEVANCE, 0, top_n, target_depth=3) == ORDER[:top_n]


def test_the_threshold_is_inclusive_and_comes_before_top_n():
    assert cut(ORDER, RELEVANCE, 0.5, 2, target_depth=3) == [2, 1]
    assert cut(ORDER, RELEVANCE, 0.5, 1, target_depth=3) == [2]
    assert cut(ORDER, RELEVANCE, 0.5, 0, target_depth=3) == []


def test_a_threshold_drops_hits_that_were_never_to_be_scored():
    assert cut(ORDER, RELEVANCE, 0.95, 6, target_depth=3) == []


def test_hits_that_degradation_left_unscored_stay():
    assert cut(ORDER, RELEVANCE, 0.95, 6, target_depth=5) == [3, 4]


def test_unscored_hits_from_below_the_page_do_not_replace_dropped_ones():
    assert cut(ORDER, RELEVANCE, 0.95, 3, target_depth=6) == []
    assert cut(ORDER, RELEVANCE, 0.6, 4, target_depth=6) == [2, 3]


@pytest.mark.parametrize(("limit", "kept"), [(0, []), (9, []), (10, [2]), (59, [2]), (60, [2, 0]), (61, [2, 0, 1])])
def test_the_context_ends_before_the_first_hit_that_does_not_fit(limit, kept):
    assert fit_context([2, 0, 1], {2: 10, 0: 50, 1: 1}.get, limit) == kept
