"""The time and memory that `rerankd learn --records` takes as a log grows and its queries stay the same."""

import random
import tempfile
from itertools import count, cycle, islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rerankd.records.feedback import FEEDBACK_FOLDER, FORMAT_VERSION, EventRecord, FeedbackRecord
from rerankd.records.reading import read_records
from rerankd.records.record import PlanRecord, Record, encode
from rerankd_loadtest.bench.clicks import clicked, traffic
from rerankd_loadtest.bench.data import SCIFACT_TRAIN
from rerankd_loadtest.bench.servers import run_command
from rerankd_loadtest.bench.table import header, row

_RECORDS_A_FILE = 10_000


def large_log(records: int = 1_000_000, queries: int = 200) -> None:
    """Repeats some real requests, with new simulated clicks. The last row learns again with nothing new to read."""
    names = [*SCIFACT_TRAIN.queries][:queries]
    real = [page_only(one) for one in read_records(traffic(SCIFACT_TRAIN, names, "large"))]
    header("records", "different queries", "seconds", "peak MB", "against the smallest", "ledger MB")
    with tempfile.TemporaryDirectory() as scratch:
        log, files, first_mb = Path(scratch, "log"), count(), 0.0
        (log / FEEDBACK_FOLDER).mkdir(parents=True)
        written = 0
        for size, folder in ((records // 10, "small"), (records, "large"), (records, "large")):
            while written < size:
                _write(log, next(files), real, min(_RECORDS_A_FILE, size - written))
                written = min(written + _RECORDS_A_FILE, size)
            out = Path(scratch, folder)
            done = run_command("learn", records=log, budget_ms=100, out=out)
            peak_mb = done.peak_bytes / 1e6
            first_mb = first_mb or peak_mb
            ledger_mb = (out / "ledger.db").stat().st_size / 1e6
            figures = (f"{done.time_s:.0f}", f"{peak_mb:.0f}", f"{peak_mb / first_mb:.2f}×", f"{ledger_mb:.0f}")
            row(f"{size:,}", len(real), *figures)


def page_only(record: Record) -> Record:
    """Without the candidates that were not shown, which would make a million records 20 GB."""
    hits = [record.candidates[rank - 1] for rank in record.hits]
    return replace(record, candidates=hits, hits=[*range(1, len(hits) + 1)], tiers=PlanRecord(0, 0))


def _write(log: Path, number: int, real: list[Record], size: int) -> None:
    rng, name = random.Random(number), f"{number:06}.jsonl"
    grades = {text: SCIFACT_TRAIN.qrels[query_id] for query_id, text in SCIFACT_TRAIN.queries.items()}
    with (log / name).open("wb") as requests, (log / FEEDBACK_FOLDER / name).open("wb") as feedback:
        for place, one in enumerate(islice(cycle(real), size), number * _RECORDS_A_FILE):
            request_id, time_unix_s = f"{rng.getrandbits(64):016x}", real[0].time_unix_s + place / 100
            requests.write(
                encode(replace(one, request_id=request_id, time_unix_s=time_unix_s, session_id=f"{place // 3}"))
            )
            if ids := clicked(rng, [hit.id for hit in one.candidates], grades[one.query or ""]):
                events = [EventRecord(doc_id, "click") for doc_id in ids]
                call = FeedbackRecord(
                    format_version=FORMAT_VERSION, request_id=request_id, time_unix_s=time_unix_s, events=events
                )
                feedback.write(msgspec.json.encode(call) + b"\n")
