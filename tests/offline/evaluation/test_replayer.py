from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from rerankd.offline.evaluation.replayer import Replayer, mean_cost_ms
from rerankd.ranking.ladder import Plan
from rerankd.ranking.ranker import Ranker
from rerankd.records.replay import rank_candidates, ranker_of
from tests.offline.made import cases, gain, ids, logits, swept, weighed

QRELS = {"q": {"d20": 1}}
PLAIN = Ranker.prior(0)
# Few values, so that there are ties, and None for a pair that failed.
SCORES = st.sampled_from([-1.0, 0.0, 0.5, 3.0, None])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.tuples(SCORES, SCORES), min_size=1, max_size=25), st.integers(0, 30), st.integers(0, 30), st.data())
def test_a_replay_is_the_order_that_serving_would_give(scores, cheap_k, strong_k, data):
    documents = ids(len(scores))
    record = swept("q", documents, *(dict(zip(documents, one, strict=True)) for one in zip(*scores, strict=True)))
    record = weighed(record, {"dense": 2.0}, dense_score={doc_id: data.draw(SCORES) for doc_id in documents})
    ranker = data.draw(st.sampled_from([PLAIN, Ranker.prior(1), ranker_of(record)]))
    replayed = Replayer(cases([record], QRELS)).replay(Plan(cheap_k, strong_k), ranker)
    expected = rank_candidates(record, record.candidates, Plan(cheap_k, strong_k), ranker).order[:10]
    assert replayed.positions[0, : len(expected)].tolist() == expected


def test_the_worked_costs():
    replayer = Replayer(cases([swept("q", ids(500), logits(500), logits(500), pair_ms=(0.15, 0.7))], QRELS))
    assert mean_cost_ms(replayer.replay(Plan(500, 40), PLAIN)) == approx(103)
    assert mean_cost_ms(replayer.replay(Plan(0, 500), PLAIN)) == approx(350)


def test_workers_share_the_cost_and_a_cached_pair_costs_the_mean():
    records = [swept(name, ids(20), logits(20), pair_ms=(ms, 0), workers=4) for name, ms in (("a", 2.0), ("b", None))]
    qrels = dict.fromkeys("ab", QRELS["q"])
    assert Replayer(cases(records, qrels)).replay(Plan(20, 0), PLAIN).cost_ms == approx([10, 10])
    assert mean_cost_ms(Replayer(cases(records[1:], qrels)).replay(Plan(20, 0), PLAIN)) is None


def test_only_what_was_scored_is_replayed():
    strong = logits(10, d20=5.0)
    replayer = Replayer(cases([swept("q", ids(50), logits(30, d20=5.0), strong, depth=30)], QRELS))
    assert replayer.replay(Plan(30, 10), PLAIN).ndcg == approx([gain(1)])
    assert replayer.replay(Plan(0, 10), PLAIN).ndcg == approx([0])
    assert [replayer.replay(plan, PLAIN) for plan in (Plan(0, 11), Plan(30, 12), Plan(31, 0))] == [None] * 3
