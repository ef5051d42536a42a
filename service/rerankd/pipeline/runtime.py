"""What outlives a request: the loaded models, the workers, and the pipeline that is being served."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from rerankd.common.cores import usable_cores
from rerankd.common.errors import InputError, NotFoundError, UnavailableError
from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.manifest import Manifest
from rerankd.index.opening import open_first_stage
from rerankd.index.ordinary_words import ordinary_words
from rerankd.index.protocols import Embedder, LoadEmbedder
from rerankd.index.writing import Writer, open_writer
from rerankd.models.parity import PROBE_PAIRS
from rerankd.models.reranker import Reranker
from rerankd.pipeline.candidates import fetch_candidates
from rerankd.pipeline.cascade import Cascade
from rerankd.pipeline.embedders import embedder_loader
from rerankd.pipeline.first_stage import FirstStage
from rerankd.pipeline.load import Load
from rerankd.pipeline.notices import warn_of_changes
from rerankd.pipeline.pipeline import Pipeline
from rerankd.pipeline.request import Request
from rerankd.pipeline.rerankers import for_index, load_rerankers
from rerankd.pipeline.retired import Retired
from rerankd.pipeline.setups import RankingSetup, check_arms, experiment_of, load_setups
from rerankd.pipeline.writes import Writes
from rerankd.ranking.fusion import fuse
from rerankd.ranking.target import Options
from rerankd.scoring.pairs import Scorer
from rerankd.scoring.scheduler import Scheduler
from rerankd.scoring.warm_up import measure_costs

log = logging.getLogger(__name__)

# One worker feeds the GPU while another tokenises; more only contend for the interpreter.
_GPU_WORKERS = 2
_HOUSEKEEPING_S = 0.25


def worker_count(config: Config, model: Reranker) -> int:
    cores = usable_cores()
    return config.workers or (cores if model.network.info.device == "cpu" else min(cores, _GPU_WORKERS))


def warm_index(index: Index, config: Config) -> None:
    """Pages it in, and fails if it cannot answer, before any request depends on it."""
    for query, _ in PROBE_PAIRS[:4]:
        hits = {name: arm.search(query, config.arm_depth, ()) for name, arm in index.arms.items()}
        fetch_candidates(index.store, fuse(hits, dict.fromkeys(hits, 1.0), 10))


def _with(pipeline: Pipeline, setups: Sequence[RankingSetup], index: Index | None) -> Pipeline:
    experiment = experiment_of(setups) if len(setups) > 1 else None
    control, *others = (
        replace(pipeline, written=config, index=index, memory=memory, experiment=experiment, candidate=None)
        for config, memory in setups
    )
    return replace(control, candidate=next(iter(others), None))


@dataclass(frozen=True)
class Opened:
    """A collection that is ready to be served."""

    setups: Sequence[RankingSetup]
    index: Index | None
    writer: Writer | None = None


@contextmanager
def opening(config: Config, load_embedder: LoadEmbedder) -> Iterator[tuple[Index | None, Writer | None]]:
    """Both are closed if the block fails. The writer goes first, so that nobody can write once the index is read."""
    if config.writable and not (config.searches or config.collections):
        raise InputError("writable needs an index: give --index DIR, which may be new or empty")
    with ExitStack() as undo:
        index = writer = None
        if config.searches:
            writer = undo.enter_context(closing(open_writer(config, load_embedder))) if config.writable else None
            index = undo.enter_context(closing(open_first_stage(config, load_embedder)))
        yield index, writer
        undo.pop_all()


class Runtime:
    """Transports read a collection's pipeline once for each request. The default collection's name here is empty."""

    def __init__(
        self, config: Config, cheap: Reranker, strong: Reranker, index: Index | None, writer: Writer | None = None
    ) -> None:
        workers = worker_count(config, strong)
        setups = load_setups(config, index)
        check_arms(setups, index)
        scorers = {model: Scorer(model, measure_costs(model, workers)) for model in dict.fromkeys((cheap, strong))}
        ordinary_words("english")  # a Rerank must not wait for it
        self.scheduler = Scheduler(workers, fair=config.adaptive)
        self.load = Load(self.scheduler)
        self._cascade = Cascade(scorers[cheap], scorers[strong], self.scheduler, self.load, config)
        self.pipelines: dict[str, Pipeline] = {}
        self.writes: dict[str, Writes] = {}
        self._first_stages: dict[object, FirstStage] = {}
        self._retired = Retired()
        self._tasks = list[asyncio.Task[None]]()
        self.add("", Opened(setups, index, writer))

    @classmethod
    def open(cls, config: Config) -> "Runtime":
        """Blocks while the index and the models load. The index goes first, since it is the quickest to fail."""
        with opening(config, embedder_loader(config)) as (index, writer):
            config = for_index(config, index)
            cheap, strong = load_rerankers(config, config.cheap_model, config.strong_model)
            return cls(config, cheap, strong, index, writer)

    @property
    def pipeline(self) -> Pipeline:
        return self.pipelines[""]

    def find(self, collection: str) -> Pipeline:
        if pipeline := self.pipelines.get(collection):
            return pipeline
        if collection in self.pipeline.config.collections:
            raise UnavailableError(f"the collection {collection} is not open; the server's log has the cause")
        raise NotFoundError(f"this server has no collection {collection[:80]!r}")

    async def start(self) -> None:
        pipeline = self.pipeline
        if pipeline.index:
            options = Options(cheap_k=0, strong_k=0, budget_s=pipeline.config.max_budget_ms / 1000, bypass_cache=True)
            for query, _ in PROBE_PAIRS[:4]:
                await pipeline.run(Request(query[: pipeline.config.max_query_chars], "", time.monotonic(), options))
        self._tasks += map(asyncio.create_task, (self.load.watch_lag(), self._keep_house()))

    @property
    def fatal_error(self) -> str:
        """Why one of its models can never run again, if that is so."""
        models = [*self.pipeline.cascade.models, self.pipeline.index and self.pipeline.index.embedder]
        networks = (getattr(model, "network", None) for model in models)
        return next((one.info.fatal_error for one in networks if one and one.info.fatal_error), "")

    def embedders_for(self, manifest: Manifest | None) -> list[Embedder]:
        """The collections' models that an index with this manifest can share."""
        precision = manifest.settings.precision if manifest else "int8"
        indexes = [pipeline.index for pipeline in list(self.pipelines.values()) if pipeline.index]
        loaded = [one.embedder for one in indexes if one.embedder and one.manifest.settings.precision == precision]
        if manifest and manifest.dense:
            return [one for one in loaded if one.weights_digest == manifest.dense.weights_digest]
        return loaded

    def setups(self, name: str = "") -> list[RankingSetup]:
        pipeline = self.pipelines[name]
        return [RankingSetup(one.written, one.memory) for one in (pipeline, pipeline.candidate) if one]

    def add(self, name: str, opened: Opened) -> None:
        config = opened.setups[0].config
        # Collections in folders share their threads, and a back end that hangs holds up only its own users.
        places = (config.opensearch_urls, config.milvus_url, config.embedded_store)
        if places not in self._first_stages:
            self._first_stages[places] = FirstStage(config, threads=max(2, usable_cores() // 2))
        pipeline = Pipeline(config, opened.index, self._first_stages[places], self._cascade, self.load)
        self.pipelines[name] = _with(pipeline, opened.setups, opened.index)
        self._drop_old_first_stages()
        warn_of_changes(self.pipelines[name])
        if opened.writer and opened.index:
            self.writes[name] = Writes(
                opened.writer,
                opened.index,
                config,
                self.scheduler,
                lambda index: self.switch(self.setups(name), index, name),
            )

    async def remove(self, name: str) -> None:
        if writes := self.writes.pop(name, None):
            await asyncio.to_thread(writes.close)
        self._retired.add(self.pipelines.pop(name).index)
        self._drop_old_first_stages()

    def switch(self, setups: Sequence[RankingSetup], index: Index | None, name: str = "") -> None:
        """For the requests that follow. Those in flight end on the pipeline that they began on."""
        check_arms(setups, index)
        before = self.pipelines[name]
        self.pipelines[name] = _with(before, setups, index)
        if before.index and index and before.index.base is not index.base:
            self._retired.add(before.index)
            if (writes := self.writes.get(name)) and not writes.owns_index:
                writes.index = index
        self._drop_old_first_stages()
        warn_of_changes(self.pipelines[name], before)

    def _drop_old_first_stages(self) -> None:
        served = {one.version for control in self.pipelines.values() for one in (control, control.candidate) if one}
        for first_stage in self._first_stages.values():
            first_stage.cache.keep_only(served)

    async def _keep_house(self) -> None:
        while True:
            for writes in self.writes.values():
                writes.compact_if_due()
            await self._retired.close_unused()
            await asyncio.sleep(_HOUSEKEEPING_S)

    async def drain(self) -> None:
        """Refuses new requests, and waits for those in flight."""
        self.load.draining = True
        give_up = time.monotonic() + self.pipeline.config.drain_timeout_s
        while (
            self.load.in_flight or any(one.pending_count for one in self.writes.values())
        ) and time.monotonic() < give_up:
            await asyncio.sleep(0.01)
        if self.load.in_flight:
            log.warning("drain_timeout_s passed with %d requests still in flight", self.load.in_flight)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.scheduler.close()
        for writes in self.writes.values():
            writes.close()
        for first_stage in self._first_stages.values():
            first_stage.close()
