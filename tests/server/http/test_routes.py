"""What the Cohere and TEI routes take and give."""

import gzip
import json
from itertools import pairwise

import cohere
import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerankd.models import defaults
from rerankd.ranking.cut import sigmoid
from rerankd.ranking.evidence import Evidence
from rerankd.ranking.order import rank
from rerankd.ranking.ranker import Ranker, Stage, Weights
from rerankd.server.http.scores import scores
from rerankd_client.v1 import search_pb2 as pb
from tests.support.web import ROUTES, body_for, call

QUERY = "how long does a refund take"
TEXTS = ["Otters sleep.", "Refunds need a receipt.", "A refund takes five days.", "", "Otters sleep."]
MANY = [f"Note {number} is about otters." for number in range(149)] + [TEXTS[2]]


@pytest.fixture(scope="module")
def logits(web_server):
    """Each index and its logit, best first, by gRPC."""
    return [(hit.index, hit.strong_logit) for hit in web_server.client.rerank(QUERY, TEXTS).hits]


@pytest.fixture(scope="module")
def expected(logits):
    assert logits[0][0] == 2
    return [(index, pytest.approx(sigmoid(logit))) for index, logit in logits]


@pytest.fixture
def sdk():
    with httpx.Client(trust_env=False) as direct:
        yield lambda kind, server, key="any": kind(
            key, base_url=f"http://{server.server.http_address}", httpx_client=direct
        )


@pytest.mark.parametrize(("kind", "version"), [(cohere.Client, "1"), (cohere.ClientV2, "2")])
def test_the_cohere_sdk_gets_the_scores_that_grpc_gives(web_server, sdk, expected, kind, version):
    client = sdk(kind, web_server)
    reply = client.rerank(model="rerank-v3.5", query=QUERY, documents=TEXTS)
    assert [(result.index, result.relevance_score) for result in reply.results] == expected
    assert (reply.meta.api_version.version, reply.meta.warnings) == (version, [])
    assert reply.meta.models == [defaults.CHEAP_MODEL, defaults.STRONG_MODEL]
    cut = client.rerank(model="any", query=QUERY, documents=TEXTS, top_n=2)
    assert cut.results == reply.results[:2] and cut.id != reply.id
    with pytest.raises(cohere.BadRequestError, match="query is empty"):
        client.rerank(model="any", query=" ", documents=TEXTS)


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_the_cohere_sdk_sends_its_key(start_server, sdk, kind):
    server, arguments = (
        start_server(http_port=0, api_keys="right"),
        {"model": "any", "query": QUERY, "documents": TEXTS},
    )
    assert sdk(kind, server, "right").rerank(**arguments).results[0].index == 2
    with pytest.raises(cohere.UnauthorizedError):
        sdk(kind, server, "wrong").rerank(**arguments)


def test_v1_ranks_objects_by_their_rank_fields_and_returns_them_whole(web_server, sdk):
    client = sdk(cohere.Client, web_server)
    documents = [{"text": TEXTS[2], "title": "Otters"}, {"text": "Five days.", "title": "Refund time"}, {"url": "a"}]
    reply = client.rerank(query=QUERY, documents=documents, return_documents=True)
    assert reply.results[0].document.model_dump() == documents[0]
    assert reply.meta.warnings == ["1 documents have none of rank_fields and were scored as blank"]
    assert client.rerank(query=QUERY, documents=documents, rank_fields=["title"]).results[0].index == 1

    joined = client.rerank(query=QUERY, documents=["Refund time Five days."], return_documents=True).results[0]
    [both] = client.rerank(query=QUERY, documents=documents[1:2], rank_fields=["title", "text"]).results
    assert both.relevance_score == joined.relevance_score
    assert (both.document, joined.document.text) == (None, "Refund time Five days.")


