"""The folder that a learning writes. Its config changes last and at once, so a server sees all of it or none."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tomlkit import TOMLDocument

from rerankd.common.errors import InputError
from rerankd.config.loading import key_of, load_config, read_settings
from rerankd.config.settings import Config
from rerankd.index.memory.folder import FOLDER_PREFIX
from rerankd.inputs.lines import write_lines
from rerankd.offline.tuning.config_file import users_part

CONFIG_FILE, REPORT_FILE, LEDGER_FILE = "rerankd.toml", "report.html", "ledger.db"
SWEEP_PREFIX = "sweep-"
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

    def publish(self, text: str, in_use: Sequence[Path], forgetting: bool) -> None:
        """Removes older memories and sweeps. The memory that was being served stays, for servers yet to reload."""
        before = read_settings(self.config).get("memory") if self.config.exists() and not forgetting else None
        with tempfile.TemporaryDirectory(dir=self.path, prefix=".") as scratch:
            write_lines(draft := Path(scratch, CONFIG_FILE), [text])
            for private in (self.source, self.config):
                if private and private.exists():
                    draft.chmod(draft.stat().st_mode & (private.stat().st_mode | 0o600))
            draft.replace(self.config)
        names = {path.name for path in (*in_use, Path(before or ""))}
        for memory in self.path.glob(FOLDER_PREFIX + _HEX * 12):
            if memory.name not in names:
                shutil.rmtree(memory)
        for sweep in self.sweeps:
            if sweep.name not in names:
                sweep.unlink()


@contextmanager
def learning_folder(
    path: Path, config: Path | None, index: Path | None, replaced: Set[str]
) -> Iterator[LearningFolder]:
    """Holds the folder against another learning. Keys in `config` win over those of the folder's own config.

    The keys in `replaced` are dropped from both.
    """
    if path.exists() and not path.is_dir():
        raise InputError(f"--out {path} is a file, and must be a folder")
    earlier = path / CONFIG_FILE
    for file in (config, earlier if earlier.exists() else None):
        load_config(file, index=index)  # so that a mistake is reported under its own file's name
    made = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    lock = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{path} is being written by another `rerankd learn`") from None
        other = None if config is None or (earlier.exists() and config.samefile(earlier)) else config
        kept = _merged(users_part(earlier, replaced), other, replaced)
        with tempfile.NamedTemporaryFile("w", dir=path, prefix=".", suffix=".toml", encoding="utf-8") as draft:
            draft.write(kept.as_string())
            draft.flush()
            settings = load_config(Path(draft.name), index=index)
        yield LearningFolder(path, kept, settings.without("memory"), other)
    finally:
        os.close(lock)
        if made and not any(path.iterdir()):
            path.rmdir()


def _merged(kept: TOMLDocument, config: Path | None, replaced: Set[str]) -> TOMLDocument:
    if config:
        spellings, values = {key_of(key): key for key in kept}, read_settings(config)
        for key in map(key_of, users_part(config, replaced)):
            kept[spellings.get(key, key)] = values[key]
    return kept
