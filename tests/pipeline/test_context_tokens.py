import math

import pytest

from rerankd.pipeline.context_tokens import hits_that_fit
from rerankd.pipeline.outcome import Candidate
from rerankd.scoring.pairs import Scorer
from rerankd.scoring.warm_up import measure_costs

TEN_TOKENS = Candidate("", "", "one two three four five six seven eight nine ten")


@pytest.fixture(scope="module")
def scorer(cheap_model):
    return Scorer(cheap_model, measure_costs(cheap_model, 1))


async def test_padding_does_not_count(scorer):
    padded = Candidate("", "", "one" + " " * 10_000 + "two")
    assert await hits_that_fit([padded, TEN_TOKENS, TEN_TOKENS], 12, scorer, math.inf) == (2, True)


async def test_with_no_time_to_count_the_limit_still_holds_and_it_says_so(scorer):
    page = [TEN_TOKENS] * 12
    assert await hits_that_fit(page, 100, scorer, math.inf) == (10, True)
    assert await hits_that_fit(page, 100, scorer, -math.inf) == (2, False)
    assert await hits_that_fit(page, 1000, scorer, -math.inf) == (12, True)
