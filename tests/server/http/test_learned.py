"""What was learned or configured applies on the Cohere and TEI routes, and /v1/suggest gives the memory's ids."""

import json
import math

import numpy as np
import pytest

from rerankd.common.text_ids import text_id
from rerankd.pipeline.request import LARGE_BYTES
from rerankd.records.reading import read_records
from tests.server.test_feedback import joined
from tests.support.memories import remember_clicks, version_of
from tests.support.web import ROUTES, body_for, call

QUERY = "how long does a refund take"
TEXTS = ["A refund takes five days.", "Refunds need a receipt.", "Otters sleep.", "Seals swim."]
WEIGHTS = {tier: {"repeat": 200} for tier in ("first_stage_weights", "cheap_weights", "strong_weights")}


@pytest.fixture(scope="module")
def memory(tmp_path_factory, sample_index):
    """Users want the seals, by an id or by their text, and then the otters."""
    clicks = {QUERY: {"42": 30, text_id(TEXTS[3]): 20, "otters": 10}}
    aliases = {text_id(TEXTS[2]): "otters"}
    return remember_clicks(tmp_path_factory.mktemp("learned"), clicks, sample_index.embedder, aliases=aliases)


def order(reply):
    return [index for index, _ in reply.results]


def rerank(server, documents, headers=None, **fields):
    return call(server, "/v1/rerank", {"query": QUERY, "documents": documents, **fields}, headers)


def test_with_nothing_learned_an_object_s_other_keys_change_no_score(web_server):
    objects = [{"id": number, "title": "Refund time", "text": text, "stars": 5} for number, text in enumerate(TEXTS)]
    assert rerank(web_server, objects).results == rerank(web_server, TEXTS).results


def test_clicks_apply_by_id_and_else_by_text(start_server, memory):
    server = start_server(http_port=0, memory=memory, **WEIGHTS)
    for route in ROUTES:
        reply = call(server, route, body_for(route, QUERY, TEXTS))
        assert order(reply) == [3, 2, 0, 1]
        values = np.float32([score for _, score in reply.results])
        assert 1 > values[0] > values[1] > values[2] > values[3] > 0
    for given in (42, 42.0, "42"):
        assert order(rerank(server, [TEXTS[0], {"id": given, "text": TEXTS[1]}, *TEXTS[2:]])) == [1, 3, 2, 0]
    assert order(rerank(server, [*TEXTS[:3], {"id": "new", "text": TEXTS[3]}])) == [2, 0, 1, 3]

    reply = rerank(server, [*TEXTS[:3], {"id": {"$oid": "5f"}, "text": TEXTS[3]}])
    assert order(reply) == [3, 2, 0, 1]
    assert reply.json["meta"]["warnings"] == [
        "1 documents have an id that is not a string or a whole number, and is ignored"
    ]


def test_documents_that_no_model_scored_are_still_in_the_learned_order(start_faulty_server, memory):
    server, faults = start_faulty_server(http_port=0, memory=memory, **WEIGHTS)
    faults.cheap.fail()
    faults.strong.fail()
    reply = rerank(server, TEXTS)
    assert order(reply) == [3, 2, 0, 1]
    assert "were not scored and are ordered by the other signals" in reply.json["meta"]["warnings"][-1]


def test_the_order_given_is_no_ranking(start_server):
    server = start_server(index=None, http_port=0, strong_weights={"rank": -100})
    assert order(rerank(server, TEXTS[::-1]))[:2] == [3, 2]


@pytest.mark.parametrize("padding", [0, LARGE_BYTES], ids=["small", "large"])
def test_other_keys_are_metadata_and_the_score_follows_the_key(start_server, web_server, padding):
    server = start_server(
        index=None,
        http_port=0,
        boosts=[{"field": "tags", "equals": "sale", "weight": 2}],
        fields_signal=[{"field": "stars", "linear": True, "weight": 0.5}],
        strong_weights={"fields": 2},
    )
    others = [{"stars": 10**400, "tags": {"a": "sale"}}, {"tags": ["new", ["x"], "sale"]}, {"stars": 3}]
    documents = [{"text": TEXTS[1], "notes": "x" * padding, **one} for one in others]
    [plain] = call(web_server, "/rerank", {"query": QUERY, "texts": [TEXTS[1]], "raw_scores": True}).json
    # The weights add up to 4, so the curve's middle is at 2, and its width is 4.
    places = {index: (plain["score"] + added - 2) / 4 for index, added in ((2, 3), (1, 2), (0, 0))}
    assert rerank(server, documents).results == [
        (index, pytest.approx((1 + x / math.sqrt(1 + x * x)) / 2)) for index, x in places.items()
    ]


