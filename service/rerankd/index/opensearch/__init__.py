"""The lexical arm and the passage store on OpenSearch."""

from importlib.util import find_spec

from rerankd.common.errors import NotConfiguredError

if not find_spec("opensearchpy"):
    raise NotConfiguredError("opensearch_urls is set, and its client is missing; install rerankd's opensearch extra")
