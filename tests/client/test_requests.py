from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict

from rerankd_client import Arm, Boost, Document, Mode, Options, Range
from rerankd_client._requests import upsert_request
from rerankd_client.v1 import search_pb2 as pb


def received(service):
    (request,) = service.requests
    return MessageToDict(request, preserving_proto_field_name=True)


def test_every_option_reaches_the_server(client, service):
    same = {
        "retrieve_k": 50,
        "cheap_k": 40,
        "strong_k": 20,
        "top_n": 5,
        "prior_weight": 1.5,
        "min_relevance": 0.25,
        "max_context_tokens": 900,
        "bypass_cache": True,
        "request_id": "r-1",
        "explain": True,
        "session_id": "s",
        "scored_passages": 2,
        "returned_passages": 3,
        "neighbours": 1,
        "max_document_tokens": 2000,
        "offset": 10,
        "collapse": "sku",
        "read_fields": ["brand", "colour"],
        "respell": False,
        "why": "d",
    }
    arms, boost = ["dense", Arm.LEXICAL, "memory"], Boost("views", 0.5, log=True)
    client.search("réfund 退款", **same, budget_ms=1250.5, mode="strong-only", arms=arms, boosts=boost)
    options = {**same, "budget": "1.250500s", "mode": "MODE_STRONG_ONLY"}
    options["arms"] = ["ARM_DENSE", "ARM_LEXICAL", "ARM_MEMORY"]
    options["boosts"] = [{"field": "views", "weight": 0.5, "log": True}]
    assert received(service) == {"query": "réfund 退款", "options": options}
    assert set(options) == set(pb.Options.DESCRIPTOR.fields_by_name)


def test_zero_is_sent_and_none_is_not(client, service):
    zeros = {"strong_k": 0, "prior_weight": 0, "bypass_cache": False}
    client.search("q", **dict.fromkeys(Options.__annotations__) | zeros | {"budget_ms": 0})
    assert received(service)["options"] == {**zeros, "budget": "0s"}


def test_a_mode_may_be_the_enum_and_one_arm_or_field_needs_no_list(client, service):
    client.search("q", mode=Mode.FIRST_STAGE, arms="lexical", read_fields="brand")
    assert received(service)["options"] == {
        "mode": "MODE_FIRST_STAGE",
        "arms": ["ARM_LEXICAL"],
        "read_fields": ["brand"],
    }


