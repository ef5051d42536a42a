from datetime import date, timedelta

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict

from rerankd_client import Arm, Boost, Document, Mode, Options, Range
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


def test_a_mode_may_be_the_enum_and_one_arm_needs_no_list(client, service):
    client.search("q", mode=Mode.FIRST_STAGE, arms="lexical")
    assert received(service)["options"] == {"mode": "MODE_FIRST_STAGE", "arms": ["ARM_LEXICAL"]}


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
    documents = ["plain", "", Document("d", "body", "Head"), {"id": 0, "text": "row", "title": None, "url": "/x"}]
    client.rerank("q", iter(documents), ranked=True, top_n=2)
    assert received(service) == {
        "query": "q",
        "ranked": True,
        "options": {"top_n": 2},
        "documents": [{"text": "plain"}, {}, {"id": "d", "text": "body", "title": "Head"}, {"id": "0", "text": "row"}],
    }


def test_metadata_and_a_score_are_taken_from_a_document_and_never_from_a_mapping(client, service):
    same = {"none": None, "empty": [{}, []], "nested": {"public": False}}
    metadata = {**same, "day": date(2024, 1, 31), "tags": ("a", np.int64(2))}
    mapping = {"text": "b", "score": 3, "metadata": {"other": object()}}
    client.rerank("q", [Document("a", "", metadata=metadata, score=np.float32(0)), mapping])
    assert received(service)["documents"] == [
        {"id": "a", "metadata": {**same, "day": "2024-01-31", "tags": ["a", 2]}, "score": 0},
        {"text": "b"},
    ]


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
