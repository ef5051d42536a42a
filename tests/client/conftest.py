import asyncio
import contextvars
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from rerankd_client import AsyncClient, Client
from tests.client.scripted import KEY, scripted_service
from tests.support.certificates import Certificates


@pytest.fixture
def service():
    with scripted_service() as service:
        yield service


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    """Makes each client behind the same blocking calls, so that one suite covers both."""

    def blocking(*args, **kwargs):
        return stack.enter_context(Client(*args, **kwargs))

    def wrapped(*args, **kwargs):
        client = AsyncClient(*args, **kwargs)
        stack.callback(lambda: runner.run(client.close()))

        def run(method):
            # A copy, or the runner would keep the first call's context, and its span.
            return lambda *args, **kwargs: runner.run(method(*args, **kwargs), context=contextvars.copy_context())

        return SimpleNamespace(**{name: run(getattr(client, name)) for name in ("search", "rerank", "suggest", "info")})

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner, ExitStack() as stack:
        yield blocking if request.param == "blocking" else wrapped


@pytest.fixture
def client(connect, service):
    return connect(service.target)


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def strangers(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("strangers"))


@pytest.fixture
def secured(start_server, certificates):
    """A real server that asks for a client certificate and for KEY."""
    return start_server(**certificates.settings(mutual=True), api_keys=[KEY])
