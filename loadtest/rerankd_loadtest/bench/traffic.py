"""How often `rerankd traffic` raises a false alarm and finds a planted fall, and what a large log costs it."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from rerankd.offline.traffic.trends.shifts import Shift, Timeline, find_shifts
from rerankd.offline.traffic.trends.window import TimeWindow
from rerankd.records.feedback import FEEDBACK_FOLDER, FORMAT_VERSION, EventRecord, FeedbackRecord
from rerankd.records.reading import read_records
from rerankd.records.record import Record, encode
from rerankd_loadtest.bench import clicks
from rerankd_loadtest.bench.data import SCIFACT_TRAIN
from rerankd_loadtest.bench.large_log import page_only
from rerankd_loadtest.bench.servers import run_command
from rerankd_loadtest.bench.simulated_traffic import TrafficScenario, simulate
from rerankd_loadtest.bench.table import header, row

_SCENARIOS = {
    "a week": TrafficScenario(),
    "ten minutes, 600 requests": TrafficScenario(days=1 / 144, requests=600),
    "a day, 2,000 requests": TrafficScenario(days=1, requests=2000),
    "a week, days swing by 2 points": TrafficScenario(daily_swing=0.1),
    "4 weeks, the same, weekends 6 points lower": TrafficScenario(
        days=28, requests=28_000, daily_swing=0.1, weekend_drop=0.3
    ),
    "a week, hard queries grow to 30%": TrafficScenario(hard_share=0.3),
    "a week, a bot makes 50%": TrafficScenario(bot_share=0.5),
    "a week, 4 replicas": TrafficScenario(replicas=4),
    "a week, 49 generations": TrafficScenario(generations=tuple(number / 50 for number in range(1, 50))),
}
_RECORDS_A_FILE = 10_000


def traffic(runs: int = 200, records: int = 1_000_000) -> None:
    """False alarms and falls found in simulated clicks, and then time and memory. Either number may be 0."""
    if runs:
        header("simulated log", "false alarms", "a tenth lost: found", "a quarter lost: found", "and its cause named")
        for title, scenario in _SCENARIOS.items():
            row(title, *_rates(scenario, runs))
    if records:
        _cost(records)


def alarms(scenario: TrafficScenario, seed: int) -> list[Shift]:
    return [one for one in find_shifts(Timeline.of(simulate(scenario, seed), TimeWindow())) if one.is_alarm]


def _rates(scenario: TrafficScenario, runs: int) -> list[str]:
    false = [alarms(scenario, seed) for seed in range(runs)]
    small, large = ([alarms(replace(scenario, fall=fall), seed) for seed in range(runs // 4)] for fall in (0.1, 0.25))
    planted = scenario.generations.index(scenario.fall_span[0]) + 2
    named = [found and planted in [mark.value for mark in found[0].causes[:3]] for found in large]
    return [f"{np.mean([bool(one) for one in results]):.1%}" for results in (false, small, large, named)]


def _cost(records: int) -> None:
    """The records are real ones, at simulated times. Half have a query that no other has, which costs most memory."""
    names = [*SCIFACT_TRAIN.queries][:50]
    real = [page_only(one) for one in read_records(clicks.traffic(SCIFACT_TRAIN, names, "traffic"))]
    header("records", "log MB", "seconds", "CPU seconds", "peak MB", "headline")
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch)
        # The fall is over by the end, so that the command exits with 0.
        scenario = TrafficScenario(days=28, requests=records, generations=(0.5, 0.8), fall=0.25, fall_span=(0.5, 0.8))
        _write(log, real, scenario)
        size_mb = sum(file.stat().st_size for file in log.rglob("*.jsonl")) / 1e6
        done = run_command("traffic", "--json", records=log, html=log / "traffic.html")
        figures = (f"{one:,.0f}" for one in (records, size_mb, done.time_s, done.cpu_s, done.peak_bytes / 1e6))
        row(*figures, json.loads(done.output)["headline"])


def _write(log: Path, real: list[Record], scenario: TrafficScenario) -> None:
    requests = simulate(scenario, 0)
    rows, generations = requests.rows, requests.categories["generation"]
    (log / FEEDBACK_FOLDER).mkdir()
    for start in range(0, len(rows), _RECORDS_A_FILE):
        name = f"{start:09}.jsonl"
        with (log / name).open("wb") as records, (log / FEEDBACK_FOLDER / name).open("wb") as feedback:
            for place, one in enumerate(rows[start : start + _RECORDS_A_FILE], start):
                model = real[one["first_hit"] % len(real)]
                record = msgspec.structs.replace(
                    model,
                    request_id=f"{hash((place, place)) % 2**64:016x}",
                    time_unix_s=float(one["time_unix_s"]),
                    query=f"{model.query} {one['first_hit'] if place % 2 else -place}",
                    session_id=str(one["session"]),
                    generation=generations.values[generations.codes[place]],
                    timings_ms=model.timings_ms | {"total": float(one["latency_ms"])},
                )
                records.write(encode(record))
                if one["success"]:
                    call = FeedbackRecord(
                        format_version=FORMAT_VERSION,
                        request_id=record.request_id,
                        time_unix_s=record.time_unix_s + 5,
                        events=[EventRecord(record.candidates[round(1 / one["reciprocal_rank"]) - 1].id, "click")],
                    )
                    feedback.write(msgspec.json.encode(call) + b"\n")
