"""The routes that need a key: from an HTTP request to its reply."""

import asyncio
import json
import math
import re
import time
from functools import partial
from urllib.parse import quote

from aiohttp import web
from google.protobuf import json_format
from grpc import StatusCode

from rerankd.common.errors import InputError, UnauthenticatedError, UnavailableError
from rerankd.pipeline.request import LARGE_BYTES, MAX_REQUEST_ID_CHARS, GivenDocument, Request, check_size
from rerankd.server.allowance import Hold
from rerankd.server.failures import Failure, failure
from rerankd.server.feedback import check_feedback_size
from rerankd.server.grpc.messages import Parsed
from rerankd.server.http.answers import answer_of, limits_of, options_of
from rerankd.server.http.body import Body, dump, dump_in_pieces, well_formed
from rerankd.server.http.cohere import Cohere
from rerankd.server.http.dialect import Answer, Dialect, read_question
from rerankd.server.http.helper import Helper
from rerankd.server.http.tei import Tei
from rerankd.server.http.transfers import Transfers
from rerankd.server.shared import Shared
from rerankd.telemetry.call import Call, HttpExchange, new_request_id
from rerankd_client.v1 import search_pb2 as pb

DIALECTS: dict[str, Dialect] = {"/v1/rerank": Cohere("1"), "/v2/rerank": Cohere("2"), "/rerank": Tei()}

_STATUSES = {
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNAVAILABLE: 503,
}
_HUGE_BYTES = 4 * LARGE_BYTES
_REQUEST_ID = re.compile(rf"[ -~]{{1,{MAX_REQUEST_ID_CHARS}}}")


class Routes:
    def __init__(self, shared: Shared) -> None:
        self._shared, self.transfers = shared, Transfers(shared.allowance)
        # The largest bodies wait for one another, and for a core that nothing else wants.
        self._large, self._huge = Helper(niceness=0), Helper(niceness=10)

    def table(self) -> list[web.RouteDef]:
        reranks = [web.post(path, partial(self._rerank, path)) for path in DIALECTS]
        return [*reranks, web.post("/v1/feedback", self._feedback)]

    def close(self) -> None:
        self._large.close()
        self._huge.close()

    async def _feedback(self, request: web.Request) -> web.StreamResponse:
        response, desk = web.StreamResponse(), self._shared.desk
        with self.transfers.holding() as hold:
            try:
                caller = self._caller(request)
                data = b"".join(await self.transfers.receive(request, hold, check_feedback_size))
                failed = desk.take(caller, len(data), partial(_as_message, data, pb.FeedbackRequest()))
            except Exception as error:
                failed = desk.refuse(error)
            if failed:
                _describe(response, failed, 400)
            reply = {"code": failed.code.name, "message": failed.message} if failed else {}
            await self.transfers.send(request, response, [dump(reply)])
        return response

    def _caller(self, request: web.Request) -> str | None:
        if self._shared.config.tls_client_ca_file and not request.get_extra_info("peercert"):
            raise UnauthenticatedError("this server needs a client certificate")
        return self._shared.keys.check(request.headers.get("Authorization", ""))

    async def _rerank(self, path: str, request: web.Request) -> web.StreamResponse:
        given_id, exchange = request.headers.get("X-Request-Id", ""), HttpExchange(path)
        request_id = given_id if _REQUEST_ID.fullmatch(given_id) else new_request_id()
        call, dialect = Call("rerank", request_id, time.monotonic(), http=exchange), DIALECTS[path]
        response = web.StreamResponse(headers={"X-Request-Id": request_id})
        with self.transfers.holding() as hold:
            with self._shared.observer.observing(call, request.headers):
                try:
                    pieces = await self._answer(dialect, request, hold, call, response)
                except asyncio.CancelledError:
                    call.code = "CANCELLED"
                    raise
                except Exception as error:
                    failed = failure(error, request_id)
                    call.code, call.error = failed.code.name, error.with_traceback(None)
                    _describe(response, failed, dialect.invalid_status)
                    pieces = [dump(dialect.error(call.code, failed.message, request_id))]
                exchange.status = response.status
            await self.transfers.send(request, response, pieces)
        return response

    async def _answer(
        self, dialect: Dialect, request: web.Request, hold: Hold, call: Call, response: web.StreamResponse
    ) -> list[bytes]:
        caller, session_id = self._caller(request), well_formed(request.headers.get("X-Session-Id", ""))
        runtime, budget_s = self._shared.ready(), _budget_s(request)
        if runtime.load.draining:
            raise UnavailableError("the server is shutting down")
        pieces = await self.transfers.receive(request, hold, partial(check_size, config=self._shared.config))
        # As in gRPC, the budget starts once the whole request is here.
        call.arrived, pipeline = time.monotonic(), runtime.pipeline.serving(session_id, call.request_id)
        if large := hold.size_bytes > LARGE_BYTES:
            helper = self._huge if hold.size_bytes > _HUGE_BYTES else self._large
            job = await helper.run(read_question, dialect, pieces, limits_of(pipeline), True)
            pieces.clear()
        else:
            job = read_question(dialect, pieces, limits_of(pipeline))
        outcome = await pipeline.run(
            Request(
                job.query,
                call.request_id,
                call.arrived,
                options_of(job, pipeline.config, budget_s),
                documents=[GivenDocument(str(number), text) for number, text in enumerate(job.texts)],
                ranked=False,
                size_bytes=hold.size_bytes,
                configured_cuts=False,
                accepted=True,
                session_id=session_id,
                caller=caller,
                peer=str(request.get_extra_info("peername")),
                positional_ids=True,
            )
        )

        def write() -> tuple[Answer, list[bytes]]:
            answer = answer_of(job, outcome, pipeline)
            return answer, dump_in_pieces(dialect.write(job, answer))

        answer, reply = await asyncio.to_thread(write) if large else write()
        headers = {
            "X-Rerankd-Degradations": ",".join(outcome.degradations),
            "X-Rerankd-Models": ",".join(quote(name, errors="replace") for name in answer.models),
            "X-Rerankd-Variant": outcome.variant or "",
            "X-Rerankd-Warnings": json.dumps(answer.warnings) if answer.warnings else "",
        }
        response.headers.update({name: value for name, value in headers.items() if value})
        call.outcome = outcome
        return reply


def _as_message(data: bytes, message: Parsed) -> Parsed:
    """By protobuf's JSON mapping, in which an unknown field is an error."""
    try:
        return json_format.ParseDict(Body(data, 0).fields, message)
    except json_format.ParseError as error:
        raise InputError(" ".join(str(error).split())[:500]) from None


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
