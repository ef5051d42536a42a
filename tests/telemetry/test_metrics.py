"""Each metric is compared with the reply, or with what the models were really given."""

import json
import re
from collections import defaultdict
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from rerankd.pipeline.runtime import Runtime
from rerankd.server import failures
from rerankd_client import Document, Event, RerankdError
from rerankd_client.v1 import search_pb2 as pb
from tests.support.faults import Gate, raise_secret
from tests.support.waiting import PATIENCE_S, wait_until

PAGE = Path(__file__).parents[2] / "docs/reference/metrics.md"
QUERY = "how long does a refund take"
TEXTS = ["Otters sleep.", "A refund takes five days.", "Walruses swim."]
REQUEST = pb.RerankRequest(query=QUERY, documents=[{"text": text} for text in TEXTS])


class Scrape:
    """Call it with a sample's name, less `rerankd_`, for the sum over the labels that are not given."""

    def __init__(self, server):
        url = f"http://{server.http_address}/metrics"
        with urlopen(Request(url, headers={"Accept": "application/openmetrics-text"}), timeout=PATIENCE_S) as reply:
            self.families = list(text_string_to_metric_families(reply.read().decode()))
        self.samples = [sample for family in self.families for sample in family.samples]

    def find(self, name, **labels):
        return [s for s in self.samples if s.name == f"rerankd_{name}" and labels.items() <= s.labels.items()]

    def __call__(self, name, **labels):
        found = self.find(name, **labels)
        assert found, f"there is no {name} with {labels}"
        return sum(sample.value for sample in found)


def health(server):
    try:
        reply = urlopen(f"http://{server.server.http_address}/health", timeout=PATIENCE_S)
    except HTTPError as error:
        reply = error
    with reply:
        return reply.status, json.load(reply)["status"]


def test_the_page_lists_every_metric_with_its_type_and_labels(start_server):
    exported, values = {}, defaultdict(set)
    for family in Scrape(start_server(http_port=0)).families:
        if family.name.startswith("rerankd_"):
            name = family.name + {"counter": "_total", "info": "_info"}.get(family.type, "")
            labels = {pair for sample in family.samples for pair in sample.labels.items() if pair[0] != "le"}
            exported[name] = (family.type, {label for label, _ in labels})
            values[name] = set() if family.type == "info" else {value for _, value in labels}

    text = PAGE.read_text()
    rows = re.findall(r"^\| `(rerankd_\w+)` \| (\w+) \|(.*?)\|(.*)\|$", text, re.MULTILINE)
    assert {name: (kind, set(re.findall(r"`(\w+)`", labels))) for name, kind, labels, _ in rows} == exported
    assert {value for found in values.values() for value in found if f"`{value}`" not in text} == set()


def test_an_empty_reply_counts_unless_it_is_a_later_page(start_server):
    server = start_server(http_port=0)
    assert server.client.search(QUERY, mode="first-stage").hits
    assert not server.client.search(QUERY, mode="first-stage", filter={"no-such-field": "x"}).hits
    assert not server.client.rerank(QUERY, TEXTS, mode="first-stage", offset=10).hits
    metric = Scrape(server)
    assert metric("empty_replies_total") == metric("empty_replies_total", method="search") == 1


def test_a_request_is_one_success_however_many_calls_bring_its_clicks(start_server, tmp_path):
    server = start_server(index=None, http_port=0, request_log=tmp_path)
    for doc_id in "ab":
        server.client.feedback("clicked twice", [Event(doc_id)])
    server.client.feedback("bought", [Event("a", "conversion"), Event("b", "not-helpful")])
    server.client.feedback("disliked", [Event("a"), Event("a", "not-helpful")])
    assert Scrape(server)("successes_total") == 2


