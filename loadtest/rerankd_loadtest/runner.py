"""Runs a load test or a sizing sweep against a server."""

import asyncio
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import grpc

import rerankd_client
from rerankd.common.advice import advice
from rerankd.common.errors import InputError, RerankdError, UnavailableError
from rerankd.inputs.qrels import read_grading
from rerankd.inputs.trec import read_run
from rerankd.offline.evaluation.answers import queries_in
from rerankd.offline.reports.progress import progress
from rerankd.ranking.target import BUDGET_S, RETRIEVE_K
from rerankd.records.queries import read_queries_or_log
from rerankd_client import Client, Info, Options
from rerankd_client._connection import Connection
from rerankd_client.v1 import search_pb2 as pb
from rerankd_client.v1.search_pb2_grpc import SearchServiceStub
from rerankd_loadtest import arrivals, generator, inputs, report, sizing, workload
from rerankd_loadtest.bound import Bound, bound_for
from rerankd_loadtest.cores import CpuTime, used_between
from rerankd_loadtest.generator import Sample
from rerankd_loadtest.results import RunResult, Setup, SizingResult
from rerankd_loadtest.settings import LoadTest
from rerankd_loadtest.sizing import SizingCell
from rerankd_loadtest.slo import ONE_IN, Hopeless, Slo
from rerankd_loadtest.summary import summarise

# A Rerank carries its documents, and all the requests are held in memory.
MAX_RERANK_QUERIES = 1000
_INFO_TIMEOUT_S = 10.0
# The server plans from its last second of arrivals, so one run would otherwise weigh on the next.
_SETTLE_S = 1.0


def execute(settings: LoadTest) -> RunResult | SizingResult:
    connection = _connection(settings)
    try:
        with Client(settings.target, tls=settings.tls, api_key=settings.api_key) as client, asyncio.Runner() as loop:
            test = _Test(settings, connection, client, loop)
            return test.size() if settings.size else test.run()
    except rerankd_client.RerankdError as error:
        raise _explained(error.code.name, error.message, settings.target) from error


def _connection(settings: LoadTest) -> Connection:
    try:
        connection = Connection(settings.target, settings.tls, settings.api_key)
    except ValueError as error:
        raise InputError(str(error)) from error
    if settings.size:
        # It counts replicas from what one can do, so a name with several addresses stands for the first.
        if len(connection.targets) > 1:
            raise InputError("--size measures one server; give one --target")
        connection.options["grpc.lb_policy_name"] = "pick_first"
    return connection


def _explained(code: str, message: str, target: str) -> RerankdError:
    if code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
        return UnavailableError(advice("UNAVAILABLE", message, target))
    return InputError(advice(code, message, target))


