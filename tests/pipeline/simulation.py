"""The real pipeline, planner, queue and cost model on a fake clock. The models, the arms and the threads are fakes.

A fake thread sleeps for as long as its work is to take, and then does the work with the clock set back to when it
began. So the code under test times its own work, as it does on a real thread.
"""

import asyncio
import heapq
import random
import selectors
from collections import defaultdict
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from rerankd.common.errors import OverloadedError
from rerankd.config.settings import Config
from rerankd.index.build.build import lexical_spec
from rerankd.index.manifest import Settings
from rerankd.index.protocols import Passage
from rerankd.pipeline import (
    arm_calls,
    arm_queue,
    cascade,
    cutting,
    first_stage,
    load,
    outcome,
    pace,
    parts,
    pipeline,
    sources,
    turnstile,
)
from rerankd.pipeline.request import GivenDocument, Request
from rerankd.ranking.fusion import ArmHits, ArmName
from rerankd.scoring import pairs, scheduler, stage
from rerankd.scoring.cost import CostModel
from rerankd.scoring.queue import FairQueue

WORKERS = 2
# A pair's mean cost for each of its tokens: 1 ms and 15 ms at 100 tokens.
CHEAP_S, STRONG_S = 1e-5, 1.5e-4
# The event loop's own work for a call, and each of the first stage's steps.
CALL_S, STEP_S = 3e-4, 1.5e-3
TEXTS = ["word " * random.Random(number).randint(40, 120) for number in range(100)]


class Clock(selectors.DefaultSelector):
    """Stands in for the `time` module, and for the event loop's selector, which skips ahead instead of waiting."""

    now = 1000.0

    def monotonic(self):
        return self.now

    time = thread_time = monotonic

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting, and no timer is set"
        self.now += timeout
        return []

    @contextmanager
    def back_at(self, start):
        now, self.now = self.now, start
        yield
        self.now = now


class Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock):
        super().__init__(clock)
        self.clock, self._free_at = clock, defaultdict(lambda: [0.0] * WORKERS)

    def time(self):
        return self.clock.now

    def call_soon_threadsafe(self, callback, *arguments, context=None):
        return self.call_soon(callback, *arguments)

    def run_in_executor(self, pool, work, *arguments):
        return asyncio.wrap_future(self.submit(pool, work, *arguments))

    def submit(self, pool, work, *arguments):
        start = max(self.clock.now, heapq.heappop(self._free_at[pool]))
        heapq.heappush(self._free_at[pool], start + STEP_S)
        future = Future()
        self.call_at(start + STEP_S, lambda: future.cancelled() or future.set_result(work(*arguments)))
        return future


class Pool:
    def __init__(self, threads, name):
        pass

    def submit(self, work, *arguments):
        return asyncio.get_running_loop().submit(self, work, *arguments)


