"""Identical Searches share a first stage, and nothing else does."""

import asyncio
import json
import threading
import time
import weakref
from dataclasses import replace

import pytest

from rerankd.index.embedded.lexical import LexicalArm
from rerankd.index.embedded.opening import Index
from rerankd.index.embedded.store import SqliteStore
from rerankd.index.scopes import Scope
from rerankd.pipeline.budget import Budget
from rerankd.pipeline.first_stage_cache import FirstStageCache, Searched, SearchKey
from rerankd.pipeline.outcome import Retrieved, Span
from rerankd.pipeline.request import Request
from rerankd.pipeline.runtime import Runtime
from rerankd.ranking.reasons import Degradation
from rerankd_client import Document
from rerankd_client.v1 import search_pb2 as pb
from tests.support.waiting import wait_until
from tests.support.web import call

QUERY = "how long does a refund take"
NO_MODEL = {"cheap_k": 0, "strong_k": 0}


@pytest.fixture
def searches(monkeypatch):
    """The queries that reach the lexical arm."""
    asked, search = [], LexicalArm.search
    monkeypatch.setattr(
        LexicalArm, "search", lambda arm, query, *rest: asked.append(query) or search(arm, query, *rest)
    )
    return asked


def test_a_repeat_searches_no_arm_and_says_so(start_server, searches, tmp_path):
    server = start_server(http_port=0, request_log=tmp_path)
    searches.clear()
    first, again = (server.client.search("how long does a refnud take", **NO_MODEL) for _ in range(2))
    assert searches == ["how long does a refnud take", QUERY]
    assert (again.hits, again.report.respelled_query) == (first.hits, QUERY)
    wait_until(lambda: 'cache_hits_total{cache="first_stage"} 1.0' in call(server, "/metrics").data.decode())
    server.close()
    made, reused = (json.loads(line) for path in tmp_path.glob("*.jsonl") for line in path.read_text().splitlines())
    assert made["candidates"] == reused["candidates"]
    assert made["timings_ms"].keys() - reused["timings_ms"].keys() == {"respelling", "lexical", "dense"}


def test_each_request_gets_what_it_would_with_no_cache(start_server):
    client = start_server().client
    variations = [
        {"mode": "first-stage"},
        NO_MODEL,
        {**NO_MODEL, "top_n": 30},
        {**NO_MODEL, "retrieve_k": 4},
        {**NO_MODEL, "offset": 5},
        {**NO_MODEL, "arms": ["lexical"]},
        {**NO_MODEL, "arms": ["dense"]},
        {**NO_MODEL, "respell": False},
        {**NO_MODEL, "max_context_tokens": 300},
        {"cheap_k": 5, "strong_k": 2},
    ]
    for options in variations * 2:
        found, afresh = (client.search("refnud time", bypass_cache=bypass, **options) for bypass in (False, True))
        assert found.hits == afresh.hits, options


@pytest.mark.parametrize(("settings", "options"), [({"score_cache_size": 0}, {}), ({}, {"bypass_cache": True})])
def test_it_can_be_turned_off(start_server, searches, settings, options):
    server = start_server(**settings)
    searches.clear()
    for own in (options, {}, options):
        server.client.search(QUERY, **NO_MODEL, **own)
    assert len(searches) == 3


def test_writes_filters_and_keys_each_have_their_own(start_server, searches, tmp_path):
    grants = {"admin": {}, "other": {}, "acme": {"filter": {"tenant": "acme"}}}
    keys = [f"key-{name} {json.dumps({'name': name, 'write': True, **grant})}" for name, grant in grants.items()]
    collections = {"shop": tmp_path / "shop"}
    server = start_server(open_runtime=Runtime.open, http_port=0, writable=True, collections=collections, api_keys=keys)

    def post(route, name="admin", **body):
        return call(server, route, {"collection": "shop", **body}, {"Authorization": f"Bearer key-{name}"}).json

    def found(name="admin", **body):
        reply = post("/v1/search", name, query="pump", options=NO_MODEL, **body)
        return {hit["id"] for hit in reply["hits"]}

    def stocked(value):
        return {"conditions": [{"field": "stock", "equals": value}]}

    held = {"one": {"stock": 1, "tenant": "acme"}, "true": {"stock": True}}
    post("/v1/upsert", documents=[{"id": name, "text": "Pump.", "metadata": one} for name, one in held.items()])
    searches.clear()
    assert found() == found() == {"one", "true"} and len(searches) == 1
    # It sees the same documents, and a quick reply would tell it what the other key has asked.
    assert found("other") == {"one", "true"} and len(searches) == 2
    assert found("acme") == found(filter=stocked(1)) == {"one"}
    assert found(filter=stocked(True)) == {"true"}

    before = weakref.ref(server.runtime.find("shop").index.store)
    post("/v1/delete", ids=["one"])
    assert (found(), found("acme")) == ({"true"}, set())
    wait_until(lambda: call(server, "/metrics") and before() is None)


