"""Prometheus scrapes `rerankd serve` under load, and what it stored is compared with what the client saw."""

import asyncio
import math
import re
import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass
from urllib.request import urlopen

import numpy as np
import pytest

from rerankd import sample
from rerankd.inputs.queries import read_queries
from rerankd_client import Document, Event
from rerankd_client.v1 import search_pb2 as pb
from rerankd_loadtest import arrivals, generator, workload
from tests.deploy.files import DASHBOARD, PANELS, RULES, expand, query_of
from tests.deploy.prometheus import Prometheus, needs_prometheus, promtool
from tests.support.memories import remember
from tests.support.servers import LONG_BUDGET_MS, ProcessServer
from tests.support.waiting import wait_until

pytestmark = needs_prometheus

QUERIES = read_queries(sample.FOLDER / "queries.jsonl")
ONE_QUERY = {"q": "how long does a refund take"}


@dataclass
class Run:
    server: ProcessServer
    http_address: str
    prometheus: Prometheus
    # Times of scrapes: before any call, after the calls whose budget never binds, and after all of them.
    began: float
    unhurried_end: float
    end: float
    unhurried: list[generator.Sample]
    samples: list[generator.Sample]

    @property
    def answers(self):
        return [sample for sample in self.samples if sample.answered]

    def panel(self, title, legend, by=None):
        return self.prometheus.values(query_of(title, legend), by, self.end)


@pytest.fixture(scope="module")
def run(tmp_path_factory, sample_index_path, sample_index, cheap_model, strong_model):
    def send(requests, offsets_s):
        return asyncio.run(generator.run(server.address, requests, offsets_s))

    folder = tmp_path_factory.mktemp("scraped")
    flags = ("--index", sample_index_path, "--http-port", 0, "--request-log", folder / "requests")
    useful = {ONE_QUERY["q"]: {"reset-password": 1.0}}
    memory = remember(folder, useful, sample_index.embedder)
    env = {"RERANKD_MAX_REQUESTS_IN_FLIGHT": "16", "RERANKD_MEMORY": str(memory)}
    (candidate := folder / "candidate.toml").write_text("arm_depth = 500")
    env["RERANKD_EXPERIMENT_CONFIG"] = str(candidate)
    with ExitStack() as stack:
        server = ProcessServer(folder / "serve.log", *flags, env=env)
        stack.callback(server.close)
        http_address = server.wait_for_log(r"metrics on http://(\S+)/metrics")[1]
        prometheus = stack.enter_context(closing(Prometheus(folder, http_address)))
        server.wait()
        prometheus.wait()
        began = prometheus.next_scrape()

        small = {"retrieve_k": 20, "strong_k": 5, "budget_ms": LONG_BUDGET_MS}
        long_texts = {"q": [Document("long", "refund " * 600), Document("short", "Refunds take five days.")]}
        # Only an idle server answers, and does not refuse, a call that cannot be in time. It runs no pairs.
        late = send(workload.rerank(ONE_QUERY, long_texts, budget_ms=0.001), [0])
        unhurried = send(workload.search(QUERIES, **small), arrivals.poisson(10, 1.5))
        unhurried += send(workload.search(ONE_QUERY, bypass_cache=False, scored_passages=1, **small), [0])
        unhurried += send(workload.search(ONE_QUERY, bypass_cache=False, scored_passages=1, **small), [0])
        unhurried += send(workload.rerank(ONE_QUERY, long_texts, **small), [0])
        server.client.feedback("one", [Event("reset-password", "click")])
        server.client.suggest(ONE_QUERY["q"], budget_ms=LONG_BUDGET_MS)
        unhurried_end = prometheus.next_scrape()

        # More than two cores can score, then a burst past the bound.
        samples = late + unhurried + send(workload.search(QUERIES, scored_passages=1), arrivals.poisson(25, 4))
        samples += send(workload.search(QUERIES, scored_passages=1), [0] * 60)
        end = prometheus.next_scrape()
        yield Run(server, http_address, prometheus, began, unhurried_end, end, unhurried, samples)


def test_every_dashboard_query_returns_numbers_with_the_labels_of_its_legend(run):
    faults = []
    for panel in PANELS:
        for target in panel["targets"]:
            query, name = expand(target["expr"]), f"{panel['title']} {target['refId']}"
            if target["instant"]:
                found = run.prometheus.get("query", query=query, time=run.end)["result"]
            else:
                found = run.prometheus.get("query_range", query=query, start=run.began, end=run.end, step=0.5)["result"]
            points = [point for series in found for point in series.get("values") or [series["value"]]]
            if not points or not all(math.isfinite(float(value)) for _, value in points):
                faults.append(f"{name}: {points[:3]}")
            labels = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
            faults += [f"{name}: {series['metric']}" for series in found if labels - set(series["metric"])]
    assert faults == []


def test_the_variables_offer_the_job_and_the_instance(run):
    offered = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", expand(variable["query"])).groups()
            offered[variable["name"]] = run.prometheus.get(f"label/{label}/values", **{"match[]": series})
    assert offered == {"job": ["rerankd"], "instance": [run.http_address]}


