"""Plain HTTP calls to a test server's HTTP port."""

import json
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from typing import Any, NamedTuple

from tests.support.waiting import PATIENCE_S

ROUTES = ("/v1/rerank", "/v2/rerank", "/rerank")


class Reply(NamedTuple):
    status: int
    headers: Any
    data: bytes

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def results(self):
        """Each result's index and score, from any of the routes."""
        assert self.status == 200, self.data
        if isinstance(self.json, list):
            return [(result["index"], result["score"]) for result in self.json]
        return [(result["index"], result["relevance_score"]) for result in self.json["results"]]

    @property
    def message(self):
        return self.json.get("message") or self.json["error"]


def body_for(route, query, texts, **fields):
    return {"query": query, "texts" if route == "/rerank" else "documents": texts, **fields}


def connect(server, tls=None):
    address = server.http_address
    if tls:
        return HTTPSConnection(address, timeout=PATIENCE_S, context=tls)
    return HTTPConnection(address, timeout=PATIENCE_S)


def reply_on(connection):
    response = connection.getresponse()
    return Reply(response.status, response.headers, response.read())


def call(server, route, body=None, headers=None, tls=None):
    """A GET if there is no body. A dict is sent as JSON, and anything else as it is."""
    with closing(connect(server, tls)) as connection:
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", route, data, headers or {})
        return reply_on(connection)
