import math
import time
from concurrent.futures import ThreadPoolExecutor

from rerankd.scoring.cache import Caches, ScoreCache, Scored
from rerankd.scoring.cost import CostModel
from rerankd.scoring.pairs import Pairs, Scorer, Texts
from tests.support.waiting import PATIENCE_S, wait_until

DOCUMENTS = ["Refunds take five days.", "Invoices are sent monthly.", "Guests are free."]


def calls(faults):
    return len(faults.cheap.calls), len(faults.strong.calls)


def scores_of(passages):
    return [(passage, Scored(float(number), 5, False, 0.001)) for number, passage in enumerate(passages)]


def test_the_least_recently_used_query_goes_first():
    cache = ScoreCache(5)
    cache.put("first", scores_of("ab"))
    cache.put("second", scores_of("ab"))
    cache.get("first", "a")
    cache.put("third", scores_of("ab"))
    assert cache.get("first", "bc") == [Scored(1.0, 5, False, None), None]
    assert (cache.get("second", "ab"), len(cache)) == ([], 4)


def test_one_query_keeps_its_latest_scores_and_leaves_room_for_the_others():
    cache = ScoreCache(15_000)
    cache.put("rare", scores_of("a"))
    for start in range(0, 20_000, 1000):
        cache.put("common", scores_of(range(start, start + 1000)))
    assert [bool(one) for one in cache.get("common", [9_999, 10_000, 19_999])] == [False, True, True]
    assert all(cache.get("rare", "a")) and len(cache) == 10_001


def test_a_repeat_runs_no_model_and_teaches_the_cost_model_nothing(start_faulty_server):
    server, faults = start_faulty_server(score_cache_size=100)
    first = server.client.rerank("refund", DOCUMENTS)
    cost, now = server.runtime.pipeline.cascade.strong.cost, time.monotonic()
    learnt_s = cost.recent_pair_s(now)
    again = server.client.rerank("refund", DOCUMENTS)
    assert again.hits == first.hits
    assert (first.report.cached_count, again.report.cached_count, calls(faults)) == (0, 6, (3, 3))
    assert cost.recent_pair_s(now) == learnt_s


def test_keys_are_the_query_the_text_and_the_model_but_not_the_id(start_faulty_server):
    server, _ = start_faulty_server(score_cache_size=100)

    def cached(query, document, mode="cheap-only"):
        return server.client.rerank(query, [document], mode=mode).report.cached_count

    assert cached("refund", {"id": "a", "text": "five days"}) == 0
    assert cached("refund", {"id": "b", "text": "five days"}) == 1
    assert cached("refund", {"id": "a", "text": "six days"}) == 0
    assert cached("refund", {"id": "a", "text": "five days", "title": "Refunds"}) == 0
    assert cached("refunds", {"id": "a", "text": "five days"}) == 0
    assert cached("refund", {"id": "a", "text": "five days"}, "strong-only") == 0


def test_bypass_neither_reads_nor_fills(start_faulty_server):
    server, faults = start_faulty_server(score_cache_size=100)
    for bypass, total in [(True, 3), (False, 6), (True, 9), (False, 9)]:
        server.client.rerank("refund", DOCUMENTS, bypass_cache=bypass)
        assert calls(faults) == (total, total)


def test_size_zero_caches_nothing(start_faulty_server):
    server, faults = start_faulty_server(score_cache_size=0)
    for _ in range(2):
        server.client.rerank("refund", DOCUMENTS)
    assert calls(faults) == (6, 6)


def test_a_failure_is_not_cached(start_faulty_server):
    server, faults = start_faulty_server(score_cache_size=100)
    faults.strong.give(float("nan"))
    assert server.client.rerank("refund", DOCUMENTS).report.strong_count == 0
    faults.strong.heal()
    assert server.client.rerank("refund", DOCUMENTS).report.strong_count == 3


def beside_a_held_request(start_faulty_server, held_options, *options):
    """The others' replies, once each has reached the server while the first one's strong model was held."""
    server, faults = start_faulty_server(score_cache_size=100, workers=1)
    gate = faults.strong.block()
    with ThreadPoolExecutor(len(options) + 1) as pool:
        pool.submit(server.client.rerank, "refund", DOCUMENTS, **held_options)
        gate.wait_until_reached()
        others = [pool.submit(server.client.rerank, "refund", DOCUMENTS, **one) for one in options]
        wait_until(lambda: server.runtime.pipeline.load.in_flight == len(options) + 1)
        time.sleep(0.05)
        gate.open()
        return faults, [one.result(PATIENCE_S) for one in others]


def test_identical_requests_in_flight_score_each_pair_once(start_faulty_server):
    faults, replies = beside_a_held_request(start_faulty_server, {}, *[{}] * 5)
    assert calls(faults) == (3, 3)
    assert {(one.report.strong_count, one.report.cached_count) for one in replies} == {(3, 6)}


def test_a_request_follows_neither_a_shallower_one_nor_one_that_bypasses_the_cache(start_faulty_server):
    for held_options in ({"strong_k": 1}, {"bypass_cache": True}):
        _, [reply] = beside_a_held_request(start_faulty_server, held_options, {})
        assert reply.report.strong_count == 3 and reply.report.cached_count <= 3


def test_a_request_that_follows_a_stuck_one_still_answers_within_its_budget(start_faulty_server):
    server, faults = start_faulty_server(score_cache_size=100)
    gate = faults.strong.block()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.client.rerank, "refund", DOCUMENTS)
        gate.wait_until_reached()
        report = server.client.rerank("refund", DOCUMENTS, budget_ms=300).report
        assert gate.holding and (report.cheap_count, report.strong_count) == (3, 0) and report.degradations
        gate.open()


def test_passages_that_there_was_no_time_to_hash_are_scored_but_not_cached(cheap_model):
    scorer, caches = Scorer(cheap_model, CostModel([8, 512], [1e-4, 1e-2], 1e-7)), Caches(100)
    for hash_until, cached_count in ((-math.inf, 0), (math.inf, 1)):
        pairs = Pairs(scorer, Texts("otter", ["walrus"], 512, caches, hash_until), 1, now=0)
        assert len(pairs.texts.tokenise(cheap_model.encoder, 0).ids)
        pairs.record([0], [Scored(1.0, 5, False, 0.001)])
        assert (pairs.results[0].logit, len(caches.scores), len(caches.tokens)) == (1.0, cached_count, cached_count)
