"""Runs a function in another process. Parsing megabytes of JSON holds the interpreter's lock from start to end."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rerankd.common.child import ChildProcess, ChildStoppedError
from rerankd.common.errors import UnavailableError

T = TypeVar("T")


class Helper:
    """It starts when it is first needed, and takes one job at a time."""

    def __init__(self, niceness: int) -> None:
        self._thread = ThreadPoolExecutor(1, "helper")
        self._child = ChildProcess(niceness)

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(self._child.call, function, *arguments))
        except ChildStoppedError as error:
            raise UnavailableError(
                "the process that reads large requests has stopped, and will be restarted"
            ) from error

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._child.close()
