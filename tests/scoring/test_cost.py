import numpy as np
import pytest

from rerankd.scoring.cost import CostModel, new_stretch

SIZES = np.array([400.0])


def model():
    return CostModel([10, 110, 510], [0.001, 0.011, 0.091], tokenise_s_per_byte=1e-12)


def run(cost, factor, start, seconds):
    """Pairs of 110 tokens, each taking `factor` times the curve's 11 ms."""
    for now in np.arange(start, start + seconds, 0.011 * factor):
        cost.saw_pairs([110], [0.011 * factor], 0.011 * factor, now)


def test_cost_follows_length_up_to_the_window():
    short, long, huge, huger = model().predict(np.array([100.0, 1500, 1e4, 1e7]), 0)[1]
    assert short < long < huge == pytest.approx(huger, rel=1e-3) == pytest.approx(0.091, rel=1e-3)


def test_it_follows_a_machine_that_slows_down_and_speeds_up():
    cost = model()
    before = cost.predict(SIZES, 0)[1]
    run(cost, 2, 0, 2)
    assert cost.predict(SIZES, 2)[1] == pytest.approx(2 * before, rel=0.1)
    run(cost, 0.7, 2, 2)
    assert cost.predict(SIZES, 4)[1] == pytest.approx(0.7 * before, rel=0.1)


def test_one_stalled_pair_changes_little():
    cost = model()
    run(cost, 1, 0, 2)
    before = cost.predict(SIZES, 2)[1]
    cost.saw_pairs([110], [30], 30, 2)
    assert cost.predict(SIZES, 2)[1] < 1.15 * before


def test_it_learns_how_many_tokens_a_byte_makes():
    cost = model()
    cost.saw_tokenising(30_000, 10_000, 0.01, 0)
    assert cost.predict(np.array([900.0]), 0)[0] == pytest.approx(303, rel=0.01)


def test_contention_is_noticed_quickly_and_forgotten_without_traffic():
    stretch = new_stretch()
    for now in np.arange(0, 0.5, 0.01):
        stretch.add(0.02, 0.01, now)
    assert stretch.value(0.5) > 1.85
    assert stretch.value(2.5) < 1.02