class Model:
    """A word is a token. `took_s` is how long its next pair is to take."""

    spread, native = 1.0, None

    def __init__(self, name, token_s, clock):
        self.name = self.identity = self.weights_digest = name
        self.token_s, self.took_s, self._clock = token_s, 0.0, clock
        self.network = SimpleNamespace(batch_tokens=0, info=SimpleNamespace(device="cpu", precision="int8"))
        self.encoder = SimpleNamespace(
            key=b"words",
            max_tokens=512,
            **dict.fromkeys(("query", "passage"), lambda text: SimpleNamespace(ids=range(len(text) // 5))),
            pair=lambda query, passage: SimpleNamespace(ids=range(len(query.ids) + len(passage.ids)), truncated=False),
        )

    def score(self, inputs):
        self._clock.now += self.took_s
        return [float(len(one.ids) % 7) for one in inputs]


class Scheduler(scheduler.Scheduler):
    """Its workers are tasks. `noise` gives each pair's real cost as a multiple of its usual one."""

    def __init__(self, clock, noise, fair):
        super().__init__(0, fair)
        self.workers, self._clock, self._noise, self._woken = WORKERS, clock, noise, asyncio.Event()
        self._queue = FairQueue(fair, WORKERS)
        self._changed.notify = lambda count: self._woken.set()

    async def work(self):
        while True:
            start = self._clock.now
            if self._paused or not (batch := self._queue.take(start, self.stretch.value(start))):
                self._woken.clear()
                await self._woken.wait()
                continue
            [(job, [position])] = batch
            tokens = job.owner.pairs.texts.sizes[job.owner.candidates[position]] // 5
            took_s = tokens * job.model.model.token_s * self._noise(start)
            await asyncio.sleep(took_s)
            with self._clock.back_at(start):
                job.model.model.took_s = took_s
                self._attempt(batch)
            self._queue.finish(batch)


class Index:
    """Both arms and the store."""

    generation, vocabulary = 1, None
    manifest = SimpleNamespace(has_format_1_passages=False, lexical=lexical_spec(Settings()), schema=None)

    def __init__(self):
        self.arms, self.store = dict.fromkeys([ArmName.LEXICAL, ArmName.DENSE], self), self

    def field_kinds(self, field, scope):
        return None

    def search(self, query, depth, where):
        return ArmHits([str(number) for number in range(len(TEXTS))], [0] * len(TEXTS))

    def vectors(self, keys):
        return np.ones((len(keys), 2), np.float32)

    def fetch(self, keys, where=()):
        return [Passage(doc_id, 0, "", TEXTS[int(doc_id)], {}) for doc_id, _ in keys]

    def fingerprint_parts(self):
        return {}


@dataclass
class Answer:
    sent_s: float
    latency_s: float
    # None if it was refused.
    outcome: object


def capacity():
    """The requests a second that the workers could score at full depth."""
    tokens = np.mean([len(text) // 5 for text in TEXTS])
    return WORKERS / (tokens * (100 * CHEAP_S + 30 * STRONG_S))


def simulate(monkeypatch, sent_s, call="rerank", slowdown=lambda time_s: 1.0, seed=0, peers=(), **settings):
    """Sends a request at each of the times, whatever has been answered, and returns their answers.

    `peers` has each one's connection.
    """
    clock, draws = Clock(), random.Random(seed)
    for module in (cascade, cutting, first_stage, load, outcome, pace, pipeline, sources, turnstile, pairs, scheduler):
        monkeypatch.setattr(module, "time", clock)
    for module in (scheduler, stage):
        monkeypatch.setattr(module, "work_clock", lambda model: clock.monotonic)
    for module in (arm_calls, arm_queue, parts):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(parts, "ThreadPoolExecutor", Pool)
    config, began = Config(score_cache_size=0, **settings), clock.now

    def noise(now):
        """A third either way is common, and one pair in 200 stalls for ten times as long."""
        return draws.lognormvariate(-0.045, 0.3) * (10 if draws.random() < 0.005 else 1) * slowdown(now - began)

    async def run():
        workers = Scheduler(clock, noise, fair=config.adaptive)
        loads = load.Load(workers)
        cheap, strong = (
            pairs.Scorer(Model(name, token_s, clock), CostModel([0, 512], [0, 512 * token_s], 1e-9))
            for name, token_s in (("cheap", CHEAP_S), ("strong", STRONG_S))
        )
        stages = cascade.Cascade(cheap, strong, workers, loads, config)
        path = pipeline.Pipeline(config, Index(), first_stage.FirstStage(config, WORKERS), stages, loads)
        documents = [GivenDocument("", text) for text in TEXTS]

        async def send(at_s, peer):
            await asyncio.sleep(began + at_s - clock.now)
            arrived, backlog_s = began + at_s, max(clock.now - began - at_s, 0)
            clock.now += CALL_S
            given = documents if call == "rerank" else None
            try:
                served = await path.run(Request("query", "", arrived, documents=given, backlog_s=backlog_s, peer=peer))
            except OverloadedError:
                served = None
            clock.now += CALL_S
            return Answer(at_s, clock.now - arrived, served)

        background = [
            asyncio.create_task(one) for one in (loads.watch_lag(), *(workers.work() for _ in range(WORKERS)))
        ]
        answers = await asyncio.gather(*map(send, sent_s, peers or [""] * len(sent_s)))
        for task in background:
            task.cancel()
        return answers

    with asyncio.Runner(loop_factory=lambda: Loop(clock)) as runner:
        return runner.run(run())