def test_calls_and_degradations_agree_with_the_client(run):
    stored = run.prometheus.values("sum by (code) (rerankd_requests_total) > 0", "code", run.end)
    assert stored == Counter(sample.code for sample in run.samples)
    assert run.prometheus.value("sum(rerankd_refusals_total)", run.end) == stored["RESOURCE_EXHAUSTED"]

    seen = Counter(reason.replace("-", "_") for sample in run.samples for reason in sample.degradations)
    assert run.prometheus.values("rerankd_degradations_total > 0", "reason", run.end) == seen
    causes = run.panel("Why?", "{{cause}}", "cause")
    assert causes["load_shed"] == pytest.approx(seen["load_shed"] / len(run.samples))
    refused = sum(share for cause, share in causes.items() if cause.startswith("refused: "))
    assert "late" in causes and refused == pytest.approx(stored["RESOURCE_EXHAUSTED"] / len(run.samples))


def test_depth_agrees_with_the_client(run):
    sums = run.prometheus.values("rerankd_depth_sum", "stage", run.end)
    means = run.panel("Mean depth", "{{stage}} reached", "stage")
    assert sums["first_stage"] == sum(sample.retrieved_count for sample in run.answers)
    for stage in ("cheap", "strong"):
        depths = [getattr(sample, f"{stage}_count") for sample in run.answers]
        buckets = run.prometheus.values(f'rerankd_depth_bucket{{stage="{stage}"}}', "le", run.end)
        assert buckets == {edge: sum(depth <= float(edge) for depth in depths) for edge in buckets}
        assert (sums[stage], means[stage]) == (sum(depths), pytest.approx(np.mean(depths)))


def test_pair_counts_agree_with_the_client(run):
    def ran(samples):
        return sum(sample.cheap_count + sample.strong_count - sample.cached_count for sample in samples)

    pairs, hits = "sum(rerankd_pair_duration_seconds_count)", 'rerankd_cache_hits_total{cache="score"}'
    pairs += " - sum(rerankd_further_passages_total)"
    assert run.prometheus.value(pairs, run.unhurried_end) == ran(run.unhurried)
    assert run.prometheus.value(hits, run.end) == sum(sample.cached_count for sample in run.samples) == 25
    # Where a deadline cut a plan short, pairs may have run that are in no reply, up to the default target's 130.
    cut_short = [sample for sample in run.samples if "deadline-reached" in sample.degradations]
    assert 0 <= run.prometheus.value(pairs, run.end) - ran(run.samples) <= 130 * len(cut_short) - ran(cut_short)


def test_the_memory_row_describes_the_memory_served(run):
    version = run.server.client.info().memory.version
    assert run.panel("Past queries", "{{instance}}, {{version}}", "version") == {version: 1}


def test_p95_agrees_with_the_client(run):
    latencies_s = np.array([sample.latency_s - sample.send_lag_s for sample in run.answers])
    buckets = run.prometheus.values("sum by (le) (rerankd_request_duration_seconds_bucket)", "le", run.end)
    assert buckets["+Inf"] == len(latencies_s)

    p95_s, edges = np.percentile(latencies_s, 95, method="inverted_cdf"), sorted(map(float, buckets))
    low_s, high_s = max(edge for edge in edges if edge < p95_s), min(edge for edge in edges if edge >= p95_s)
    # In the same bucket, or within a quarter: the client waits for a core too, and the server estimates some waits.
    assert min(low_s, 0.75 * p95_s) <= run.panel("Latency", "p95")[None] <= max(high_s, 1.25 * p95_s)


def test_the_rules_run_and_agree_with_the_dashboard(run):
    def rules():
        return [rule for group in run.prometheus.get("rules")["groups"] for rule in group["rules"]]

    wait_until(lambda: all(rule["health"] != "unknown" for rule in rules()))
    assert [rule["health"] for rule in rules()] == ["ok"] * len(RULES)

    in_time = run.panel("Answered in time", "in time")[None]
    late = run.prometheus.value("sum(rerankd_late_requests_total)", run.end)
    assert in_time == pytest.approx((len(run.answers) - late) / len(run.samples))
    assert late >= 1
    burn = "job:rerankd_slo_burn:ratio_rate5m"
    wait_until(lambda: run.prometheus.value(f"timestamp({burn}) > {run.end + 1}"))
    # Another test may have added a call since.
    assert run.prometheus.value(burn) == pytest.approx((1 - in_time) / 0.05, rel=0.05)


def test_the_latency_panel_leads_to_a_callers_trace(run):
    trace_id = "4f1c9a0be27d4c5583a6d1e07b92f3c8"
    request = pb.SearchRequest(query=ONE_QUERY["q"], options={"mode": "MODE_FIRST_STAGE"})
    run.server.stub.Search(request, metadata=[("traceparent", f"00-{trace_id}-51d2c7e9a03b6f14-01")])
    run.prometheus.next_scrape()
    [query] = [target["expr"] for panel in PANELS for target in panel["targets"] if target.get("exemplar")]
    found = run.prometheus.get("query_exemplars", query=expand(query), start=run.began, end=time.time())
    assert [exemplar["labels"] for series in found for exemplar in series["exemplars"]] == [{"trace_id": trace_id}]


def test_promtool_finds_no_fault_in_the_metrics(run):
    with urlopen(f"http://{run.http_address}/metrics") as reply:
        text = reply.read().decode()
    assert "rerankd_fingerprint_info" in text
    promtool("check", "metrics", stdin=text)
