"""An index folder: numbered generations that never change, of which the highest is the current one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from rerankd.errors import BadIndexError

_MARKER = "RERANKD_INDEX"
_GENERATIONS = "generations"
# The previous generation stays so that a server which has just chosen it can finish opening it.
_KEPT = 2


def generation_folder(path: Path, generation: int) -> Path:
    return path / _GENERATIONS / f"{generation:06d}"


def list_generations(path: Path) -> list[int]:
    """Newest first."""
    names = os.listdir(path / _GENERATIONS) if (path / _GENERATIONS).is_dir() else []
    return sorted((int(name) for name in names if name.isascii() and name.isdigit()), reverse=True)


def current_generation(path: Path) -> int:
    """One directory listing, so it is cheap enough to poll."""
    if not (path / _MARKER).exists():
        cause = "is not a rerankd index" if path.exists() else "does not exist"
        raise BadIndexError(f"index {path} {cause}; build one with `rerankd index CORPUS --out DIR`")
    if not (generations := list_generations(path)):
        raise BadIndexError(f"index {path} has no finished build; run `rerankd index` again")
    return generations[0]


@dataclass(frozen=True)
class Draft:
    """A generation being built: `folder` is what gets published, and `scratch` is thrown away."""

    path: Path
    generation: int
    folder: Path
    scratch: Path

    def publish(self) -> None:
        """Makes the draft current with one rename, after its files have reached the disk."""
        for entry in [*self.folder.rglob("*"), self.folder]:
            _sync(entry)
        self.folder.rename(generation_folder(self.path, self.generation))
        _sync(self.path / _GENERATIONS)
        # A server keeps its files open or mapped, so they outlive their names.
        for old in list_generations(self.path)[_KEPT:]:
            shutil.rmtree(generation_folder(self.path, old), ignore_errors=True)


@contextmanager
def next_generation(path: Path) -> Iterator[Draft]:
    """Holds the folder's build lock, and removes whatever was not published."""
    _claim(path)
    lock = FileLock(path / "build.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise BadIndexError(f"another `rerankd index` is building {path}; wait for it to finish") from None
    work = path / "building"
    try:
        shutil.rmtree(work, ignore_errors=True)  # left by a build that was killed
        draft = Draft(path, max(list_generations(path), default=0) + 1, work / "generation", work / "scratch")
        for folder in (draft.folder, draft.scratch):
            folder.mkdir(parents=True)
        (path / _GENERATIONS).mkdir(exist_ok=True)
        yield draft
    finally:
        shutil.rmtree(work, ignore_errors=True)
        lock.release()


def _claim(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise BadIndexError(f"{path} is a file; an index needs a new or empty folder")
    path.mkdir(parents=True, exist_ok=True)
    names = set(os.listdir(path)) - {"lost+found"}  # which a freshly mounted volume has
    if not names:
        (path / _MARKER).write_text("This folder belongs to `rerankd index`.\n")
    elif _MARKER not in names:
        raise BadIndexError(f"{path} is not empty and is not a rerankd index; choose a new or empty folder")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
