"""Asks every gRPC call but a health check for its key, before its message is read."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, get_args

import grpc
from grpc_health.v1 import health

from rerankd.common.errors import UnauthenticatedError
from rerankd.server.grpc.rpc import SERVICE_NAME, Context, headers_of
from rerankd.server.keys import Keys
from rerankd.telemetry.call import Call, Method, new_request_id
from rerankd.telemetry.observer import Observer

_OBSERVED: dict[str, Method] = {f"/{SERVICE_NAME}/{method.title()}": method for method in get_args(Method)}


class Guard(grpc.aio.ServerInterceptor):
    def __init__(self, keys: Keys, observer: Observer) -> None:
        self._keys = keys
        self._observer = observer

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], details: Any) -> Any:
        if not details.method.startswith(f"/{health.SERVICE_NAME}/"):
            try:
                self._keys.check(headers_of(details.invocation_metadata).get("authorization", ""))
            except UnauthenticatedError as error:
                # This kind of handler fits a call of any shape, and starts without waiting for a message.
                refuse: Any = partial(self._refuse, details.method, str(error))
                return grpc.stream_stream_rpc_method_handler(refuse)
        return await continuation(details)

    async def _refuse(self, path: str, message: str, _: object, context: Context) -> None:
        code = grpc.StatusCode.UNAUTHENTICATED
        if method := _OBSERVED.get(path):
            call = Call(method, new_request_id(), time.monotonic())
            with self._observer.observing(call, {}):
                call.code = code.name
        elif path == f"/{SERVICE_NAME}/Feedback" and self._observer.metrics:
            self._observer.metrics.observe_feedback(code.name)
        await context.abort(code, message)
