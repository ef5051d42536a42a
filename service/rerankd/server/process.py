"""Runs a server as a process's main job."""

import asyncio
import gc
import os
import resource
import signal
import sys
from contextlib import suppress

from rerankd.config.settings import Config
from rerankd.server.background import still_loading
from rerankd.server.reloading import ConfigFile
from rerankd.server.server import Server

# How long a busy thread may keep the interpreter from the event loop. The default, 5 ms, adds up along a request.
_SWITCH_INTERVAL_S = 0.0005
_MACOS_OPEN_MAX = 10_240


def tune_interpreter() -> None:
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    # A full collection over everything that start-up imported would stall a reply for tens of milliseconds.
    gc.freeze()


def _allow_more_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    except (ValueError, OSError):  # macOS starts at 256, and reports a hard limit that it may not grant
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _MACOS_OPEN_MAX), hard))


async def serve_until_signalled(config: Config, config_file: ConfigFile | None) -> None:
    _allow_more_open_files()
    server = Server(config, config_file=config_file)
    signalled = asyncio.Event()
    starting = asyncio.create_task(server.start())

    def on_signal() -> None:
        signalled.set()
        starting.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    try:
        await asyncio.wait([starting])
        if not starting.cancelled():
            starting.result()
            tune_interpreter()
            await signalled.wait()
    finally:
        await server.stop()
    if still_loading():
        # The loading thread may be in native code, which aborts the process if the interpreter shuts down around it.
        os._exit(0)
