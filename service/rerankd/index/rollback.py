"""Publishes the build before the current one again, in a folder, in the back ends, or in both.

A folder gets it as its next generation, since the highest is the one served. The back ends move their alias back.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rerankd.common.errors import BadIndexError, InputError, RerankdError
from rerankd.config.backends import BackendSettings
from rerankd.index.backup import copy_generation
from rerankd.index.embedded.opening import embedder_as_built
from rerankd.index.generations import (
    current_generation,
    generation_folder,
    generation_with,
    list_generations,
    next_generation,
    writing,
)
from rerankd.index.journal import WritesError, append, journal_size, read_journal
from rerankd.index.lineage import LINEAGE_FILE, Lineage, read_lineage, write_lineage
from rerankd.index.manifest import Manifest, NewerFormatError, read_manifest
from rerankd.index.protocols import LoadEmbedder
from rerankd.index.publishing import connected_backends, earlier_edition, place_of
from rerankd.index.remote.backend import Backend

_REBUILD = "build from a good corpus, or restore a backup"


@dataclass(frozen=True)
class RolledBack:
    place: str
    # What was served, what came back, and the number that it is now served under.
    replaced: int
    restored: int
    generation: int
    manifest: Manifest
    # None if it is damaged.
    replaced_manifest: Manifest | None
    # The writes that had followed the restored generation, and that came back with it.
    write_count: int = 0


def roll_back(config: BackendSettings, load_embedder: LoadEmbedder, discard_writes: bool = False) -> RolledBack:
    """A refusal, a failure or a crash leaves one whole build served, and the same call can be made again."""
    if config.has_remote_backend:
        return _roll_back_backends(config, load_embedder, discard_writes)
    assert config.index
    return _roll_back_folder(config.index, load_embedder, discard_writes)


def _roll_back_folder(path: Path, load_embedder: LoadEmbedder, discard_writes: bool) -> RolledBack:
    # Once without the lock, so that nobody stops a writable server only to be refused.
    _choose(path, discard_writes)
    with writing(path):
        current, earlier = _choose(path, discard_writes)
        replaced = _manifest_if_whole(generation_folder(path, current))
        with _restoring(f"generation {earlier} of index {path}"):
            manifest = read_manifest(generation_folder(path, earlier))
            # A writable server starts a new folder with an empty build.
            if not (manifest.document_count or journal_size(generation_folder(path, earlier))):
                raise BadIndexError("it has no documents")
            if manifest.dense:
                embedder_as_built(path, manifest, load_embedder)
            generation, write_count = _republish(path, earlier)
    return RolledBack(str(path), current, earlier, generation, manifest, replaced, write_count)


def _choose(path: Path, discard_writes: bool) -> tuple[int, int]:
    """The current generation, and the one to go back to."""
    current = current_generation(path)
    folder = generation_folder(path, current)
    lineage = read_lineage(folder, _manifest_if_whole(folder))
    if lineage.is_damaged:
        raise InputError(
            f"the {LINEAGE_FILE} of index {path} has been damaged, so the build before this one is not known, and "
            f"nothing was changed; {_REBUILD}"
        )
    if (earlier := lineage.earlier(current)) is None:
        raise InputError(f"index {path} has been rolled back already, and keeps no build before this one; {_REBUILD}")
    if not generation_folder(path, earlier).is_dir():
        cause = ", which is a compaction of writes" if lineage.compaction_count else ""
        raise InputError(f"index {path} has no earlier build than generation {current}{cause}; {_REBUILD}")
    if not discard_writes:
        _spare_folders_writes(path)
    return current, earlier


def _spare_folders_writes(path: Path) -> None:
    folder = generation_folder(path, current_generation(path))
    manifest = _manifest_if_whole(folder)
    compacted_count = read_lineage(folder).compacted_write_count
    try:
        count = compacted_count + len(read_journal(folder)[0])
    except NewerFormatError:
        raise
    except BadIndexError:
        raise _would_lose("the writes in the damaged journal of", f"index {path}") from None
    if manifest and manifest.has_writes and not compacted_count:
        raise _would_lose("the writes that were compacted into", f"index {path}")
    if count:
        raise _would_lose(f"{count:,} {'write' if count == 1 else 'writes'} to", f"index {path}")


def _republish(path: Path, earlier: int) -> tuple[int, int]:
    """For the holder of the lock. Returns the new generation, and how many writes its journal has."""
    folder = generation_folder(path, earlier)
    with next_generation(path, locked=True) as draft:
        copy_generation(folder, draft.folder, _link)
        if writes := read_journal(folder)[0]:
            append(draft.folder, 0, writes)
        compacted_count = read_lineage(folder).compacted_write_count
        write_lineage(draft.folder, Lineage(compacted_write_count=compacted_count, is_rollback=True))
        # Back ends may be serving any of the others, so pruning is left to the next build.
        draft.make_current()
    return draft.generation, len(writes)


def _link(source: Path, target: Path) -> None:
    """A generation's files never change, so two can share them, and a rollback needs no room."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _roll_back_backends(config: BackendSettings, load_embedder: LoadEmbedder, discard_writes: bool) -> RolledBack:
    place = place_of(config)
    with ExitStack() as stack:
        backends = connected_backends(config, stack)
        folder = config.index if config.index and (config.embedded_store or list_generations(config.index)) else None
        if folder:
            current_generation(folder)  # for its errors
            stack.enter_context(writing(folder))
        followed = backends[-1]
        if (served := followed.published()) is None:
            raise InputError(f"{followed.title} has no alias {config.index_alias}, so there is nothing to roll back")
        if (earlier := earlier_edition(followed, served)) is None:
            raise InputError(f"{place} has no earlier build than generation {served.generation}; {_REBUILD}")
        if not discard_writes and followed.has_writes():
            raise _would_lose_documents(followed, place)

        with _restoring(f"generation {earlier.generation} of {place}"):
            for backend in backends:
                if backend.edition(earlier.generation) != earlier:
                    raise BadIndexError(f"{backend.title} does not hold it")
                backend.check_loaded(earlier)
            if earlier.manifest.dense and (config.milvus_url or config.index):
                embedder_as_built(config.index_alias, earlier.manifest, load_embedder)
            if folder:
                _restore_in_folder(folder, earlier.manifest, config.embedded_store, discard_writes)
        try:
            _switch(backends, earlier.generation, served.generation, discard_writes)
        except WritesError:
            raise _would_lose_documents(followed, place) from None
    number = earlier.generation
    return RolledBack(place, served.generation, number, number, earlier.manifest, served.manifest)