def test_a_tei_request(web_server, logits, expected):
    body = {"query": QUERY, "texts": TEXTS, "truncate": True, "truncation_direction": "Right", "raw_scores": False}
    reply = call(web_server, "/rerank", body)
    assert reply.json == [{"index": index, "score": score} for index, score in expected]
    assert reply.headers["X-Rerankd-Models"] == f"{defaults.CHEAP_MODEL},{defaults.STRONG_MODEL}"
    assert "X-Rerankd-Degradations" not in reply.headers and "X-Rerankd-Warnings" not in reply.headers
    raw = call(web_server, "/rerank", {**body, "raw_scores": True, "return_text": True})
    assert raw.json == [{"index": i, "score": pytest.approx(logit), "text": TEXTS[i]} for i, logit in logits]
    assert call(web_server, "/rerank", {"query": QUERY}).json == {
        "error": "texts is missing",
        "error_type": "Validation",
    }


@pytest.mark.parametrize("route", ROUTES)
def test_nulls_unknown_fields_a_bom_and_gzip_change_nothing(web_server, route, expected):
    body = json.dumps(body_for(route, QUERY, TEXTS, top_n=None, raw_scores=None, priority=3)).encode("utf-8-sig")
    assert call(web_server, route, gzip.compress(body), {"Content-Encoding": "gzip"}).results == expected
    assert call(web_server, route, body_for(route, QUERY, [])).results == []


@pytest.mark.parametrize("route", ROUTES)
def test_top_k_is_top_n_and_zero_means_all(web_server, route, expected):
    def ask(**fields):
        return call(web_server, route, body_for(route, QUERY, TEXTS, **fields))

    for fields in ({"top_k": 2}, {"top_n": 2}, {"top_n": 2, "top_k": 2}, {"top_n": 0, "top_k": 2}):
        assert ask(**fields).results == expected[:2]
    assert ask(top_n=0).results == ask(top_k=0).results == expected
    assert ask(top_n=1, top_k=2).message.startswith("top_n is 1 and top_k is 2")
    assert ask(top_k=-1).message == "top_k must be 0 or more, not -1"


@pytest.mark.parametrize("route", ROUTES)
def test_our_own_options_are_refused_and_any_other_field_is_named(web_server, route):
    def ask(**fields):
        return call(web_server, route, body_for(route, QUERY, TEXTS, **fields))

    own = {*pb.RerankRequest.DESCRIPTOR.fields_by_name, *pb.Options.DESCRIPTOR.fields_by_name}
    for name in own - {"query", "documents", "top_n", "request_id", "session_id"}:
        reply = ask(**{name: 1})
        assert reply.status in (400, 422) and f"take {name};" in reply.message and "/v1/rank" in reply.message
    assert "X-Rerankd-Warnings" not in ask(model="any", options={}, boosts=None).headers
    warnings = json.loads(ask(score_threshold=0.5, **{"a\r\nb": 1}).headers["X-Rerankd-Warnings"])
    assert warnings == ["these fields are ignored: score_threshold, a\r\nb"]


def test_an_option_in_the_url_is_refused_and_a_gateway_s_parameter_is_not(web_server):
    refusal = call(web_server, "/v1/delete?collection=shop", {"ids": ["absent"]})
    assert (refusal.status, refusal.message) == (400, "collection has no effect in the URL; put it in the body")
    body = body_for("/v2/rerank", QUERY, TEXTS)
    assert [call(web_server, f"/v2/rerank?{one}=1", body).status for one in ("top_n", "api-version")] == [400, 200]


def test_the_route_that_the_refusal_names_applies_them(web_server):
    documents = [{"id": f"{stars} stars", "text": "Wool scarf", "metadata": {"stars": stars}} for stars in (2, 5)]
    options = {"top_n": 1, "boosts": [{"field": "stars", "weight": 8, "log": True}]}
    body = {"query": "scarf", "documents": documents, "ranked": True, "options": options}
    assert "/v1/rank" in call(web_server, "/v1/rerank", body).message
    assert [hit["id"] for hit in call(web_server, "/v1/rank", body).json["hits"]] == ["5 stars"]


def test_half_a_surrogate_pair_fails_nothing_and_comes_back_as_sent(web_server):
    texts = ["Otters \ud83d", TEXTS[2]]
    reply = call(web_server, "/rerank", {"query": QUERY + "\udc00", "texts": texts, "return_text": True})
    assert [result["text"] for result in reply.json] == texts[::-1]
    assert "X-Rerankd-Degradations" not in reply.headers


