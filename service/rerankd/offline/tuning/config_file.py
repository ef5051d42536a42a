"""A tuning as a config for `rerankd serve`, by itself or written into the user's own."""

from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit import TOMLDocument
from tomlkit.exceptions import TOMLKitError

from rerankd.config import ranking
from rerankd.config.loading import key_of
from rerankd.config.ranking import RankingSettings
from rerankd.config.settings import FORMAT_VERSION, Config
from rerankd.offline.tuning.inputs import Swept
from rerankd.offline.tuning.tuning import Tuning
from rerankd.offline.tuning.view import headline
from rerankd.ranking.fusion import INDEX_ARMS, Fusion
from rerankd.ranking.ranker import Ranker, Stage
from rerankd.ranking.target import RETRIEVE_K

WEIGHT_KEYS = dict(zip(Stage, ("first_stage_weights", "cheap_weights", "strong_weights"), strict=True))
# Feedback says nothing about depths, so a learning from it replaces only the first of these.
ORDER_KEYS, TUNED_KEYS = (keys | {"format_version", "budget_ms"} for keys in (ranking.ORDER_KEYS, ranking.TUNED_KEYS))
_OPENING = "Written by `rerankd "
# Release 0.1.0 put its headline on a line of its own, after the opening.
_RELEASED_HEADLINES = ("Too few to tell plans apart", "Cross-validation favours", "Held-out nDCG@10 is")
_COMMENTS = {
    "swept": "As in the sweep.",
    "lexical_weight": "The arms' weights in fusion.",
    "prior_weight": "How much a hit's first-stage rank counts against its logit.",
    "weights": "What each signal counts for in a hit's key, by the last model that read the hit.",
    "memory": "Past queries and their useful documents. Copy this folder with the file.",
    "ladder": "[cheap_k, strong_k]: the target, then what to fall back on when time is short.",
    "calibration": "These make `relevance` a probability, for `min_relevance` to cut on.",
    "tuned_fingerprint": (
        "What all this was measured on. The server reports any part that differs; it does not load these models."
    ),
}
_KEPT = "Kept from the file that this replaced."

Topics = Iterator[tuple[str, dict[Any, Any]]]


def users_part(path: Path, replaced: Set[str] = TUNED_KEYS) -> TOMLDocument:
    """An earlier config without what a tuning writes. Its other settings and its comments stay as they were typed."""
    try:
        earlier = tomlkit.parse(path.read_text("utf-8-sig") if path.is_file() else "")
    except (OSError, ValueError, TOMLKitError):
        return tomlkit.document()  # no server starts on such a file
    kept, keys = tomlkit.document(), Config.model_fields.keys() - replaced
    for name, item in earlier.body:
        comment = item.as_string().strip().removeprefix("# ") if isinstance(item, tomlkit.items.Comment) else ""
        if name is not None and key_of(name.key) not in keys:
            if remark := item.trivia.comment.lstrip("# "):
                kept.body.append((None, tomlkit.comment(f"{name.key}: {remark}")))
        elif not (comment.startswith((_OPENING, *_RELEASED_HEADLINES)) or comment in (*_COMMENTS.values(), _KEPT)):
            kept.body.append((name, item))
    return tomlkit.parse(kept.as_string().strip())


def config_text(topics: Topics, command: str, summary: str, kept: TOMLDocument) -> str:
    """`topics` has the keys to write, in groups that `_COMMENTS` names."""
    document = tomlkit.document()
    document.add(tomlkit.comment(f"{_OPENING}{command}`. {summary}"))
    document.update(format_version=FORMAT_VERSION)
    for topic, values in topics:
        if values and topic:
            document.add(tomlkit.nl()).add(tomlkit.comment(_COMMENTS[topic]))
        for key, value in values.items():
            document.add(tomlkit.key(list(key)) if isinstance(key, tuple) else key, _item(value))
    theirs = kept.as_string()
    return document.as_string() + (f"\n# {_KEPT}\n{theirs}\n" if theirs else "")


def tuned_text(tuning: Tuning, swept: Swept, kept: TOMLDocument, folder: Path) -> str:
    """For a file in `folder`."""
    return config_text(tuned_topics(tuning, swept, kept, folder), "tune", headline(tuning), kept)


def order_topics(ranker: Ranker, memory: Path | None, parts: Mapping[str, str], folder: Path) -> Topics:
    """`parts` is the fingerprint's, and says which models there are weights for."""
    stages = [stage for stage in Stage if stage is Stage.FIRST_STAGE or f"{stage}_model" in parts]
    yield "weights", {WEIGHT_KEYS[stage]: ranker.tiers[stage].used() for stage in stages}
    if memory:
        memory, folder = memory.resolve(), folder.resolve()
        yield "memory", {"memory": str(memory.relative_to(folder) if memory.is_relative_to(folder) else memory)}


def fingerprint_topics(parts: Mapping[str, str]) -> Topics:
    yield "tuned_fingerprint", {("tuned_fingerprint", part): value for part, value in parts.items()}


def tuned_topics(tuning: Tuning, swept: Swept, kept: TOMLDocument, folder: Path) -> Topics:
    setting, ranker, usual = tuning.setting, tuning.setting.ranker, RankingSettings()
    yield "", {"budget_ms": tuning.budget_ms}
    # The signals reorder every candidate, so they need as many as they were measured on.
    deeper = ranker.prior_weight is None and swept.sweep.depth > RETRIEVE_K
    same = {
        "reply_reserve_ms": swept.reply_reserve_ms,
        "fusion": Fusion(swept.example.fusion).value,
        "retrieve_k": swept.sweep.depth if deeper else None,
    }
    theirs = set(map(key_of, kept))
    yield "swept", {key: value for key, value in same.items() if key not in theirs and value != getattr(usual, key)}
    if swept.has_two_arms and tuning.decision == "tuned":
        yield "lexical_weight", {f"{arm}_weight": setting.weights[arm] for arm in INDEX_ARMS}
    # Written even where it is the default, since a config with a fingerprint and neither key means a prior of 1.
    if ranker.prior_weight is None:
        memory = Path(swept.memory_path) if setting.remembers and swept.memory_path else None
        yield from order_topics(ranker, memory, swept.fingerprint_parts, folder)
    elif tuning.decision == "tuned":
        yield "prior_weight", {"prior_weight": ranker.prior_weight}
    if "ladder" in tuning.changes or tuning.is_cut_default:
        yield "ladder", {"ladder": [list(plan) for plan in setting.ladder]}
    lines = {stage: {"slope": one.slope, "intercept": one.intercept} for stage, one in tuning.calibrations.items()}
    yield "calibration", {f"{stage}_calibration": line for stage, line in lines.items()}
    yield from fingerprint_topics(tuning.fingerprint_parts)


def _item(value: Any) -> Any:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _item(one) for key, one in value.items()})
        return table
    return int(value) if isinstance(value, float) and value == int(value) else value
