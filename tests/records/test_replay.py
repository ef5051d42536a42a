"""Each test replays what a real server logged, and compares it with what that server's caller got."""

import math
from dataclasses import asdict

import pytest

from rerankd.ranking.ladder import Plan
from rerankd.records.reading import read_records
from rerankd.records.replay import rank_candidates, ranker_of, replay
from rerankd_client import Boost, Document
from tests.support.memories import remember, version_of

QUERY = "how long does a refund take"
TEXTS = ["Otters sleep.", "A refund takes five days.", "Walruses swim.", "Refunds take a week.", "Badgers dig."]
MODES = ["cascade", "strong-only", "cheap-only", "first-stage"]


def replayed(server, folder, results):
    """Stops the server and checks every record, which it returns."""
    server.close()
    records = list(read_records(folder))
    for record, result in zip(records, results, strict=True):
        ranking, page = replay(record), [hit.index for hit in result.hits]
        assert ranking.order[: len(page)] == page == [rank - 1 for rank in record.hits]
        assert [record.candidates[number].final_rank for number in ranking.order] == [
            *range(1, result.report.retrieved_count + 1)
        ]
        assert ranking.scores(page) == [hit.score for hit in result.hits]
        assert [ranking.stage(number) for number in page] == [hit.stage for hit in result.hits]
        margins = asdict(ranking.margins(page, record.tiers.strong_k))
        assert margins == asdict(result.report.margins) == {name: record.margins.get(name) for name in margins}
        assert tuple(record.degradations) == result.report.degradations
    return records


def test_every_mode_of_search_and_rerank_with_and_without_the_cache(start_server, tmp_path):
    server, results = start_server(request_log=tmp_path, retrieve_k=12, top_n=12), []
    for mode in MODES:
        for options in ({"bypass_cache": True}, {}, {}, {"prior_weight": 3, "cheap_k": 3, "top_n": 4}):
            results.append(server.client.search(QUERY, mode=mode, strong_k=4, **options))
            # The duplicates tie when there is no prior.
            results += [server.client.rerank(QUERY, TEXTS * 2, ranked=r, mode=mode, **options) for r in (True, False)]
    results += [server.client.rerank(QUERY, []), server.client.rerank(QUERY, TEXTS, min_relevance=0.1)]

    records = replayed(server, tmp_path, results)
    for record, result in zip(records, results, strict=True):
        pairs = [pair for one in record.candidates for pair in (one.cheap, one.strong) if pair]
        assert sum(pair.duration_ms is None for pair in pairs) == result.report.cached_count
    assert {result.report.cached_count for result in results} >= {0, 12 + 4}
    assert {record.prior_weight for record in records} == {0, 1, 3}


@pytest.mark.parametrize(
    "settings", [{}, {"fusion": "score", "prior_weight": 2, "cheap_weights": {"memory": 3, "agreement": 5}}]
)
def test_memory_boosts_callers_scores_and_shed_replies(start_faulty_server, sample_index, tmp_path, settings):
    memory = remember(tmp_path, {"refund time": {"reset-password": 1.0, "2": 0.7}}, sample_index.embedder)
    boosts = [
        {"field": "updated", "half_life_days": 999, "weight": 3},
        {"field": "plan", "equals": "Free", "weight": -1},
    ]
    server, faults = start_faulty_server(
        request_log=tmp_path / "log", retrieve_k=12, top_n=12, memory=memory, boosts=boosts, **settings
    )
    documents = [
        Document(str(n), text, metadata={"views": 7**n}, score=n * 7 % 5 or None) for n, text in enumerate(TEXTS)
    ]
    results = []
    for cheap_k, strong_k in [(12, 4), (3, 5), (4, 0), (0, 2), (0, 0)]:
        depths = {"cheap_k": cheap_k, "strong_k": strong_k}
        results.append(server.client.search(QUERY, **depths))
        results.append(server.client.rerank(QUERY, documents, boosts=Boost("views", 0.3, log=True), **depths))
    results += [server.client.search(QUERY, arms=arm, strong_k=2) for arm in ("lexical", "dense", "memory")]
    faults.cheap.fail("annual")
    results.append(server.client.search(QUERY, strong_k=2))
    gate = faults.cheap.block("password")
    results.append(server.client.search(QUERY, budget_ms=1000))
    gate.open()

    records = replayed(server, tmp_path / "log", results)
    assert "pair-failed" in records[-2].degradations and "deadline-reached" in records[-1].degradations
    for record, names in zip(records, [{"boost:updated", "boost:plan"}, {"boost:views"}], strict=False):
        assert {name for one in record.candidates for name in one.boosts or ()} == names
        assert record.memory_version == version_of(memory) and any(one.memory_score for one in record.candidates)


def test_failed_pairs_models_and_arms(start_faulty_server, tmp_path):
    (server, faults), results = start_faulty_server(request_log=tmp_path), []
    for network in (faults.cheap, faults.strong):
        for word in ("walrus", "five", ""):
            network.fail(word)
            results += [server.client.rerank(QUERY, TEXTS, ranked=True, strong_k=k) for k in (3, 5)]
        network.give(math.inf, "otter")
        results.append(server.client.rerank(QUERY, TEXTS))
        network.heal()
    faults.arms["dense"].fail()
    results.append(server.client.search(QUERY, retrieve_k=4))

    records = replayed(server, tmp_path, results)
    assert [one.cheap.logit is None for one in records[0].candidates] == [False, False, True, False, False]
    reasons = {reason for record in records for reason in record.degradations}
    assert reasons == {"pair-failed", "cheap-model-failed", "strong-model-failed", "dense-arm-failed"}


@pytest.mark.parametrize("model", ["cheap", "strong"])
def test_a_deadline_that_cuts_a_tier(start_faulty_server, tmp_path, model):
    server, faults = start_faulty_server(request_log=tmp_path)
    gate = getattr(faults, model).block("walrus" if model == "cheap" else "week")
    result = server.client.rerank(QUERY, TEXTS, ranked=True, budget_ms=1000)
    gate.open()
    [record] = replayed(server, tmp_path, [result])
    assert "deadline-reached" in record.degradations
    length = getattr(record.tiers, f"{model}_k")
    assert 0 < length < getattr(record.plan, f"{model}_k")
    assert sum(getattr(one, model) is not None for one in record.candidates) == length


def test_a_deep_record_gives_what_a_shallower_plan_would_have_served(start_server, tmp_path):
    # A log has no vectors, so agreement is known only for the plan that was served.
    weights = {f"{tier}_weights": {"lexical": 2, "dense": 3} for tier in ("first_stage", "cheap", "strong")}
    server = start_server(request_log=tmp_path, retrieve_k=12, top_n=12, **weights)
    plans = [Plan(12, 12), Plan(12, 3), Plan(7, 5), Plan(6, 0), Plan(0, 8), Plan(0, 0)]
    results = [server.client.search(QUERY, cheap_k=plan.cheap_k, strong_k=plan.strong_k) for plan in plans]
    deepest = replayed(server, tmp_path, results)[0]
    orders = [rank_candidates(deepest, deepest.candidates, plan, ranker_of(deepest)).order for plan in plans]
    assert orders == [[hit.index for hit in result.hits] for result in results]
    assert len(set(map(tuple, orders))) > 3
