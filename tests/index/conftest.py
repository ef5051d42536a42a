from functools import cache

import pytest

from rerankd.index.build.build import build_index
from rerankd.index.embedded.opening import open_index
from rerankd.index.manifest import Settings
from rerankd.inputs.corpus import Document
from rerankd.models import defaults, loading


@pytest.fixture(scope="session")
def load_embedder():
    return cache(loading.load_embedder)


@pytest.fixture(scope="session")
def load_window():
    return cache(loading.load_window)


@pytest.fixture(scope="session")
def embedder(load_embedder):
    return load_embedder(defaults.EMBEDDING_MODEL)


@pytest.fixture(scope="session")
def build(load_embedder, load_window):
    """Builds from Documents or a dict of texts by id."""

    def build(path, documents, model=None, exact_max_passages=50_000, **settings):
        if isinstance(documents, dict):
            documents = [Document(doc_id, "", text, {}) for doc_id, text in documents.items()]
        load = (lambda name: model) if model else load_embedder
        return build_index(
            documents, path, Settings(**settings), load, load_window, exact_max_passages=exact_max_passages
        )

    return build


@pytest.fixture
def indexed(tmp_path, build, load_embedder):
    """Builds an index and opens it."""
    opened = []

    def indexed(documents, model=None, **settings):
        build(tmp_path / "index", documents, model, **settings)
        opened.append(open_index(tmp_path / "index", (lambda name: model) if model else load_embedder))
        return opened[-1]

    yield indexed
    for index in opened:
        index.close()
