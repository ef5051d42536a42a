"""Whatever is sent, the answer is a whole ranking or a refusal that blames the request."""

import json
import math

import grpc
import pytest
from google.protobuf.struct_pb2 import ListValue, Value
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rerankd_client.v1 import search_pb2 as pb
from tests.support.web import ROUTES, body_for, call

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)

ODD = [
    *(
        "",
        " ",
        "\x00",
        "a\x00b",
        "\ufeff",
        "\uffff",
        "\ufffd",
        "\U0010ffff",
        "\u202eabc",
        "\u200b\u200d",
        "\r\n",
        "\x85",
    ),
    *(
        "e" + "\u0301" * 500,
        "\ufdfa" * 300,
        "İıẞ",
        "👩‍👩‍👧" * 9,
        "退款",
        "रिफ़ंड",
        "[SEP] [CLS]",
        "%s %(a)s {0}",
        '"\\',
        "refund",
    ),
]
HUGE_WORDS = st.builds(lambda letter, count: letter * count, st.sampled_from("aé退7"), st.sampled_from([300, 99_000]))
TEXT = st.lists(st.sampled_from(ODD) | st.text(max_size=8), min_size=1, max_size=3).map("".join) | HUGE_WORDS
JSON_TEXT = TEXT | st.builds("{}{}{}".format, TEXT, st.sampled_from(["\ud800", "\udfff", "\udc00\ud800"]), TEXT)
FLOATS = st.sampled_from([math.nan, math.inf, -math.inf, -0.0, 5e-324, 1e308]) | st.floats(0, 1)
INTEGERS = st.integers(0, 4) | st.sampled_from([-1, 5000, 2**31 - 1, -(2**31)])
JSON = st.recursive(
    st.none() | st.booleans() | INTEGERS | st.just(10**400) | FLOATS | JSON_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("text") | JSON_TEXT, inner, max_size=3),
    max_leaves=4,
)


def some_of(**choices):
    """At most two at once, so that one bad value seldom hides another."""
    pairs = st.one_of(*(st.tuples(st.just(name), values) for name, values in choices.items()))
    return st.lists(pairs, max_size=2).map(dict)


OPTIONS = some_of(
    **dict.fromkeys(["cheap_k", "top_n", "max_context_tokens", "mode"], INTEGERS),
    **dict.fromkeys(["prior_weight", "min_relevance"], FLOATS),
    budget=st.fixed_dictionaries({"seconds": st.sampled_from([-(2**63), 2**63 - 1, 100]), "nanos": INTEGERS}),
    arms=st.lists(INTEGERS, max_size=2),
    request_id=TEXT,
).map(lambda options: {"retrieve_k": 4, **options})
VALUES = st.recursive(
    st.builds(Value, string_value=TEXT) | st.builds(Value, number_value=FLOATS) | st.builds(Value),
    lambda inner: st.builds(Value, list_value=st.builds(ListValue, values=st.lists(inner, max_size=2))),
    max_leaves=3,
)
CONDITIONS = st.one_of(
    st.builds(pb.Condition, field=TEXT, equals=VALUES),
    st.builds(pb.Condition, field=TEXT, any_of=st.builds(ListValue, values=st.lists(VALUES, max_size=2))),
    st.builds(pb.Condition, field=TEXT, range=some_of(gte=VALUES, lt=VALUES)),
)


def by_grpc(server, method, data):
    """The reply, or None if the request was refused."""
    try:
        data = server.channel.unary_unary(f"/rerankd.v1.SearchService/{method}")(data)
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.INVALID_ARGUMENT, error.details()
        return None
    reply = getattr(pb, f"{method}Response").FromString(data)
    assert not [reason for reason in reply.report.degradations if "FAILED" in pb.Degradation.Name(reason)]
    assert all(math.isfinite(hit.score) for hit in reply.hits)
    return reply


def by_http(server, route, body):
    reply = call(server, route, body)
    assert reply.status in (200, 400, 422), reply.data
    assert "X-Rerankd-Degradations" not in reply.headers
    assert all(math.isfinite(score) for _, score in reply.results) if reply.status == 200 else reply.message
    return reply


def acceptable(query):
    return bool(query.strip()) and len(query) <= 100_000


@seeded
@given(TEXT, st.lists(st.builds(pb.Document, id=TEXT, title=TEXT, text=TEXT), max_size=2))
def test_any_text_is_reranked_and_searched_for(web_server, query, documents):
    reranked = by_grpc(web_server, "Rerank", pb.RerankRequest(query=query, documents=documents).SerializeToString())
    found = by_grpc(web_server, "Search", pb.SearchRequest(query=query, options={"retrieve_k": 1}).SerializeToString())
    assert (reranked is not None) == (found is not None) == acceptable(query)
    if reranked:
        assert {hit.index: hit.text for hit in reranked.hits} == dict(enumerate(one.text for one in documents))
        assert len(found.hits) == 1


