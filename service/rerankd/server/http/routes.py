"""The rerank routes: from an HTTP request, through the pipeline, to its reply."""

import asyncio
import json
import math
import re
import time
from collections.abc import Callable
from functools import partial
from urllib.parse import quote

from aiohttp import web
from grpc import StatusCode

from rerankd.common.errors import InputError, TooLargeError, UnauthenticatedError, UnavailableError
from rerankd.config.settings import Config
from rerankd.pipeline.request import MAX_REQUEST_ID_CHARS, GivenDocument, Request
from rerankd.pipeline.runtime import Runtime
from rerankd.server.failures import Failure, failure
from rerankd.server.http.body import Body, dump, well_formed
from rerankd.server.http.cohere import Cohere
from rerankd.server.http.dialect import Dialect, answer_of
from rerankd.server.http.tei import Tei
from rerankd.server.http.transfers import Transfers
from rerankd.server.keys import Keys
from rerankd.telemetry.call import Call, HttpExchange, new_request_id
from rerankd.telemetry.observer import Observer

DIALECTS: dict[str, Dialect] = {"/v1/rerank": Cohere("1"), "/v2/rerank": Cohere("2"), "/rerank": Tei()}

_STATUSES = {StatusCode.UNAUTHENTICATED: 401, StatusCode.RESOURCE_EXHAUSTED: 429, StatusCode.UNAVAILABLE: 503}
_REQUEST_ID = re.compile(rf"[ -~]{{1,{MAX_REQUEST_ID_CHARS}}}")


class Routes:
    def __init__(self, config: Config, keys: Keys, observer: Observer, ready: Callable[[], Runtime]) -> None:
        self._config, self._keys, self._observer, self._ready = config, keys, observer, ready
        self.transfers = Transfers(config)

    def table(self) -> list[web.RouteDef]:
        return [web.post(path, partial(self._rerank, path)) for path in DIALECTS]

    async def _rerank(self, path: str, request: web.Request) -> web.StreamResponse:
        given_id, exchange = request.headers.get("X-Request-Id", ""), HttpExchange(path)
        request_id = given_id if _REQUEST_ID.fullmatch(given_id) else new_request_id()
        call, dialect = Call("rerank", request_id, time.monotonic(), http=exchange), DIALECTS[path]
        response = web.StreamResponse(headers={"X-Request-Id": request_id})
        with self.transfers.holding(request):
            with self._observer.observing(call, request.headers):
                try:
                    data = await self._answer(dialect, request, call, response)
                except asyncio.CancelledError:
                    call.code = "CANCELLED"
                    raise
                except Exception as error:
                    failed = failure(error, request_id)
                    call.code, call.error = failed.code.name, error
                    _describe(response, failed, 413 if isinstance(error, TooLargeError) else dialect.invalid_status)
                    data = dump(dialect.error(failed.code, failed.message, request_id))
                exchange.status = response.status
            await self.transfers.send(request, response, data)
        return response

    async def _answer(self, dialect: Dialect, request: web.Request, call: Call, response: web.StreamResponse) -> bytes:
        if self._config.tls_client_ca_file and not request.get_extra_info("peercert"):
            raise UnauthenticatedError("this server needs a client certificate")
        self._keys.check(request.headers.get("Authorization", ""))
        runtime, budget_s = self._ready(), _budget_s(request)
        if runtime.load.draining:
            raise UnavailableError("the server is shutting down")
        data = await self.transfers.receive(request)
        # As in gRPC, the budget starts once the whole request is here.
        call.arrived, size_bytes, pipeline = time.monotonic(), len(data), runtime.pipeline
        job = dialect.read(Body(data, pipeline.config), pipeline)
        del data
        outcome = await pipeline.run(
            Request(
                well_formed(job.query),
                call.request_id,
                call.arrived,
                job.options(pipeline.config, budget_s),
                documents=[GivenDocument(str(number), well_formed(text)) for number, text in enumerate(job.texts)],
                ranked=False,
                size_bytes=size_bytes,
                configured_cuts=False,
                accepted=True,
            )
        )
        answer = answer_of(job, outcome, pipeline)
        reply, call.outcome = dump(dialect.write(job, answer)), outcome
        headers = {
            "X-Rerankd-Degradations": ",".join(outcome.degradations),
            "X-Rerankd-Models": ",".join(quote(name, errors="replace") for name in answer.models),
            "X-Rerankd-Warnings": json.dumps(answer.warnings) if answer.warnings else "",
        }
        response.headers.update({name: value for name, value in headers.items() if value})
        return reply


def _budget_s(request: web.Request) -> float | None:
    value = request.headers.get("X-Rerankd-Budget-Ms")
    try:
        return None if value is None else float(value) / 1000
    except ValueError:
        raise InputError("X-Rerankd-Budget-Ms must be a number of milliseconds, such as 400") from None


def _describe(response: web.StreamResponse, failed: Failure, invalid_status: int) -> None:
    invalid = failed.code is StatusCode.INVALID_ARGUMENT
    response.set_status(invalid_status if invalid else _STATUSES.get(failed.code, 500))
    if failed.code is StatusCode.UNAUTHENTICATED:
        response.headers["WWW-Authenticate"] = "Bearer"
    if failed.code is StatusCode.UNAVAILABLE:
        response.force_close()  # so that the next try can reach another replica
    if failed.retry_after_s is not None:
        response.headers["Retry-After"] = str(math.ceil(failed.retry_after_s))
        response.headers["Retry-After-Ms"] = f"{failed.retry_after_s * 1000:.0f}"