def test_one_search_is_measured_as_its_reply_describes_it(start_server):
    server = start_server(http_port=0)
    result = server.client.search(QUERY, retrieve_k=25, strong_k=8, top_n=5)
    report, metric = result.report, Scrape(server)

    assert metric("requests_total") == metric("requests_total", method="search", code="OK") == 1
    assert metric("late_requests_total") == metric("degraded_requests_total") == metric("rung_sum") == 0
    assert metric("request_duration_seconds_sum") >= report.timings.total_s
    assert 0 < metric("event_loop_cpu_seconds_total") <= server.client.info().diagnostics.event_loop_cpu_time_s
    assert metric("returned_hits_sum") == 5
    for stage, depth in {"first_stage": 25, "cheap": 25, "strong": 8}.items():
        assert metric("depth_sum", stage=stage) == metric("target_depth_sum", stage=stage) == depth
    for stage in ("queue", "first_stage", "cheap", "strong"):
        reported_s = getattr(report.timings, f"{stage}_s")
        assert metric("stage_duration_seconds_sum", stage=stage) == pytest.approx(reported_s, abs=1e-6)
    for margin, model in {"top": "strong", "cut": "strong", "shortlist": "cheap"}.items():
        assert metric("score_margin_sum", margin=margin, model=model) == pytest.approx(getattr(report.margins, margin))
    assert metric("score_margin_count") == 3
    unscored = [hit.id for hit in server.client.search(QUERY, retrieve_k=25, cheap_k=0, strong_k=0, top_n=25).hits]
    for stage, depth in {"first_stage": 25, "cheap": 8}.items():
        ranks = sum(hit.cheap_rank if stage == "cheap" else unscored.index(hit.id) + 1 for hit in result.hits)
        assert metric("hit_rank_sum", stage=stage) == ranks
        assert metric("hit_rank_ratio_sum", stage=stage) == pytest.approx(ranks / depth)
    assert metric("fingerprint_info", fingerprint=report.fingerprint) == 1

    lexical, dense = (
        {hit.id for hit in server.client.search(QUERY, arms=arm, mode="first-stage", top_n=25).hits}
        for arm in ("lexical", "dense")
    )
    assert metric("arm_overlap_ratio_sum") == len(lexical & dense) / 25 > 0


def test_pairs_are_counted_when_run_and_not_when_cached(start_server, strong_model):
    # A text this long would be split, but a title is cut.
    server, texts = start_server(http_port=0, index=None), [*TEXTS, Document("", "refund", title="refund " * 600)]
    for _ in range(2):
        server.client.rerank(QUERY, texts, mode="strong-only")
    metric = Scrape(server)

    for name in ("pair_duration_seconds", "token_duration_seconds", "pair_tokens", "pair_cost_ratio"):
        assert (metric(f"{name}_count", model="cheap"), metric(f"{name}_count", model="strong")) == (0, 4)
    assert (metric("cache_hits_total", cache="score"), metric("truncated_pairs_total", model="strong")) == (4, 1)
    query, *passages = (
        len(strong_model.encoder.tokenizer.encode(text, add_special_tokens=False).ids) for text in (QUERY, *TEXTS)
    )
    assert metric("pair_tokens_sum") == 512 + sum(query + passage + 3 for passage in passages)
    # These documents came in no order, and there is no index.
    assert (metric("hit_rank_count"), metric.find("index_generation")) == (0, [])


def test_passages_that_the_library_tokenised_are_counted_when_they_are_used_again(start_server):
    server = start_server(index=None, http_port=0, score_cache_size=100)
    for query in ("a query", "another query"):
        server.client.rerank(query, ["native code leaves [SEP] alone", "and takes this"], mode="strong-only")
    assert Scrape(server)("cache_hits_total", cache="token") == 1


@pytest.mark.parametrize("budget_ms", [7, 333.3, 400])
def test_latency_has_a_bucket_edge_at_the_budget(start_server, budget_ms):
    metric = Scrape(start_server(http_port=0, index=None, budget_ms=budget_ms))
    edges_s = {float(sample.labels["le"]) for sample in metric.find("request_duration_seconds_bucket")}
    assert metric("budget_seconds") == pytest.approx(budget_ms / 1000)
    assert pytest.approx(budget_ms / 1000) in list(edges_s)


def test_a_call_is_late_by_its_own_budget_and_its_lost_depth_is_counted(start_server):
    server = start_server(http_port=0, index=None)
    server.client.rerank(QUERY, TEXTS, budget_ms=0.001, min_relevance=0.5)
    metric = Scrape(server)
    assert metric("late_requests_total", method="rerank") == metric("degraded_requests_total") == 1
    reasons = {sample.labels["reason"] for sample in metric.find("degradations_total") if sample.value}
    assert reasons == {"budget_limited", "threshold_not_applied"}
    assert (metric("target_depth_sum", stage="strong"), metric("depth_sum", stage="strong")) == (3, 0)
    assert metric("rung_sum") > 0


