"""`why`: each cause, and that the setting which it names gets the document past that step."""

import json

import pytest
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd_client import AllOf, Client, Document, Ids, Not, Range, RerankdError
from tests.support.memories import remember_clicks
from tests.support.web import call

QUERY = "how long does a refund take"
SHALLOW = {"retrieve_k": 12, "strong_k": 6, "top_n": 3}


def ids(result):
    return [hit.id for hit in result.hits]


@pytest.fixture(scope="module")
def search(sample_server):
    return lambda **options: sample_server.client.search(QUERY, **SHALLOW | options)


@pytest.fixture(scope="module")
def order(search):
    """The twelve candidates, and then the other documents in fused order."""
    return [*dict.fromkeys([*ids(search(top_n=12)), *ids(search(mode="first-stage", retrieve_k=150, top_n=150))])]


@pytest.mark.parametrize(
    ("place", "options", "cause", "setting"),
    [
        (4, {}, "outranked", "top_n"),
        (5, {"offset": 1}, "outranked", "top_n"),
        (4, {"mode": "first-stage", "top_n": 1}, "outranked", "top_n"),
        (1, {"offset": 3}, "earlier-page", "offset"),
        (2, {"min_relevance": 1.0}, "below-min-relevance", "min_relevance"),
        (2, {"min_relevance": 1.0, "max_context_tokens": 2000}, "below-min-relevance", "min_relevance"),
        (9, {}, "dropped-by-cheap-model", "strong_k"),
        (11, {"cheap_k": 6}, "not-scored", "cheap_k"),
        (11, {"mode": "strong-only"}, "not-scored", "strong_k"),
        (20, {}, "below-retrieve-k", "retrieve_k"),
        (20, {"max_context_tokens": 2000}, "below-retrieve-k", "retrieve_k"),
    ],
)
def test_the_value_named_is_the_one_that_changes_the_cause(search, order, place, options, cause, setting):
    asked = search(why=order[place], **options)
    why = asked.why
    assert asked.hits == search(**options).hits
    assert (why.id, why.cause, why.setting) == (order[place], cause, setting)
    assert f"set {setting} to {why.value:g} or" in why.sentence
    assert search(why=why.id, **options | {setting: why.value}).why.cause != cause
    short = why.value + {"offset": 1, "min_relevance": 1e-6}.get(setting, -1)
    assert search(why=why.id, **options | {setting: short}).why.cause == cause


def test_a_hit_s_rank_and_the_signals_on_which_it_lost(search, order):
    why = search(why=f" {order[1]} ", offset=1).why
    assert (why.cause, why.rank, why.sentence) == ("returned", 2, f"{order[1]} is returned at rank 2.")
    hits = search(top_n=5, explain=True).hits
    why = search(why=order[4]).why
    assert (why.rank, why.rival_id, why.cheap_rank) == (5, order[2], hits[4].cheap_rank)
    assert sum(why.signal_gaps.values()) == pytest.approx(hits[2].score - hits[4].score)
    assert f"on {max(why.signal_gaps, key=why.signal_gaps.get)} (by" in why.sentence


def test_a_filter_collapse_and_a_context(search, order, sample_documents):
    category = sample_documents[order[0]].metadata["category"]
    why = search(why=order[0], filter=AllOf({"category": Not(category)}, Ids(order), {"size": Range(gte=2)})).why
    assert (why.cause, why.setting) == ("filtered", "filter")
    assert set(why.conditions) == {f'not (category = "{category}")', "size >= 2"}
    assert search(why=order[0], filter=Ids(order)).why.cause == "returned"

    second = next(one for one in order[1:] if sample_documents[one].metadata["category"] == category)
    why = search(why=second, collapse="category").why
    assert (why.cause, why.setting, why.rival_id) == ("collapsed", "collapse", order[0])
    assert search(why=second).why.cause != "collapsed"

    why = search(why=order[1], max_context_tokens=10).why
    assert (why.cause, why.setting) == ("over-max-context-tokens", "max_context_tokens")
    assert search(why=order[1], max_context_tokens=2000).why.cause == "returned"


def test_below_each_arm_s_depth(start_server, search, order):
    hit = search(mode="first-stage", retrieve_k=150, top_n=150).hits[40]
    why = start_server(arm_depth=5, **SHALLOW).client.search(QUERY, why=hit.id).why
    assert (why.cause, why.setting) == ("below-arm-depth", "arm_depth")
    assert (why.lexical_rank, why.dense_rank) == (hit.lexical_rank, hit.dense_rank)
    assert why.missing_terms and f'lacks "{why.missing_terms[0]}"' in why.sentence and "a" not in why.missing_terms
    assert start_server(arm_depth=why.value, **SHALLOW).client.search(QUERY, why=hit.id).why.cause != why.cause


