"""Feeds the metrics from finished calls and pairs, and reads the server's state when it is scraped."""

import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from rerankd.common.version import VERSION
from rerankd.config.settings import Config
from rerankd.pipeline.outcome import Outcome
from rerankd.pipeline.runtime import Runtime
from rerankd.ranking.fusion import ArmName
from rerankd.records.feedback import Action, EventRecord
from rerankd.scoring.pairs import Scorer
from rerankd.scoring.stage import PairsRun
from rerankd.telemetry.call import Call
from rerankd.telemetry.collection_metrics import CollectionMetrics
from rerankd.telemetry.instruments import Instruments, label
from rerankd.telemetry.log_writer import RESULTS
from rerankd.telemetry.pair_metrics import PairMetrics
from rerankd.telemetry.request_log import RequestLog

# Hits further down say little about depth, and a caller may ask for thousands.
_MAX_RANKED_HITS = 100
# A request's clicks come in several calls, within minutes. This many requests are remembered, to count each once.
_MAX_RECENT_SUCCESSES = 20_000


class Metrics(Collector):
    def __init__(self, config: Config, request_log: RequestLog | None) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.event_loop_cpu_s = 0.0
        self._budget_s = config.default_budget_ms / 1000
        self._request_log = request_log
        self._runtime: Runtime | None = None
        self._reload_failures: Mapping[str, str | None] = {}
        self._recent_successes = OrderedDict[int, None]()
        # First, so that the gauges are read before formatting the histograms adds to the event loop's lag.
        self.registry.register(self)
        self._meters = Instruments(self.registry, self._budget_s)
        self._pairs = {model: PairMetrics(self._meters, model) for model in ("cheap", "strong")}
        self.collections = CollectionMetrics(self.registry, config.default_collection)
        ProcessCollector(registry=self.registry)

    def watch(self, runtime: Runtime, reload_failures: Mapping[str, str | None]) -> None:
        self._reload_failures = reload_failures
        strong = runtime.pipeline.cascade.strong

        def on_pairs(scorer: Scorer, ran: PairsRun) -> None:
            self._pairs["strong" if scorer is strong else "cheap"].add(ran)

        self._runtime = runtime
        runtime.scheduler.on_pairs = on_pairs

    def observe(self, call: Call) -> None:
        if call.method == "suggest":
            self._observe_suggest(call)
            return
        meters = self._meters
        outcome = call.outcome
        # An exemplar that leads to no stored trace is a dead link.
        sampled = call.span.get_span_context().trace_flags.sampled
        exemplar = {"trace_id": call.trace_id} if sampled and call.trace_id else None
        meters.requests[call.method, call.code].inc(exemplar=None if outcome else exemplar)
        self.collections.observe(call)
        if call.refusal:
            meters.refusals[label(call.refusal)].inc()
        if outcome is None:
            return
        meters.request_duration[call.method].observe(call.duration_s, exemplar)
        if call.duration_s > outcome.budget_s:
            meters.late[call.method].inc(exemplar=exemplar)
        if not outcome.page and not outcome.request.options.offset:
            meters.empty[call.method].inc()
        if outcome.degradations:
            meters.degraded[call.method].inc(exemplar=exemplar)
        for reason in outcome.degradations:
            meters.degradations[label(reason)].inc()
        if outcome.unknown_filter_fields:
            meters.unknown_fields.inc(len(outcome.unknown_filter_fields))
        if (result := outcome.request.respelling_result) != "unchanged":
            meters.respellings[result].inc()
        if ruled := outcome.scoring.ranking.ruled:
            meters.curated["pin"].inc(1 if ruled.pinned else 0)
            meters.curated["hide"].inc(1 if ruled.hidden else 0)
        if outcome.request.matches:
            meters.curated["synonym"].inc()
        self._observe_work(outcome)
        self._observe_ranking(outcome)
        if variant := outcome.variant:
            meters.variant_duration[variant].observe(call.duration_s)
            for model in ("cheap", "strong"):
                meters.variant_depth[variant, model].observe(outcome.depths[model][1])

    def observe_feedback(self, code: str) -> None:
        self._meters.feedback_calls[code].inc()

    def observe_events(self, request_id: str, caller: str | None, events: Sequence[EventRecord]) -> None:
        meters = self._meters
        for event in events:
            meters.feedback_events[label(event.action)].inc()
        unhelpful = {event.id for event in events if event.action == Action.NOT_HELPFUL}
        request = hash((request_id, caller))
        if any(event.id not in unhelpful for event in events) and request not in self._recent_successes:
            meters.successes.inc()
            self._recent_successes[request] = None
            if len(self._recent_successes) > _MAX_RECENT_SUCCESSES:
                self._recent_successes.popitem(last=False)

    def collect(self) -> Iterator[Metric]:
        self._meters.flush()
        for pairs in self._pairs.values():
            pairs.flush()
        yield InfoMetricFamily("rerankd_build", "The release.", {"version": VERSION})
        runtime = self._runtime
        budget_s = runtime.pipeline.config.default_budget_ms / 1000 if runtime else self._budget_s
        yield GaugeMetricFamily("rerankd_budget_seconds", "The configured budget.", budget_s)
        yield CounterMetricFamily("rerankd_event_loop_cpu_seconds", "The event loop's CPU time.", self.event_loop_cpu_s)
        logs = self._request_log
        for name, writer in (("request", logs and logs.requests), ("feedback", logs and logs.feedback)):
            records = CounterMetricFamily(f"rerankd_{name}_log_records", "Written or dropped.", labels=["result"])
            for result in RESULTS:
                records.add_metric([result], writer.counts[result] if writer else 0)
            yield records
        accepting = runtime is not None and not runtime.load.draining
        yield GaugeMetricFamily("rerankd_accepting_requests", "1, or 0 while loading or draining.", int(accepting))
        if runtime is None:
            return
        pipeline = runtime.pipeline
        load = runtime.load
        scheduler = runtime.scheduler
        parts = {"fingerprint": pipeline.fingerprint.digest, **pipeline.fingerprint.parts}
        yield InfoMetricFamily("rerankd_fingerprint", "What scores and tuned depths depend on.", parts)
        drift = GaugeMetricFamily("rerankd_fingerprint_drift", "1 if not as when tuned.", labels=["part"])
        for part in dict.fromkeys([*pipeline.fingerprint.parts, *pipeline.config.tuned_fingerprint]):
            drift.add_metric([part], any(one.part == part for one in pipeline.drift))
        yield drift
        failed = GaugeMetricFamily("rerankd_reload_failed", "1 if the newest is not being served.", labels=["part"])
        for part, failure in self._reload_failures.items():
            failed.add_metric([part], failure is not None)
        yield failed
        for name, help_, value in (
            ("workers", "Threads that score pairs.", scheduler.workers),
            ("requests_in_flight", "Requests admitted and not yet answered.", load.in_flight),
            ("event_loop_lag_seconds", "How late the event loop has lately run.", load.lag_s),
            ("contention_ratio", "Workers' wall time over their CPU time.", scheduler.stretch.value(time.monotonic())),
        ):
            yield GaugeMetricFamily(f"rerankd_{name}", help_, value)
        yield from self.collections.collect(runtime)
        memory = pipeline.memory
        yield InfoMetricFamily("rerankd_memory", "The memory served.", {"version": memory.version if memory else ""})
        yield GaugeMetricFamily("rerankd_memory_queries", "Past queries in it.", memory.query_count if memory else 0)
        experiment = {"experiment": pipeline.experiment.id if pipeline.experiment else ""}
        yield InfoMetricFamily("rerankd_experiment", "The comparison that is running.", experiment)
        if pipeline.index:
            yield GaugeMetricFamily("rerankd_index_generation", "The generation served.", pipeline.index.generation)

    def _observe_suggest(self, call: Call) -> None:
        """Apart from Search and Rerank, whose shares of late and refused calls these quick ones would dilute."""
        meters = self._meters
        meters.suggest_calls[call.code].inc()
        if call.suggestions:
            meters.suggest_duration.observe(call.duration_s)
            meters.suggested_ids.observe(len(call.suggestions.ids))

    def _observe_work(self, outcome: Outcome) -> None:
        meters = self._meters
        scoring = outcome.scoring
        meters.stage_duration["queue"].observe(outcome.queue_s)
        for stage, span in outcome.stages.items():
            meters.stage_duration[stage].observe(span.duration_s)
        for stage, (target, reached) in outcome.depths.items():
            meters.target_depth[stage].observe(target)
            meters.depth[stage].observe(reached)
        meters.rung.observe(scoring.rung)
        meters.hits.observe(len(outcome.page))
        for counter, count in (
            (meters.further, scoring.further_count),
            (meters.cache_hits["score"], scoring.cached_count),
            (meters.cache_hits["token"], scoring.token_cache_hits),
            (meters.cache_hits["first_stage"], int(outcome.retrieved.reused)),
        ):
            if count:  # adding nothing still takes its lock
                counter.inc(count)

    def _observe_ranking(self, outcome: Outcome) -> None:
        meters = self._meters
        scoring = outcome.scoring
        ranking = outcome.scoring.ranking
        for name, (model, margin) in outcome.margins_by_model.items():
            meters.score_margin[name, model].observe(margin)
        if (overlap := outcome.retrieved.arm_overlap) is not None:
            meters.arm_overlap.observe(overlap)
        if memory := outcome.retrieved.memory:
            meters.memory_similarity.observe(max(memory.similarity, 0))
            candidates = outcome.retrieved.candidates
            meters.memory_hits.inc(sum(ArmName.MEMORY in candidates[hit].arm_ranks for hit in outcome.page))

        hits = outcome.page[:_MAX_RANKED_HITS]
        if ranking.ruled:
            hits = [hit for hit in hits if hit not in ranking.pinned]
        cheap, strong = ranking.cheap.keys, ranking.strong.keys
        # An order that is no ranking has no deep end to crowd.
        if outcome.request.ranked:
            scored = [hit for hit in hits if hit in cheap or hit in strong]
            depth = max(len(scoring.cheap), len(scoring.strong))
            self._observe_ranks("first_stage", ranking.first_stage.order, scored, depth)
        if strong:
            scored_twice = [hit for hit in hits if hit in cheap and hit in strong]
            self._observe_ranks("cheap", ranking.cheap.order, scored_twice, len(scoring.strong))

    def _observe_ranks(self, stage: str, order: list[int], hits: list[int], depth: int) -> None:
        ranks = [order.index(hit) + 1 for hit in hits]
        self._meters.hit_rank[stage].observe_each(ranks)
        self._meters.hit_rank_ratio[stage].observe_each([rank / depth for rank in ranks])
