"""Undoes the last change that `learn` or `tune` made to a config.

A memory's folder, with its adapter, outlasts the config that named it. So going back is one replacement of the config.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rerankd.common.errors import BadMemoryError, InputError, RerankdError
from rerankd.config.loading import key_of, load_config
from rerankd.index.memory.folder import read_spec
from rerankd.index.opening import published_now
from rerankd.offline.learning.folder import CONFIG_FILE, locked
from rerankd.offline.tuning.config_file import REPLACED_KEYS, config_text, users_part
from rerankd.offline.tuning.publishing import drafted, replace_config
from rerankd.offline.tuning.revisions import SUFFIX, Revision, Revisions, read_revisions, values_of, write_revisions


@dataclass(frozen=True)
class Restored:
    config: Path
    # The run that was undone.
    command: str
    time_unix_s: float
    # By key, the value that came back. It is None for a key that was not set.
    restored: dict[str, Any]
    # Keys that the run changed, and that the user has changed since.
    edited: list[str]
    # How many more runs can be undone.
    earlier_count: int
    paused: bool


def roll_back(out: Path, index: Path | None = None) -> Restored:
    """`out` is a folder or a config. `index` is the server's, if the config does not name it."""
    config = _config_in(out)
    with locked(config):
        held = read_revisions(config)
        if not (held.revisions and config.is_file()):
            raise InputError(f"{out} has no change by `rerankd learn` or `rerankd tune` left to undo")
        *earlier, revision = held.revisions
        now = values_of(config, config.parent)
        restored = {key: revision.before.get(key) for key in revision.keys if now.get(key) == revision.after.get(key)}
        edited = [key for key in revision.keys if key not in restored and now.get(key) != revision.before.get(key)]
        paused_unix_s = time.time() if config.name == CONFIG_FILE else None
        with drafted(config, _text(config, now | restored, revision, set(restored))) as draft:
            _check_servable(draft, config, index, checks_memory="memory" in restored)
            # The revision goes last, so that a rollback that is killed is finished by the next, which goes no further.
            write_revisions(config, Revisions(held.revisions, paused_unix_s))
            if restored:
                replace_config(config, draft)
        write_revisions(config, Revisions(tuple(earlier), paused_unix_s))
    return Restored(config, revision.command, revision.time_unix_s, restored, edited, len(earlier), bool(paused_unix_s))


def _config_in(out: Path) -> Path:
    if not out.exists():
        raise InputError(f"--out {out} does not exist")
    if not out.is_dir():
        return out
    tuned = sorted(file.with_name(file.name.removesuffix(SUFFIX)) for file in out.glob(f"*{SUFFIX}"))
    if len(tuned) > 1:
        raise InputError(f"{out} has several learned or tuned configs; give one as --out: {', '.join(map(str, tuned))}")
    return tuned[0] if tuned else out / CONFIG_FILE


def _text(config: Path, values: dict[str, Any], revision: Revision, restored: set[str]) -> str:
    kept = users_part(config)
    # Such as `fusion`, which a run writes once and which is the user's from then on.
    for key in [key for key in kept if key_of(key) in restored]:
        del kept[key]
    keys = {key: value for key, value in values.items() if value is not None and key in REPLACED_KEYS | restored}
    if "memory" in keys:
        keys["memory"] = config.parent / keys["memory"]
    command, summary = revision.opening or ("learn", "It was rolled back to the ranking from before any was learned.")
    return config_text(keys, command, summary, kept, config.parent)


def _check_servable(draft: Path, config: Path, index: Path | None, checks_memory: bool) -> None:
    """A running server would refuse it and go on with the ranking that was to be undone."""
    try:
        settings = load_config(draft, index=index)
        spec = read_spec(settings.memory) if checks_memory and settings.memory else None
    except (InputError, BadMemoryError) as error:
        cause = str(error).replace(str(draft), str(config))
        raise InputError(f"the earlier ranking cannot be restored, so nothing was changed: {cause}") from None
    published = None
    with suppress(RerankdError):  # the index may be on the server's machine alone
        published = published_now(settings) if spec and settings.searches else None
    if spec and published and (dense := published[1].dense) and dense.weights_digest != spec.weights_digest:
        raise InputError(
            f"the earlier memory was made with {spec.model}, and the index has {dense.model}, so nothing was changed; "
            "run `rerankd index --rollback` first"
        )