class _Test:
    def __init__(self, settings: LoadTest, connection: Connection, client: Client, loop: asyncio.Runner) -> None:
        self.settings = settings
        self.connection = connection
        self.client = client
        self.loop = loop
        self.warnings: list[str] = []
        self.started_at = datetime.now(UTC).isoformat(timespec="seconds")
        # The fastest run's schedule is made first, so that one past the limit is refused before any work is done.
        self.offsets_s = self._schedule(
            max(settings.rate, *(settings.rates or [settings.max_rate])) if settings.size else settings.rate
        )
        self.queries = read_queries_or_log(settings.queries)
        self.qrels = None
        if settings.qrels:
            grading = read_grading(settings.qrels)
            self.qrels = grading.grades
            self.warnings += grading.notes
            self.queries = queries_in(self.queries, str(settings.queries), self.qrels, settings.qrels)

        self.server = self._info()
        slo_ms = settings.slo_ms or (self.server.defaults.budget_s or BUDGET_S) * 1000
        self.slo = Slo(slo_ms, settings.max_failed_share)
        self.budget_ms = settings.budget_ms or slo_ms
        self.timeout_s = generator.TIMEOUT_S + max(slo_ms, self.budget_ms) / 1000
        self.depths = self._depths()
        self.candidates = self._candidates(max(self.depths)) if settings.call == "Rerank" else None
        self._warm_up(max(self.depths) if settings.size else settings.retrieve_k)

    def run(self) -> RunResult:
        settings = self.settings
        with progress(f"{settings.rate:g}/s for {settings.duration_s:g} s", len(self.offsets_s)) as advance:
            samples = self._send(self._workload(settings.retrieve_k), self.offsets_s, lambda _: advance(1))
        summary = summarise(samples, self.qrels)
        if summary.sent < ONE_IN:
            self.warnings.append(f"{summary.sent} requests are too few for a p95; raise --duration-s")
        if summary.ndcg_at_10 == 0 and summary.answered:
            self.warnings.append("no hit was judged relevant; check that the qrels use the corpus's document ids")
        return RunResult(self._setup(), self.server, summary, samples, (*self.warnings, *summary.warnings))

    def size(self) -> SizingResult:
        settings = self.settings
        idle = sizing.sweep_idle(self._measure, self.depths)
        if (last := idle[-1].retrieve_k) < max(self.depths):
            short = f"most queries have only {last} candidates"
            slow = f"retrieve-k {last} fails on an idle server"
            self.warnings.append(f"{short if idle[-1].undegraded else slow}, so nothing deeper was run")
        # The server's costs now come from these queries' pairs, and from a time when nothing competed.
        self.server = self._info()
        depths = [
            sizing.sweep_rates(self._measure, cell, settings.rate, settings.rates, settings.max_rate) for cell in idle
        ]
        for depth in depths:
            for cell in (depth.idle, *depth.loaded):
                place = sizing.label(cell.retrieve_k, cell.rate)
                self.warnings.extend(f"at {place}, {warning}" for warning in cell.summary.warnings)
        target_rate = settings.target_rate or settings.rate
        return SizingResult(self._setup(), self.server, depths, self._bound(idle), target_rate, tuple(self.warnings))

    def _measure(self, depth: int, rate: float | None) -> SizingCell:
        requests = self._workload(depth)
        offsets_s = self._schedule(rate) if rate else []
        planned = len(offsets_s) or ONE_IN
        hopeless = Hopeless(self.slo, planned)
        cpu_time = None
        with progress(sizing.label(depth, rate), planned) as advance:

            def is_hopeless(sample: Sample) -> bool:
                advance(1)
                return hopeless(sample)

            if rate:
                time.sleep(_SETTLE_S)
                before = self._cpu_time()
                samples = self._send(requests, offsets_s, is_hopeless)
                cpu_time = used_between(before, self._cpu_time())
            else:
                samples = []
                while len(samples) < planned and not (samples and hopeless(samples[-1])):
                    entry = requests.requests[len(samples) % len(requests.requests)]
                    samples += self._send(replace(requests, requests=(entry,)), [0.0], lambda _: advance(1))
        summary = summarise(samples, self.qrels)
        cell = SizingCell(depth, rate, self.slo.undegraded(summary), len(samples) < planned, summary, cpu_time)
        print(report.progress_line(cell, self.slo), file=sys.stderr)
        return cell

    def _schedule(self, rate: float) -> list[float]:
        settings = self.settings
        # In a run of fewer requests, one degraded reply would already be too many.
        duration_s = max(settings.duration_s, ONE_IN / rate) if settings.size else settings.duration_s
        return (arrivals.bursty if settings.arrivals == "bursty" else arrivals.poisson)(rate, duration_s, settings.seed)

    def _send(
        self, requests: workload.Workload, offsets_s: Sequence[float], on_sample: Callable[[Sample], bool | None]
    ) -> list[Sample]:
        return self.loop.run(generator.run(self.connection, requests, offsets_s, self.timeout_s, on_sample))

    def _info(self) -> Info:
        return self.client.info(timeout_s=_INFO_TIMEOUT_S)

    def _cpu_time(self) -> CpuTime | None:
        """Of the address that the load goes to. It says nothing of the cores to give a server that scores on a GPU."""
        if any(model and model.device != "cpu" for model in (self.server.cheap_model, self.server.strong_model)):
            return None
        [channel] = self.connection.channels()
        with channel, suppress(grpc.RpcError):  # the run's own errors say what became of the server
            info = SearchServiceStub(channel).GetInfo(
                pb.GetInfoRequest(), timeout=_INFO_TIMEOUT_S, metadata=self.connection.headers
            )
            times = (info.diagnostics.cpu_time, info.diagnostics.event_loop_cpu_time)
            return CpuTime(*(one.ToNanoseconds() / 1e9 for one in times))
        return None

    def _depths(self) -> Sequence[int]:
        settings, most = self.settings, self.server.limits.max_documents
        asked = (settings.retrieve_k,) if settings.retrieve_k else settings.depths
        if asked:
            if max(asked) > most:
                raise InputError(f"a depth of {max(asked)} is past the server's max_documents, which is {most}")
            return asked
        if settings.size:
            return [min(depth, most) for depth in sizing.DEPTHS]
        return [min(self.server.defaults.retrieve_k or RETRIEVE_K, most)]

    def _candidates(self, depth: int) -> inputs.Candidates:
        settings = self.settings
        run = read_run(settings.run, depth) if settings.run else {}
        if settings.run:
            self.queries = queries_in(self.queries, str(settings.queries), run, settings.run)
        chosen = workload.shuffled(self.queries, settings.seed)[: min(len(self.offsets_s), MAX_RERANK_QUERIES)]
        self.queries = {query_id: self.queries[query_id] for query_id in chosen}
        if settings.corpus:
            return inputs.run_candidates({query_id: run[query_id] for query_id in chosen}, settings.corpus)
        self._need_index()
        budget_s = min(generator.TIMEOUT_S, self.server.limits.max_budget_s)
        with progress("fetching candidates", len(chosen)) as advance:
            candidates = inputs.first_stage_candidates(self.client, self.queries, depth, budget_s, advance)
        self.queries = {query_id: self.queries[query_id] for query_id in candidates}
        return candidates

    def _need_index(self) -> None:
        if self.server.index is None:
            raise InputError(f"the server at {self.settings.target} has no index; test Rerank with --run and --corpus")

    def _workload(self, depth: int | None) -> workload.Workload:
        settings = self.settings
        options = Options(
            retrieve_k=depth,
            strong_k=settings.strong_k,
            top_n=settings.top_n,
            mode=settings.mode,
            budget_ms=self.budget_ms,
            bypass_cache=not settings.use_cache,
        )
        try:
            if self.candidates is None:
                return workload.search(self.queries, seed=settings.seed, **options)
            return workload.rerank(self.queries, self.candidates, seed=settings.seed, **options)
        except ValueError as error:
            raise InputError(str(error)) from error

    def _warm_up(self, depth: int | None) -> None:
        """One request that is not counted, so that options the server rejects end the test before it begins."""
        if self.candidates is None:
            self._need_index()
        [sample] = self._send(self._workload(depth), [0.0], lambda _: None)
        if sample.code in ("INVALID_ARGUMENT", "FAILED_PRECONDITION"):
            raise _explained(sample.code, sample.message, self.settings.target)

    def _bound(self, idle: Sequence[SizingCell]) -> Bound | None:
        if (first_stage := idle[-1].summary.first_stage) is None:
            return None
        time_ms = min(self.slo.p95_ms, self.budget_ms)
        return bound_for(self.server, self.settings.mode, self.settings.strong_k, time_ms, first_stage.p50_ms)

    def _setup(self) -> Setup:
        settings = self.settings
        return Setup(
            target=settings.target,
            started_at=self.started_at,
            call=settings.call,
            queries=str(settings.queries),
            query_count=len(self.queries),
            rate=settings.rate,
            duration_s=settings.duration_s,
            arrivals=settings.arrivals,
            seed=settings.seed,
            slo=self.slo,
            budget_ms=self.budget_ms,
            retrieve_k=None if settings.size else settings.retrieve_k,
            strong_k=settings.strong_k,
            top_n=settings.top_n,
            mode=settings.mode,
            bypass_cache=not settings.use_cache,
        )
