from dataclasses import replace

import grpc
import pytest

import rerankd
from rerankd.models import defaults
from rerankd_client import Plan, RerankdError
from tests.support.servers import FASTEST_ENGINE


def test_it_describes_the_models_the_index_and_the_limits(sample_server, sample_index, strong_model):
    info = sample_server.client.info()
    assert info.version == rerankd.__version__
    models = [(m.name, m.engine, m.max_tokens) for m in (info.cheap_model, info.strong_model, info.embedding_model)]
    assert models == [
        (defaults.CHEAP_MODEL, FASTEST_ENGINE, 512),
        (defaults.STRONG_MODEL, FASTEST_ENGINE, 512),
        (defaults.EMBEDDING_MODEL, FASTEST_ENGINE, 8192),
    ]
    engine = strong_model.network.info
    assert (info.strong_model.precision, info.strong_model.parity_error) == (engine.precision, engine.parity_error)
    assert (info.index.generation, info.index.document_count, info.index.arms) == (1, 150, ("lexical", "dense"))
    assert info.index.passage_count == sample_index.passage_count > 150
    limits = info.limits
    assert (limits.max_documents, limits.max_request_bytes, limits.max_budget_s) == (5000, 32 * 2**20, 3600)
    ladder = info.diagnostics.ladder
    assert (ladder[0], ladder[-1], info.diagnostics.workers) == (Plan(100, 30), Plan(0, 0), 2)
    assert info.diagnostics.cheap_pair_cost_s > 0 and info.diagnostics.strong_pair_cost_s > 0
    assert info.fingerprint == sample_server.client.search("refund", mode="first-stage").report.fingerprint != ""


def test_configured_options_are_described_and_used(start_server, sample_server):
    client = start_server(retrieve_k=12, top_n=3, mode="cheap-only", prior_weight=2, lexical_weight=0).client
    info = client.info()
    given = info.defaults
    assert (given.retrieve_k, given.cheap_k, given.strong_k, given.top_n) == (12, 12, 0, 3)
    assert (given.mode, given.prior_weight, given.arms, given.budget_s) == ("cheap-only", 2, ("dense",), 600)
    result = client.search("refund")
    assert [(hit.stage, hit.lexical_rank) for hit in result.hits] == [("cheap", None)] * 3
    assert result.report.target == Plan(12, 0)
    [hit] = client.search("refund", mode="strong-only", top_n=1, retrieve_k=2, arms="lexical").hits
    assert hit.stage == "strong" and hit.lexical_rank
    assert info.fingerprint == sample_server.client.info().fingerprint


def test_a_configured_ladder_is_described_and_used(start_server):
    client = start_server(ladder=[[20, 4], [10, 0]]).client
    assert client.info().diagnostics.ladder == (Plan(20, 4), Plan(10, 0), Plan(0, 0))
    report = client.search("refund").report
    assert (report.cheap_count, report.strong_count, report.degradations) == (20, 4, ())


def test_the_fingerprint_follows_the_models(start_server, sample_server, cheap_model):
    assert start_server(strong=cheap_model).client.info().fingerprint != sample_server.client.info().fingerprint


def test_scoring_adds_to_the_cpu_time_and_little_of_that_is_the_event_loops(sample_server):
    before = sample_server.client.info().diagnostics
    sample_server.client.rerank("refund", ["A refund takes five days. " * 40] * 20, bypass_cache=True)
    after = sample_server.client.info().diagnostics
    event_loop_s = after.event_loop_cpu_time_s - before.event_loop_cpu_time_s
    assert 0 < event_loop_s < (after.cpu_time_s - before.cpu_time_s) / 2


def test_without_an_index_it_offers_rerank_alone(start_server):
    client = start_server(index=None).client
    assert (client.info().index, client.info().embedding_model) == (None, None)
    assert client.rerank("otter", ["invoices", "otters"]).hits[0].index == 1
    with pytest.raises(RerankdError, match=r"no index.*--index") as caught:
        client.search("otter")
    assert caught.value.code == grpc.StatusCode.FAILED_PRECONDITION


def test_an_arm_that_the_index_lacks_is_not_replaced_by_another(start_server, sample_index):
    client = start_server(index=replace(sample_index, arms={"lexical": sample_index.arms["lexical"]})).client
    assert client.info().index.arms == ("lexical",)
    assert client.search("refund", mode="first-stage").hits
    with pytest.raises(RerankdError, match="no dense arm") as caught:
        client.search("refund", arms="dense")
    assert caught.value.code == grpc.StatusCode.FAILED_PRECONDITION