@pytest.mark.parametrize(
    "configured",
    [
        {"top_n": 3, "min_relevance": 0.5, "max_context_tokens": 10, "prior_weight": 50, "cheap_k": 5},
        {"ladder": [[20, 5], [10, 0]]},
        {"mode": "strong-only", "strong_k": 5},
    ],
    ids=["cuts", "ladder", "strong-only"],
)
def test_settings_made_for_search_hide_no_document(start_server, configured):
    server = start_server(index=None, http_port=0, **configured)
    results = call(server, "/v2/rerank", body_for("/v2/rerank", QUERY, MANY[-40:])).results
    assert results[0][0] == 39 and sorted(index for index, _ in results) == list(range(40))


def test_sorting_by_score_keeps_the_cheap_tier_beneath_the_strong(web_server):
    reply = call(web_server, "/v2/rerank", body_for("/v2/rerank", QUERY, MANY))
    hits = web_server.client.rerank(QUERY, MANY, top_n=150).hits
    assert [index for index, _ in sorted(reply.results, key=lambda one: -one[1])] == [hit.index for hit in hits]
    assert [score for _, score in reply.results[:30]] == pytest.approx([hit.relevance for hit in hits[:30]])
    [warning] = reply.json["meta"]["warnings"]
    assert warning.startswith("120 results were scored only by the cheap model")
    assert "X-Rerankd-Degradations" not in reply.headers


LOGITS = st.lists(st.floats(-15, 15) | st.just(float("nan")), max_size=8)


@settings(derandomize=True, deadline=None, database=None)
@given(LOGITS, LOGITS, st.booleans())
def test_scores_never_rise_and_the_best_tier_keeps_its_own(cheap, strong, raw):
    ranking = rank(Evidence(12), Ranker.prior(0)).with_cheap(cheap).with_strong(strong)
    values = scores(ranking, ranking.order, raw)
    assert values == sorted(values, reverse=True) and (raw or all(0 < value < 1 for value in values))
    for hit, logit in (ranking.strong.logits or ranking.cheap.logits).items():
        assert values[ranking.order.index(hit)] == (logit if raw else sigmoid(logit))
    if not np.isnan([*cheap, *strong]).any():
        for (above, high), (below, low) in pairwise(zip(ranking.order, np.float32(values), strict=True)):
            if ranking.stage(above) is not ranking.stage(below) or ranking.stage(below) is Stage.FIRST_STAGE:
                assert high > low


@settings(derandomize=True, deadline=None, database=None)
@given(LOGITS, LOGITS, st.lists(st.sampled_from([-1000.0, -20, 0, 1e-5, 20, 1e18]), min_size=12, max_size=12))
def test_with_other_signals_no_two_scores_are_equal_as_32_bit_floats(cheap, strong, boosts):
    evidence = Evidence(12, boosts={"boost:stars": np.array(boosts, float)})
    ranking = rank(evidence, Ranker.prior(0)).with_cheap(cheap).with_strong(strong)
    values = scores(ranking, ranking.order, raw=False)
    raw = scores(ranking, ranking.order, raw=True)
    assert all(0 < value < 1 for value in np.float32(values))
    for as_read in (np.float32(values), np.float32(values) + np.float32(1), np.float32(raw)):
        assert (np.diff(as_read) < 0).all()
    if not np.isnan([*cheap, *strong]).any():
        assert scores(ranking, ranking.order[:3], raw=False) == values[:3]


def test_learned_weights_spread_the_scores_whichever_documents_are_sent_together():
    weights = Weights(logit=1, repeat=10, spelling=18)

    def scored(logits, repeat, spelling):
        evidence = Evidence(len(logits), {"repeat": np.array(repeat), "spelling": np.array(spelling)})
        ranking = rank(evidence, Ranker(Weights(), weights, weights)).with_strong(logits)
        return scores(ranking, ranking.order, raw=False)

    # The keys are 45, 30, 20 and 0.
    together = scored([7.0, 2.0, 2.0, 0.0], [2.0, 1.0, 0.0, 0.0], [1.0, 1.0, 1.0, 0.0])
    assert together == pytest.approx([0.944, 0.854, 0.676, 0.171], abs=0.001)
    assert scored([2.0], [1.0], [1.0]) == [together[1]]


