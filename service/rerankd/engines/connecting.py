"""Connects to the engines that the settings name. Each one's client is imported only if it is needed."""

from contextlib import closing

from rerankd.config import Config
from rerankd.engines.edition import Edition
from rerankd.engines.protocols import Engine


def opensearch_engine(config: Config) -> Engine:
    from rerankd.engines.opensearch.engine import OpenSearchEngine

    return OpenSearchEngine(config)


def milvus_engine(config: Config) -> Engine:
    from rerankd.engines.milvus.engine import MilvusEngine

    return MilvusEngine(config)


def published_edition(config: Config) -> Edition | None:
    """One alias decides what is served: OpenSearch's if it is used, or else Milvus's."""
    with closing((opensearch_engine if config.opensearch_urls else milvus_engine)(config)) as engine:
        return engine.published()
