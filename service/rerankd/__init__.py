"""Hybrid search and cascade reranking over gRPC. Programs call it through `rerankd_client`."""

import os

__version__ = "0.1.0"
__all__ = ["__version__"]

# The libraries read these once, when imported. Nothing phones home.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# There is one worker per core already, so a pool inside the tokenizer would only compete with them.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