def _restore_in_folder(path: Path, manifest: Manifest, is_served: bool, discard_writes: bool) -> None:
    """So that its backups, and the next build's vectors, come from what is served."""
    generation = generation_with(path, manifest)
    if generation is None:
        if is_served:
            raise BadIndexError(f"index {path} no longer holds it")
    elif generation != current_generation(path):
        if not discard_writes:
            _spare_folders_writes(path)
        _republish(path, generation)


def _switch(backends: list[Backend], generation: int, previous: int, discard_writes: bool) -> None:
    """The last alias decides. If it does not move, the one before is put back beside it."""
    *others, followed = backends
    try:
        for backend in backends:
            backend.switch(generation, previous, discard_writes)
    except RerankdError:
        with suppress(RerankdError):  # no replica reads it, and the next build moves it
            for backend in others:
                if served := followed.published():
                    backend.switch(served.generation, generation, discard_writes)
        raise


def _manifest_if_whole(folder: Path) -> Manifest | None:
    try:
        return read_manifest(folder)
    except NewerFormatError:
        raise
    except BadIndexError:
        return None


@contextmanager
def _restoring(what: str) -> Iterator[None]:
    try:
        yield
    except BadIndexError as error:
        raise BadIndexError(f"{what} cannot be restored, so nothing was changed: {error}") from error


def _would_lose_documents(followed: Backend, place: str) -> WritesError:
    if not (count := followed.written_count()):
        return _would_lose("a write that may be on its way to", place)
    return _would_lose(f"the writes to {count:,} {'document' if count == 1 else 'documents'} of", place)


def _would_lose(writes: str, place: str) -> WritesError:
    return WritesError(
        f"a rollback would lose {writes} {place}, made by Upsert or Delete since the build, and deleted documents "
        "could come back; if you can send the writes again, add --discard-writes, or else mend the corpus, put those "
        "changes in it, and build from that"
    )
