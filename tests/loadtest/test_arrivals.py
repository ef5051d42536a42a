import math

import numpy as np
import pytest
from scipy import stats

from rerankd.common.errors import InputError
from rerankd_loadtest.arrivals import bursty, poisson


@pytest.mark.parametrize("arrivals", [poisson, bursty])
def test_a_schedule_is_seeded_rising_and_at_the_rate_asked(arrivals):
    offsets_s = arrivals(20, 7, seed=1)
    assert offsets_s == arrivals(20, 7, seed=1) == sorted(offsets_s)
    assert offsets_s != arrivals(20, 7, seed=2)
    assert len(offsets_s) == 140
    assert 0 <= offsets_s[0] < offsets_s[-1] < 7


def test_poisson_gaps_are_exponential():
    assert stats.kstest(np.diff(poisson(50, 100)), "expon", args=(0, 1 / 50)).pvalue > 0.01


def test_bursts_fill_the_first_quarter_of_every_two_seconds():
    counts, _ = np.histogram(bursty(500, 4), bins=8, range=(0, 4))
    assert counts.tolist() == pytest.approx([1000, 0, 0, 0, 1000, 0, 0, 0], rel=0.1)


@pytest.mark.parametrize(("rate", "duration_s"), [(0, 1), (1, -1), (math.nan, 1), (1, math.inf), (1000, 501)])
def test_an_impossible_schedule_is_refused(rate, duration_s):
    with pytest.raises(InputError):
        poisson(rate, duration_s)