def test_every_option_of_a_suggest_reaches_the_server_and_no_other_is_taken(client, service):
    same = {"count": 0, "collection": "shop", "session_id": "s", "request_id": "r"}
    client.suggest("q", **same, budget_ms=50, timeout_s=30)
    assert received(service) == {"query": "q", **same, "budget": "0.050s"}
    assert set(received(service)) == set(pb.SuggestRequest.DESCRIPTOR.fields_by_name)
    with pytest.raises(TypeError, match="unknown option 'top_n'"):
        client.suggest("q", top_n=3)
    with pytest.raises(TypeError, match="bad option count"):
        client.suggest("q", count="3")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"top_k": 3}, TypeError, "unknown option 'top_k'.*top_n"),
        ({"top_k": None}, TypeError, "unknown option 'top_k'"),
        ({"budget": 3}, TypeError, "unknown option 'budget'"),
        ({"top_n": "3"}, TypeError, "top_n"),
        ({"top_n": 2**40}, ValueError, "top_n"),
        ({"budget_ms": float("nan")}, ValueError, "budget_ms"),
        ({"budget_ms": 1e30}, ValueError, "budget_ms"),
        ({"timeout_s": float("inf")}, ValueError, "timeout_s"),
        ({"mode": "fast"}, ValueError, "cascade, strong-only, cheap-only, first-stage; got 'fast'"),
        ({"mode": Mode.UNKNOWN}, ValueError, "got 'unknown'"),
        ({"arms": ["bm25"]}, ValueError, "lexical, dense, memory; got 'bm25'"),
        ({"boosts": [{"field": "f"}]}, TypeError, "boosts: expected a Boost, not dict"),
        ({"boosts": [Boost("f", 1)]}, ValueError, "'f' needs exactly one"),
        ({"boosts": [Boost("f", 1, equals=False, log=True)]}, ValueError, "'f' needs exactly one"),
        ({"boosts": [Boost("f", 1, linear=True, log=True)]}, ValueError, "'f' needs exactly one"),
        ({"boosts": [Boost("f", "1", linear=True)]}, TypeError, "'f': weight must be a number"),
        ({"read_fields": [1]}, TypeError, "bad option read_fields"),
        ({"boosts": [Boost("f", 1, half_life=30)]}, TypeError, "'f': half_life must be a timedelta"),
        ({"boosts": [Boost("f", 1, equals=["a"])]}, TypeError, "'f': expected a string"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_sent(client, service, options, error, message):
    with pytest.raises(error, match=message):
        client.search("q", **options)
    with pytest.raises(error, match=message):
        client.rerank("q", ["a"], **options)
    assert not service.requests


def test_boosts_of_each_kind_and_with_values_that_are_false(client, service):
    boosts = [Boost("f", -2, equals=value) for value in (False, 0, "", date(2024, 1, 31))]
    client.search("q", boosts=[*boosts, Boost("g", 1, half_life=timedelta(days=1))])
    sent = received(service)["options"]["boosts"]
    assert sent == [
        *({"field": "f", "weight": -2, "equals": value} for value in (False, 0, "", "2024-01-31")),
        {"field": "g", "weight": 1, "half_life": "86400s"},
    ]
    assert sent[0]["equals"] is False and sent[1]["equals"] is not False


def test_filters(client, service):
    client.search(
        "q",
        filter={
            "plan": "pro",
            "public": False,
            "tag": ["a", 2],
            "team": {"x"},
            "owner": [],
            "updated": Range(gte=date(2024, 1, 31), lt="2025"),
            "stars": Range(gt=0, lte=4.5),
        },
    )
    conditions = received(service)["filter"]["conditions"]
    assert conditions == [
        {"field": "plan", "equals": "pro"},
        {"field": "public", "equals": False},
        {"field": "tag", "any_of": ["a", 2]},
        {"field": "team", "any_of": ["x"]},
        {"field": "owner", "any_of": []},
        {"field": "updated", "range": {"gte": "2024-01-31", "lt": "2025"}},
        {"field": "stars", "range": {"gt": 0, "lte": 4.5}},
    ]
    assert conditions[1]["equals"] is False


@pytest.mark.parametrize(
    ("value", "error"),
    [(None, TypeError), ({"gte": 1}, TypeError), ([["a"]], TypeError), (Range(gte=2**53 + 1), ValueError)],
)
def test_a_filter_that_cannot_be_sent_as_it_is_names_its_field(client, service, value, error):
    with pytest.raises(error, match="'tenant'"):
        client.search("q", filter={"tenant": value})
    assert not service.requests


def test_documents_in_every_form(client, service):
    documents = ["plain", "", Document("d", "body", "Head"), {"id": 0, "text": "row", "title": None}]
    client.rerank("q", iter(documents), ranked=True, top_n=2)
    assert received(service) == {
        "query": "q",
        "ranked": True,
        "options": {"top_n": 2},
        "documents": [{"text": "plain"}, {}, {"id": "d", "text": "body", "title": "Head"}, {"id": "0", "text": "row"}],
    }


def test_a_mappings_other_keys_are_its_metadata_and_its_score_is_no_first_stages(client, service):
    same = {"none": None, "empty": [{}, []], "nested": {"public": False}}
    metadata = {**same, "day": date(2024, 1, 31), "tags": ("a", np.int64(2))}
    mapping = {"text": "b", "score": 3, "brand": "outer", "metadata": {"brand": "Nike"}}
    client.rerank("q", [Document("a", "", metadata=metadata, score=np.float32(0)), mapping])
    assert received(service)["documents"] == [
        {"id": "a", "metadata": {**same, "day": "2024-01-31", "tags": ["a", 2]}, "score": 0},
        {"text": "b", "metadata": {"score": 3, "brand": "Nike"}},
    ]


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        (Decimal("19.90"), 19.9),
        (Decimal(2**53 + 1), "9007199254740993"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (datetime(2024, 3, 1, 15, tzinfo=timezone(timedelta(hours=9))), "2024-03-01T15:00:00+09:00"),
        (datetime(1900, 1, 1, 12, tzinfo=timezone(timedelta(minutes=9, seconds=21))), "1900-01-01T11:50:39+00:00"),
        (time(9, 30), "09:30:00"),
        (timedelta(minutes=2), 120),
    ],
)
def test_what_a_database_returns_is_sent_alike_in_metadata_filters_and_boosts(client, service, value, sent):
    client.rerank("q", [{"text": "a", "f": value}, Document("b", "", metadata={"f": (value,)})])
    client.search("q", filter={"f": value}, boosts=Boost("f", Decimal("0.5"), equals=value))
    reranked, searched = (MessageToDict(one) for one in service.requests)
    assert [one["metadata"]["f"] for one in reranked["documents"]] == [sent, [sent]]
    assert searched["filter"]["conditions"] == [{"field": "f", "equals": sent}]
    assert searched["options"]["boosts"] == [{"field": "f", "weight": 0.5, "equals": sent}]


