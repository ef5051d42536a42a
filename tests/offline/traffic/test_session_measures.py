import numpy as np
from pytest import approx
from scipy import stats

from rerankd.offline.traffic.session_measures import SessionRequests, Tally, unpaired


def latencies(sessions, values):
    width = Tally().requests().values.shape[1]
    requests = SessionRequests(np.array(sessions), np.zeros((len(values), width), np.float32))
    requests.column("latency_ms")[:] = values
    return requests


def test_groups_of_one_size_get_students_statistic_and_unequal_ones_never_less_than_welchs():
    draw = np.random.default_rng(0)
    after, before = draw.random(400) + 0.04, draw.random(400)
    gain = unpaired(after, before)
    assert gain.p_value == approx(2 * stats.t.sf(abs(stats.ttest_ind(after, before).statistic), 399))
    assert (gain.low, gain.high) == approx(tuple(stats.ttest_ind(after, before).confidence_interval()), abs=1e-4)
    for few in (after[:40] * 3 - 1, after[:40] / 3 + 0.3):
        references = [stats.ttest_ind(few, before, equal_var=pooled).pvalue for pooled in (True, False)]
        assert max(references) <= unpaired(few, before).p_value < max(references) + 0.02


def test_groups_with_no_spread():
    assert unpaired(np.ones(3), np.zeros(3)).p_value == approx(2 / 20)
    assert unpaired(np.full(40, 1 / 3), np.full(70, 1 / 3)).p_value == 1


def test_each_session_has_the_same_weight():
    requests = latencies([7] * 1000 + [1, 2, 3], [900.0] * 1000 + [10, 20, 30])
    assert (requests.mean("latency_ms").mean, requests.quantile("latency_ms", 0.5).mean) == (240, 20)


def test_a_quantiles_interval_covers_the_truth_when_sessions_differ():
    draw, covered = np.random.default_rng(0), {0.5: [], 0.95: []}
    for _ in range(300):
        sessions = np.repeat(np.arange(300), np.minimum(draw.zipf(2, 300), 200))
        logs = 0.8 * draw.normal(size=300)[sessions] + 0.6 * draw.normal(size=len(sessions))
        requests = latencies(sessions, 100 * np.exp(logs))
        for share, flags in covered.items():
            found = requests.quantile("latency_ms", share)
            flags.append(found.low <= 100 * np.exp(stats.norm.ppf(share)) <= found.high)
    assert [np.mean(flags) for flags in covered.values()] == approx([0.95, 0.95], abs=0.035)