@pytest.mark.parametrize("route", ROUTES)
def test_with_no_time_every_index_is_listed_and_the_reply_says_so(web_server, route):
    reply = call(web_server, route, body_for(route, "new" + route, MANY), {"X-Rerankd-Budget-Ms": "1"})
    assert [index for index, _ in reply.results] == list(range(150))
    assert "budget-limited" in reply.headers["X-Rerankd-Degradations"].split(",")
    warnings = json.loads(reply.headers["X-Rerankd-Warnings"])
    assert warnings[0] == "degraded: budget-limited" and "150 of 150 documents were not scored" in warnings[-1]
    assert route == "/rerank" or (reply.json["meta"]["warnings"], reply.json["meta"]["models"]) == (warnings, [])


def test_what_was_cut_or_ignored_is_said(web_server):
    body = body_for("/rerank", "seal " * 400, ["otter " * 200], truncation_direction="Left")
    reply = call(web_server, "/rerank", body)
    assert "1 documents were scored on their beginning" in reply.headers["X-Rerankd-Warnings"]
    assert "truncation_direction is ignored" in reply.headers["X-Rerankd-Warnings"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "request is not JSON in UTF-8: Expecting value"),
        ('{"query": "é"}'.encode("latin-1"), "request is not JSON in UTF-8"),
        (b"[]", "request must be an object, not a list"),
        (b"[" * 100_000, "request is nested too deeply"),
        ({"query": None}, "query is missing"),
        ({"query": 7}, "query must be a string, not a whole number"),
        ({"query": "é" * 100_001}, "query has 100001 characters, and max_query_chars is 100000"),
        ({"documents": "otters"}, "documents must be a list, not a string"),
        ({"documents": ["a", None]}, "documents[1] must be a string or an object"),
        ({"documents": [{"body": "a"}]}, "no document has any of rank_fields"),
        ({"documents": [""] * 5001}, "documents has 5001 items, and max_documents is 5000"),
        ({"documents": [[]] * 300_000}, "request holds too many values"),
        ({"documents": ["\\"] * 300_000}, "request holds too many values"),
        ({"documents": [{"text": "a", "id": "b" * 2049}]}, "documents[0].id has 2049 characters; the limit is 2048"),
        ({"rank_fields": ["text"] * 65}, "rank_fields has 65 items; the limit is 64"),
        ({"top_n": -1}, "top_n must be 0 or more, not -1"),
        ({"top_n": True}, "top_n must be a whole number, not true or false"),
        ({"top_n": float("nan")}, "top_n must be a whole number, not a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_named(web_server, body, message):
    body = {"query": QUERY, "documents": TEXTS, **body} if isinstance(body, dict) else body
    reply = call(web_server, "/v1/rerank", body)
    assert reply.status == 400 and reply.message.startswith(message)


def test_text_that_looks_like_json_is_not_counted_as_values(web_server):
    assert len(call(web_server, "/rerank", {"query": QUERY, "texts": ["\\", '["",\\"]' * 600_000]}).results) == 2


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"X-Rerankd-Budget-Ms": "400ms"}, "X-Rerankd-Budget-Ms must be a number"),
        *(({"X-Rerankd-Budget-Ms": value}, "budget must be above 0") for value in ("0", "nan", "inf", "3600001")),
        ({"Content-Encoding": "gzip"}, "request does not match its Content-Encoding"),
    ],
)
def test_a_bad_header_is_named(web_server, headers, message):
    reply = call(web_server, "/rerank", {"query": QUERY, "texts": TEXTS}, headers)
    assert reply.status == 422 and reply.message.startswith(message)


def test_max_request_bytes_holds_however_the_body_is_sent(start_server):
    server = start_server(index=None, http_port=0, max_request_bytes=1024)
    exact = json.dumps({"query": QUERY, "texts": TEXTS}).encode().ljust(1024)
    assert call(server, "/rerank", exact).status == 200
    for body, headers in [
        (exact + b" ", {}),
        (iter([exact, b" "]), {}),
        (gzip.compress(exact + b" "), {"Content-Encoding": "gzip"}),
        (b"", {"Content-Length": "1025"}),
    ]:
        reply = call(server, "/rerank", body, headers)
        assert (reply.status, reply.message) == (413, "request has 1025 bytes, and max_request_bytes is 1024")
