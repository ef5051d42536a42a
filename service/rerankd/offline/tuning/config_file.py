"""A tuning as a config for `rerankd serve`, by itself or written into the user's own."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit import TOMLDocument
from tomlkit.exceptions import TOMLKitError

from rerankd.config import ranking
from rerankd.config.loading import key_of
from rerankd.config.prior_weight import prior_weight_of
from rerankd.config.ranking import RankingSettings
from rerankd.config.settings import FORMAT_VERSION, Config
from rerankd.offline.tuning.incumbent import FIELDS_KEYS, WEIGHT_KEYS, Incumbent, weight_keys
from rerankd.offline.tuning.report import headline
from rerankd.offline.tuning.tuning import Tuning
from rerankd.ranking.fusion import INDEX_ARMS, Fusion
from rerankd.ranking.target import RETRIEVE_K

REPLACED_KEYS = ranking.TUNED_KEYS | {"format_version", "budget_ms"}
_OPENING = "Written by `rerankd "
# An older file has its headline on a line of its own, after the opening.
_RELEASED_HEADLINES = ("Too few to tell plans apart", "Cross-validation favours", "Held-out nDCG@10 is")
# Each comment, and the keys that go under it.
_TOPICS = {
    "": ("budget_ms", "mode", "arms", "cheap_k", "strong_k"),
    "As in the sweep.": ("reply_reserve_ms", "fusion", "retrieve_k"),
    "The arms' weights in fusion.": ("lexical_weight", "dense_weight"),
    "How much a hit's first-stage rank counts against its logit.": ("prior_weight",),
    "What each signal counts for in a hit's key, by the last model that read the hit.": tuple(WEIGHT_KEYS.values()),
    "The terms of the `fields` signal, from the documents' metadata.": FIELDS_KEYS,
    "Past queries and their useful documents. Copy this folder with the file.": ("memory",),
    "[cheap_k, strong_k]: the target, then what to fall back on when time is short.": ("ladder",),
    "These make `relevance` a probability, for `min_relevance` to cut on.": ("cheap_calibration", "strong_calibration"),
    "What all this was measured on. The server reports any part that differs; it does not load these models.": (
        "tuned_fingerprint",
    ),
}
# As a share of the Brier score of always giving the base rate.
_INFORMATIVE = 0.95
_KEPT = "Kept from the file that this replaced."


def users_part(path: Path) -> TOMLDocument:
    """An earlier config without what a tuning writes. Its other settings and its comments stay as they were typed."""
    try:
        earlier = tomlkit.parse(path.read_text("utf-8-sig") if path.is_file() else "")
    except (OSError, ValueError, TOMLKitError):
        return tomlkit.document()  # no server starts on such a file
    kept = tomlkit.document()
    keys = Config.model_fields.keys() - REPLACED_KEYS
    for name, item in earlier.body:
        comment = item.as_string().strip().removeprefix("# ") if isinstance(item, tomlkit.items.Comment) else ""
        if name is not None and key_of(name.key) not in keys:
            if remark := item.trivia.comment.lstrip("# "):
                kept.body.append((None, tomlkit.comment(f"{name.key}: {remark}")))
        elif not (comment.startswith((_OPENING, *_RELEASED_HEADLINES)) or (comment and comment in (*_TOPICS, _KEPT))):
            kept.body.append((name, item))
    return tomlkit.parse(kept.as_string().strip())


def opening_of(path: Path) -> tuple[str, str] | None:
    """The command that wrote a config, and its summary."""
    found = re.search(rf"^# {_OPENING}(\w+)`\. (.*)$", path.read_text("utf-8-sig"), re.MULTILINE)
    return (found[1], found[2]) if found else None


def config_text(keys: Mapping[str, Any], command: str, summary: str, kept: TOMLDocument, folder: Path) -> str:
    """For a file in `folder`."""
    document = tomlkit.document()
    document.add(tomlkit.comment(f"{_OPENING}{command}`. {summary}"))
    document.update(format_version=FORMAT_VERSION)
    for comment, names in _TOPICS.items():
        values = {name: keys[name] for name in names if name in keys}
        if values and comment:
            document.add(tomlkit.nl()).add(tomlkit.comment(comment))
        for name, value in values.items():
            if name == "tuned_fingerprint":
                for part, described in value.items():
                    document.add(tomlkit.key([name, part]), described)
            else:
                document.add(name, near(Path(value), folder) if name == "memory" else _item(value))
    theirs = kept.as_string()
    return document.as_string() + (f"\n# {_KEPT}\n{theirs}\n" if theirs else "")


def tuned_text(tuning: Tuning, kept: TOMLDocument, folder: Path, incumbent: Incumbent) -> str:
    keys = {"budget_ms": tuning.budget_ms, **tuned_keys(tuning, kept, incumbent)}
    return config_text(keys, "tune", headline(tuning), kept, folder)


def tuned_keys(tuning: Tuning, kept: TOMLDocument, incumbent: Incumbent) -> dict[str, Any]:
    setting = tuning.setting
    swept = tuning.grid.swept
    shorthand = prior_weight_of(setting.ranker.tiers)
    # The signals reorder every candidate, so they need as many as they were measured on.
    deeper = shorthand is None and swept.sweep.depth > RETRIEVE_K and not tuning.keeps_incumbent
    same = {
        "reply_reserve_ms": swept.reply_reserve_ms,
        "fusion": Fusion(swept.example.fusion).value,
        "retrieve_k": swept.sweep.depth if deeper else None,
    }
    theirs = set(map(key_of, kept))
    usual = RankingSettings()
    keys: dict[str, Any] = {key: one for key, one in same.items() if key not in theirs and one != getattr(usual, key)}
    if tuning.keeps_incumbent and not _adds_calibration(tuning, incumbent):
        return keys | dict(incumbent.keys)

    # Written even where it is the default, since a config with a fingerprint and neither key means a prior of 1.
    keys |= weight_keys(setting.ranker, swept.fingerprint_parts) if shorthand is None else {"prior_weight": shorthand}
    for stage, line in tuning.calibrations.items():
        keys[f"{stage}_calibration"] = {"slope": line.slope, "intercept": line.intercept}
    keys["tuned_fingerprint"] = dict(tuning.fingerprint_parts)
    if tuning.keeps_incumbent:
        served = incumbent.under(tuning.fingerprint_parts).changed(tuned_fingerprint=None)
        return keys | dict(served.keys)

    if swept.has_two_arms and tuning.decision == "tuned":
        keys |= {f"{arm}_weight": setting.weights[arm] for arm in INDEX_ARMS}
    if setting.remembers and swept.memory_path:
        keys["memory"] = swept.memory_path
    if "ladder" in tuning.changes or tuning.is_cut_default:
        keys["ladder"] = [list(plan) for plan in setting.ladder]
    return keys


def _adds_calibration(tuning: Tuning, incumbent: Incumbent) -> bool:
    """To an incumbent that has none, if the judgments can tell relevant hits from others."""
    check = tuning.calibration_check
    if check is None or incumbent.under(tuning.fingerprint_parts).config.calibrations:
        return False
    return check.calibrated.brier < _INFORMATIVE * check.base_rate_brier


def near(memory: Path, folder: Path) -> str:
    memory = memory.resolve()
    folder = folder.resolve()
    return str(memory.relative_to(folder) if memory.is_relative_to(folder) else memory)


def _item(value: Any) -> Any:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _item(one) for key, one in value.items()})
        return table
    if isinstance(value, list) and value and isinstance(value[0], dict):
        array = tomlkit.array()
        array.extend(map(_item, value))
        return array.multiline(True)
    return int(value) if isinstance(value, float) and value == int(value) else value