def test_calls_without_an_answer_are_counted_by_code_and_have_no_latency(start_faulty_server, monkeypatch):
    server, faults = start_faulty_server(http_port=0, max_requests_in_flight=1, adaptive=False)

    def fails(*arguments, **options):
        with pytest.raises(RerankdError):
            server.client.rerank(*arguments, **options)

    gate = faults.cheap.block()
    held = server.stub.Rerank.future(REQUEST)
    gate.wait_until_reached()
    assert Scrape(server)("requests_in_flight") == 1
    fails(QUERY, TEXTS)
    held.cancel()
    wait_until(lambda: server.runtime.load.in_flight == 0)
    fails(QUERY, TEXTS, timeout_s=1)
    wait_until(lambda: server.runtime.load.in_flight == 0)
    fails("", TEXTS)
    monkeypatch.setattr("rerankd.server.calls.write_reply", raise_secret)
    fails(QUERY, [])

    metric = Scrape(server)
    counted = {sample.labels["code"]: sample.value for sample in metric.find("requests_total") if sample.value}
    codes = ["RESOURCE_EXHAUSTED", "CANCELLED", "DEADLINE_EXCEEDED", "INVALID_ARGUMENT", "INTERNAL"]
    assert counted == dict.fromkeys(codes, 1)
    assert metric("refusals_total") == metric("refusals_total", reason="requests_in_flight") == 1
    assert metric("request_duration_seconds_count") == 0
    assert all(metric.find("requests_total", code=code.name) for code in failures._CODES.values())

    # The pairs that were held do end, though their callers have gone.
    gate.open()
    wait_until(lambda: Scrape(server)("pair_duration_seconds_count") == len(faults.cheap.calls) > 0)


def test_no_call_adds_a_series(start_faulty_server):
    server, faults = start_faulty_server(http_port=0)
    before = Scrape(server)
    faults.arms["dense"].fail()
    faults.strong.fail()
    server.client.search('refund"} 1\nrerankd_forged 1', request_id="my-id", retrieve_k=7, budget_ms=12_345)
    after = Scrape(server)
    assert after("degradations_total", reason="dense_arm_failed") == 1
    assert after("degradations_total", reason="strong_model_failed") == 1
    assert [sample[:2] for sample in after.samples] == [sample[:2] for sample in before.samples]


def test_exemplars_name_sampled_traces_only(start_server):
    server = start_server(http_port=0, index=None)
    kept, unsampled, invalid = "a1" * 16, "b2" * 16, "c3" * 16

    def call(trace_id, flags, request):
        metadata = [("traceparent", f"00-{trace_id}-{'d4' * 8}-{flags}")]
        server.stub.Rerank.future(request, metadata=metadata).exception()

    hurried = pb.RerankRequest(query=QUERY, documents=REQUEST.documents, options={"budget": {"nanos": 1000}})
    call(kept, "01", hurried)
    call(unsampled, "00", hurried)
    call(invalid, "01", pb.RerankRequest())
    assert {s.name: s.exemplar.labels["trace_id"] for s in Scrape(server).samples if s.exemplar} == {
        "rerankd_request_duration_seconds_bucket": kept,
        "rerankd_late_requests_total": kept,
        "rerankd_degraded_requests_total": kept,
        "rerankd_requests_total": invalid,
    }


def test_health_and_metrics_answer_while_the_models_load(start_server, cheap_model, strong_model):
    loading = Gate()

    def open_runtime(config):
        loading.hold()
        return Runtime(config, cheap_model, strong_model, None)

    server = start_server(open_runtime=open_runtime, wait=False, http_port=0)
    try:
        assert (health(server), Scrape(server)("accepting_requests")) == ((503, "NOT_SERVING"), 0)
    finally:
        loading.open()
    assert (health(server.wait()), Scrape(server)("accepting_requests")) == ((200, "SERVING"), 1)


def test_a_draining_server_says_that_it_accepts_nothing(start_faulty_server):
    server, faults = start_faulty_server(http_port=0)
    gate = faults.cheap.block()
    held = server.stub.Rerank.future(REQUEST)
    gate.wait_until_reached()
    server.stop()
    wait_until(lambda: server.runtime.load.draining)
    assert (health(server), Scrape(server)("accepting_requests")) == ((503, "NOT_SERVING"), 0)
    gate.open()
    held.result()
