"""Copies an index into another index folder, while a server writes to it and compacts it.

The copy is published as that folder's next generation, whatever its number was, so the newest copy is the one served.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rerankd.common.errors import BadIndexError, InputError
from rerankd.index.generations import current_generation, generation_folder, list_generations, next_generation
from rerankd.index.journal import append, journal_size, read_journal
from rerankd.index.lineage import Lineage, read_lineage, write_lineage
from rerankd.index.manifest import MANIFEST_FILE, checksum_files, damaged, read_manifest

# Marks a generation as a copy. It holds the journal's size, which shows whether it has been written to since.
_COPY_FILE = "copied"
_ATTEMPTS = 5


@dataclass(frozen=True)
class Copied:
    """The generation's number in the source, and how many writes followed it."""

    generation: int
    write_count: int


def back_up(source: Path, out: Path, overwrite: bool = False) -> Copied:
    """The copy has every write that was acknowledged before the call. A failure leaves `out` as it was."""
    current_generation(source)  # for its errors, before anything is made
    with next_generation(out) as draft:
        if not (overwrite or _holds_only_a_copy(out)):
            raise InputError(
                f"{out} holds an index that is more than a backup; to replace it with {source}, add --overwrite"
            )
        copied = _copy_current(source, draft.folder)
        if not overwrite and _lacks_writes(draft.folder, out):
            raise BadIndexError(
                f"{source} has lost writes that the backup in {out} holds; restore it from there, or if they should "
                "go, add --overwrite"
            )
        draft.publish()
    return copied


def _holds_only_a_copy(path: Path) -> bool:
    if not (generations := list_generations(path)):
        return True
    folder = generation_folder(path, generations[0])
    return (folder / _COPY_FILE).is_file() and (folder / _COPY_FILE).read_text() == str(journal_size(folder))


def _lacks_writes(copy: Path, out: Path) -> bool:
    """A generation's journal only grows. One that was cut short still opens, so only the last backup can show it."""
    if not (generations := list_generations(out)):
        return False
    last = generation_folder(out, generations[0])
    try:
        if read_manifest(last) != read_manifest(copy):
            return False
        kept, _ = read_journal(last)
    except BadIndexError:
        return False  # a damaged backup is better replaced
    return read_journal(copy)[0][: len(kept)] != kept


def _copy_current(source: Path, copy: Path) -> Copied:
    for _ in range(_ATTEMPTS):
        generation = current_generation(source)
        folder = generation_folder(source, generation)
        try:
            writes, _ = read_journal(folder)
            # The journal of a generation that is being removed would have looked empty.
            if current_generation(source) != generation:
                continue
            lineage = read_lineage(folder)
            copy_generation(folder, copy, shutil.copyfile)
        except (OSError, BadIndexError):
            if current_generation(source) == generation:
                raise
            continue
        end = append(copy, 0, writes) if writes else 0
        if read_journal(copy)[1] != end:
            raise BadIndexError(f"the copy of the journal in {copy} is not what was written; check that disk")
        write_lineage(copy, Lineage(compacted_write_count=lineage.compacted_write_count))
        (copy / _COPY_FILE).write_text(str(end))
        return Copied(generation, len(writes))
    raise BadIndexError(f"index {source} was replaced {_ATTEMPTS} times while it was being copied; try again later")


def copy_generation(folder: Path, copy: Path, copy_file: Callable[[Path, Path], object]) -> None:
    """Without its journal. It reads the copies back, and compares them with the checksums that the build made."""
    shutil.rmtree(copy)  # what an earlier attempt left
    copy.mkdir()
    manifest = read_manifest(folder)
    for name in (*manifest.files, MANIFEST_FILE):
        if not (folder / name).is_file():
            raise damaged(folder / name)
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        copy_file(folder / name, copy / name)
    checksums = checksum_files(copy)
    for name, checksum in manifest.files.items():
        if checksums[name] != checksum:
            raise damaged(folder / name)
    if read_manifest(copy) != manifest:
        raise damaged(folder / MANIFEST_FILE)
