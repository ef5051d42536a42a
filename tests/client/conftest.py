import asyncio
from types import SimpleNamespace

import pytest

from rerankd_client import AsyncClient, Client
from tests.client.scripted import scripted_service


@pytest.fixture
def service():
    with scripted_service() as service:
        yield service


@pytest.fixture(params=["blocking", "asyncio"])
def client(request, service):
    """Each client behind the same blocking calls, so that one suite covers both."""
    if request.param == "blocking":
        with Client(service.target) as client:
            yield client
        return
    client = AsyncClient(service.target)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:

        def blocking(method):
            return lambda *args, **kwargs: runner.run(method(*args, **kwargs))

        yield SimpleNamespace(
            search=blocking(client.search), rerank=blocking(client.rerank), info=blocking(client.info)
        )
        runner.run(client.close())
