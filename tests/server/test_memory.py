"""A server with a memory: what callers get, what is measured, and how a new one is taken up."""

import shutil
from contextlib import closing
from dataclasses import replace
from functools import partial

import grpc
import pytest

from rerankd.common.errors import BadMemoryError
from rerankd.config.loading import load_config
from rerankd.index.memory.memory import Memory
from rerankd.pipeline.runtime import Runtime
from rerankd.records.reading import read_records
from rerankd.server.reloading import ConfigFile
from rerankd_client import Document, RerankdError
from tests.support.faults import SECRET, Gate, raise_secret
from tests.support.memories import remember, rewrite_manifest, version_of
from tests.support.servers import LONG_BUDGET_MS, ThreadServer
from tests.support.waiting import wait_until
from tests.telemetry.test_metrics import Scrape

# The team's own name for signing in, which no article uses.
PAST, QUERY = "the drawbridge is stuck", "drawbridge is stuck again"
USEFUL = {PAST: {"deleted": 1.0, "change-password": 1.0}}
SMALL = {"retrieve_k": 10, "strong_k": 3}


@pytest.fixture
def memory(tmp_path, sample_index):
    return remember(tmp_path, USEFUL, sample_index.embedder)


def ids(result):
    return [hit.id for hit in result.hits]


def test_it_brings_in_what_the_arms_missed_even_when_no_model_runs(start_server, sample_server, memory):
    client = start_server(memory=memory).client
    assert "change-password" not in ids(sample_server.client.search(QUERY, **SMALL))
    result = client.search(QUERY, explain=True, **SMALL)
    [hit] = [hit for hit in result.hits if hit.memory_rank]
    assert (hit.id, hit.memory_rank, hit.first_stage_rank) == ("change-password", 1, 10)
    assert hit.contributions["memory"] > 1 and result.report.degradations == ()
    assert PAST not in repr(result)
    shed = start_server(memory=memory, first_stage_weights={"dense": 1, "memory": 9}, ladder=[[0, 0]])
    assert ids(shed.client.search(QUERY))[0] == "change-password"


def test_a_filter_and_a_list_of_arms_apply_to_it(start_server, memory):
    client = start_server(memory=memory, **SMALL).client
    assert "change-password" in ids(client.search(QUERY, filter={"category": "account"}))
    assert {hit.metadata["category"] for hit in client.search(QUERY, filter={"category": "billing"}).hits} == {
        "billing"
    }
    assert ids(client.search(QUERY, arms="memory")) == ["change-password"]
    assert client.search(QUERY, arms=["lexical", "dense"]).report.memory_version == ""


def test_a_query_is_embedded_once_for_both_arms(start_server, sample_index, memory, monkeypatch):
    client, network, calls = start_server(memory=memory).client, sample_index.embedder.network, []
    monkeypatch.setattr(network, "run", lambda inputs, run=network.run: calls.append(inputs) or run(inputs))
    hits = client.search(QUERY, **SMALL).hits
    assert any(hit.memory_rank for hit in hits) and any(hit.dense_rank for hit in hits) and len(calls) == 1


def test_a_server_with_no_index_remembers_the_ids_in_a_rerank(start_server, memory):
    client = start_server(index=None, memory=memory).client
    documents = [Document("other", "Passwords"), Document("change-password", "Passwords")]
    for ranked in (True, False):
        result = client.rerank(QUERY, documents, ranked=ranked)
        assert (ids(result), result.report.memory_version) == (["change-password", "other"], version_of(memory))
    unknown = [Document(f"new {number}", text) for number, text in enumerate(["Otters", "A stuck door", "A bridge"])]
    assert [(hit.id, hit.score) for hit in client.rerank(QUERY, unknown, ranked=True).hits] == [
        (hit.id, hit.score) for hit in client.rerank(QUERY, unknown, ranked=True, prior_weight=1).hits
    ]
    assert client.rerank(QUERY, ["no", "ids"]).report.memory_version == ""


def test_asking_for_a_memory_that_is_not_there_is_refused(sample_server):
    with pytest.raises(RerankdError, match="this server has no memory arm") as caught:
        sample_server.client.search(QUERY, arms="memory")
    assert caught.value.code == grpc.StatusCode.FAILED_PRECONDITION


def test_it_is_measured_and_its_version_is_recorded_apart_from_the_fingerprint(
    start_server, sample_server, memory, tmp_path
):
    server = start_server(memory=memory, http_port=0, request_log=tmp_path / "log", **SMALL)
    before, result = Scrape(server), server.client.search(QUERY)
    wait_until(lambda: Scrape(server)("memory_hits_total") == before("memory_hits_total") + 1)
    metrics = Scrape(server)
    server.close()
    [record] = read_records(tmp_path / "log")
    assert metrics("memory_info", version=version_of(memory)) == metrics("memory_queries") == 1
    assert metrics("stage_duration_seconds_count", stage="memory") == metrics("memory_similarity_count") == 1
    assert metrics("memory_similarity_sum") == record.memory_similarity > 0.8
    assert record.memory_version == result.report.memory_version == version_of(memory)
    assert record.fingerprint == sample_server.client.info().fingerprint
    assert record.candidates[-1].memory_score == pytest.approx(record.memory_similarity**4, abs=1e-4)