def test_ids_scores_and_sets_of_other_types(client, service):
    client.rerank(
        "q", [Document(7, "", score=Decimal("0.25"), metadata={"tags": set("dbca")}), Document(UUID(int=1), "")]
    )
    assert received(service)["documents"] == [
        {"id": "7", "score": 0.25, "metadata": {"tags": ["a", "b", "c", "d"]}},
        {"id": "00000000-0000-0000-0000-000000000001"},
    ]


def test_a_mappings_columns_that_no_ranking_could_use_are_left_out(client, service):
    unusable = {1: "a", "image": memoryview(b"x"), "nan": Decimal("NaN"), "other": [1, object()], "vector": np.ones(3)}
    long = {"html": "x" * 1001, "embedding": [0.5] * 101, "stores": list(range(101))}
    client.rerank("q", [{"text": "a", "brand": "Nike", **unusable, **long}], boosts=Boost("stores", 1, equals=7))
    assert received(service)["documents"][0]["metadata"] == {"brand": "Nike", "stores": long["stores"]}


def test_an_upserted_mapping_keeps_all_its_metadata_or_is_refused():
    [document] = upsert_request([{"id": 7, "text": "a", "title": None, "html": "x" * 2000}], None).documents
    assert MessageToDict(document) == {"id": "7", "text": "a", "metadata": {"html": "x" * 2000}}
    with pytest.raises(TypeError, match=r"documents\[0\].metadata\['image'\]: expected a string"):
        upsert_request([{"id": 7, "text": "a", "image": b"x"}], None)
    with pytest.raises(TypeError, match="has the key 'body', and no 'text'"):
        upsert_request([{"id": 7, "body": "a"}], None)


def test_documents_can_be_kept_in_a_set():
    documents = [Document("a", "text"), Document("a", "text", metadata={"tags": []}), Document("a", "text", score=1)]
    assert len({*documents, Document("a", "text")}) == 3


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"metadata": ["a"]}, TypeError, "metadata must be a mapping, not list"),
        ({"metadata": {1: "a"}}, TypeError, "metadata has the key 1, which is not a string"),
        ({"metadata": {"\ud800": 1}}, ValueError, "metadata is not valid Unicode"),
        ({"metadata": {"a": "\ud800"}}, ValueError, "metadata['a'] is not valid Unicode"),
        ({"metadata": {"a": [1, {"b": b"x"}]}}, TypeError, "metadata['a'][1]['b']: expected a string"),
        ({"metadata": {"a": float("nan")}}, ValueError, "metadata['a']: nan is not a finite number"),
        ({"score": "high"}, TypeError, "score must be a number, not str"),
        ({"score": float("inf")}, ValueError, "score must be a finite number"),
    ],
)
def test_metadata_or_a_score_that_cannot_be_sent_is_named(client, service, given, error, message):
    with pytest.raises(error) as caught:
        client.rerank("q", ["a", Document("b", "text", **given)], fallback=True)
    assert str(caught.value).startswith(f"documents[1].{message}")
    assert not service.requests


@pytest.mark.parametrize(
    ("documents", "error", "message"),
    [
        ("one text", TypeError, "not a str"),
        ({"text": "one"}, TypeError, "not a dict"),
        (["a", {"body": "b"}], TypeError, r"documents\[1\].*'text'"),
        (["a", None], TypeError, r"documents\[1\]"),
        (["a", {"text": 3.5}], TypeError, r"documents\[1\]"),
        (["a", "\ud800"], ValueError, r"documents\[1\]"),
    ],
)
def test_a_bad_document_is_named(client, documents, error, message):
    with pytest.raises(error, match=message):
        client.rerank("q", documents)
