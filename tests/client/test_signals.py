"""Boosts, callers' scores and the memory, from the Python client to a real server and back."""

import math
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from rerankd_client import Arm, Boost, Document, MemoryInfo
from tests.client.manual import example
from tests.support.memories import remember

QUERY = "how do I get a refund"


def test_each_kind_of_boost_adds_what_the_manual_says(connect, sample_server):
    metadata = {"plan": ("pro", "team"), "views": 99, "updated": datetime.now(UTC) - timedelta(days=60)}
    metadata["rating"] = Decimal("4.5")
    boosts = [
        Boost("plan", 2, equals="pro"),
        Boost("views", 0.5, log=True),
        Boost("rating", 0.2, linear=True),
        Boost("updated", 4, half_life=timedelta(days=30)),
    ]
    documents = [Document("plain", "Refunds"), {"id": "boosted", "text": "Refunds", **metadata}]
    first, second = connect(sample_server.address).rerank(QUERY, documents, boosts=boosts, explain=True).hits
    added = {"boost:plan": 2, "boost:views": 0.5 * math.log(100), "boost:rating": 0.9, "boost:updated": 1}
    assert (first.id, first.metadata["views"]) == ("boosted", 99)
    assert first.contributions == pytest.approx({"logit": first.strong_logit, **added}, abs=0.01)
    assert first.score - second.score == pytest.approx(sum(added.values()), abs=0.01)


def test_a_documents_score_counts_and_a_mappings_does_not(sample_server):
    documents = [Document("low", "Refunds", score=1), Document("high", "Refunds", score=9)]
    assert [hit.id for hit in sample_server.client.rerank(QUERY, documents).hits] == ["high", "low"]
    assert [hit.id for hit in sample_server.client.rerank(QUERY, map(asdict, documents)).hits] == ["low", "high"]


def test_mappings_whose_columns_pass_the_limit_lose_the_largest_that_no_option_names(sample_server, caplog):
    rows = [{"text": "a", "brand": "Nike", "notes": "n" * 900, "sku": "s" * 1000} for _ in range(1200)]
    [hit] = sample_server.client.rerank(QUERY, rows, mode="first-stage", collapse="sku").hits
    assert hit.metadata.keys() == {"brand", "sku"} and "the field 'notes' is left out" in caplog.text


def test_the_deepest_metadata_that_is_sent_comes_back(sample_server):
    metadata = 1
    for _ in range(30):
        metadata = {"a": metadata}
    assert sample_server.client.rerank(QUERY, [Document("d", "", metadata=metadata)]).hits[0].metadata == metadata
    with pytest.raises(ValueError, match="nested more than 30 deep"):
        sample_server.client.rerank(QUERY, [Document("d", "", metadata={"a": metadata})])


def test_configured_boosts_are_read_as_a_caller_would_write_them(start_server):
    kinds = [{"equals": "pro"}, {"equals": False}, {"equals": 0}, {"log": True}, {"linear": True}]
    kinds.append({"half_life_days": 1.5})
    server = start_server(index=None, boosts=[{"field": "f", "weight": 2, **kind} for kind in kinds])
    expected = (*(Boost("f", 2.0, **kind) for kind in kinds[:-1]), Boost("f", 2.0, half_life=timedelta(hours=36)))
    assert repr(server.client.info().defaults.boosts) == repr(expected)


def test_a_memory_shows_in_the_info_the_report_and_the_hits(start_server, sample_index, tmp_path):
    embedder = sample_index.embedder
    folder = remember(tmp_path, {QUERY: {"reset-password": 1.0}}, embedder)
    client = start_server(memory=folder).client
    info, result = client.info(), client.search(QUERY, arms=Arm.MEMORY)
    version = folder.name.removeprefix("memory-")
    assert info.memory == MemoryInfo(version=version, query_count=1, embedding_model=embedder.name)
    assert (info.defaults.arms[-1], info.defaults.prior_weight) == (Arm.MEMORY, None)
    assert result.report.memory_version == version
    assert [(hit.id, hit.memory_rank, hit.lexical_score) for hit in result.hits] == [("reset-password", 1, None)]
    assert result.hits[0].memory_score == pytest.approx(1, abs=0.1)


def test_the_manuals_example_of_boosts(sample_server, capsys):
    exec(example("python", "Boost("), {"client": sample_server.client})
    first, _ = capsys.readouterr().out.splitlines()
    assert first.startswith("new {")
    assert all(f"'{name}'" in first for name in ("boost:plan", "boost:views", "boost:updated", "given_score", "logit"))


def test_the_manuals_examples_of_rows_and_suggestions(start_server, sample_index, tmp_path, capsys):
    memory = remember(tmp_path, {"nike trail shoe": {"2": 1.0, "3": 1.0}}, sample_index.embedder)
    names = {"client": start_server(index=None, memory=memory).client, "query": "nike trail shoe", "visitor": "v"}
    names["fetch"] = lambda ids: [{"id": one, "text": "Pegasus"} for one in ids]
    exec(example("python", "read_fields="), names)
    assert capsys.readouterr().out == "['2', '1']\n"
    exec(example("python", "client.suggest(").replace("timeout_s=0.1", "timeout_s=60"), names)
    assert sorted(hit.id for hit in names["result"].hits) == ["1", "2", "3"]
