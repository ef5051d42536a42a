"""The time and memory that `rerankd learn --events` takes as a history grows, and its rare queries with it."""

import csv
import random
import tempfile
from pathlib import Path

from rerankd_loadtest.bench.data import BEST_BUY
from rerankd_loadtest.bench.servers import run_command
from rerankd_loadtest.bench.table import header, row

_SPAN_S = 180 * 86_400
_START_UNIX_S = 1_700_000_000
# As in the real log, where about an eighth of the clicks bring a new text.
_NEW_TEXT_SHARE = 0.125


def large_history(events: int = 1_000_000) -> None:
    """Draws Best Buy's clicks again and again, and makes some into new queries. The models read 30 queries."""
    header("events", "different queries", "seconds", "peak MB", "ledger MB")
    for size in (events // 10, events):
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "clicks.csv")
            out = Path(scratch, "learned")
            query_count = _write(file, size)
            done = run_command("learn", index=BEST_BUY.index(), events=file, budget_ms=400, sample=30, out=out)
            ledger_mb = (out / "ledger.db").stat().st_size / 1e6
            row(
                f"{size:,}",
                f"{query_count:,}",
                f"{done.time_s:.0f}",
                f"{done.peak_bytes / 1e6:.0f}",
                f"{ledger_mb:.0f}",
            )


def _write(path: Path, size: int) -> int:
    """Returns how many different queries it has."""
    with (BEST_BUY.folder / "clicks.csv").open(newline="") as file:
        real = list(csv.DictReader(file))
    words = sorted({word for one in real for word in one["query"].split()})
    rng = random.Random(0)
    queries = set()
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time", "session", "query", "sku"])
        for number in range(size):
            one = real[number * len(real) // size]
            query = f"{one['query']} {rng.choice(words)}" if rng.random() < _NEW_TEXT_SHARE else one["query"]
            queries.add(query)
            writer.writerow([_START_UNIX_S + number * _SPAN_S // size, number, query, one["sku"]])
    return len(queries)
