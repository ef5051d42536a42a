"""The folder that a learning writes. Its config changes last and at once, so a server sees all of it or none."""

import shutil
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tomlkit import TOMLDocument

from rerankd.common.errors import InputError
from rerankd.config.loading import key_of, load_config, read_settings
from rerankd.config.ranking import ORDER_KEYS
from rerankd.config.settings import Config
from rerankd.index.memory.folder import FOLDER_PREFIX, memories_in
from rerankd.inputs.lines import write_lines
from rerankd.offline.tuning.config_file import config_text, opening_of, users_part
from rerankd.offline.tuning.incumbent import Incumbent
from rerankd.offline.tuning.publishing import drafted, replace_config
from rerankd.offline.tuning.revisions import Revisions, note_revision, read_revisions, write_revisions

CONFIG_FILE = "rerankd.toml"
REPORT_FILE = "report.html"
LEDGER_FILE = "ledger.db"
SWEEP_PREFIX = "sweep-"
SCRATCH_PREFIX = ".scratch-"
_JUDGED_FILE = "judged.txt"
_LOCK_FILE = "learn.lock"
_HEX = "[0-9a-f]"


@dataclass(frozen=True)
class LearningFolder:
    path: Path
    # The user's own keys, which go into the new config, and the settings that a server would have with them.
    kept: TOMLDocument
    settings: Config
    # The config that those keys came from, if it is another file. It may hold secrets.
    source: Path | None

    @property
    def config(self) -> Path:
        return self.path / CONFIG_FILE

    @property
    def sweeps(self) -> list[Path]:
        return [*self.path.glob(f"{SWEEP_PREFIX}{_HEX * 8}.jsonl")]

    @property
    def has_judgments(self) -> bool:
        return bool(self.sweeps) or (self.path / _JUDGED_FILE).exists()

    def note_judgments(self) -> None:
        """For those that join the memory with no sweep to show for it."""
        write_lines(self.path / _JUDGED_FILE, ["The memory here holds judgments, so every learning needs them.\n"])

    @property
    def has_learned(self) -> bool:
        return Incumbent.read(self.config).sets_order

    @property
    def paused_unix_s(self) -> float | None:
        """When a rollback stopped learnings from changing the ranking."""
        return read_revisions(self.config).paused_unix_s if self.config.exists() else None

    def resume(self) -> None:
        if self.paused_unix_s:
            write_revisions(self.config, Revisions(read_revisions(self.config).revisions))

    def incumbent(self, keeps_depths: bool) -> Incumbent:
        """The folder's own config, or else the other one.

        Feedback says nothing about depths, so a learning from it `keeps_depths`, and those of the other config win.
        """
        own = Incumbent.read(self.config)
        other = Incumbent.read(self.source)
        if not own.sets_order:
            return own.changed(**other.keys)
        depths = other.under(own.config.tuned_fingerprint).keys if keeps_depths else {}
        return own.changed(**{key: value for key, value in depths.items() if key not in ORDER_KEYS})

    def publish(self, keys: Mapping[str, Any], summary: str) -> None:
        """A config that would set nothing differently is left as it is."""
        # A learning takes minutes, and the user may have edited the file meanwhile.
        kept = _merged(users_part(self.config), self.source)
        theirs = set(map(key_of, kept))
        keys = {key: value for key, value in keys.items() if key not in theirs}
        with drafted(self.config, config_text(keys, "learn", summary, kept, self.path)) as draft:
            if self.config.exists() and read_settings(draft) == read_settings(self.config):
                return
            note_revision(self.config, "learn", draft, kept, self.config if self.config.exists() else self.source)
            replace_config(self.config, draft, self.source)

    def keep_ranking(self, keys: Mapping[str, Any]) -> None:
        """Publishes under the config's own budget and summary, with any new keys of the user's."""
        budget = {key: value for key, value in read_settings(self.config).items() if key == "budget_ms"}
        _, summary = opening_of(self.config) or ("", "")
        self.publish({**budget, **keys}, summary)

    def clear_sweeps(self, in_use: Path) -> None:
        for sweep in self.sweeps:
            if sweep != in_use:
                sweep.unlink()

    def prune(self, in_use: Set[Path | None]) -> None:
        """Only the user can know that no other config names an older memory. The one for a rollback stays."""
        names = {path.name for path in in_use if path}
        earlier = [one.before["memory"] for one in read_revisions(self.config).revisions if "memory" in one.before]
        names.update(earlier[-1:])
        for memory in memories_in(self.path):
            if memory.name not in names:
                shutil.rmtree(memory)


def utc_minute(time_unix_s: float) -> str:
    return f"{datetime.fromtimestamp(time_unix_s, UTC):%Y-%m-%d %H:%M} UTC"


@contextmanager
def locked(config: Path) -> Iterator[None]:
    """Against a learning, a tuning or a rollback of the same folder. No learning writes a config of another name."""
    if config.name != CONFIG_FILE:
        yield
        return
    lock = FileLock(config.parent / _LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{config.parent} is being written by another `rerankd learn` or `rerankd tune`") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def learning_folder(path: Path, config: Path | None, index: Path | None) -> Iterator[LearningFolder]:
    """Holds the folder against another learning. The user's keys in `config` win over those of the folder's own."""
    if path.exists() and not path.is_dir():
        raise InputError(f"--out {path} is a file, and must be a folder")
    earlier = path / CONFIG_FILE
    for file in (config, earlier if earlier.exists() else None):
        load_config(file, index=index)  # so that a mistake is reported under its own file's name
    made = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    with locked(earlier), _removed_if_unused(path, made):
        read_revisions(earlier)  # for its errors, before the work
        # A learning that was killed left these, and they may hold a session that is to be forgotten.
        for scratch in (*path.glob(f"{SCRATCH_PREFIX}*"), *path.glob(f".{FOLDER_PREFIX}*")):
            shutil.rmtree(scratch, ignore_errors=True)
        other = None if config is None or (earlier.exists() and config.samefile(earlier)) else config
        kept = _merged(users_part(earlier), other)
        with drafted(earlier, kept.as_string()) as draft:
            settings = load_config(draft, index=index)
        yield LearningFolder(path, kept, settings.without("memory"), other)


@contextmanager
def _removed_if_unused(path: Path, made: bool) -> Iterator[None]:
    try:
        yield
    finally:
        if made and all(file.name == _LOCK_FILE for file in path.iterdir()):
            shutil.rmtree(path)


def _merged(kept: TOMLDocument, config: Path | None) -> TOMLDocument:
    if config:
        spellings = {key_of(key): key for key in kept}
        values = read_settings(config)
        for key in map(key_of, users_part(config)):
            # A setting that no longer exists has no value.
            if key in values:
                kept[spellings.get(key, key)] = values[key]
    return kept
