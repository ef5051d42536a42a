"""A whole sweep: what is left to do, and doing it."""

import asyncio
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from rerankd.config.settings import Config
from rerankd.offline.sweep.resuming import appending, finished_queries
from rerankd.offline.sweep.sources import CandidateSource
from rerankd.offline.sweep.sweeper import Sweeper
from rerankd.ranking.target import Mode
from rerankd.records.record import encode


def run_sweep(
    source: CandidateSource,
    queries: Mapping[str, str],
    out: Path,
    config: Config,
    mode: Mode,
    depth: int,
    strong_depth: int,
    overwrite: bool = False,
) -> int:
    """Returns how many queries it swept, which leaves out those that the file already held."""
    with closing(Sweeper(source, config, mode, depth, strong_depth)) as sweeper, appending(out) as file:
        if overwrite:
            file.truncate(0)
        done = finished_queries(out, file, queries, source, sweeper)
        left = {query_id: text for query_id, text in queries.items() if query_id not in done}
        console = Console(stderr=True)
        columns = ("Sweeping", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())

        async def sweep() -> None:
            with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
                task = bar.add_task("", total=len(queries), completed=len(queries) - len(left))
                for query_id, text in left.items():
                    file.write(encode(await sweeper.record(query_id, text)))
                    file.flush()
                    bar.advance(task)

        asyncio.run(sweep())
    return len(left)
