"""Synonyms, pins and hides, as a caller sees them."""

import json
import shutil
from contextlib import closing

import pytest
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.inputs.lines import write_lines
from rerankd.pipeline.runtime import Runtime
from rerankd.records.reading import read_records
from rerankd.records.replay import replay
from rerankd.server.reloading import ConfigFile
from rerankd_client import Client, Document
from rerankd_client.v1 import search_pb2 as pb
from tests.support.memories import remember_clicks
from tests.support.servers import LONG_BUDGET_MS, ThreadServer
from tests.support.waiting import wait_until
from tests.support.web import call
from tests.telemetry.test_metrics import Scrape

QUERY = "how long does a refund take"
SHALLOW = {"retrieve_k": 12, "strong_k": 4}
# In none of the first stage's twelve.
FAR = "change-password"


def ids(result):
    return [hit.id for hit in result.hits]


@pytest.fixture(scope="module")
def plain(sample_server):
    return ids(sample_server.client.search(QUERY, top_n=12, **SHALLOW))


@pytest.fixture(scope="module")
def rules(plain):
    assert FAR not in plain
    return [
        {"query": "How long do REFUNDS take, does a?", "pin": plain[3]},
        {"query": QUERY.upper() + "?", "pin": [FAR, "absent", plain[7], plain[1]]},
        {"contains": "Refunds", "hide": plain[:2]},
    ]


@pytest.fixture(scope="module")
def ruled(plain):
    return [FAR, plain[7], *plain[2:7], *plain[8:]]


def test_pins_and_hides_show_in_the_reply_the_record_and_the_metrics(start_server, tmp_path, rules, plain, ruled):
    server = start_server(rules=rules, request_log=tmp_path, http_port=0, **SHALLOW)
    result = server.client.search(QUERY, explain=True)
    assert ids(result) == ruled[:10]
    assert [hit.pinned for hit in result.hits] == [True] * 2 + [False] * 8
    assert (result.hits[0].first_stage_rank, result.report.retrieved_count) == (0, 12)
    assert (result.report.hidden_count, result.report.hidden_ids) == (2, tuple(plain[:2]))
    scores = [hit.score for hit in result.hits]
    assert scores == sorted(scores, reverse=True)
    results = [
        result,
        server.client.search(QUERY, mode="first-stage"),
        server.client.search(QUERY, filter={"category": "account"}, retrieve_k=100, cheap_k=3),
        server.client.search("how long does a refnud take"),
    ]
    assert [one.hits[0].id for one in results] == [FAR] * 4
    assert results[1].report.hidden_ids == ()
    assert not any(hit.pinned for hit in server.client.search("how long does delivery take").hits)

    printed = CliRunner().invoke(app, ["search", QUERY, "--explain", "--target", server.address]).stdout
    assert printed.count("pinned by a rule") == 2 and f"Hidden by a rule: {plain[0]}" in printed
    assert Scrape(server)("curated_requests_total", by="pin") == 5
    server.close()
    records = list(read_records(tmp_path))
    assert (records[0].pinned, records[0].hidden, records[0].brought_in) == (ruled[:2], plain[:2], 1)
    for record, served in zip(records, results, strict=False):
        ranking = replay(record)
        page = ranking.order[: len(served.hits)]
        assert [record.candidates[one].id for one in page] == ids(served)
        assert ranking.scores(page) == [hit.score for hit in served.hits]


def test_rules_and_the_cut(start_server, rules, plain, ruled, sample_documents):
    search = start_server(rules=rules, **SHALLOW).client.search
    pages = [one for offset in range(0, 21, 3) for one in ids(search(QUERY, top_n=3, offset=offset))]
    assert pages == ids(search(QUERY, top_n=21))
    assert pages[:11] == ruled and len(set(pages)) == 21 and not {*plain[:2]} & {*pages}

    strict = search(QUERY, min_relevance=1.0)
    assert (ids(strict), strict.report.degradations) == (ruled[:2], ())
    collapsed = search(QUERY, collapse="category")
    groups = [sample_documents[one].metadata["category"] for one in ids(collapsed)]
    assert ids(collapsed)[0] == FAR and len(groups) == len(set(groups))
    context = ids(search(QUERY, max_context_tokens=600))
    assert context[:2] == ruled[:2] and not {*plain[:2]} & {*context}