@pytest.mark.parametrize("text", ["Pump.", "A pump moves water. " * 300], ids=["whole", "split"])
def test_an_entry_does_not_keep_its_tenants_mask_of_the_whole_index(start_server, tmp_path, text):
    keys = [f"key-acme {json.dumps({'name': 'acme', 'write': True, 'filter': {'tenant': 'acme'}})}"]
    collections = {"shop": tmp_path / "shop"}
    server = start_server(open_runtime=Runtime.open, http_port=0, writable=True, collections=collections, api_keys=keys)

    def post(route, **body):
        return call(server, route, {"collection": "shop", **body}, {"Authorization": "Bearer key-acme"}).json

    post("/v1/upsert", documents=[{"id": "acme:1", "text": text, "metadata": {"tenant": "acme"}}])
    assert post("/v1/search", query="pump", options=NO_MODEL)["hits"]
    pipeline = server.runtime.find("shop")
    view = weakref.ref(pipeline.index.store.view(Scope({"tenant": ("acme",)})))
    for number in range(100):
        pipeline.index.store.view(Scope({"tenant": (number,)}))
    wait_until(lambda: view() is None)
    assert pipeline.first_stage.cache.size_bytes


def test_a_new_generation_is_searched_afresh_and_the_old_one_closed(start_server, tmp_path, monkeypatch):
    closed, close = [], Index.close
    monkeypatch.setattr(Index, "close", lambda index: closed.append(index.generation) or close(index))

    def start(**settings):
        return start_server(
            open_runtime=lambda config: Runtime.open(config.model_copy(update={"index": tmp_path / "shop"})), **settings
        )

    def found(server):
        return {hit.id for hit in server.client.search("pump", **NO_MODEL).hits}

    writer, follower = start(writable=True, compact_after_writes=2), start(reload_interval_s=0.02)
    for ids in ({"a"}, {"a", "b"}):
        writer.client.upsert([Document(max(ids), "Pump.")])
        assert found(writer) == ids
        wait_until(lambda ids=ids: found(follower) == ids)
    # The second write starts a compaction.
    wait_until(lambda: closed.count(1) == 2)
    assert found(writer) == found(follower) == {"a", "b"}


def test_each_side_of_an_experiment_has_its_own(start_server, tmp_path):
    (candidate := tmp_path / "candidate.toml").write_text("dense_weight = 0")
    client = start_server(experiment_config=candidate, experiment_share=0.5).client
    results = [client.search(QUERY, session_id=f"visitor-{number}", **NO_MODEL) for number in range(12)]
    used_dense = {(one.report.variant, any(hit.dense_rank for hit in one.hits)) for one in results}
    assert used_dense == {("control", True), ("candidate", False)}


def test_a_degraded_one_is_not_kept(start_faulty_server):
    server, faults = start_faulty_server(score_cache_size=100_000)
    faults.arms["dense"].fail()
    assert server.client.search(QUERY, **NO_MODEL).report.degradations == ("dense-arm-failed",)
    faults.arms["dense"].heal()
    assert server.client.search(QUERY, **NO_MODEL).report.degradations == ()


def test_those_in_flight_share_one(start_faulty_server, searches):
    server, faults = start_faulty_server(score_cache_size=100_000, mode="first-stage")
    searches.clear()
    gate = faults.arms["dense"].block()
    calls = [server.stub.Search.future(pb.SearchRequest(query=QUERY))]
    gate.wait_until_reached()
    calls += [server.stub.Search.future(pb.SearchRequest(query=QUERY)) for _ in range(2)]
    wait_until(lambda: server.runtime.load.in_flight == 3)
    gate.open()
    first, *others = (list(one.result().hits) for one in calls)
    assert first and others == [first, first] and searches == [QUERY]


