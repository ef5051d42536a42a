"""A runtime on an event loop of its own, so that it works beside any other loop, such as a notebook's."""

import asyncio
import atexit
import os
import threading
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import Message
from grpc import StatusCode

from rerankd.common import errors
from rerankd.config.loading import load_config
from rerankd.config.settings import Config
from rerankd.pipeline.access import OPEN
from rerankd.pipeline.request import check_size
from rerankd.pipeline.runtime import Runtime
from rerankd.server import calls
from rerankd.server.collections import Collections
from rerankd.server.failures import code_of, failure
from rerankd.server.keys import Keys
from rerankd.server.reloading import ConfigFile
from rerankd.server.shared import Shared
from rerankd.telemetry.call import Call, Method, new_request_id
from rerankd_client import RerankdError, SuggestOptions
from rerankd_client._tracing import trace_headers

T = TypeVar("T")
_FOR_PORTS = ("api_keys", "api_keys_file", "http_port")
_OBSERVED: dict[str, Method] = {"Search": "search", "Rerank": "rerank", "Suggest": "suggest"}


@contextmanager
def as_client_errors() -> Iterator[None]:
    """For setting up, where a model or an index that cannot be used is the caller's to mend."""
    try:
        yield
    except errors.RerankdError as error:
        code = code_of(error)
        raise RerankdError(
            StatusCode.FAILED_PRECONDITION if code is StatusCode.INTERNAL else code, str(error)
        ) from None


def config_of(file: Path | None, settings: dict[str, Any]) -> Config:
    if unknown := settings.keys() - Config.model_fields.keys():
        raise TypeError(f"{min(unknown)!r} is not a setting")
    return load_config(file, **settings)


class Core:
    def __init__(self, file: Path | None, settings: dict[str, Any]) -> None:
        with as_client_errors():
            config = config_of(file, settings).without(*_FOR_PORTS)
            self._runtime = Runtime.open(config)
            self._closed = False
            self._shared = Shared(config, Keys(config))
        self._pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="rerankd", daemon=True)
        self._thread.start()
        config_file = ConfigFile(file, settings, _FOR_PORTS) if file else None
        self._submit(self._start(Collections(self._runtime, config_file))).result()
        atexit.register(self._at_exit)

    def call(self, name: str, request: Message, options: SuggestOptions) -> Future[Any]:
        if os.getpid() != self._pid:
            raise RerankdError(
                StatusCode.FAILED_PRECONDITION,
                "this engine was made before the process forked, and its threads did not come along; "
                "make one in each worker after the fork, as gunicorn does without --preload",
            )
        if self._closed:
            raise RerankdError(StatusCode.UNAVAILABLE, "the engine is closed")
        headers = dict(trace_headers(options.get("traceparent")))
        return self._submit(self._answer(name, request.SerializeToString(), options.get("timeout_s"), headers))

    def close(self) -> None:
        if not self._closed and os.getpid() == self._pid:
            self._closed = True
            atexit.unregister(self._at_exit)
            self._submit(self._stop()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _at_exit(self) -> None:
        """Keeps the last records and spans of an engine that was not closed. It waits for no call in flight."""
        if os.getpid() == self._pid:
            self._submit(self._end_telemetry()).result()

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _start(self, collections: Collections) -> None:
        await self._runtime.start()
        await collections.open_collections()
        self._reloading = asyncio.create_task(collections.run())
        self._shared.runtime = self._runtime

    async def _stop(self) -> None:
        self._reloading.cancel()
        await self._runtime.drain()
        self._runtime.close()
        await asyncio.sleep(0.01)  # for the last replies, and their records
        await self._end_telemetry()
        for pipeline in self._runtime.pipelines.values():
            if pipeline.index:
                pipeline.index.close()

    async def _end_telemetry(self) -> None:
        self._shared.observer.flush()
        self._shared.observer.close()

    async def _answer(self, name: str, data: bytes, timeout_s: float | None, headers: dict[str, str]) -> Any:
        shared = self._shared
        call = Call(_OBSERVED.get(name, "rerank"), new_request_id(), time.monotonic())
        try:
            if name == "GetInfo":
                return calls.info(self._runtime, data, OPEN)
            if name == "Feedback":
                return await shared.desk.receive(data, OPEN)
            if name in ("Upsert", "Delete"):
                return await calls.write(shared, "upsert" if name == "Upsert" else "delete", data, OPEN)
            with shared.observer.observing(call, headers):
                if name == "Suggest":
                    return await calls.suggest(self._runtime, call, data, OPEN, timeout_s)
                check_size(len(data), shared.config)
                return await calls.rank_message(self._runtime, call, data, OPEN, timeout_s=timeout_s)
        except Exception as error:
            failed = failure(error, call.request_id)
        call.code = failed.code.name
        raise RerankdError(failed.code, failed.message, failed.retry_after_s)
