"""What each `learn` or `tune` changed in a config, kept in a file beside it so that the change can be undone.

It holds only the keys that they write, so none of the user's secrets.
"""

import time
from pathlib import Path
from typing import Any

import msgspec
from tomlkit import TOMLDocument

from rerankd.common.disk import sync
from rerankd.common.errors import InputError
from rerankd.config.loading import key_of, read_settings
from rerankd.inputs.lines import write_lines
from rerankd.offline.tuning.config_file import REPLACED_KEYS, near, opening_of

SUFFIX = ".revisions.json"
_FORMAT_VERSION = 1
_KEPT = 30


class Revision(msgspec.Struct, frozen=True):
    """One run's change. Files store it: only add fields."""

    command: str
    time_unix_s: float
    # The keys that it changed. One that it added is not in `before`, and one that it removed is not in `after`.
    before: dict[str, Any]
    after: dict[str, Any]
    # The command and the summary at the top of the config that it replaced.
    opening: tuple[str, str] | None = None

    @property
    def keys(self) -> list[str]:
        return [*(self.before | self.after)]

    def is_absent_from(self, values: dict[str, Any]) -> bool:
        return all(values.get(key) == self.before.get(key) for key in self.keys)


class Revisions(msgspec.Struct, frozen=True):
    # Oldest first.
    revisions: tuple[Revision, ...] = ()
    # When a rollback stopped `learn` from changing the ranking, if it has not been resumed.
    paused_unix_s: float | None = None
    format_version: int = _FORMAT_VERSION


class _Versioned(msgspec.Struct):
    format_version: int


def revisions_file(config: Path) -> Path:
    return config.with_name(config.name + SUFFIX)


def read_revisions(config: Path) -> Revisions:
    path = revisions_file(config)
    try:
        content = path.read_bytes()
        if msgspec.json.decode(content, type=_Versioned).format_version > _FORMAT_VERSION:
            raise InputError(f"{path} has a format that is newer than this release reads; upgrade rerankd")
        return msgspec.json.decode(content, type=Revisions)
    except FileNotFoundError:
        return Revisions()
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is damaged ({error}); restore it, or remove it, which gives up the rankings to go back to and "
            "ends any pause in learning"
        ) from None


def write_revisions(config: Path, revisions: Revisions) -> None:
    write_lines(revisions_file(config), [msgspec.json.format(msgspec.json.encode(revisions)).decode(), "\n"])
    sync(revisions_file(config))


def values_of(file: Path | None, folder: Path) -> dict[str, Any]:
    """A config's settings as plain data. A memory in `folder` is named from there, so that the folder can be moved."""
    values: dict[str, Any] = msgspec.to_builtins(read_settings(file)) if file and file.is_file() else {}
    if isinstance(values.get("memory"), str):
        values["memory"] = near(Path(values["memory"]), folder)
    return values


def note_revision(config: Path, command: str, draft: Path, kept: TOMLDocument, incumbent: Path | None) -> None:
    """For just before `draft` replaces `config`, whose ranking came from `incumbent`. `kept` is the user's part."""
    old = values_of(incumbent, config.parent)
    new = values_of(draft, config.parent)
    written = (REPLACED_KEYS | (new.keys() - map(key_of, kept))) - {"format_version"}
    if not (keys := [key for key in old | new if key in written and old.get(key) != new.get(key)]):
        return
    held = read_revisions(config)
    # A run that was killed before it replaced the config left one that never took effect.
    earlier = held.revisions[:-1] if held.revisions and held.revisions[-1].is_absent_from(old) else held.revisions
    before, after = ({key: values[key] for key in keys if key in values} for values in (old, new))
    revision = Revision(command, time.time(), before, after, opening_of(incumbent) if incumbent else None)
    revisions = (*earlier, revision)[-_KEPT:] if config.exists() else (revision,)
    write_revisions(config, Revisions(revisions, held.paused_unix_s if config.exists() else None))