def test_the_models_read_the_configured_read_fields(start_server):
    server = start_server(index=None, http_port=0, read_fields=["brand"])
    shoes = [{"text": "Running shoe", "brand": brand} for brand in ("Adidas", "Nike")]
    assert [order(rerank(server, shoes, query=query))[0] for query in ("adidas shoe", "nike shoe")] == [0, 1]


def test_spelling_reads_an_object_s_title(start_server):
    server = start_server(index=None, http_port=0, strong_weights={"spelling": 5})
    games = [{"text": "A game.", "title": title} for title in ("Forza 4", 1942, "Battlefield 3")]
    assert order(rerank(server, games, query="batlefield"))[0] == 2


def test_each_side_of_an_experiment_has_its_own_order(start_server, tmp_path):
    candidate = tmp_path / "candidate.toml"
    candidate.write_text('boosts = [{field = "stock", equals = true, weight = 50}]')
    server = start_server(index=None, http_port=0, experiment_config=candidate)
    documents = [TEXTS[0], {"text": TEXTS[2], "stock": True}]
    replies = [rerank(server, documents, {"X-Session-Id": f"visitor {number}"}) for number in range(24)]
    assert {(reply.headers["X-Rerankd-Variant"], order(reply)[0]) for reply in replies} == {
        ("control", 0),
        ("candidate", 1),
    }


def test_a_text_has_one_id_however_large_the_body(start_server, tmp_path):
    server = start_server(index=None, http_port=0, request_log=tmp_path)
    text = "a  \n " * 5000
    for padding in (0, LARGE_BYTES):
        rerank(server, [{"text": text, "notes": "x" * padding}], max_tokens_per_doc=8)
    server.close()
    assert [record.candidates[0].id for record in read_records(tmp_path)] == [text_id(text)] * 2


@pytest.mark.parametrize(
    ("documents", "clicked"),
    [
        ([TEXTS[2], TEXTS[0], TEXTS[2]], {"0": 0, "1": 1, "2": 2}),
        ([{"id": "a", "text": TEXTS[2]}, TEXTS[3], {"id": 7, "text": TEXTS[0]}], {"a": 0, "1": 1, "7": 2}),
        ([{"id": "a", "text": TEXTS[2]}, {"id": "b", "text": TEXTS[0]}], {"0": 0, "1": 1, "b": 1}),
    ],
    ids=["duplicates", "mixed", "an index, though it has an id"],
)
def test_feedback_names_a_document_by_its_id_or_its_index(start_server, tmp_path, documents, clicked):
    server = start_server(index=None, http_port=0, request_log=tmp_path)
    expected = {}
    for name, index in clicked.items():
        reply = rerank(server, documents)
        expected[reply.json["id"]] = [order(reply).index(index)]
        events = [{"id": name, "action": "ACTION_CLICK"}]
        assert call(server, "/v1/feedback", {"request_id": reply.json["id"], "events": events}).status == 200
    server.close()
    impressions, _ = joined(tmp_path)
    assert [one.clicks for one in impressions] == list(expected.values())


def test_suggest_gives_what_grpc_gives_under_the_same_keys(start_server, memory):
    server = start_server(http_port=0, memory=memory, api_keys="right", **WEIGHTS)
    key = {"Authorization": "Bearer right"}
    reply = call(server, "/v1/suggest", {"query": QUERY}, key | {"X-Request-Id": "mine"})
    assert (reply.json["ids"][0], reply.json["ids"][-1]) == ("42", "otters")
    assert (reply.json["request_id"], reply.json["memory_version"]) == ("mine", version_of(memory))
    reply = call(server, "/v1/suggest", {"query": QUERY, "count": 1, "request_id": "body"}, key)
    assert (reply.json["ids"], reply.headers["X-Request-Id"]) == (["42"], "body")
    assert call(server, "/v1/suggest", {"query": QUERY}).json["code"] == "UNAUTHENTICATED"


def test_suggest_with_no_memory_has_no_ids(web_server):
    assert call(web_server, "/v1/suggest", {"query": QUERY}).json["ids"] == []


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        ({}, {}, 400, "query is empty"),
        ({"query": QUERY, "top_n": 3}, {}, 400, 'no field named "top_n"'),
        ({"query": QUERY, "count": 1001}, {}, 400, "count must be from 0 to 1000"),
        ({"query": QUERY}, {"X-Rerankd-Budget-Ms": "0"}, 400, "budget must be above 0"),
        ({"query": QUERY}, {"X-Session-Id": "s" * 257}, 400, "session_id has 257 characters"),
        ({"query": QUERY}, {"X-Rerankd-Collection": "absent"}, 404, "no collection"),
        ({}, {"Content-Length": str(2**30)}, 413, "max_request_bytes"),
    ],
)
def test_a_bad_suggest_is_named(web_server, body, headers, status, cause):
    reply = call(web_server, "/v1/suggest", json.dumps(body), headers)
    assert reply.status == status and cause in reply.message
