"""Several collections on one server, keys with a scope, and pages of results."""

import json
import shutil
from contextlib import closing, contextmanager

import pytest
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.cli.serve import _collections
from rerankd.common.errors import InputError
from rerankd.config.loading import load_config
from rerankd.config.settings import Config
from rerankd.index.memory.entries import Vote
from rerankd.index.scopes import Scope, scoped, unscoped
from rerankd.offline.learning.catalogue import Catalogue
from rerankd.offline.learning.memories import MemoryBuilder
from rerankd.offline.traffic.ledger import open_ledger
from rerankd.pipeline.runtime import Runtime
from rerankd.records.reading import COLLECTION, read_records
from rerankd.server.keys import Keys
from rerankd.server.reloading import ConfigFile
from rerankd_client import AnyOf, Client, Document, Event, RerankdError
from tests.support.servers import LONG_BUDGET_MS, ThreadServer
from tests.support.waiting import wait_until

KEYS = {
    "ka": {"name": "acme", "write": True, "collections": ["shop"], "filter": {"tenant": "acme"}},
    "kb": {"name": "bolt", "write": True, "collections": ["shop"], "filter": {"tenant": "bolt"}},
    "kc": {"name": "admin", "write": True},
}


def document(doc_id, text, tenant, **more):
    return {"id": doc_id, "text": text, "metadata": {"tenant": tenant, **more}}


def ids(result):
    return [hit.id for hit in result.hits]


@contextmanager
def reading(collection):
    token = COLLECTION.set(collection)
    try:
        yield
    finally:
        COLLECTION.reset(token)


def test_collections_come_and_go_with_the_config_and_a_damaged_one_stops_no_other(tmp_path, sample_index_path):
    for name in ("a", "b", "bad"):
        shutil.copytree(sample_index_path, tmp_path / name)
    (tmp_path / "bad/generations/000001/dense.faiss").write_text("torn")
    (tmp_path / "a.toml").write_text("top_n = 2\n")
    own = f'port = 0\nindex = "b"\nmode = "first-stage"\nbudget_ms = {LONG_BUDGET_MS}\n'
    own += 'reload_interval_s = 0.05\nrequest_log = "log"\n'
    (file := tmp_path / "rerankd.toml").write_text(
        own + '[collections]\na = { index = "a", config = "a.toml" }\nbad = "bad"\n'
    )
    with closing(ThreadServer(load_config(file), Runtime.open, ConfigFile(file, {}))) as server:
        client, pipelines = server.wait().client, server.runtime.pipelines
        assert [len(client.search("refund", strong_k=0, collection=name).hits) for name in (None, "default", "a")] == [
            10,
            10,
            2,
        ]
        assert (client.info(collection="a").collection, client.info().collections) == ("a", ("a", "default"))
        assert pipelines["a"].index.embedder is pipelines[""].index.embedder
        for name, code in (("bad", "UNAVAILABLE"), ("other", "NOT_FOUND")):
            with pytest.raises(RerankdError, match=code):
                client.search("refund", collection=name)
        (tmp_path / "a.toml").write_text("top_n = 3\n")
        wait_until(lambda: client.info(collection="a").defaults.top_n == 3)
        served = pipelines["a"].index
        (tmp_path / "learned.toml").write_text("top_n = 4\n")
        file.write_text(own + '[collections]\na = { index = "a", config = "learned.toml" }\n')
        wait_until(lambda: client.info(collection="a").defaults.top_n == 4)
        assert pipelines["a"].index is served
        file.write_text(own + '[collections]\nagain = "a"\n')
        wait_until(lambda: client.info().collections == ("again", "default"))
    assert len([*read_records(tmp_path / "log")]) == 2
    report = CliRunner().invoke(
        app, ["headroom", "--records", str(tmp_path / "log"), "--collection", "a", "--json"], catch_exceptions=False
    )
    assert json.loads(report.stdout)

    def learned(collection):
        flags = [
            "--records",
            tmp_path / "log",
            "--out",
            tmp_path / "out",
            "--budget-ms",
            100,
            "--collection",
            collection,
        ]
        return CliRunner().invoke(app, ["learn", *map(str, flags)])

    assert "2 requests" in learned("default").output
    assert "has learned with --collection default" in str(learned("a").exception)


