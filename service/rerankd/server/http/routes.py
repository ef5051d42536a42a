"""The routes that need a key: from an HTTP request to its reply."""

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

from rerankd.common.errors import InputError, UnauthenticatedError, UnavailableError
from rerankd.config.settings import Config
from rerankd.pipeline.request import MAX_REQUEST_ID_CHARS, GivenDocument, Request, check_size
from rerankd.pipeline.runtime import Runtime
from rerankd.server.failures import Failure, failure
from rerankd.server.feedback import FeedbackDesk, check_feedback_size
from rerankd.server.http.body import Body, dump, well_formed
from rerankd.server.http.cohere import Cohere
from rerankd.server.http.dialect import Dialect, answer_of
from rerankd.server.http.tei import Tei
from rerankd.server.http.transfers import Transfers
from rerankd.server.keys import Keys
from rerankd.telemetry.call import Call, HttpExchange, new_request_id
from rerankd.telemetry.observer import Observer
from rerankd_client.v1 import search_pb2 as pb

DIALECTS: dict[str, Dialect] = {"/v1/rerank": Cohere("1"), "/v2/rerank": Cohere("2"), "/rerank": Tei()}

_STATUSES = {
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNAVAILABLE: 503,
}
_REQUEST_ID = re.compile(rf"[ -~]{{1,{MAX_REQUEST_ID_CHARS}}}")


class Routes:
    def __init__(
        self, config: Config, keys: Keys, observer: Observer, desk: FeedbackDesk, ready: Callable[[], Runtime]
    ) -> None:
        self._desk = desk
        self._config, self._keys, self._observer, self._ready = config, keys, observer, ready
        self.transfers = Transfers(config)

    def table(self) -> list[web.RouteDef]:
        reranks = [web.post(path, partial(self._rerank, path)) for path in DIALECTS]
        return [*reranks, web.post("/v1/feedback", self._feedback)]

    async def _feedback(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse()
        with self.transfers.holding(request):
            try:
                caller, data = self._caller(request), await self.transfers.receive(request, check_feedback_size)
                failed = self._desk.take(
                    caller, len(data), lambda: Body(data, self._config).as_message(pb.FeedbackRequest())
                )
            except Exception as error:
                failed = self._desk.refuse(error)
            if failed:
                _describe(response, failed, 400)
            reply = {"code": failed.code.name, "message": failed.message} if failed else {}
            await self.transfers.send(request, response, dump(reply))
        return response

    def _caller(self, request: web.Request) -> str | None:
        if self._config.tls_client_ca_file and not request.get_extra_info("peercert"):
            raise UnauthenticatedError("this server needs a client certificate")
        return self._keys.check(request.headers.get("Authorization", ""))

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
                    _describe(response, failed, dialect.invalid_status)
                    data = dump(dialect.error(failed.code, failed.message, request_id))
                exchange.status = response.status
            await self.transfers.send(request, response, data)
        return response

    async def _answer(self, dialect: Dialect, request: web.Request, call: Call, response: web.StreamResponse) -> bytes:
        caller, session_id = self._caller(request), well_formed(request.headers.get("X-Session-Id", ""))
        runtime, budget_s = self._ready(), _budget_s(request)
        if runtime.load.draining:
            raise UnavailableError("the server is shutting down")
        data = await self.transfers.receive(request, partial(check_size, config=self._config))
        # As in gRPC, the budget starts once the whole request is here.
        call.arrived, size_bytes = time.monotonic(), len(data)
        pipeline = runtime.pipeline.serving(session_id, call.request_id)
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
                session_id=session_id,
                caller=caller,
                positional_ids=True,
            )
        )
        answer = answer_of(job, outcome, pipeline)
        reply, call.outcome = dump(dialect.write(job, answer)), outcome
        headers = {
            "X-Rerankd-Degradations": ",".join(outcome.degradations),
            "X-Rerankd-Models": ",".join(quote(name, errors="replace") for name in answer.models),
            "X-Rerankd-Variant": outcome.variant or "",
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
    statuses = _STATUSES | {StatusCode.INVALID_ARGUMENT: 413 if failed.too_large else invalid_status}
    response.set_status(statuses.get(failed.code, 500))
    if failed.code is StatusCode.UNAUTHENTICATED:
        response.headers["WWW-Authenticate"] = "Bearer"
    if failed.code is StatusCode.UNAVAILABLE:
        response.force_close()  # so that the next try can reach another replica
    if failed.retry_after_s is not None:
        response.headers["Retry-After"] = str(math.ceil(failed.retry_after_s))
        response.headers["Retry-After-Ms"] = f"{failed.retry_after_s * 1000:.0f}"
