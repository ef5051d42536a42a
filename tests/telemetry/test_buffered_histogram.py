import math
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import Histogram

from rerankd.telemetry.buffered_histogram import BufferedHistogram

EDGES = (0, 0.1, 0.5, 1, 2)


def samples(histogram):
    [family] = histogram.collect()
    return {(one.name, one.labels.get("le")): one.value for one in family.samples if "created" not in one.name}


@pytest.mark.parametrize("odd", [[], [math.inf], [math.nan]])
def test_it_counts_as_the_librarys_does(odd):
    draw = random.Random(0)
    amounts = [*EDGES, -1, *odd, *(draw.uniform(0, 3) for _ in range(3000))]
    ours, theirs = (kind("times", "", buckets=EDGES, registry=None) for kind in (BufferedHistogram, Histogram))
    for amount in amounts:
        ours.observe(amount)
        theirs.observe(amount)
        theirs.observe(amount)
    ours.observe_all(amounts)
    ours.flush()
    assert samples(ours) == pytest.approx(samples(theirs), nan_ok=True)


def test_a_flush_on_another_thread_loses_nothing():
    histogram = BufferedHistogram("times", "", buckets=EDGES, registry=None)
    with ThreadPoolExecutor(2) as pool:
        observers = [pool.submit(lambda: [histogram.observe(1) for _ in range(50_000)]) for _ in range(2)]
        while not all(one.done() for one in observers):
            histogram.flush()
    histogram.flush()
    assert samples(histogram)["times_count", None] == 100_000
