"""The fair queue, driven by simulated workers on a fake clock."""

import heapq
import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerankd.scoring.queue import MAX_RUN_S, MIN_RUN_S, FairQueue, Job

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


class Simulation:
    def __init__(self, workers=1, fair=True):
        self.queue, self.idle, self.now = FairQueue(fair, workers), workers, 0.0
        self.events, self.batches, self.done = [], [], {}
        self.done_calls = Counter()

    def at(self, when, action):
        heapq.heappush(self.events, (when, id(action), action))

    def add(self, name, when, costs_s, deadline=math.inf, model="m", batch_tokens=0, in_runs=False):
        def on_done():
            self.done[name] = self.now
            self.done_calls[name] += 1

        job = Job(name, model, costs_s, [10] * len(costs_s), deadline, on_done, batch_tokens, in_runs=in_runs)
        self.at(when, lambda: self.queue.add(job))
        return job

    def run(self):
        while self.events:
            self.now, _, action = heapq.heappop(self.events)
            action()
            while self.idle and (batch := self.queue.take(self.now)):
                self.idle -= 1
                end = self.now + sum(job.costs_s[position] for job, positions in batch for position in positions)
                self.batches.append((self.now, end, batch))
                self.at(end, lambda batch=batch: self.finish(batch))
        return self

    def finish(self, batch):
        self.idle += 1
        self.queue.finish(batch)

    def starts(self, job):
        runs = [(start, end, run) for start, end, batch in self.batches for one, run in batch if one is job]
        return [(start, end, position) for start, end, run in runs for position in run]


requests = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.lists(st.floats(0.0001, 0.002) | st.floats(0.001, 0.05), min_size=1, max_size=25),
        st.one_of(st.just(math.inf), st.floats(0, 0.5)),
        st.one_of(st.none(), st.floats(0.001, 0.3)),
        st.sampled_from([("native", 0), ("cpu", 0), ("gpu", 35), ("other gpu", 80)]),
        st.sampled_from("abc"),
    ),
    min_size=1,
    max_size=8,
)


@quick
@given(requests, st.sampled_from([1, 2, 3, 16, 64]))
def test_no_pair_is_lost_repeated_late_or_run_after_a_cancel(requests, workers):
    simulation, jobs = Simulation(workers), []
    for name, (arrival, costs_s, budget_s, cancel_s, (model, batch_tokens), caller) in enumerate(requests):
        job = simulation.add(name, arrival, costs_s, arrival + budget_s, model, batch_tokens, model == "native")
        job.caller = caller
        jobs.append(job)
        if cancel_s is not None:
            simulation.at(arrival + cancel_s, lambda job=job: simulation.queue.cancel(job))
    simulation.run()

    for job, (arrival, costs_s, budget_s, cancel_s, *_) in zip(jobs, requests, strict=True):
        starts = simulation.starts(job)
        assert [position for *_, position in starts] == list(range(len(starts)))
        assert all(end <= job.deadline + 1e-9 for _, end, _ in starts)
        if cancel_s is not None:
            assert all(start <= arrival + cancel_s for start, *_ in starts)
            continue
        assert simulation.done_calls[job.owner] == 1
        assert all(end <= simulation.done[job.owner] for _, end, _ in starts)
        assert budget_s < math.inf or len(starts) == len(costs_s)
    for *_, batch in simulation.batches:
        assert len({job.model for job, _ in batch}) == 1
        assert len(batch) == 1 or 10 * len(batch) <= batch[0][0].batch_tokens


@quick
@given(st.integers(1, 5), st.floats(0, 2), st.lists(st.floats(0.001, 0.02), min_size=1, max_size=20))
def test_a_request_behind_deep_ones_gets_an_equal_share(deep_count, arrival, costs_s):
    simulation = Simulation()
    for name in range(deep_count):
        simulation.add(name, 0, [0.02] * 200)
    simulation.add("small", arrival, costs_s)
    took_s = simulation.run().done["small"] - arrival
    assert took_s <= (sum(costs_s) + 0.04) * (deep_count + 1)


def test_runs_are_few_and_bounded_and_the_workers_end_together():
    for workers, most_runs in ((1, 5), (2, 10), (32, 40)):
        simulation = Simulation(workers)
        simulation.add("alone", 0, [0.0002] * 160, in_runs=True)
        assert simulation.run().done["alone"] <= 0.032 / workers + 0.0011
        assert len(simulation.batches) <= most_runs
        assert all(end - start <= MAX_RUN_S + 1e-9 for start, end, _ in simulation.batches)


@pytest.mark.parametrize("workers", [16, 64])
@pytest.mark.parametrize(("count", "cost_s"), [(1000, 0.0002), (5000, 0.0003), (640, 0.003)])
def test_one_request_keeps_many_workers_busy(workers, count, cost_s):
    simulation = Simulation(workers)
    simulation.add("alone", 0, [cost_s] * count, in_runs=True)
    assert simulation.run().done["alone"] <= count * cost_s / workers + max(cost_s, MIN_RUN_S)


