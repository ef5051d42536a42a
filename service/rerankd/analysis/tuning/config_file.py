"""A tuning as a config for `rerankd serve`."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rerankd.analysis.tuning.tuning import Tuning
from rerankd.analysis.tuning.view import headline
from rerankd.config import FORMAT_VERSION, Config, key_of

# What a tuning writes, and what would set its ladder or its weights aside.
_REPLACED_KEYS = frozenset({
    *("format_version", "budget_ms", "lexical_weight", "dense_weight", "prior_weight", "ladder"),
    *("cheap_calibration", "strong_calibration", "tuned_fingerprint"),
    *("mode", "retrieve_k", "cheap_k", "strong_k", "arms"),
})  # fmt: skip


def other_settings(path: Path) -> dict[str, Any]:
    """Those of an earlier config that a tuning has no part in, such as its index and its keys."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError):
        return {}  # no server starts on such a file
    return {
        key_of(key): value for key, value in table.items() if key_of(key) in {*Config.model_fields} - _REPLACED_KEYS
    }


def kept_lines(settings: dict[str, Any]) -> Iterator[str]:
    if settings:
        yield "\n# Kept from the file that this replaced."
        yield from (f"{key} = {_quoted(value)}" for key, value in settings.items())


def config_lines(tuning: Tuning, has_two_arms: bool) -> Iterator[str]:
    setting = tuning.setting
    yield f"# Written by `rerankd tune`, from {tuning.query_count:,} judged queries."
    yield f"# {headline(tuning)}"
    yield f"format_version = {FORMAT_VERSION}"
    yield f"budget_ms = {tuning.budget_ms:.10g}"
    if tuning.decision == "tuned":
        if has_two_arms:
            yield "\n# The arms' weights in fusion."
            yield from (f"{arm}_weight = {weight:g}" for arm, weight in setting.weights.items())
        yield "\n# How much a hit's first-stage rank counts against its logit."
        yield f"prior_weight = {setting.prior_weight:g}"
    if tuning.decision == "tuned" or tuning.is_cut_default:
        yield "\n# [cheap_k, strong_k]: the target, then what to fall back on when time is short."
        yield f"ladder = {json.dumps(setting.ladder)}"
    if tuning.calibrations:
        yield "\n# These make `relevance` a probability, for `min_relevance` to cut on."
        for model, line in tuning.calibrations.items():
            yield f"{model}_calibration = {{ slope = {line.slope}, intercept = {line.intercept} }}"
    yield "\n# What all this was measured on. The server reports any part that differs; it does not load these models."
    for part, value in tuning.fingerprint_parts.items():
        yield f"tuned_fingerprint.{part if part.isidentifier() else _quoted(part)} = {_quoted(value)}"


def _quoted(value: object) -> str:
    """TOML's strings, numbers and lists are JSON's, but for surrogate pairs and DEL."""
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")
