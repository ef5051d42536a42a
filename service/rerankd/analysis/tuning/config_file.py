"""A tuning as a config for `rerankd serve`."""

import json
from collections.abc import Iterator

from rerankd.analysis.tuning.tuning import Tuning
from rerankd.analysis.tuning.view import headline
from rerankd.config import FORMAT_VERSION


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


def _quoted(text: str) -> str:
    """TOML's strings are JSON's, but for surrogate pairs and DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
