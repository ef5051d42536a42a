"""A tuning as a config for `rerankd serve`, by itself or written into the user's own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit import TOMLDocument
from tomlkit.exceptions import TOMLKitError

from rerankd.config.loading import key_of
from rerankd.config.settings import FORMAT_VERSION, Config
from rerankd.offline.tuning.tuning import Tuning
from rerankd.offline.tuning.view import headline

# What a tuning writes, and what would set its ladder or its weights aside.
_REPLACED_KEYS = frozenset({
    *("format_version", "budget_ms", "lexical_weight", "dense_weight", "prior_weight", "ladder"),
    *("cheap_calibration", "strong_calibration", "tuned_fingerprint"),
    *("mode", "retrieve_k", "cheap_k", "strong_k", "arms"),
})  # fmt: skip
_OPENING = "Written by `rerankd tune`"
_COMMENTS = {
    "lexical_weight": "The arms' weights in fusion.",
    "prior_weight": "How much a hit's first-stage rank counts against its logit.",
    "ladder": "[cheap_k, strong_k]: the target, then what to fall back on when time is short.",
    "calibration": "These make `relevance` a probability, for `min_relevance` to cut on.",
    "tuned_fingerprint": (
        "What all this was measured on. The server reports any part that differs; it does not load these models."
    ),
}
_KEPT = "Kept from the file that this replaced."


def users_part(path: Path) -> TOMLDocument:
    """An earlier config without what a tuning writes. Its other settings and its comments stay as they were typed."""
    try:
        earlier = tomlkit.parse(path.read_text("utf-8-sig"))
    except (OSError, ValueError, TOMLKitError):
        return tomlkit.document()  # no server starts on such a file
    for key in [key for key in earlier if key_of(key) not in Config.model_fields.keys() - _REPLACED_KEYS]:
        del earlier[key]
    kept, after_opening = tomlkit.document(), False
    for name, item in earlier.body:
        comment = item.as_string().strip().removeprefix("# ") if isinstance(item, tomlkit.items.Comment) else ""
        if not (comment and (after_opening or comment.startswith(_OPENING) or comment in (*_COMMENTS.values(), _KEPT))):
            kept.body.append((name, item))
        after_opening = comment.startswith(_OPENING)  # the headline follows it
    return tomlkit.parse(kept.as_string().strip())


def config_text(tuning: Tuning, has_two_arms: bool, kept: TOMLDocument | None = None) -> str:
    document = tomlkit.document()
    document.add(tomlkit.comment(f"{_OPENING}, from {tuning.query_count:,} judged queries."))
    document.add(tomlkit.comment(headline(tuning)))
    document.update(format_version=FORMAT_VERSION, budget_ms=_number(tuning.budget_ms))
    for topic, values in _topics(tuning, has_two_arms):
        document.add(tomlkit.nl()).add(tomlkit.comment(_COMMENTS[topic]))
        for key, value in values.items():
            document.add(tomlkit.key(list(key)) if isinstance(key, tuple) else key, value)
    theirs = "" if kept is None else kept.as_string()
    return document.as_string() + (f"\n# {_KEPT}\n{theirs}\n" if theirs else "")


def _topics(tuning: Tuning, has_two_arms: bool) -> Iterator[tuple[str, dict[Any, Any]]]:
    setting = tuning.setting
    if tuning.decision == "tuned":
        if has_two_arms:
            yield "lexical_weight", {f"{arm}_weight": _number(weight) for arm, weight in setting.weights.items()}
        yield "prior_weight", {"prior_weight": _number(setting.prior_weight)}
    if tuning.decision == "tuned" or tuning.is_cut_default:
        yield "ladder", {"ladder": [list(plan) for plan in setting.ladder]}
    if lines := tuning.calibrations.items():
        yield (
            "calibration",
            {f"{model}_calibration": _inline(slope=one.slope, intercept=one.intercept) for model, one in lines},
        )
    yield "tuned_fingerprint", {("tuned_fingerprint", part): value for part, value in tuning.fingerprint_parts.items()}


def _inline(**values: Any) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def _number(value: float) -> float:
    return int(value) if value == int(value) else value
