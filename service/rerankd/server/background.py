"""Runs a long load without holding up the event loop, or the process's exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Loaded = TypeVar("Loaded")


async def in_background(load: Callable[[], Loaded]) -> Loaded:
    """On a daemon thread, unlike asyncio.to_thread, so that a signal during a long download ends the process."""
    future: Future[Loaded] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(load())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="load", daemon=True).start()
    return await asyncio.wrap_future(future)


def still_loading() -> bool:
    return any(thread.name == "load" for thread in threading.enumerate())
