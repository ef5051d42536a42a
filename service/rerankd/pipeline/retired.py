"""Closes an index that is no longer served, once the last request that began on it has ended."""

import asyncio
import copy
import logging
import weakref

from rerankd.index.embedded.opening import Index

log = logging.getLogger(__name__)


class Retired:
    def __init__(self) -> None:
        self._indexes: list[tuple[weakref.ref[Index], Index]] = []

    def add(self, index: Index | None) -> None:
        if index:
            # The copy holds the files, and the original lives only as long as the requests that began on it.
            self._indexes.append((weakref.ref(index.base), copy.copy(index.base)))

    async def close_unused(self) -> None:
        unused = [index for original, index in self._indexes if original() is None]
        self._indexes = [entry for entry in self._indexes if not any(entry[1] is index for index in unused)]
        if unused:
            await asyncio.to_thread(_close, unused)


def _close(indexes: list[Index]) -> None:
    """Drops them here too, since unmapping a large index would hold up the event loop."""
    while indexes:
        try:
            indexes.pop().close()
        except Exception:  # or no later one would be closed
            log.exception("a retired generation of the index could not be closed")
