"""Through the generated stub, which sends what rerankd_client would refuse to."""

import gc
import math
import tracemalloc

import grpc
import pytest
from google.protobuf.duration_pb2 import Duration
from google.protobuf.struct_pb2 import ListValue, Value

from rerankd_client.v1 import search_pb2 as pb

MIB = 2**20


def refusal(call, request):
    with pytest.raises(grpc.RpcError) as caught:
        call(request)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT, caught.value.details()
    return caught.value.details()


@pytest.fixture(params=["Search", "Rerank"])
def refuse(request, sample_server):
    call, message = getattr(sample_server.stub, request.param), getattr(pb, f"{request.param}Request")
    return lambda **fields: refusal(call, message(**fields))


@pytest.mark.parametrize("query", ["", " \t\n", "\u00a0\u3000"])
def test_an_empty_query(refuse, query):
    assert refuse(query=query) == "query is empty"


def test_a_query_past_the_limit(refuse):
    assert refuse(query="é" * 100_001) == "query has 100001 characters, and max_query_chars is 100000"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retrieve_k": -1}, "retrieve_k must be from 0 to 5000, not -1"),
        ({"retrieve_k": 5001}, "retrieve_k must be from 0 to 5000, not 5001"),
        ({"cheap_k": -1}, "cheap_k must be from 0 to 5000, not -1"),
        ({"strong_k": -1}, "strong_k must be from 0 to 5000, not -1"),
        ({"strong_k": 2**31 - 1}, "strong_k must be from 0 to 5000, not 2147483647"),
        ({"top_n": -1}, "top_n must be 0 or more, not -1"),
        ({"max_context_tokens": -1}, "max_context_tokens must be 0 or more, not -1"),
        ({"prior_weight": -0.5}, "prior_weight must be from 0 to 1000, not -0.5"),
        ({"prior_weight": math.inf}, "prior_weight must be from 0 to 1000, not inf"),
        ({"min_relevance": 50}, "min_relevance must be from 0 to 1, not 50.0"),
        ({"min_relevance": math.nan}, "min_relevance must be from 0 to 1, not nan"),
        ({"budget": Duration()}, "budget must be above 0 and at most 3600000 ms, not 0 ms"),
        ({"budget": Duration(nanos=-(10**6))}, "budget must be above 0 and at most 3600000 ms, not -1 ms"),
        ({"budget": Duration(seconds=3601)}, "budget must be above 0 and at most 3600000 ms, not 3601000 ms"),
        ({"mode": 99}, "mode must be MODE_CASCADE or MODE_STRONG_ONLY or MODE_CHEAP_ONLY or MODE_FIRST_STAGE, not 99"),
        ({"arms": [pb.ARM_UNSPECIFIED]}, "arms must be ARM_LEXICAL or ARM_DENSE or ARM_MEMORY, not 0"),
        ({"request_id": "x" * 257}, "request_id has 257 characters; the limit is 256"),
    ],
)
def test_a_bad_option_is_named_with_its_limit(refuse, options, message):
    assert refuse(query="refund", options=pb.Options(**options)) == message


def test_options_that_only_look_odd_are_accepted(sample_server):
    options = pb.Options(mode=pb.MODE_UNSPECIFIED, arms=[pb.ARM_DENSE] * 2, retrieve_k=2, request_id="")
    reply = sample_server.stub.Search(pb.SearchRequest(query="refund", options=options, filter=pb.Filter()))
    assert [(hit.stage, hit.HasField("lexical_rank")) for hit in reply.hits] == [(pb.STAGE_STRONG, False)] * 2
    assert reply.report.request_id


ONE, TEXT, NULL = Value(number_value=1), Value(string_value="a"), Value(null_value=0)


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ([{"field": "plan"}], "filter on 'plan' needs one of equals, any_of, range"),
        ([{"equals": ONE}], "field is blank"),
        ([{"field": "plan", "equals": NULL}], "not null"),
        ([{"field": "plan", "equals": Value(number_value=math.nan)}], "not nan"),
        ([{"field": "plan", "equals": Value(list_value=ListValue(values=[ONE]))}], "equals takes strings"),
        ([{"field": "plan", "any_of": ListValue(values=[ONE, Value()])}], "not null"),
        ([{"field": "plan", "range": pb.Range()}], "at least one of gte, gt, lte and lt"),
        ([{"field": "plan", "range": pb.Range(gte=ONE, lt=TEXT)}], "all numbers or all strings"),
        ([{"field": "plan", "range": pb.Range(gte=NULL, lt=ONE)}], "gte is null"),
        ([{"field": "é" * 50_000}], "needs one of"),
        ([{"field": "plan", "equals": ONE}] * 65, "65 conditions; the limit is 64"),
        (
            [{"field": "plan", "any_of": ListValue(values=[ONE] * 5001)}] * 2,
            "10002 any_of values and ids; the limit is 10000",
        ),
    ],
)
def test_a_bad_filter(sample_server, conditions, message):
    request = pb.SearchRequest(query="refund", filter=pb.Filter(conditions=conditions))
    details = refusal(sample_server.stub.Search, request)
    assert details.startswith("filter") and message in details


