import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerankd_client import Degradation
from rerankd_loadtest.slo import Hopeless, Slo
from rerankd_loadtest.summary import Percentiles, summarise
from tests.loadtest.samples import REFUSED, sample

SLO = Slo(p95_ms=400, max_failed_share=0.01)
GOOD, LATE, SHED = sample(), sample(latency_s=0.5), sample(degradations=(Degradation.LOAD_SHED,))
REFUSAL = sample(code=REFUSED, latency_s=0.001, message="too large")


def test_quick_refusals_do_not_flatter_the_latency():
    summary = summarise([sample(latency_s=n) for n in range(1, 101)] + [REFUSAL] * 300)
    assert summary.latency == Percentiles(50_000, 95_000, 99_000, 100_000)
    assert (summary.refused_share, summary.refusal_latency.max_ms) == (0.75, 1)


def test_refusals_errors_and_degradations_are_counted_apart():
    summary = summarise([GOOD, GOOD, GOOD, SHED, REFUSAL, *[sample(code="INTERNAL", message="broke")] * 3])
    assert (summary.refused_share, summary.error_share, summary.errors) == (1 / 8, 3 / 8, {"INTERNAL": 3})
    assert (summary.undegraded_share, summary.degradation_shares) == (0.75, {"load-shed": 0.25})
    assert summary.warnings == ("the first error was INTERNAL, for query 'q': broke",)


def test_a_run_with_only_refusals_says_why():
    assert summarise([REFUSAL]).warnings == ("nothing was answered, and the first refusal said: too large",)


@pytest.mark.parametrize("code", [REFUSED, "INTERNAL"])
def test_an_unanswered_request_scores_0(code):
    samples = [sample(hit_ids=("a",)), *[sample(code=code)] * 3]
    assert summarise(samples, {"q": {"a": 1}}).ndcg_at_10 == 0.25
    assert summarise(samples[1:], {"q": {"a": 1}}).ndcg_at_10 == 0


def test_ndcg_follows_the_order_served_and_weighs_each_judged_query_alike():
    qrels = {"q": {"a": 2, "b": 1, "missed": 1}, "often": {"a": 1}, "eleventh": {"a": 1}}
    samples = [
        sample("q", hit_ids=("b", "x", "a")),
        *[sample("often", hit_ids=("a",))] * 9,
        sample("eleventh", hit_ids=(*"0123456789", "a")),
        sample("unjudged", hit_ids=("a",)),
    ]
    by_hand = (1 + 2 / 2) / (2 + 1 / math.log2(3) + 1 / 2)
    assert summarise(samples, qrels).ndcg_at_10 == pytest.approx((by_hand + 1 + 0) / 3)


@pytest.mark.parametrize(("late_sends", "warnings"), [(1, 0), (2, 1)])
def test_the_generator_is_behind_when_more_than_one_send_in_twenty_is_late(late_sends, warnings):
    summary = summarise([sample(send_lag_s=0.05)] * late_sends + [GOOD] * (20 - late_sends))
    assert sum("the generator fell behind" in warning for warning in summary.warnings) == warnings


@pytest.mark.parametrize(
    ("odd", "held", "undegraded"),
    [
        ([LATE] * 5 + [SHED] * 5, True, True),
        ([LATE] * 6, False, False),
        ([SHED] * 6, True, False),
        ([REFUSAL], True, True),
        ([REFUSAL] * 2, False, False),
        ([REFUSAL] * 100, False, False),
    ],
)
def test_the_edges_of_the_slo(odd, held, undegraded):
    summary = summarise(odd + [GOOD] * (100 - len(odd)))
    assert (not SLO.breaches(summary), SLO.undegraded(summary)) == (held, undegraded)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([LATE, SHED, REFUSAL]), max_size=12), st.integers(20, 200))
def test_a_run_is_given_up_only_if_it_could_not_pass(odd, planned):
    hopeless = Hopeless(SLO, planned)
    gave_up = any(map(hopeless, odd))
    passed = SLO.undegraded(summarise(odd + [GOOD] * (planned - len(odd))))
    assert not (gave_up and passed)
    # Refusals shrink the number of replies, so a run with some can fail by less than was foreseen.
    assert gave_up or passed or REFUSAL in odd