@pytest.mark.parametrize("fault", ["raises", "hangs"])
def test_a_reply_goes_on_without_a_memory_that_fails(start_server, sample_server, memory, monkeypatch, fault):
    server, gate = start_server(memory=memory, http_port=0), Gate()
    monkeypatch.setattr(Memory, "recall", raise_secret if fault == "raises" else lambda *_: gate.hold())
    options = {"budget_ms": 2000, "cheap_k": 0, "strong_k": 0}
    try:
        for ask in (
            lambda client: client.search(QUERY, **options),
            lambda client: client.rerank(QUERY, [Document("a", "A"), Document("change-password", "B")], **options),
        ):
            result = ask(server.client)
            assert (result.report.degradations, result.report.memory_version) == (("memory-arm-failed",), "")
            assert result.hits == ask(sample_server.client).hits and SECRET not in repr(result)
    finally:
        gate.open()
    wait_until(lambda: Scrape(server)("degradations_total", reason="memory_arm_failed") == 2)


def test_the_memory_alone_is_no_answer(start_faulty_server, memory):
    server, faults = start_faulty_server(memory=memory)
    for arm in faults.arms.values():
        arm.fail()
    with pytest.raises(RerankdError, match="the lexical and dense arm failed"):
        server.client.search(QUERY)


def test_a_server_does_not_start_on_a_damaged_memory(start_server, memory):
    (memory / "votes.npz").write_bytes(b"torn")
    with pytest.raises(BadMemoryError, match=r"votes\.npz is missing or damaged"):
        start_server(memory=memory)


def test_a_memory_that_the_config_gives_no_say_gets_a_warning(start_server, memory, caplog):
    start_server(memory=memory)
    assert "no say" not in caplog.text
    assert start_server(memory=memory, prior_weight=1).client.search(QUERY, **SMALL).report.memory_version == ""
    assert "the memory has no say" in caplog.text


@pytest.fixture
def other_index(sample_index):
    """It claims another embedding model."""
    dense = replace(sample_index.manifest.dense, model="team/other", weights_digest="0123")
    return replace(sample_index, manifest=replace(sample_index.manifest, dense=dense))


@pytest.mark.parametrize("reindexed", [False, True])
def test_an_index_of_another_model_gets_a_warning(start_server, sample_index, other_index, memory, caplog, reindexed):
    server = start_server(index=sample_index if reindexed else other_index, memory=memory)
    server.runtime.switch(server.runtime.setups(), other_index)
    assert caplog.text.count("the index has team/other") == 1
    assert "change-password" in ids(server.client.search(QUERY, **SMALL))


def test_a_running_server_refuses_a_memory_of_another_model(cheap_model, strong_model, other_index, memory, caplog):
    file = ConfigFile(memory.with_name("rerankd.toml"), {"port": 0, "reload_interval_s": 0.02})
    file.path.write_text("top_n = 1")
    open_runtime = partial(Runtime, cheap=cheap_model, strong=strong_model, index=other_index)
    with closing(ThreadServer(load_config(file.path, **file.flags), open_runtime, file)) as server:
        server.wait()
        file.path.with_suffix(".new").write_text(f'top_n = 2\nmemory = "{memory.name}"')
        file.path.with_suffix(".new").replace(file.path)
        wait_until(lambda: "keeping the config that is being served" in caplog.text)
        assert "was made with another embedding model" in caplog.text and "the index has team/other" in caplog.text
        assert (server.client.info().memory, server.client.info().defaults.top_n) == (None, 1)


def test_a_config_and_its_memory_are_taken_up_together_or_not_at_all(
    start_process, sample_index, sample_index_path, tmp_path
):
    config, embedder = tmp_path / "rerankd.toml", sample_index.embedder

    def memory_of(doc_id):
        return remember(tmp_path, {PAST: {doc_id: 1.0}}, embedder)

    def save(memory, top_n):
        named = f'memory = "{memory.name}"' if memory else ""
        config.with_suffix(".new").write_text(f"{named}\ntop_n = {top_n}\nstrong_weights = {{ memory = 99 }}")
        config.with_suffix(".new").replace(config)

    def served():
        result = server.client.search(PAST, retrieve_k=6)
        return result.report.memory_version, result.hits[0].id, len(result.hits)

    save(None, 1)
    flags = "--index", sample_index_path, "--config", config, "--budget-ms", LONG_BUDGET_MS, "--http-port", 0
    server = start_process(*flags, env={"RERANKD_RELOAD_INTERVAL_S": "0.02"}).wait()
    first = memory_of("change-password")
    save(first, 2)
    server.wait_for_log("took up top_n, memory from")
    assert served() == (version_of(first), "change-password", 2)

    damaged, late = memory_of("a"), memory_of("reset-password")
    (damaged / "queries.faiss").write_bytes(b"torn")
    late.rename(tmp_path / "on-its-way")
    for memory, cause in {
        damaged: "queries.faiss is missing or damaged",
        rewrite_manifest(memory_of("b"), format_version=3): "has format version 3",
        rewrite_manifest(memory_of("c"), {"weights_digest": "0123"}): "was made with another embedding model",
        late: "is not a folder",
    }.items():
        save(memory, 3)
        server.wait_for_log(f"keeping the config that is being served: .*{cause}")
        assert served() == (version_of(first), "change-password", 2)
        assert Scrape(server)("reload_failed", part="config") == 1

    (tmp_path / "on-its-way").rename(late)
    wait_until(lambda: Scrape(server)("reload_failed", part="config") == 0)
    shutil.rmtree(first)
    assert served() == (version_of(late), "reset-password", 3)
    save(None, 4)
    wait_until(lambda: server.client.info().memory is None)
    assert served()[::2] == ("", 4) and "Traceback" not in server.log