def test_one_name_cannot_have_two_scopes():
    with pytest.raises(InputError, match="two keys are named a, and have different"):
        Keys(Config(api_keys=['k1 {"name": "a"}', 'k2 {"name": "a", "filter": {"tenant": "b"}}']))


def test_each_index_flag_is_served(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    assert _collections([a]) == {"index": a}
    assert _collections([a, b, type(a)(f"c={a}")]) == {
        "index": b,
        "default_collection": "b",
        "collections": {"c": a, "a": a},
    }
    with pytest.raises(InputError, match="would be named a; give them as NAME=DIR"):
        _collections([a, b / "a"])


@pytest.fixture
def shop(start_server, tmp_path, sample_index):
    """A server, and a client for each key. Its memory has a past query of acme's, which points to a shared document."""
    (tmp_path / "keys").write_text(
        "released\n" + "".join(f"{key} {json.dumps(grant)}\n" for key, grant in KEYS.items())
    )
    votes = {scoped(Scope({"tenant": ("acme",)}).id, "secret merger"): [Vote("both", 1.0)]}
    memory = MemoryBuilder(tmp_path, Config(), Catalogue(sample_index), None, None).build(votes).folder
    (tmp_path / "shop.toml").write_text(f'memory = "{memory.name}"')
    collections = {"shop": {"index": tmp_path / "shop", "config": tmp_path / "shop.toml"}}
    server = start_server(
        open_runtime=Runtime.open,
        collections=collections,
        writable=True,
        api_keys_file=tmp_path / "keys",
        request_log=tmp_path / "log",
    )
    clients = [Client(server.address, api_key=key, retry_s=0) for key in (*KEYS, "released")]
    clients[0].upsert([document("acme:1", "Pump for acme.", "acme", secret=1)], collection="shop")
    clients[1].upsert([document("bolt:1", "Pump for bolt.", "bolt")], collection="shop")
    clients[2].upsert([document("both", "Pump terms.", ["acme", "bolt"])], collection="shop")
    yield server, *clients
    for client in clients:
        client.close()


def test_a_tenant_cannot_read_change_or_delete_what_is_not_its_own(shop):
    _, acme, bolt, admin, released = shop
    widening = AnyOf({"tenant": "acme"}, {"tenant": "bolt"})
    assert sorted(ids(bolt.search("pump", filter=widening, collection="shop"))) == ["bolt:1", "both"]
    for refused in (
        lambda: bolt.upsert([document("acme:1", "Mine now.", "bolt")], collection="shop"),
        lambda: bolt.upsert([document("both", "Mine now.", "bolt")], collection="shop"),
        lambda: bolt.upsert(
            [document("bolt:2", "Pump.", "bolt"), document("bolt:3", "Planted.", ["bolt", "acme"])], collection="shop"
        ),
        lambda: bolt.upsert([{"id": "bolt:4", "text": "No tenant."}], collection="shop"),
        lambda: bolt.search("pump"),
        lambda: bolt.info(collection="absent"),
        lambda: bolt.feedback("r", []) or released.delete(["acme:1"], collection="shop"),
    ):
        with pytest.raises(RerankdError, match="PERMISSION_DENIED"):
            refused()
    assert bolt.delete(["acme:1", "both", "absent"], collection="shop") == 0
    assert sorted(ids(released.search("pump", collection="shop"))) == ["acme:1", "bolt:1", "both"]
    for field in ("nothing", "secret"):  # only acme has the second
        assert [*bolt.search("pump", filter={field: 1}, collection="shop").report.unknown_filter_fields] == [field]
    assert [one.info(collection="shop").index.document_count for one in (bolt, admin)] == [0, 3]
    assert acme.delete(["acme:1"], collection="shop") == 1


def test_the_memory_the_cache_and_the_ledger_are_kept_by_scope(shop, tmp_path):
    server, *clients = shop
    results = [client.search("secret merger", collection="shop") for client in clients[:3]]
    assert [any(hit.memory_score for hit in one.hits) for one in results] == [True, False, False]
    assert [one.report.cached_count for one in results] == [0, 0, 0]
    assert clients[0].search("secret merger", collection="shop").report.cached_count == 4
    assert [client.rerank("q", ["text"]).report.cached_count for client in (*clients[:2], clients[0])] == [0, 0, 2]
    for result in results[:2]:
        clients[1].feedback(result.report.request_id, Event("both"))
    server.stop().result()
    records = [
        json.loads(line) for file in (tmp_path / "log").glob("*.jsonl") for line in file.read_text().splitlines()
    ]
    assert [(one["caller"], one["collection"]) for one in records[:3]] == [
        (grant["name"], "shop") for grant in KEYS.values()
    ]
    with reading("shop"), open_ledger() as ledger:
        ledger.read([tmp_path / "log"])
        asked = [(*unscoped(ledger.text(one.query)), one.actions) for one in ledger.join.impressions()]
        assert {fate: count for fate, count in ledger.join.fates().items() if count} == {"counted": 1, "other-key": 1}
    acme, bolt = (Scope({"tenant": (name,)}).id for name in ("acme", "bolt"))
    assert sorted(scope for scope, _, _ in asked) == sorted(["", acme, acme, bolt])
    assert [(scope, text) for scope, text, actions in asked if actions] == [(bolt, "secret merger")]


def test_a_key_that_is_barred_from_the_default_collection_does_not_train_it(shop, tmp_path):
    server, acme, _, admin, _ = shop
    for client in (acme, admin):
        result = client.rerank("barred" if client is acme else "allowed", [Document("a", "text")])
        client.feedback(result.report.request_id, Event("a"))
    server.stop().result()
    for collection in (None, "default"):
        with reading(collection), open_ledger() as ledger:
            ledger.read([tmp_path / "log"])
            assert [(ledger.text(one.query), one.clicks) for one in ledger.join.impressions()] == [("allowed", [0])]


@pytest.mark.parametrize(
    ("grant", "cause"),
    [
        ('{"write": true}', "name"),
        ('{"name": "a", "filters": {}}', "filters"),
        ('{"name": "a", "filter": {}}', "length"),
        ('{"name": "a", "filter": null}', "null"),
        ("write", "JSON object"),
    ],
)
def test_a_mistake_in_a_key_s_line_never_widens_its_scope(tmp_path, grant, cause):
    (tmp_path / "keys").write_text(f"s3cret {grant}")
    with pytest.raises(InputError, match=f"line 1: .*{cause}") as caught:
        Keys(Config(api_keys_file=tmp_path / "keys"))
    assert "s3cret" not in str(caught.value)


def test_pages_fit_together_from_cached_scores_and_collapse_keeps_the_best_of_each_value(sample_server):
    def search(**options):
        return sample_server.client.search("how do I get a refund", strong_k=12, scored_passages=1, **options)

    whole, second = search(top_n=100), search(offset=10)
    assert ids(second) == ids(whole)[10:20] and second.report.cached_count == 112
    assert len(past := ids(search(offset=100))) == 10 and set(past).isdisjoint(ids(whole))
    best = {repr(hit.metadata["plan"]): hit.id for hit in reversed(whole.hits)}
    assert ids(search(collapse="plan")) == [one for one in ids(whole) if one in best.values()]
    assert ids(search(collapse="plan", offset=1, top_n=1)) == ids(search(collapse="plan"))[1:2]
    assert ids(search(collapse="absent")) == ids(whole)[:10]
