"""Which files of a folder are a corpus, and a count of all that are not."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from pathspec import GitIgnoreSpec

from rerankd.common.errors import InputError
from rerankd.inputs.documents.plain import name_of
from rerankd.inputs.documents.reading import FORMATS, PLAIN_FORMATS
from rerankd.inputs.lines import format_of
from rerankd.inputs.table import TABLE_FORMATS

_SHARD_FORMATS = (".jsonl", ".ndjson", ".parquet")
# What is kept beside a data set.
_ABOUT = ("readme", "license", "licence", "changelog", "notice")


@dataclass(frozen=True, slots=True)
class Selection:
    """The globs are as in .gitignore. Without `structured`, a folder is read as release 0.1.0 read it."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    base_url: str | None = None
    structured: bool = True


@dataclass
class Census:
    """What a reading left out or made up, filled in as it goes."""

    skipped_types: Counter[str] = field(default_factory=Counter)
    excluded: int = 0
    hidden: int = 0
    linked_folders: int = 0
    unreadable: list[str] = field(default_factory=list)
    blank: int = 0
    made_ids: int = 0


def corpus_files(folder: Path, selection: Selection, census: Census) -> list[Path]:
    """Either files that are each a document, or shards of a table, in name order."""
    try:
        include, exclude = (GitIgnoreSpec.from_lines(globs) for globs in (selection.include, selection.exclude))
    except ValueError as error:
        raise InputError(f"--include and --exclude take globs as in .gitignore: {error}") from None
    found = {path: path.relative_to(folder).as_posix() for path in _files(folder, census)}
    files = [
        path
        for path, name in found.items()
        if (not selection.include or include.match_file(name)) and not exclude.match_file(name)
    ]
    kept = [path for path in files if format_of(path) in (FORMATS if selection.structured else PLAIN_FORMATS)]
    shards = [path for path in files if format_of(path) in (TABLE_FORMATS if selection.include else _SHARD_FORMATS)]
    if shards and selection.structured and all(name_of(path).lower() in _ABOUT for path in kept):
        kept = shards
    census.excluded += len(found) - len(files)
    census.skipped_types.update(format_of(path) or "no extension" for path in {*files} - {*kept})
    return kept


def _files(folder: Path, census: Census) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, onerror=_refuse):
        census.hidden += sum(name.startswith(".") for name in (*folders, *names))
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        census.linked_folders += sum(Path(parent, name).is_symlink() for name in folders)
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _refuse(error: OSError) -> NoReturn:
    raise InputError(f"{error.filename}: {error.strerror}")
