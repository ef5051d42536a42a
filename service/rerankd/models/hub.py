"""Fetches a model from the Hugging Face Hub, with a bar on a terminal and nothing in a log."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors, snapshot_download
from huggingface_hub.utils.tqdm import tqdm

from rerankd.common.errors import ModelError

log = logging.getLogger(__name__)

_OTHER_RUNTIMES = ["onnx/*", "openvino/*"]


class _TerminalBar(tqdm):  # type: ignore[misc,unused-ignore]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # For tqdm, disable=None means "unless on a terminal".
        super().__init__(*args, **kwargs | {"disable": None, "leave": False})  # type: ignore[no-untyped-call]


def download(name: str, weight_patterns: Sequence[str]) -> Path:
    """The model's folder, with its settings, its tokenizer and the first kind of weights that it has."""
    if "HF_HUB_VERBOSITY" not in os.environ:
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it warns of every retry, and of having no token
    log.info("fetching %s", name)
    try:
        for pattern in weight_patterns:
            wanted = ["*.json", "*.txt", "*.model", "*.jinja", pattern, f"*/{pattern}"]
            folder = Path(
                snapshot_download(name, allow_patterns=wanted, ignore_patterns=_OTHER_RUNTIMES, tqdm_class=_TerminalBar)
            )
            if any(folder.glob(pattern)):
                break
    except Exception as error:
        raise ModelError(f"model {name} is not a folder, and {_cause(error)}") from error
    return folder


def _cause(error: Exception) -> str:
    if isinstance(error, errors.HFValidationError):
        return "not a Hugging Face name such as owner/model"
    if isinstance(error, errors.GatedRepoError):
        return "is gated on the Hugging Face Hub: accept its terms there, and set HF_TOKEN"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the Hugging Face Hub has no model of that name (a private one needs HF_TOKEN)"
    if constants.HF_HUB_OFFLINE:
        return "cannot be downloaded while HF_HUB_OFFLINE is set"
    reason = str(error.__cause__ or error).strip().partition("\n")[0]
    return f"could not be downloaded from the Hugging Face Hub: {reason or type(error).__name__}"
