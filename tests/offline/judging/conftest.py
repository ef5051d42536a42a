from contextlib import ExitStack, closing

import pytest

from tests.offline.judging.chat import ChatServer


@pytest.fixture
def chat():
    with ExitStack() as stack:
        yield lambda script: stack.enter_context(closing(ChatServer(script)))
