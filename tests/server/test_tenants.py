"""What one tenant can find out about another, from ids, cached scores and the metrics."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rerankd.common.errors import InputError
from rerankd.config.settings import Config
from rerankd.index.manifest import digest
from rerankd.pipeline.access import Access
from rerankd.pipeline.runtime import Runtime
from rerankd.server.keys import Keys
from rerankd_client.v1 import search_pb2 as pb
from tests.support.web import call


def line(name, **grant):
    return f"key-{name} {json.dumps({'name': name, 'write': True, **grant})}"


def tenant(name, **grant):
    return line(name, filter={"tenant": name}, **grant)


def bearer(name):
    return {"Authorization": f"Bearer key-{name}"}


@pytest.fixture
def server(start_server, tmp_path):
    keys = [tenant("acme"), tenant("bolt", id_prefix="b#"), line("admin"), line("indexer")]
    collections = {"tickets": tmp_path / "tickets", "takeover": tmp_path / "takeover"}
    return start_server(open_runtime=Runtime.open, http_port=0, writable=True, collections=collections, api_keys=keys)


def upsert(server, name, doc_id, owner=None, text="Pump."):
    documents = [{"id": doc_id, "text": text, "metadata": {"tenant": owner or name}}]
    return call(server, "/v1/upsert", {"collection": "tickets", "documents": documents}, bearer(name))


def delete(server, name, doc_id):
    return call(server, "/v1/delete", {"collection": "tickets", "ids": [doc_id]}, bearer(name))


def test_a_tenant_can_neither_detect_nor_take_another_s_ids(server):
    ids = ["acme:1", "acme-2", "acme/3", "older"]

    def bolt_s_replies():
        return [
            (reply.status, reply.data)
            for one in ids
            for reply in (upsert(server, "bolt", one), delete(server, "bolt", one))
        ]

    while_free = bolt_s_replies()
    assert [status for status, _ in while_free] == [403, 200] * 4
    assert [upsert(server, "acme", one).status for one in ids] == [200, 200, 200, 403]
    # As a document that was written before tenants had ids of their own.
    assert upsert(server, "admin", "older", owner="acme").status == 200
    assert bolt_s_replies() == while_free
    assert upsert(server, "bolt", "b#1").status == 200
    assert upsert(server, "acme", "acmeish").message == "this key's ids must begin with 'acme:', and 'acmeish' does not"

    assert upsert(server, "acme", "older", text="Valve.").status == 200
    found = call(server, "/v1/search", {"collection": "tickets", "query": "valve"}, bearer("acme")).json["hits"][0]
    assert (found["id"], found["text"]) == ("older", "Valve.")
    assert delete(server, "acme", "older").json == {"deleted_count": 1}


@pytest.mark.parametrize(
    "lines",
    [
        [tenant("acme"), tenant("acme-eu")],
        [tenant("acme"), tenant("acme-eu", write=False)],
        [tenant("acme", collections=["a"]), tenant("bolt", id_prefix="ac")],
        [tenant("acme", id_prefix="t/", collections=["a", "b"]), tenant("bolt", id_prefix="t/", collections=["b"])],
    ],
)
def test_two_scopes_whose_ids_could_overlap_are_refused(lines):
    for ordered in (lines, lines[::-1]):
        with pytest.raises(InputError, match="give each an id_prefix"):
            Keys(Config(api_keys=ordered))


@pytest.mark.parametrize(
    "lines",
    [
        [tenant("t1"), tenant("t10")],
        [tenant("acme", id_prefix="acme:"), tenant("acme-eu")],
        [tenant("acme", write=False), tenant("acme-eu")],
        [tenant("acme", collections=["a"]), tenant("acme-eu", collections=["b"])],
        [tenant("acme"), line("acme-backfill", filter={"tenant": "acme"})],
    ],
)
def test_scopes_whose_ids_cannot_overlap_are_taken(lines):
    assert Keys(Config(api_keys=lines)).required


def test_a_prefix_with_no_filter_is_not_silently_dropped():
    with pytest.raises(InputError, match="id_prefix needs a filter"):
        Keys(Config(api_keys=[line("acme", id_prefix="acme:")]))


def test_keys_of_different_names_share_no_cached_score(server):
    body = {"query": "pump", "documents": [{"text": "Valve."}]}
    replies = [call(server, "/v1/rank", body, bearer(name)) for name in ("admin", "indexer", "admin")]
    assert [reply.json["report"]["cached_count"] for reply in replies] == [0, 0, 2]


def test_a_visitor_s_memory_scope_is_the_one_that_released_records_hold():
    visitor = Access("acme", collections=frozenset({"shop"})).to("default", may_visit=True)
    assert visitor.memory_scope == digest("('', ['shop'])")


def test_only_a_key_with_no_scope_is_shown_the_collections_in_the_metrics(server):
    upsert(server, "acme", "acme:1")
    call(server, "/v1/delete", {"collection": "takeover", "ids": ["a"]}, bearer("admin"))
    delete(server, "acme", "acme:1")
    whole = call(server, "/metrics", headers=bearer("admin")).data.decode()
    assert 'rerankd_collection_documents{collection="takeover"} 0' in whole
    for headers in ({}, bearer("acme")):
        page = call(server, "/metrics", headers=headers).data.decode()
        assert not [word for word in ("takeover", "tickets", "_documents", "journal", "memory_queries") if word in page]
        values = {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(page)
            for sample in family.samples
        }
        assert values["rerankd_writes_total", "OK", "*", "delete"] == 2
        assert values["rerankd_collection_open", "*"] == values["rerankd_accepting_requests",] == 1
    open_metrics = call(server, "/metrics", headers={"Accept": "application/openmetrics-text; version=1.0.0"}).data
    assert open_metrics.endswith(b"# EOF\n") and b"takeover" not in open_metrics
    assert call(server, "/metrics", headers=bearer("nobody")).status == 401


def test_a_key_is_not_told_the_name_of_a_default_collection_that_it_may_not_use(start_server):
    server = start_server(default_collection="takeover", api_keys=[line("acme", collections=["shop"]), line("admin")])
    acme, admin = (
        server.stub.GetInfo(pb.GetInfoRequest(), metadata=[("authorization", f"Bearer key-{name}")])
        for name in ("acme", "admin")
    )
    assert admin.collection == "takeover" and "takeover" not in str(acme)
    assert "cpu_time" in str(admin) and "cpu_time" not in str(acme)
