"""An index folder: numbered generations that never change, of which the highest is the current one."""

import errno
import logging
import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from rerankd.common.disk import sync
from rerankd.common.errors import BadIndexError
from rerankd.index.lineage import read_lineage
from rerankd.index.manifest import Manifest, NewerFormatError, damaged, read_manifest

log = logging.getLogger(__name__)

_MARKER = "RERANKD_INDEX"
_GENERATIONS = "generations"
# The previous generation stays so that a server which has just chosen it can finish opening it, and for a rollback.
_KEPT = 2
_RESUME = "resume"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def generation_folder(path: Path, generation: int) -> Path:
    return path / _GENERATIONS / f"{generation:06d}"


def list_generations(path: Path) -> list[int]:
    """Newest first."""
    names = os.listdir(path / _GENERATIONS) if (path / _GENERATIONS).is_dir() else []
    return sorted((int(name) for name in names if name.isascii() and name.isdigit()), reverse=True)


def current_generation(path: Path) -> int:
    """One directory listing, so it is cheap enough to poll."""
    if not (path / _MARKER).exists():
        if kept_manifest(path, quietly=True):
            raise damaged(path / _MARKER)
        cause = "is not a rerankd index" if path.exists() else "does not exist"
        raise BadIndexError(f"index {path} {cause}; build one with `rerankd index CORPUS --out DIR`")
    if not (generations := list_generations(path)):
        raise BadIndexError(f"index {path} has no finished build; run `rerankd index` again")
    return generations[0]


def kept_manifest(path: Path, quietly: bool = False) -> Manifest | None:
    """The newest that can be read from the folder. NewerFormatError if a later release wrote it."""
    for generation in list_generations(path):
        folder = generation_folder(path, generation)
        try:
            return read_manifest(folder)
        except NewerFormatError:
            raise
        except BadIndexError:
            if not quietly:
                log.warning("the settings of %s cannot be read, so they are not kept", folder)
    return None


def generation_with(path: Path, manifest: Manifest) -> int | None:
    """The newest that is this build."""
    for generation in list_generations(path):
        with suppress(BadIndexError):
            if read_manifest(generation_folder(path, generation)) == manifest:
                return generation
    return None


def prune(path: Path, spared: Sequence[Manifest] = ()) -> None:
    """Removes old generations, except the builds that are `spared`, and the one that a rollback would go back to."""
    generations = list_generations(path)
    kept = {*generations[:_KEPT], *(generation_with(path, manifest) for manifest in spared)}
    lineage = read_lineage(generation_folder(path, generations[0]))
    if lineage.keeps_earlier:
        kept.add(lineage.earlier(generations[0]))
    # A server keeps its files open or mapped, so they outlive their names.
    for old in generations:
        if old not in kept:
            shutil.rmtree(generation_folder(path, old), ignore_errors=True)


@dataclass(frozen=True)
class Draft:
    """A generation being built: `folder` is what gets published, and `scratch` is thrown away."""

    path: Path
    generation: int
    folder: Path
    scratch: Path

    @property
    def resume(self) -> Path:
        """A folder that outlives a failed build, and goes when one is published. Its first user makes it."""
        return self.path / _RESUME

    @property
    def vectors(self) -> Path:
        """Bare rows in half precision, one for each passage, from which the dense arm is written."""
        return self.scratch / "vectors"

    def publish(self, spared: Sequence[Manifest] = ()) -> None:
        self.make_current()
        shutil.rmtree(self.resume, ignore_errors=True)
        prune(self.path, spared)

    def make_current(self) -> None:
        """With one rename, after its files have reached the disk."""
        for entry in [*self.folder.rglob("*"), self.folder]:
            sync(entry)
        self.folder.rename(generation_folder(self.path, self.generation))
        sync(self.path / _GENERATIONS)
        sync(self.path)


@contextmanager
def next_generation(path: Path, locked: bool = False) -> Iterator[Draft]:
    """Holds the folder's lock unless the caller does, and removes whatever was not published, except `Draft.resume`."""
    try:
        with nullcontext() if locked else writing(path), _draft(path) as draft:
            yield draft
    except sqlite3.OperationalError as error:
        raise _cannot_write(path, str(error)) from error
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise _cannot_write(path, os.strerror(error.errno)) from error
    except KeyboardInterrupt:
        if (path / _RESUME).exists():
            log.warning("interrupted; run the same command to resume with the vectors computed so far")
        raise


def _cannot_write(path: Path, cause: str) -> BadIndexError:
    kept = ", which reuses the vectors computed so far" if (path / _RESUME).exists() else ""
    return BadIndexError(f"cannot write to index {path}: {cause}; make room and run the same command again{kept}")


@contextmanager
def _draft(path: Path) -> Iterator[Draft]:
    work = path / "building"
    try:
        kept_manifest(path, quietly=True)  # refuses a later format
        shutil.rmtree(work, ignore_errors=True)  # left by a build that was killed
        draft = Draft(path, max(list_generations(path), default=0) + 1, work / "generation", work / "scratch")
        for folder in (draft.folder, draft.scratch):
            folder.mkdir(parents=True)
        (path / _GENERATIONS).mkdir(exist_ok=True)
        yield draft
    finally:
        shutil.rmtree(work, ignore_errors=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Held by the one process that may change the folder: a build, a rollback, or a running writable server."""
    _claim(path)
    lock = FileLock(path / "build.lock", timeout=0, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise BadIndexError(
            f"another `rerankd index` is building {path}, or a writable server has it; wait for it, or stop it"
        ) from None
    try:
        yield
    finally:
        lock.release()


def _claim(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise BadIndexError(f"{path} is a file; an index needs a new or empty folder")
    path.mkdir(parents=True, exist_ok=True)
    names = set(os.listdir(path)) - {"lost+found", ".DS_Store"}  # from a freshly mounted volume, and from Finder
    if _MARKER not in names:
        if names and not kept_manifest(path, quietly=True):
            raise BadIndexError(f"{path} is not empty and is not a rerankd index; choose a new or empty folder")
        (path / _MARKER).write_text("This folder belongs to `rerankd index`.\n")
