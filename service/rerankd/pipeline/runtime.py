"""What outlives a request: the loaded models, the workers, and the pipeline that is being served."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from rerankd.common.cores import usable_cores
from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.opening import open_first_stage
from rerankd.models.loading import embedder_loader
from rerankd.models.parity import PROBE_PAIRS
from rerankd.models.reranker import Reranker
from rerankd.pipeline.cascade import Cascade
from rerankd.pipeline.first_stage import FirstStage, fetch_candidates
from rerankd.pipeline.load import Load
from rerankd.pipeline.pipeline import Pipeline
from rerankd.pipeline.request import Request
from rerankd.pipeline.rerankers import load_rerankers, unsuited
from rerankd.pipeline.setups import RankingSetup, check_arms, experiment_of, load_setups, other_model
from rerankd.ranking.fusion import ArmName, fuse
from rerankd.ranking.target import Options, resolve
from rerankd.scoring.pairs import Scorer
from rerankd.scoring.scheduler import Scheduler
from rerankd.scoring.warm_up import measure_costs

log = logging.getLogger(__name__)

# One worker feeds the GPU while another tokenises; more only contend for the interpreter.
_GPU_WORKERS = 2


def worker_count(config: Config, model: Reranker) -> int:
    cores = usable_cores()
    return config.workers or (cores if model.network.info.device == "cpu" else min(cores, _GPU_WORKERS))


def warm_index(index: Index, config: Config) -> None:
    """Pages it in, and fails if it cannot answer, before any request depends on it."""
    for query, _ in PROBE_PAIRS[:4]:
        hits = {name: arm.search(query, config.arm_depth, ()) for name, arm in index.arms.items()}
        fetch_candidates(index.store, fuse(hits, dict.fromkeys(hits, 1.0), 10))


def _warn_of_changes(pipeline: Pipeline, before: Pipeline | None = None) -> None:
    if pipeline.candidate:
        _warn_of_changes(pipeline.candidate, before and before.candidate)
    if (experiment := pipeline.experiment) and experiment != (before and before.experiment):
        if pipeline.candidate:
            log.info("experiment %s gives %g%% of sessions to the candidate", experiment.id, experiment.share * 100)
        if pipeline.candidate and not pipeline.config.request_log:
            log.warning("there is no request_log, so `rerankd experiment` will have nothing to compare")
    for one in pipeline.drift:
        if before is None or one not in before.drift:
            log.warning(
                "%s has changed since the config was tuned, from %r to %r; sweep and tune again",
                *(one.part, one.tuned, one.current),
            )
    index, is_new = pipeline.index, before is None or before.index is not pipeline.index
    if index and is_new and (pipeline.candidate or not pipeline.experiment) and (cause := index.inexact_filters()):
        log.warning("filters may be inexact until you run `rerankd index` again: release 0.1.0 built it, and %s", cause)
    for warning in unsuited(pipeline.cascade.models, index) if index and is_new else ():
        log.warning("%s", warning)
    known = other_model(before.memory, before.index) if before else None
    if (mismatch := other_model(pipeline.memory, pipeline.index)) and mismatch != known:
        log.warning("%s. Until then, each query is embedded twice", mismatch)
    if _ignores_memory(pipeline) and not (before and _ignores_memory(before)):
        log.warning("the memory has no say, since the config's weights, prior_weight, mode or arms leave it out")


def _ignores_memory(pipeline: Pipeline) -> bool:
    if pipeline.memory is None:
        return False
    target = resolve(Options(), pipeline.config.options, pipeline.config.plans)
    return ArmName.MEMORY not in target.arms if target.arms else not target.weighs("memory")


def _with(pipeline: Pipeline, setups: Sequence[RankingSetup], index: Index | None) -> Pipeline:
    experiment = experiment_of(setups) if len(setups) > 1 else None
    control, *others = (
        replace(pipeline, config=config, index=index, memory=memory, experiment=experiment, candidate=None)
        for config, memory in setups
    )
    return replace(control, candidate=next(iter(others), None))


class Runtime:
    """Transports read `pipeline` once for each request."""

    def __init__(self, config: Config, cheap: Reranker, strong: Reranker, index: Index | None) -> None:
        cores, workers = usable_cores(), worker_count(config, strong)
        setups = load_setups(config, index)
        check_arms(setups, index)
        scorers = {model: Scorer(model, measure_costs(model, workers)) for model in dict.fromkeys((cheap, strong))}
        self.scheduler = Scheduler(workers, fair=config.adaptive)
        self.load = Load(self.scheduler)
        cascade = Cascade(scorers[cheap], scorers[strong], self.scheduler, self.load, config)
        first_stage = FirstStage(config, threads=max(2, cores // 2))
        self.pipeline = _with(Pipeline(config, index, first_stage, cascade, self.load), setups, index)
        self._tasks: list[asyncio.Task[None]] = []

    @classmethod
    def open(cls, config: Config) -> "Runtime":
        """Blocks while the index and the models load. The index goes first, since it is the quickest to fail."""
        engine = (config.engine, config.device, config.precision)
        index = open_first_stage(config, embedder_loader(*engine)) if config.searches else None
        cheap, strong = load_rerankers(config, config.cheap_model, config.strong_model)
        return cls(config, cheap, strong, index)

    async def start(self) -> None:
        _warn_of_changes(self.pipeline)
        if self.pipeline.index:
            options = Options(cheap_k=0, strong_k=0, budget_s=self.pipeline.config.max_budget_ms / 1000)
            for query, _ in PROBE_PAIRS[:4]:
                await self.pipeline.run(
                    Request(query[: self.pipeline.config.max_query_chars], "", time.monotonic(), options)
                )
        self._tasks.append(asyncio.create_task(self.load.watch_lag()))

    @property
    def fatal_error(self) -> str:
        """Why one of its models can never run again, if that is so."""
        models = [*self.pipeline.cascade.models, self.pipeline.index and self.pipeline.index.embedder]
        networks = (getattr(model, "network", None) for model in models)
        return next((one.info.fatal_error for one in networks if one and one.info.fatal_error), "")

    @property
    def setups(self) -> list[RankingSetup]:
        return [RankingSetup(one.config, one.memory) for one in (self.pipeline, self.pipeline.candidate) if one]

    def switch(self, setups: Sequence[RankingSetup], index: Index | None) -> None:
        """For the requests that follow. Those in flight end on the pipeline that they began on."""
        check_arms(setups, index)
        before, self.pipeline = self.pipeline, _with(self.pipeline, setups, index)
        _warn_of_changes(self.pipeline, before)

    async def drain(self) -> None:
        """Refuses new requests, and waits for those in flight."""
        self.load.draining = True
        give_up = time.monotonic() + self.pipeline.config.drain_timeout_s
        while self.load.in_flight and time.monotonic() < give_up:
            await asyncio.sleep(0.01)
        if self.load.in_flight:
            log.warning("drain_timeout_s passed with %d requests still in flight", self.load.in_flight)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.scheduler.close()
        self.pipeline.first_stage.close()
