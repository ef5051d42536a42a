"""What a second replica adds, each on a core of its own, and what stopping one costs the callers."""

import os
import signal
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice

from rerankd.common.errors import InputError
from rerankd_client import Client, RerankdError
from rerankd_loadtest.bench.data import DL19
from rerankd_loadtest.bench.servers import Running, running_server
from rerankd_loadtest.bench.table import header, row

_CALLERS = 8


def replicas(requests: int = 43, rounds: int = 3) -> None:
    """DL19 Searches at the default depths, through the Python client, with a budget too long to bind."""
    if len(cores := sorted(os.sched_getaffinity(0))) < 2:
        raise InputError("this benchmark needs two cores")
    with _replica(cores[0]) as first, ExitStack() as stack:
        second = stack.enter_context(_replica(cores[1]))
        rates = [[requests / _run(some, requests)[0] for some in ([first], [first, second])] for _ in range(rounds)]
        header("replicas", "full-depth requests a second", "ratio")
        row(1, f"{statistics.median(one for one, _ in rates):.2f}", "")
        ratio = statistics.median(two / one for one, two in rates)
        row(2, f"{statistics.median(two for _, two in rates):.2f}", f"{ratio:.2f}×")

        header("one of two stopped mid-load by", "requests", "failed")
        for number in (signal.SIGTERM, signal.SIGKILL):
            stop = threading.Timer(requests / rates[0][1] / 3, second.process.send_signal, [number])
            stop.start()
            failed = _run([first, second], requests)[1]
            stop.join()
            row(number.name, requests, failed)
            stack.close()
            second = stack.enter_context(_replica(cores[1]))


@contextmanager
def _replica(core: int) -> Iterator[Running]:
    index, allowed = DL19.index(), os.sched_getaffinity(0)
    with ExitStack() as stack:
        os.sched_setaffinity(0, {core})  # which the server inherits
        try:
            server = stack.enter_context(running_server(index=index, budget_ms=600_000))
        finally:
            os.sched_setaffinity(0, allowed)
        yield server


def _run(servers: Sequence[Running], count: int) -> tuple[float, int]:
    """The seconds that the requests took, and how many failed or fell short of full depth."""
    with Client([server.address for server in servers]) as client, ThreadPoolExecutor(_CALLERS) as pool:

        def fails(query: str) -> bool:
            try:
                return bool(client.search(query).report.degradations)
            except RerankdError:
                return True

        start = time.monotonic()
        failed = sum(pool.map(fails, islice(cycle(DL19.queries.values()), count)))
        return time.monotonic() - start, failed