@pytest.mark.parametrize("workers", [2, 16, 64])
@pytest.mark.parametrize("arrival", [0.05, 0.13, 0.31])
def test_a_small_caller_never_waits_for_a_run_of_each_of_a_flood_s_requests(workers, arrival):
    simulation = Simulation(workers)
    for name in range(100):
        simulation.add(name, name * 1e-4, [0.002] * 200, in_runs=True).caller = "flood"
    simulation.add("small", arrival, [0.0003] * 100, in_runs=True).caller = "small"
    # It waits for the runs under way, and then has half of the workers, to within a run.
    assert simulation.run().done["small"] - arrival <= 2 * 0.03 / workers + 2 * MAX_RUN_S


@pytest.mark.parametrize("workers", [2, 64])
@pytest.mark.parametrize(("heaviness", "share"), [(1, 1 / 2), (4, 4 / 5)])
def test_a_heavy_caller_s_share_is_cut_in_proportion(workers, heaviness, share):
    simulation = Simulation(workers)
    for name in range(40):
        job = simulation.add(name, 0, [0.002] * 20 * workers, in_runs=True)
        job.caller, job.heaviness = "flood", heaviness
    simulation.add("light", 0.1, [0.002] * 250 * workers, in_runs=True).caller = "light"
    assert simulation.run().done["light"] - 0.1 == pytest.approx(0.5 / share, rel=0.06)


def test_a_caller_whose_jobs_are_each_one_run_takes_no_more_than_its_share():
    simulation = Simulation()
    simulation.add("deep", 0, [0.0002] * 2500, in_runs=True).caller = "small"
    for name in range(1500):
        simulation.add(name, name * 0.002, [0.0002] * 30, name * 0.002 + 0.2, in_runs=True).caller = "flood"
    assert simulation.run().done["deep"] < 1.1  # half of the worker is left for its half second


def test_a_stream_of_small_requests_does_not_starve_a_deep_one():
    simulation = Simulation()
    simulation.add("deep", 0, [0.01] * 50)
    for name in range(300):
        simulation.add(name, name * 0.02, [0.005] * 2)
    assert simulation.run().done["deep"] < 1.05  # half of the worker is left for its half second


def test_a_stream_of_single_pairs_past_capacity_does_not_starve_a_deep_one():
    simulation = Simulation()
    deep = simulation.add("deep", 0, [0.01] * 50)
    for name in range(400):
        simulation.add(name, name * 0.009, [0.01])
    starts = [start for start, *_ in simulation.run().starts(deep)]
    assert {0, 1, 2} <= set(map(int, starts))


def test_the_earlier_deadline_goes_first_among_equals():
    simulation = Simulation()
    simulation.add("running", 0, [1.0])
    simulation.add("patient", 0.1, [1.0], deadline=100)
    simulation.add("urgent", 0.2, [1.0], deadline=2.5)
    assert simulation.run().done == {"running": 1, "urgent": 2, "patient": 3}


def test_without_fairness_jobs_run_in_order_of_arrival():
    simulation = Simulation(fair=False)
    simulation.add("deep", 0, [1.0] * 5)
    simulation.add("small", 0.5, [1.0])
    assert simulation.run().done == {"deep": 5, "small": 6}


def test_a_batch_takes_pairs_from_several_requests():
    simulation = Simulation()
    simulation.add("running", 0, [1.0], batch_tokens=40)
    simulation.add("a", 0.1, [1.0] * 3, batch_tokens=40)
    simulation.add("b", 0.2, [1.0] * 3, batch_tokens=40)
    assert [job.owner for job, _ in simulation.run().batches[1][2]] == ["a", "b", "a", "b"]


def test_a_batch_leaves_time_for_its_own_cost_and_pairs_for_the_other_workers():
    def sizes(deadline):
        queue = FairQueue()
        queue.add(Job("a", "m", [1.0] * 100, [1] * 100, deadline, lambda: None, 1000, batch_s=10, batch_pairs=50))
        return [len(queue.take(0)) for _ in range(2)]

    assert (sizes(80), sizes(40), sizes(10.5)) == ([50, 50], [30, 30], [0, 0])


def test_callers_share_the_workers_equally_however_many_jobs_each_has():
    queue, ran = FairQueue(), []
    for caller in ["many"] * 9 + ["one"]:
        queue.add(Job(None, "model", [0.01] * 200, [1] * 200, math.inf, lambda: None, caller=caller))
    for _ in range(200):
        queue.finish(batch := queue.take(0))
        ran.append(batch[0][0].caller)
    assert 90 <= ran.count("one") <= 110
