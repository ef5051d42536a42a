"""The proto's calls as JSON, the routes that other tools look for, and the OpenAPI document that describes them all."""

import json
import urllib.error
import urllib.request

import jsonschema
import openapi_spec_validator
import pytest
from google.protobuf import json_format

from rerankd.pipeline.runtime import Runtime
from rerankd_client.v1 import search_pb2 as pb
from tests.records.test_replay import replayed

QUERY, TEXTS = "how long does a refund take", ["Otters sleep.", "A refund takes five days."]


def call(server, path, body=None, **headers):
    request = urllib.request.Request(f"http://{server.http_address}{path}", body and json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as reply:
            return reply.status, json.load(reply) if path != "/metrics" else None
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_search_gives_what_grpc_gives_under_the_same_keys_and_telemetry(start_server):
    server, key = start_server(http_port=0, api_keys=["k"]), {"Authorization": "Bearer k"}
    body = {
        "query": QUERY,
        "options": {"top_n": 3, "strongK": 5},
        "filter": {"conditions": [{"field": "plan", "exists": True}]},
    }
    status, reply = call(server, "/v1/search", body, **key, **{"X-Request-Id": "r1", "X-Rerankd-Budget-Ms": "50000"})
    over_grpc = server.stub.Search(
        json_format.ParseDict(body, pb.SearchRequest()), metadata=[("authorization", "Bearer k")]
    )
    assert (
        status == 200
        and len(reply["hits"]) == 3
        and json_format.ParseDict(reply, pb.SearchResponse()).hits == over_grpc.hits
    )
    assert (reply["report"]["request_id"], reply["report"]["budget"], reply["report"]["degradations"]) == (
        "r1",
        "50s",
        [],
    )
    assert [call(server, path, body)[0] for path, body in (("/v1/search", body), ("/info", None), ("/ping", None))] == [
        401,
        401,
        200,
    ]
    for wrong, code, cause in (
        ({"qurey": "a"}, 400, "qurey"),
        ({"query": "\ud800"}, 400, "query"),
        ({"query": "a", "collection": "b"}, 404, "no collection"),
    ):
        status, error = call(server, "/v1/search", wrong, **key)
        assert status == code and cause in error["message"]


def test_rank_takes_every_field_of_a_rerank_and_gives_what_grpc_gives(web_server):
    documents = [
        {
            "id": brand,
            "title": "Shoe",
            "text": "For running.",
            "score": 1.5,
            "metadata": {"brand": brand, "stars": stars},
        }
        for brand, stars in (("Adidas", 4), ("Nike", 3))
    ]
    options = {
        "retrieve_k": 2,
        "cheap_k": 2,
        "strong_k": 2,
        "top_n": 2,
        "offset": 0,
        "budget": "60s",
        "prior_weight": 0,
        "mode": "MODE_CASCADE",
        "arms": [],
        "min_relevance": 0,
        "max_context_tokens": 100,
        "bypass_cache": True,
        "scored_passages": 1,
        "returned_passages": 1,
        "neighbours": 0,
        "max_document_tokens": 100,
        "explain": True,
        "request_id": "r",
        "session_id": "s",
        "collapse": "brand",
        "read_fields": ["brand"],
        "respell": False,
        "why": "Adidas",
        "boosts": [{"field": "stars", "weight": 0.5, "linear": True}],
    }
    body = {"query": "nike shoe", "documents": documents, "ranked": True, "options": options, "collection": ""}
    for sent, kind in ((body, pb.RerankRequest), (options, pb.Options), (documents[0], pb.Document)):
        assert set(sent) == set(kind.DESCRIPTOR.fields_by_name)
    _, reply = call(web_server, "/v1/rank", body)
    assert [(hit["id"], hit["contributions"]["boost:stars"]) for hit in reply["hits"]] == [("Nike", 1.5), ("Adidas", 2)]
    assert (reply["why"]["cause"], reply["why"]["rank"]) == ("WHY_CAUSE_RETURNED", 2)
    over_grpc = web_server.stub.Rerank(json_format.ParseDict(body, pb.RerankRequest()))
    assert json_format.ParseDict(reply, pb.RerankResponse()).hits == over_grpc.hits


def test_every_route_is_in_the_document_and_answers_as_it_says(start_server, tmp_path):
    server = start_server(
        open_runtime=Runtime.open,
        http_port=0,
        request_log=tmp_path / "log",
        collections={"new": tmp_path / "new"},
        writable=True,
    )
    _, document = call(server, "/openapi.json")
    openapi_spec_validator.validate(document)
    routes = {(one.resource.canonical, one.method.lower()) for one in server.server._web._runner.app.router.routes()}
    assert {one for one in routes if one[1] != "head"} == {
        (path, verb) for path, verbs in document["paths"].items() for verb in verbs
    }
    documents = [TEXTS[0], {"id": 7, "title": "Refunds", "text": TEXTS[1], "stars": 4}]
    cohere, tei = {"query": QUERY, "documents": documents, "return_documents": "true"}, {"query": QUERY, "texts": TEXTS}
    calls = [
        ("/v1/upsert", {"collection": "new", "documents": [{"id": "a", "text": TEXTS[1], "metadata": {"n": 1}}]}),
        (
            "/v1/search",
            {
                "collection": "new",
                "query": QUERY,
                "options": {"explain": True, "budget": "60s", "mode": "MODE_CASCADE"},
            },
        ),
        ("/v1/rank", {"query": QUERY, "documents": [{"id": "a", "text": TEXTS[1]}], "options": {"top_n": 1}}),
        ("/v1/suggest", {"query": QUERY, "count": 3, "budget": "60s"}),
        ("/v1/delete", {"collection": "new", "ids": ["a"]}),
        ("/v1/feedback", {"request_id": "r", "events": [{"id": "a", "action": "ACTION_CONVERSION", "value": 9}]}),
        *((path, cohere) for path in ("/v1/rerank", "/v2/rerank", "/rerank")),
        *((path, tei) for path in ("/rerank", "/invocations")),
        *((path, None) for path in ("/info", "/health", "/ping")),
    ]

    def check(value, described):
        jsonschema.validate(
            value, described["content"]["application/json"]["schema"] | {"components": document["components"]}
        )

    for path, body in calls:
        operation = document["paths"][path]["post" if body else "get"]
        status, reply = call(server, path, body)
        assert status == 200, (path, reply)
        check(reply, operation["responses"]["200"])
        if body:
            check(body, operation["requestBody"])
            status, error = call(server, path, {"query": 1})
            assert status in (400, 422)
            check(error, operation["responses"]["default"])


def test_rerank_takes_its_dialect_from_the_body_and_info_has_what_dify_reads(start_server):
    server = start_server(http_port=0)
    _, reply = call(server, "/rerank", {"query": QUERY, "documents": TEXTS, "return_documents": "True", "top_n": 1})
    assert [(one["index"], one["document"]) for one in reply["results"]] == [(1, {"text": TEXTS[1]})]
    assert reply["usage"]["total_tokens"] > 40
    _, info = call(server, "/info")
    assert ([*info["model_type"]], info["max_input_length"], info["max_client_batch_size"]) == (["reranker"], 512, 5000)


@pytest.fixture
def too_many():
    return [*(f"The committee met on day {day} and discussed the fence. " * 30 for day in range(4000)), TEXTS[1]]


@pytest.mark.parametrize("settings", [{}, {"first_stage_weights": {"spelling": -1}, "cheap_weights": {"spelling": 1}}])
def test_a_list_that_cannot_all_be_scored_has_its_likeliest_scored_and_the_log_replays(
    start_server, strong_model, too_many, tmp_path, settings
):
    server = start_server(cheap=strong_model, workers=1, request_log=tmp_path, **settings)
    result = server.client.rerank(QUERY, too_many, budget_ms=1500)
    assert result.hits[0].index == 4000 and result.report.cheap_count < 4000
    replayed(server, tmp_path, [result])


def test_a_ranked_list_keeps_its_order_and_a_setting_refuses_an_unranked_one(start_server, too_many):
    kept = start_server(workers=1).client.rerank(QUERY, too_many, ranked=True, budget_ms=300)
    assert 4000 not in [hit.index for hit in kept.hits]
    server = start_server(too_many_documents="refuse", http_port=0, budget_ms=300, workers=1)
    status, error = call(server, "/v2/rerank", {"query": QUERY, "documents": too_many})
    assert status in (429, 504) and "of the 4001 documents can be scored" in error["message"]
    assert (
        server.client.rerank(QUERY, TEXTS, budget_ms=60_000).hits
        and server.client.rerank(QUERY, too_many, ranked=True).hits
    )


def test_long_numbers_stay_exact_and_the_header_names_the_collection(start_server, tmp_path):
    collections, to = {"shop": tmp_path / "shop"}, {"X-Rerankd-Collection": "shop"}
    server = start_server(open_runtime=Runtime.open, http_port=0, writable=True, collections=collections)
    documents = [{"id": str(one), "text": "Pump.", "metadata": {"tenant": 2**53 + one}} for one in (0, 1)]
    assert call(server, "/v1/upsert", {"documents": documents}, **to)[1]["upserted_count"] == 2
    for one in (0, 1):
        body = {"query": "pump", "filter": {"conditions": [{"field": "tenant", "equals": 2**53 + one}]}}
        assert [hit["id"] for hit in call(server, "/v1/search", body, **to)[1]["hits"]] == [str(one)]
    assert call(server, "/v1/search", body | {"collection": "other"}, **to)[0] == 404
