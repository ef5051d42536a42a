"""Hybrid search and cascade reranking. Programs call a server through `rerankd_client`, or make an `Engine`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rerankd.common.platforms import check_platform
from rerankd.common.version import VERSION

if TYPE_CHECKING:
    from rerankd.engine.engines import AsyncEngine, Engine

__version__ = VERSION
__all__ = ["AsyncEngine", "Engine", "__version__"]

# The libraries read these once, when imported. Nothing phones home.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# There is one worker per core already, so a pool inside the tokenizer would only compete with them.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


def __getattr__(name: str) -> Any:
    """The engine takes a second to import, which commands that do not need it should not pay."""
    if name not in ("AsyncEngine", "Engine"):
        raise AttributeError(f"module 'rerankd' has no attribute {name!r}")
    check_platform()
    return getattr(import_module("rerankd.engine.engines"), name)