@pytest.mark.parametrize("data", [b"\xff\xff\xff", b"\x0a\x05ab", b"\x0a\x02\xc3\x28"], ids=["noise", "cut", "latin"])
def test_bytes_that_are_no_request(sample_server, data):
    call = sample_server.channel.unary_unary("/rerankd.v1.SearchService/Rerank")
    assert refusal(call, data) == "request is not a valid RerankRequest with text in UTF-8"


def test_1000_documents_are_all_scored(sample_server):
    texts = [f"Note {number} is about otters." for number in range(999)] + ["A refund takes five days."]
    result = sample_server.client.rerank("how long does a refund take", texts, top_n=1000, bypass_cache=True)
    assert (result.hits[0].index, len(result.hits)) == (999, 1000)
    assert (result.report.cheap_count, result.report.degradations) == (1000, ())


def test_16_mib_goes_in_and_comes_back(sample_server):
    texts = [f"{number} " + "otter " * (MIB // 6 + 1) for number in range(16)]
    result = sample_server.client.rerank("otter", texts, top_n=16, strong_k=2)
    assert sum(len(hit.text) for hit in result.hits) == sum(map(len, texts)) > 16 * MIB
    assert (result.report.cheap_count, result.report.degradations) == (16, ())


def test_past_the_default_limits(sample_server):
    many = pb.RerankRequest(query="otter", documents=[pb.Document()] * 5001)
    assert refusal(sample_server.stub.Rerank, many) == "documents has 5001 items, and max_documents is 5000"
    large = pb.RerankRequest(query="otter", documents=[pb.Document(text="x" * 32 * MIB)])
    expected = f"request has {large.ByteSize()} bytes, and max_request_bytes is {32 * MIB}"
    assert refusal(sample_server.stub.Rerank, large) == expected


def test_a_request_may_reach_each_configured_limit_but_not_pass_it(start_server):
    limits = {"max_documents": 2, "max_query_chars": 5, "max_request_bytes": 1024, "max_budget_ms": 2007}
    server = start_server(index=None, budget_ms=2000, **limits)

    def request(query="otter", count=2, text_chars=993, budget_ms=2007):
        documents = [pb.Document(text="x" * text_chars), *[pb.Document()] * (count - 1)]
        budget = Duration(seconds=2, nanos=(budget_ms - 2000) * 10**6)
        return pb.RerankRequest(query=query, documents=documents, options=pb.Options(budget=budget))

    exact = 993 + 1024 - request().ByteSize()
    assert request(text_chars=exact).ByteSize() == 1024
    assert len(server.stub.Rerank(request(text_chars=exact)).hits) == 2
    assert "max_request_bytes is 1024" in refusal(server.stub.Rerank, request(text_chars=exact + 1))
    assert "max_request_bytes is 1024" in refusal(server.stub.Rerank, request(text_chars=MIB))
    assert "max_query_chars is 5" in refusal(server.stub.Rerank, request(query="otters"))
    assert "max_documents is 2" in refusal(server.stub.Rerank, request(count=3))
    assert "at most 2007 ms" in refusal(server.stub.Rerank, request(budget_ms=2008))


def test_a_refused_request_s_bytes_are_freed_without_a_collection(sample_server):
    data = pb.RerankRequest(query="x" * 2**22).SerializeToString()
    call = sample_server.channel.unary_unary("/rerankd.v1.SearchService/Rerank")
    gc.disable()
    tracemalloc.start()
    try:
        assert {call.future(data).code() for _ in range(8)} == {grpc.StatusCode.INVALID_ARGUMENT}
        assert tracemalloc.get_traced_memory()[0] < 3 * len(data)
    finally:
        tracemalloc.stop()
        gc.enable()