def test_a_document_with_no_word_of_the_query_and_one_that_a_rule_hides(start_server, sample_server):
    options = {"why": "change-password", "mode": "first-stage", "arms": "lexical", "respell": False}
    why = sample_server.client.search("Zorbs!", **options).why
    assert (why.cause, why.setting, why.missing_terms) == ("not-matched", "arms", ("Zorbs",))
    assert sample_server.client.search("Zorbs!", **options | {"arms": ["lexical", "dense"]}).why.dense_rank

    server = start_server(synonyms=[["zorb", "password"]], rules=[{"query": "login", "hide": "change-password"}])
    why = server.client.search("Zorbs!", **options).why
    assert (why.cause, why.missing_terms) == ("returned", ())
    why = server.client.search("login", **options).why
    assert (why.cause, why.setting) == ("hidden", "rules")


def test_the_depth_named_allows_for_the_places_that_the_memory_takes(start_server, tmp_path, sample_index, order):
    memory = remember_clicks(tmp_path, {QUERY: dict.fromkeys(order[-3:], 5)}, sample_index.embedder)
    client = start_server(memory=memory, **SHALLOW).client
    why = client.search(QUERY, why=order[20]).why
    assert why.value == why.first_stage_rank + 3
    assert client.search(QUERY, why=why.id, retrieve_k=why.value).why.cause != why.cause


def test_a_short_budget_and_a_failed_arm(start_faulty_server, order):
    server, faults = start_faulty_server(**SHALLOW)
    faults.strong.block()
    why = server.client.search(QUERY, why=order[4], top_n=1, budget_ms=1500).why
    assert (why.cause, why.setting) == ("not-reached", "budget_ms")
    faults.release()
    assert server.client.search(QUERY, why=order[4]).why.cause == "outranked"
    faults.arms["dense"].fail()
    why = server.client.search(QUERY, why=order[100]).why
    assert why.cause == "undetermined" and "the dense arm" in why.sentence


def test_a_why_that_hangs_leaves_the_hits_and_blames_no_budget(start_faulty_server, order):
    server, faults = start_faulty_server(arm_depth=5, score_cache_size=100_000, **SHALLOW)
    hits = server.client.search(QUERY).hits
    # The first stage is now cached, so only the deeper search reaches the arm.
    faults.arms["dense"].block()
    result = server.client.search(QUERY, why=order[100], timeout_s=3)
    faults.release()
    assert (result.hits, result.why.cause, result.why.setting) == (hits, "undetermined", "")
    assert "deadline" in result.why.sentence


def test_a_scoped_key_learns_nothing_of_what_it_cannot_see(start_server, sample_documents):
    grant = json.dumps({"name": "tenant", "filter": {"category": "billing"}})
    rules = [{"contains": "refund", "hide": "change-password"}]
    server = start_server(api_keys=[f"tenant {grant}"], rules=rules, http_port=0, arm_depth=2, mode="first-stage")

    def answer(doc_id, **others):
        body = {"query": QUERY, "options": {"why": doc_id}, **others}
        why = call(server, "/v1/search", body, {"Authorization": "Bearer tenant"}).json["why"]
        return json.dumps(why).replace(doc_id, "ID")

    filtered = {"filter": {"conditions": [{"field": "category", "equals": "none"}]}}
    assert "NOT_FOUND" in answer("absent")
    assert answer("change-password") == answer("change-password", **filtered) == answer("absent")
    own = [one.id for one in sample_documents.values() if one.metadata["category"] == "billing"]
    with Client(server.address, api_key="tenant") as client:
        ranks = [client.search(QUERY, why=one, arms="dense").why.dense_rank for one in own]
    assert sorted(ranks) == [*range(1, len(own) + 1)]


def test_a_rerank(sample_server):
    documents = [Document(1, "Otters sleep."), Document(2, "A refund takes five days."), Document(3, "Walruses swim.")]

    def why(doc_id, **options):
        return sample_server.client.rerank(QUERY, documents, why=doc_id, **options).why

    assert (why(2).cause, why(2).rank, why(9).cause) == ("returned", 1, "not-found")
    assert (why(1, top_n=1).cause, why(1, top_n=1).rival_id) == ("outranked", "2")
    assert (why(3, retrieve_k=2).setting, why(3, retrieve_k=2).value) == ("retrieve_k", 3)
    with pytest.raises(RerankdError, match="why must be a document's id"):
        why(" ")


def test_the_command(sample_server, order):
    command = ["search", QUERY, "--retrieve-k", "12", "--why", order[20], "--target", sample_server.address]
    why = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["why"]
    assert why["cause"] == "below-retrieve-k"
    assert CliRunner().invoke(app, command).stdout.endswith(f"Why: {why['sentence']}\n")


@pytest.mark.parametrize("options", [{}, {"arms": "lexical"}, {"mode": "first-stage"}])
def test_a_document_that_is_picked_out_by_id_is_explained_by_its_key_in_the_whole_search(search, options):
    whole = search(top_n=20, retrieve_k=None, cheap_k=12, explain=True, **options).hits
    for hit in (whole[0], whole[4], whole[9], whole[19]):
        [alone] = search(filter=Ids([hit.id]), retrieve_k=None, cheap_k=12, explain=True, **options).hits
        assert sum(alone.contributions.values()) == pytest.approx(hit.score)
    [missed] = search(filter=Ids([whole[19].id]), explain=True, **options).hits
    assert sum(missed.contributions.values()) <= search(top_n=12, **options).hits[-1].score + 1e-9