def test_rules_hold_when_time_runs_out_and_when_an_arm_and_the_models_fail(start_faulty_server, rules, plain):
    server, faults = start_faulty_server(rules=rules, **SHALLOW)
    gate = faults.cheap.block()
    late = server.client.search(QUERY, budget_ms=1000)
    assert late.report.cheap_count == 0 and ids(late)[:2] == [FAR, plain[7]] and not {*plain[:2]} & {*ids(late)}
    gate.open()
    faults.cheap.fail()
    faults.strong.fail()
    faults.arms["dense"].fail()
    result = server.client.search(QUERY)
    assert len(result.report.degradations) == 3
    assert ids(result)[:2] == [FAR, plain[7]] and not {*plain[:2]} & {*ids(result)}


def test_rules_hold_while_the_server_sheds_load(start_faulty_server, rules, plain):
    server, faults = start_faulty_server(rules=rules, workers=1, **SHALLOW)
    gate = faults.strong.block("otter")
    held = server.stub.Rerank.future(pb.RerankRequest(query="otter", documents=[pb.Document(text="otter")]))
    gate.wait_until_reached()
    result = server.client.search(QUERY, budget_ms=1000)
    gate.open()
    held.result()
    assert "load-shed" in result.report.degradations
    assert ids(result)[:2] == [FAR, plain[7]] and not {*plain[:2]} & {*ids(result)}


def test_a_scoped_key_s_rerank_shows_no_rule_on_a_document_that_it_cannot_see(start_server, sample_documents):
    own = [one.id for one in sample_documents.values() if one.metadata["category"] == "billing"]
    rules = [{"query": "pin", "pin": [FAR, own[0]]}, {"query": "hide", "hide": [FAR, own[0]]}]
    grant = json.dumps({"name": "tenant", "filter": {"category": "billing"}})
    with Client(start_server(rules=rules, api_keys=[f"tenant {grant}"]).address, api_key="tenant") as client:

        def ruled(query, doc_id):
            result = client.rerank(query, [Document(doc_id, "Otters sleep.")])
            return any(hit.pinned for hit in result.hits), result.report.hidden_count

        assert ruled("pin", FAR) == ruled("hide", FAR) == ruled("pin", "absent") == (False, 0)
        assert (ruled("pin", own[0]), ruled("hide", own[0])) == ((True, 0), (False, 1))


def test_a_pin_gets_past_no_filter_no_scope_and_no_deletion(start_server, sample_index_path, tmp_path, rules):
    shutil.copytree(sample_index_path, tmp_path / "index")
    (tmp_path / "own.toml").write_text(f'rules = [{{ query = "{QUERY}", pin = "{FAR}" }}]')
    grants = {"admin": {"write": True}, "tenant": {"filter": {"category": "billing"}}}
    keys = [f"{name} {json.dumps({'name': name, **grant})}" for name, grant in grants.items()]
    collections = {"own": {"index": tmp_path / "index", "config": tmp_path / "own.toml"}}
    server = start_server(open_runtime=Runtime.open, collections=collections, writable=True, api_keys=keys, **SHALLOW)
    with Client(server.address, api_key="admin") as admin, Client(server.address, api_key="tenant") as tenant:

        def finds(client, **options):
            suggested = FAR in client.suggest(QUERY, collection="own").ids
            return FAR in ids(client.search(QUERY, collection="own", **options)), suggested

        assert finds(admin) == (True, True)
        assert finds(admin, filter={"category": "billing"}) == (False, True)
        assert finds(tenant) == (False, False)
        admin.delete([FAR], collection="own")
        assert finds(admin) == (False, False)


