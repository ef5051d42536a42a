"""A whole sweep: what is left to do, and doing it."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from rerankd.offline.reports.progress import progress
from rerankd.offline.sweep.resuming import appending, finished_queries
from rerankd.offline.sweep.sweeper import Sweeper
from rerankd.records.record import encode


def run_sweep(sweeper: Sweeper, queries: Mapping[str, str], out: Path, overwrite: bool = False) -> int:
    """Returns how many queries it swept, which leaves out those that the file already held."""
    with appending(out) as file:
        if overwrite:
            file.truncate(0)
        done = finished_queries(out, file, queries, sweeper)
        left = {query_id: text for query_id, text in queries.items() if query_id not in done}

        async def sweep() -> None:
            with progress("Sweeping", len(queries), len(queries) - len(left)) as advance:
                for query_id, text in left.items():
                    file.write(encode(await sweeper.record(query_id, text)))
                    file.flush()
                    advance(1)

        asyncio.run(sweep())
    return len(left)
