"""Connects to the back ends that the settings name. Each one's client is imported only if it is needed."""

from contextlib import closing

from rerankd.config.backends import BackendSettings
from rerankd.index.remote.backend import Backend
from rerankd.index.remote.edition import Edition


def opensearch_backend(config: BackendSettings) -> Backend:
    from rerankd.index.opensearch.backend import OpenSearchBackend

    return OpenSearchBackend(config)


def milvus_backend(config: BackendSettings) -> Backend:
    from rerankd.index.milvus.backend import MilvusBackend

    return MilvusBackend(config)


def published_edition(config: BackendSettings) -> Edition | None:
    """One alias decides what is served: OpenSearch's if it is used, or else Milvus's."""
    with closing((opensearch_backend if config.opensearch_urls else milvus_backend)(config)) as backend:
        return backend.published()
