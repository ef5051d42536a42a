"""Small corpora, and callers that keep a server busy."""

import threading
from concurrent.futures import ThreadPoolExecutor

from rerankd.inputs.corpus import Document
from tests.support.waiting import wait_until

ANIMALS = ["otter", "walrus", "heron", "badger", "lynx", "newt", "ibis", "vole", "stoat", "wren", "pike", "moth"]
# So that a test that hangs sends a bounded load.
_MAX_CALLS = 5000


def animals(version="v1"):
    """Ids and texts both carry the version."""
    return [Document(f"{version}-{name}", "", f"The {name} is an animal, {version}.", {}) for name in ANIMALS]


class Callers:
    """Two threads that search until the block ends. A call that failed is raised then."""

    def __init__(self, server):
        self.results, self._client, self._stop = [], server.client, threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(2)
        self._running = [self._pool.submit(self._call) for _ in range(2)]
        self.wait_for_more()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        for caller in self._running:
            caller.result()

    def wait_for(self, condition):
        wait_until(lambda: condition() or any(caller.done() for caller in self._running))

    def wait_for_more(self, count=20):
        wanted = len(self.results) + count
        self.wait_for(lambda: len(self.results) >= wanted)

    def _call(self):
        while not self._stop.wait(0.005):
            assert len(self.results) < _MAX_CALLS
            self.results.append(self._client.search("which animal", top_n=50))
