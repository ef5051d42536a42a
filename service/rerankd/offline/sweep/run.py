"""A whole sweep: what is left to do, and doing it."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path

from rerankd.common.errors import ExhaustedError, LateError, RerankdError, UnavailableError
from rerankd.offline.reports.progress import progress
from rerankd.offline.sweep.resuming import appending, finished_queries
from rerankd.offline.sweep.sweeper import Sweeper
from rerankd.records.record import encode

# By then it is the back end that is down, and not a query that failed.
_MOST_FAILURES_IN_A_ROW = 10


def run_sweep(sweeper: Sweeper, queries: Mapping[str, str], out: Path, overwrite: bool = False) -> int:
    """Returns how many queries it swept, which leaves out those that the file already held."""
    with appending(out) as file:
        if overwrite:
            file.truncate(0)
        done = finished_queries(out, file, queries, sweeper)
        left = {query_id: text for query_id, text in queries.items() if query_id not in done}

        async def sweep(texts: Mapping[str, str], advance: Callable[[int], None]) -> dict[str, RerankdError]:
            failures: dict[str, RerankdError] = {}
            in_a_row = 0
            for query_id, text in texts.items():
                try:
                    record = await sweeper.record(query_id, text)
                except (ExhaustedError, LateError, UnavailableError) as error:
                    failures[query_id] = error
                    in_a_row += 1
                    if in_a_row == _MOST_FAILURES_IN_A_ROW:
                        raise
                else:
                    in_a_row = 0
                    file.write(encode(record))
                    file.flush()
                    advance(1)
            return failures

        async def sweep_and_retry() -> dict[str, RerankdError]:
            with progress("Sweeping", len(queries), len(queries) - len(left)) as advance:
                failures = await sweep(left, advance)
                return await sweep({query_id: left[query_id] for query_id in failures}, advance)

        # Leaving a query out in silence would bias whatever is measured on the rest.
        if failures := asyncio.run(sweep_and_retry()):
            raise UnavailableError(
                f"{next(iter(failures.values()))}; {len(failures):,} of the {len(queries):,} queries failed twice, and"
                f" the others are saved in {out}"
            )
    return len(left)
