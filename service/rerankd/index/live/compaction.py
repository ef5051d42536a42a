"""Writes a generation and its journal as the next generation, in another process so as not to slow searches."""

import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from rerankd.index.analyser import with_this_stemmer
from rerankd.index.build.files import write_arms, write_store
from rerankd.index.embedded.neighbours import DENSE_FILE, EXACT_MAX_PASSAGES, scan_vectors
from rerankd.index.embedded.store import STORE_FILE, scan_documents
from rerankd.index.generations import Draft, generation_folder
from rerankd.index.journal import acknowledged_writes, last_writes
from rerankd.index.lineage import read_lineage, write_lineage
from rerankd.index.manifest import FORMAT_VERSION, Manifest, read_manifest, verified
from rerankd.index.progress import no_progress
from rerankd.index.protocols import Written
from rerankd.index.vectors import STORED

# It gets about a tenth of a busy core. At 19 it would hardly move on a busy server, and writes would stop.
_NICENESS = 10


def compact(draft: Draft, journal_bytes: int) -> None:
    """The written documents come last, as they do among the segments, so that ties keep their order."""
    folder = generation_folder(draft.path, draft.generation - 1)
    before = read_manifest(folder)
    lexical = replace(before.lexical, analyser=with_this_stemmer(before.lexical.analyser))
    manifest = replace(
        before,
        format_version=FORMAT_VERSION,
        lexical=lexical,
        has_writes=True,
        from_format_1=before.has_format_1_metadata,
    )
    writes = acknowledged_writes(folder, 0, journal_bytes)
    with draft.vectors.open("wb") as file:
        manifest = write_store(_saving_vectors(_documents(folder, before, writes), file), draft, manifest)
    write_arms(draft, manifest, EXACT_MAX_PASSAGES, workers=1, progress=no_progress)
    write_lineage(draft.folder, read_lineage(folder, before).compacted(len(writes)))


def _documents(folder: Path, manifest: Manifest, writes: list[Written]) -> Iterator[Written]:
    latest = last_writes(writes)
    vectors = scan_vectors(verified(folder, manifest, DENSE_FILE)) if manifest.dense else iter(())
    for document in scan_documents(verified(folder, manifest, STORE_FILE)):
        rows = np.array([*islice(vectors, len(document.texts))], STORED)
        if document.id not in latest:
            yield msgspec.structs.replace(document, vectors=rows.tobytes())
    yield from latest.values()


def _saving_vectors(documents: Iterator[Written], file: BinaryIO) -> Iterator[Written]:
    for document in documents:
        if document.texts:
            file.write(document.vectors)
            yield document


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    os.nice(_NICENESS)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    path, generation, folder, scratch, journal_bytes = sys.argv[1:]
    compact(Draft(Path(path), int(generation), Path(folder), Path(scratch)), int(journal_bytes))
