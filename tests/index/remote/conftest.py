"""One OpenSearch node and one Milvus Lite for all the tests, each of which has an alias of its own."""

import json
import os
import uuid
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from pathlib import Path

import pytest

from rerankd.config.settings import Config
from rerankd.index.build.build import build_index
from rerankd.index.generations import generation_folder
from rerankd.index.manifest import Settings
from rerankd.index.opening import open_first_stage
from rerankd.index.publishing import publish
from rerankd.models import loading
from rerankd.pipeline.runtime import Runtime, opening
from rerankd_loadtest.bench.backend_servers import MilvusLite, OpenSearchNode
from tests.support.servers import LONG_BUDGET_MS, ThreadServer

RUN = f"test_{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def opensearch_node():
    """None if TEST_OPENSEARCH_URL names a server. Otherwise it is still starting."""
    if os.environ.get("TEST_OPENSEARCH_URL"):
        yield None
    elif prefix := os.environ.get("OPENSEARCH_PREFIX"):
        with closing(OpenSearchNode(Path(prefix))) as node:
            yield node
    else:
        pytest.skip("needs OpenSearch and Milvus; run `make test-engines`")


@pytest.fixture(scope="session")
def milvus(opensearch_node):
    with closing(MilvusLite()) as server:
        server.wait()
        yield server


@pytest.fixture(scope="session")
def opensearch_url(opensearch_node, milvus):
    if opensearch_node:
        opensearch_node.wait()
    return opensearch_node.url if opensearch_node else os.environ["TEST_OPENSEARCH_URL"]


@pytest.fixture(scope="session")
def opensearch(opensearch_url):
    """A client, for the tests' own calls."""
    from opensearchpy import OpenSearch

    with closing(OpenSearch(opensearch_url, timeout=120)) as client:
        yield client
        for name in client.indices.get(index=f"{RUN}_*"):
            client.indices.delete(index=name)


@pytest.fixture(scope="session")
def new_alias(opensearch):
    return lambda: f"{RUN}_{uuid.uuid4().hex[:8]}"


@pytest.fixture
def both(opensearch_url, milvus, new_alias):
    """The settings for both back ends."""
    return {"opensearch_urls": [opensearch_url], "milvus_url": milvus.url, "index_alias": new_alias()}


@pytest.fixture
def lexical(opensearch_url, new_alias):
    """The settings for OpenSearch alone."""
    return {"opensearch_urls": [opensearch_url], "index_alias": new_alias()}


@pytest.fixture(scope="session")
def load_embedder():
    return cache(partial(loading.load_embedder, device="cpu"))


@pytest.fixture(scope="session")
def build(load_embedder, tmp_path_factory):
    """Builds a folder, loads any back ends in the settings from it, and returns the generation's folder."""
    load_window = cache(loading.load_window)

    def build(documents, settings, **options):
        config = Config(**settings)
        path = config.index or tmp_path_factory.mktemp("index")
        options = Settings(**{"dense": bool(config.milvus_url or config.index), "chunking": False, **options})
        folder = generation_folder(path, build_index(documents, path, options, load_embedder, load_window).generation)
        if config.opensearch_urls or config.milvus_url:
            publish(config, folder)
        return folder

    return build


@pytest.fixture
def opened(load_embedder):
    with ExitStack() as stack:
        yield lambda settings: stack.enter_context(closing(open_first_stage(Config(**settings), load_embedder)))


@pytest.fixture
def serve(cheap_model, strong_model, opened):
    """A server that does not retry or rerank, so that each reply shows what the first stage did."""

    def serve(settings):
        config = Config(**{"port": 0, "workers": 1, "mode": "first-stage", "budget_ms": LONG_BUDGET_MS, **settings})
        index = opened(settings)
        server = ThreadServer(config, lambda config: Runtime(config, cheap_model, strong_model, index))
        return stack.enter_context(closing(server)).wait()

    with ExitStack() as stack:
        yield serve


@pytest.fixture(scope="session")
def writable_servers(cheap_model, strong_model, load_embedder):
    """A context that gives a function that starts a server, and stops them all at its end.

    A server stays on its generation unless it is given a reload_interval_s, so no test depends on when a poll falls.
    """

    def start(stack, settings):
        settings = {"reload_interval_s": 0, **settings}
        config = Config(port=0, mode="first-stage", budget_ms=LONG_BUDGET_MS, writable=True, **settings)
        with opening(config, load_embedder) as opened:
            stack.callback(opened[0].close)
        server = ThreadServer(config, lambda config: Runtime(config, cheap_model, strong_model, *opened))
        return stack.enter_context(closing(server)).wait()

    @contextmanager
    def servers():
        with ExitStack() as stack:
            yield partial(start, stack)

    return servers


@pytest.fixture
def writable(writable_servers):
    with writable_servers() as start:
        yield start


@pytest.fixture
def config_file(tmp_path):
    def write(settings):
        path = tmp_path / "rerankd.toml"
        path.write_text("".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in settings.items()))
        return path

    return write
