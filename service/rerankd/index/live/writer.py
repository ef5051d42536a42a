"""The one writer of an index folder."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from rerankd.common.errors import BadIndexError, ExhaustedError, UnavailableError
from rerankd.index.embedded.opening import Index, open_generation, with_writes
from rerankd.index.generations import NO_ROOM, Draft, current_generation, generation_folder, next_generation, writing
from rerankd.index.journal import acknowledged_writes, append
from rerankd.index.live.pending_write import PendingWrite
from rerankd.index.protocols import Embedder, Written
from rerankd.index.scopes import Scope

log = logging.getLogger(__name__)


class FolderWriter:
    """`write` and `publish` are for one thread at a time, and each is given the index that the last one returned."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = ExitStack()
        self._lock.enter_context(writing(path))
        self._compacting: subprocess.Popen[bytes] | None = None

    @contextmanager
    def changing(self, index: Index, doc_ids: Sequence[str], scope: Scope) -> Iterator[PendingWrite]:
        yield PendingWrite({doc_id: index.store.passages_of(doc_id) for doc_id in doc_ids}, partial(self.write, index))

    def write(self, index: Index, batch: Sequence[Written]) -> Index:
        if not batch:
            return index
        if current_generation(self._path) != index.generation:
            raise UnavailableError("the index has a newer generation than this server could open; restart the server")
        try:
            end = append(generation_folder(self._path, index.generation), index.journal_bytes, batch)
        except BadIndexError as error:
            log.error("%s", error)
            raise UnavailableError(
                "the index's journal was shortened or replaced, so nothing was written; see the server's log"
            ) from error
        except OSError as error:
            if error.errno in NO_ROOM:
                raise ExhaustedError("the index's disk is full, and nothing was written", retry_after_s=5) from error
            raise UnavailableError(f"the index cannot be written to: {error.strerror}") from error
        return with_writes(index, batch, end)

    @contextmanager
    def compacted(self, index: Index) -> Iterator[Draft]:
        """A draft with this index's documents. It takes as long as a build, and writes may go on meanwhile."""
        with next_generation(self._path, locked=True) as draft, tempfile.TemporaryFile() as errors:
            words = (self._path, draft.generation, draft.folder, draft.scratch, index.journal_bytes)
            command = [sys.executable, "-P", "-m", "rerankd.index.live.compaction", *map(str, words)]
            variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            # A group and not a session of its own, as for ChildProcess.
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stderr=errors, env=variables, process_group=0
            ) as self._compacting:
                if code := self._compacting.wait():
                    errors.seek(0)
                    cause = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise BadIndexError(f"index {self._path} could not be compacted: {cause or f'signal {-code}'}")
            yield draft

    def publish(self, draft: Draft, compacted: Index, index: Index) -> Index:
        """The writes that `index` has beyond `compacted` start the new generation's journal."""
        later = acknowledged_writes(
            generation_folder(self._path, index.generation), compacted.journal_bytes, index.journal_bytes
        )
        if later:
            append(draft.folder, 0, later)
        draft.publish()

        def embedder(name: str, **_: str) -> Embedder:
            assert index.embedder
            return index.embedder

        return open_generation(self._path, draft.generation, embedder)

    def interrupt(self) -> None:
        if self._compacting:
            self._compacting.kill()

    def close(self) -> None:
        self._lock.close()
