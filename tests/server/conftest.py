from contextlib import closing
from functools import partial

import pytest

from rerankd.config.settings import Config
from rerankd.pipeline.runtime import Runtime
from tests.support.servers import LONG_BUDGET_MS, ThreadServer


@pytest.fixture(scope="module")
def web_server(cheap_model, strong_model, sample_index):
    """Like `sample_server`, with an HTTP port."""
    config = Config(port=0, http_port=0, workers=2, budget_ms=LONG_BUDGET_MS)
    open_runtime = partial(Runtime, cheap=cheap_model, strong=strong_model, index=sample_index)
    with closing(ThreadServer(config, open_runtime)) as server:
        yield server.wait()