def test_a_rerank_with_ids_on_both_ports_and_suggest(start_server, tmp_path, sample_index):
    memory = remember_clicks(tmp_path, {QUERY: {"best": 9, "good": 5}}, sample_index.embedder)
    rules = [{"contains": "refund", "pin": ["otters", "unsent"], "hide": "best"}]
    server = start_server(index=None, rules=rules, memory=memory, http_port=0)
    texts = {"best": "A refund takes five days.", "good": "Refunds take a week.", "otters": "Otters sleep."}
    assert ids(server.client.rerank(QUERY, [Document(*one) for one in texts.items()])) == ["otters", "good"]
    body = {"query": QUERY, "documents": [{"id": name, "text": text} for name, text in texts.items()]}
    reply = call(server, "/v1/rerank", body).json
    assert [one["index"] for one in reply["results"]] == [2, 1]
    assert 1 >= reply["results"][0]["relevance_score"] > reply["results"][1]["relevance_score"]
    assert "1 documents were hidden by a rule" in reply["meta"]["warnings"]
    assert server.client.suggest(QUERY).ids == ("otters", "unsent", "good")


@pytest.mark.parametrize("arms", [["lexical"], ["dense"], None])
def test_a_synonym_that_no_document_has_finds_what_the_other_word_does(start_server, arms):
    search = start_server(synonyms=[["refund", "refind", "zorb credit"]], **SHALLOW).client.search
    usual = search(QUERY, arms=arms)
    for word in ("Refinds", "ZORB credits"):
        found = search(QUERY.replace("refund", word), arms=arms)
        assert ids(found)[0] in ids(usual)[:2] and len({*ids(found)} & {*ids(usual)}) >= 8
        assert "refund" in found.report.synonyms and not found.report.respelled_query


def test_the_models_of_a_rerank_read_a_synonym_as_the_query_s_word(start_server, sample_server):
    texts = ["A grey table.", "Grey zorbs.", "A grey bed."]
    assert sample_server.client.rerank("grey sofa", texts).hits[0].index != 1
    top = start_server(synonyms=[["sofa", "zorb"]]).client.rerank("grey sofa", texts).hits[0]
    assert top.text == "Grey zorbs."
    assert top.strong_logit == sample_server.client.rerank("grey sofa", ["Grey sofa."]).hits[0].strong_logit


def test_rewording_stops_when_its_time_is_up_and_the_reply_says_so(start_server, sample_server, monkeypatch):
    client = start_server(synonyms=[["sofa", "zorb"]]).client
    [plain] = sample_server.client.rerank("grey sofa", ["Grey zorbs."]).hits
    monkeypatch.setattr("rerankd.pipeline.budget._SIGNAL_SHARE", 0.0)
    result = client.rerank("grey sofa", ["Grey zorbs."], respell=False)
    assert (result.hits[0].strong_logit, result.report.degradations) == (plain.strong_logit, ("deadline-reached",))


def test_a_reload_reaches_a_remembered_first_stage_and_a_bad_one_changes_nothing(sample_index_path, tmp_path, caplog):
    path = tmp_path / "rerankd.toml"
    path.write_text("")
    flags = {"index": sample_index_path, "port": 0, "budget_ms": LONG_BUDGET_MS, "reload_interval_s": 0.02}
    file = ConfigFile(path, flags)
    with closing(ThreadServer(file.load(), Runtime.open, file)) as server:

        def found():
            return ids(server.client.search("zorb", arms="lexical", mode="first-stage", respell=False))

        server.wait()
        assert found() == found() == []
        path.write_text(f'synonyms = [["zorb", "refund"]]\n[[rules]]\nquery = "zorb"\npin = "{FAR}"')
        wait_until(found)
        served = found()
        assert served[0] == FAR and len(served) > 2
        write_lines(path, ['rules = [{ query = "zorb" }]'])  # in one step, or a poll could find it empty
        wait_until(lambda: "a rule needs pin or hide" in caplog.text)
        assert found() == served