def test_it_stays_within_its_size_as_passages_are_read(start_server):
    server = start_server(score_cache_size=3000)
    cache = server.runtime.pipeline.first_stage.cache
    server.client.search(QUERY, top_n=1, **NO_MODEL)
    one_bytes = cache.size_bytes
    server.client.search(QUERY, top_n=10, **NO_MODEL)
    assert cache.size_bytes > one_bytes > 0
    for number in range(60):
        server.client.search(f"refund {number}", **NO_MODEL)
    assert 1_500_000 < cache.size_bytes <= 3000 * 640


@pytest.mark.parametrize("options", [NO_MODEL, {"mode": "first-stage"}])
def test_with_no_model_only_the_page_is_read_and_not_on_the_event_loop(start_server, monkeypatch, options):
    server, reads, fetch = start_server(), [], SqliteStore.fetch

    def noted(store, keys):
        reads.extend((doc_id, threading.current_thread().name) for doc_id, _ in keys)
        return fetch(store, keys)

    monkeypatch.setattr(SqliteStore, "fetch", noted)
    for top_n in (4, 7):
        result = server.client.search(QUERY, top_n=top_n, respell=False, **options)
        assert sorted(doc_id for doc_id, _ in reads) == sorted(hit.id for hit in result.hits)
    assert result.report.retrieved_count > 7 and "servers" not in {thread for _, thread in reads}


KEY = SearchKey("version", b"", QUERY, "()", ())


class Searcher:
    """Sends identical requests. Each first stage is named for its request, and ends when the test says."""

    def __init__(self, remote=False):
        self.cache, self.running = FirstStageCache(1000, remote), {}
        self.cache.keep_only({KEY.version})

    async def send(self, name, budget_s=60.0, arrived=None):
        async def search():
            self.running[name] = asyncio.get_running_loop().create_future()
            return Searched(name, None, Retrieved([], Span(0, 0), degradations=await self.running[name]))

        request = Request(QUERY, "", arrived or time.monotonic())
        budget = replace(Budget.of(request.arrived, budget_s), reserve_s=0.0)
        task = asyncio.create_task(self.cache.get(KEY, request, budget, search))
        await self.settle()
        return task

    async def end(self, name, *degradations):
        self.running[name].set_result(set(degradations))
        await self.settle()

    async def settle(self):
        for _ in range(10):
            await asyncio.sleep(0)


def run(test):
    return lambda: asyncio.run(test())


@run
async def test_a_follower_outlives_a_leader_that_is_cancelled():
    searcher = Searcher()
    leader, follower = await searcher.send("leader"), await searcher.send("follower")
    assert list(searcher.running) == ["leader"]
    leader.cancel()
    await searcher.settle()
    await searcher.end("follower")
    assert follower.result().query == "follower"


@run
async def test_a_leader_outlives_a_follower_that_is_cancelled():
    searcher = Searcher()
    leader, gone, follower = [await searcher.send(name) for name in ("leader", "gone", "follower")]
    gone.cancel()
    await searcher.settle()
    await searcher.end("leader")
    assert leader.result().query == follower.result().query == "leader"


@run
async def test_nobody_waits_for_a_leader_that_has_more_time():
    searcher = Searcher()
    await searcher.send("patient", budget_s=60)
    await searcher.send("hurried", budget_s=30)
    assert list(searcher.running) == ["patient", "hurried"]


@run
async def test_a_degraded_result_is_taken_only_by_a_follower_with_no_time_to_do_better():
    searcher = Searcher()
    await searcher.send("leader", budget_s=0.6)
    hurried, patient = await searcher.send("hurried", budget_s=0.6), await searcher.send("patient")
    await asyncio.sleep(0.21)
    await searcher.end("leader", Degradation.DENSE_ARM_LATE)
    await searcher.end("patient")
    assert hurried.result().retrieved.degradations == {Degradation.DENSE_ARM_LATE}
    assert (patient.result().query, patient.result().is_degraded) == ("patient", False)


@run
async def test_on_a_back_end_only_requests_that_came_before_it_began_share_it():
    searcher, before = Searcher(remote=True), time.monotonic()
    await searcher.send("leader", budget_s=30)
    early, late = await searcher.send("early", arrived=before), await searcher.send("late")
    await searcher.end("leader")
    await searcher.end("late")
    assert (early.result().query, late.result().query) == ("leader", "late")
    await searcher.send("repeat")
    assert "repeat" in searcher.running