@settings(seeded, max_examples=150)
@given(OPTIONS, st.lists(CONDITIONS, max_size=1))
def test_any_options_and_filter(web_server, options, conditions):
    search = pb.SearchRequest(query="refund", options=options, filter={"conditions": conditions})
    by_grpc(web_server, "Search", search.SerializeToString())
    rerank = pb.RerankRequest(query="refund", options=options, documents=[{"text": "a"}, {"text": "refunds"}])
    by_grpc(web_server, "Rerank", rerank.SerializeToString())


@seeded
@given(st.sampled_from(["Search", "Rerank"]), st.binary(max_size=12), st.sampled_from([1, 2**18]))
def test_any_bytes_after_a_request_small_or_large(web_server, method, tail, size):
    request = pb.RerankRequest(query="refund", documents=[{"id": "x" * size}]).SerializeToString()
    by_grpc(web_server, method, request + tail)


def field(number, data):
    """A length-delimited protobuf field."""
    return bytes([number << 3 | 2]) + pb.Document(id="x" * len(data)).SerializeToString()[1 : -len(data)] + data


def number_of(message, name):
    return message.DESCRIPTOR.fields_by_name[name].number


@pytest.mark.parametrize("depth", [3, 45, 2000])
def test_a_deeply_nested_filter(web_server, depth):
    value = Value(number_value=1).SerializeToString()
    for _ in range(depth):
        value = field(number_of(Value, "list_value"), field(1, value))
    condition = pb.Condition(field="plan").SerializeToString() + field(number_of(pb.Condition, "equals"), value)
    where = field(number_of(pb.SearchRequest, "filter"), field(number_of(pb.Filter, "conditions"), condition))
    assert by_grpc(web_server, "Search", pb.SearchRequest(query="refund").SerializeToString() + where) is None


@seeded
@given(st.sampled_from(ROUTES), JSON_TEXT, st.lists(JSON_TEXT, max_size=3))
@example("/rerank", "\ud800", ["\udfff", "\x00"])
def test_any_text_is_reranked_over_http(web_server, route, query, texts):
    reply = by_http(web_server, route, body_for(route, query, texts, return_text=True, return_documents=True))
    assert (reply.status == 200) == acceptable(query)
    assert reply.status != 200 or sorted(index for index, _ in reply.results) == list(range(len(texts)))


FIELDS = ["query", "top_n", "rank_fields", "max_tokens_per_doc", "raw_scores", "truncation_direction", "model"]


@settings(seeded, max_examples=150)
@given(st.sampled_from(ROUTES), st.lists(JSON, max_size=1), some_of(**dict.fromkeys(FIELDS, JSON)))
def test_any_json_in_any_field(web_server, route, documents, fields):
    by_http(web_server, route, {**body_for(route, "refund", ["a", *documents], return_documents=True), **fields})


@pytest.mark.parametrize("name", ["text", "other"])
def test_a_document_nested_to_any_depth(web_server, name):
    # Each depth near the interpreter's limit, where reading can succeed and writing then fail.
    statuses = set()
    for depth in (10, *range(975, 1000), 10_000, 100_000):
        document = json.dumps({"text": "a", name: "HERE"}).replace('"HERE"', "[" * depth + "]" * depth)
        body = f'{{"query": "refund", "top_n": 1, "return_documents": true, "documents": [{document}]}}'
        statuses.add(call(web_server, "/v1/rerank", body).status)
    assert statuses == {200, 400}


@pytest.mark.parametrize(
    ("method", "request_", "message"),
    [
        ("Rerank", pb.RerankRequest(documents=[{}] * 200_000), "more items than max_documents, which is 5000"),
        ("Rerank", pb.RerankRequest(options={"arms": [1] * 2**21}), "options has 2097157 bytes; the limit is 2097152"),
        ("Search", pb.SearchRequest(query="x" * 400_001), "query has 400001 bytes, and max_query_chars is 100000"),
        ("Search", pb.SearchRequest(filter={"conditions": [{"field": "x" * 2**21}]}), "filter has 2097162 bytes"),
    ],
    ids=["documents", "options", "query", "filter"],
)
def test_a_request_that_would_swell_is_refused_unparsed(web_server, method, request_, message):
    # The last bytes would fail the parser, with another message.
    data = request_.SerializeToString() + b"\x0a\x02\xc3\x28"
    assert message in web_server.channel.unary_unary(f"/rerankd.v1.SearchService/{method}").future(data).details()


def test_a_large_request_may_reach_max_documents(web_server):
    result = web_server.client.rerank("otter", ["otter " * 20] * 5000, mode="first-stage", ranked=True, top_n=1)
    assert result.report.retrieved_count == 5000
