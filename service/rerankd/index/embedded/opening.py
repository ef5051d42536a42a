"""Opens an index's current generation for searching."""

import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from rerankd.common.errors import BadIndexError
from rerankd.index.embedded.metadata import POSTINGS_FILE, MetadataIndex
from rerankd.index.embedded.store import STORE_FILE, SqliteStore
from rerankd.index.filters import Filter, fields_in
from rerankd.index.generations import current_generation, generation_folder
from rerankd.index.live.journal import journal_size
from rerankd.index.manifest import MANIFEST_FILE, DenseSpec, Manifest, Settings, damaged, read_manifest, verified
from rerankd.index.protocols import Arm, DocumentArm, Embedder, LoadEmbedder, PassageStore
from rerankd.ranking.fusion import ArmName

__all__ = ["Index", "checked_embedder", "current_generation", "open_generation", "open_index", "open_store"]


@dataclass(frozen=True)
class Index:
    """One generation. It keeps working after later builds have removed its files."""

    generation: int
    manifest: Manifest
    arms: dict[ArmName, Arm]
    store: PassageStore
    embedder: Embedder | None
    _resources: ExitStack
    # The metadata fields that any document has. None if they are not known.
    fields: frozenset[str] | None = None
    metadata: MetadataIndex | None = None
    # How much of its generation's journal it includes, and how many documents that writes or deletes.
    journal_bytes: int = 0
    write_count: int = 0

    @property
    def base(self) -> "Index":
        """Without the journal. It owns the files."""
        return self

    @property
    def document_count(self) -> int:
        return self.manifest.document_count

    @property
    def passage_count(self) -> int:
        return self.manifest.passage_count

    def unknown_fields(self, where: Filter) -> list[str]:
        return [] if self.fields is None else [field for field in fields_in(where) if field not in self.fields]

    def inexact_filters(self) -> str | None:
        """What only a rebuild would mend."""
        if self.manifest.format_version > 1 or self.fields == frozenset():
            return None
        return "it trimmed the spaces around metadata, and may have merged CSV cells such as 3.1 and 3.10"

    def passing(self, doc_ids: Sequence[str], where: Filter) -> set[str]:
        return cast(DocumentArm, self.arms[ArmName.LEXICAL]).passing(doc_ids, where)

    def fingerprint_parts(self) -> dict[str, str]:
        return self.manifest.fingerprint_parts()

    def close(self) -> None:
        """For when no request is using it. The mapped files go with the last reference to the arms."""
        self._resources.close()


def open_index(path: Path, load_embedder: LoadEmbedder) -> Index:
    """`load_embedder` is given the manifest's model name, if the index has a dense arm."""
    while True:
        generation = current_generation(path)
        try:
            return open_generation(path, generation, load_embedder)
        except Exception:
            # Builds may have removed it meanwhile, and each library has its own error for a file that has gone.
            if current_generation(path) == generation:
                raise


def open_generation(path: Path, generation: int, load_embedder: LoadEmbedder) -> Index:
    # Imported here so that reading passages, or polling for a generation, does not load bm25s and faiss.
    from rerankd.index.build.embedding import HASHES_FILE
    from rerankd.index.embedded.dense import DENSE_FILE, DenseArm, read_dense
    from rerankd.index.embedded.lexical import LEXICAL_FOLDER, LexicalArm

    folder = generation_folder(path, generation)
    manifest = read_manifest(folder)
    with ExitStack() as resources:
        store = resources.enter_context(closing(_open_store(folder, manifest)))
        metadata = resources.enter_context(closing(_open_metadata(folder, manifest, store)))
        lexical = LexicalArm(verified(folder, manifest, LEXICAL_FOLDER), manifest.lexical, store.rows, metadata)
        arms: dict[ArmName, Arm] = {ArmName.LEXICAL: lexical}
        embedder = None
        if manifest.dense:
            verified(folder, manifest, HASHES_FILE)
            # Opened before the model loads, which can take long enough for builds to remove this generation.
            vectors = read_dense(verified(folder, manifest, DENSE_FILE))
            embedder = embedder_of(manifest.settings, load_embedder, manifest.dense.model)
            embedder = checked_embedder(path, manifest.dense, embedder)
            arms[ArmName.DENSE] = DenseArm(vectors, manifest.dense, embedder, store.rows, metadata)
        index = with_journal(
            Index(generation, manifest, arms, store, embedder, closer := ExitStack(), metadata.fields, metadata), path
        )
        closer.push(resources.pop_all())
        return index


def with_journal(index: Index, path: Path) -> Index:
    """With whatever has been written to the folder's generation since it was opened."""
    if journal_size(folder := generation_folder(path, index.generation)) <= index.journal_bytes:
        return index
    from rerankd.index.live.overlay import followed

    return followed(index, folder)


def open_store(path: Path, generation: int | None = None) -> SqliteStore:
    """The passages alone, by default of the current generation. No model is loaded."""
    folder = generation_folder(path, generation or current_generation(path))
    return _open_store(folder, read_manifest(folder))


def _open_metadata(folder: Path, manifest: Manifest, store: SqliteStore) -> MetadataIndex:
    postings = verified(folder, manifest, POSTINGS_FILE)
    if manifest.format_version > 1:
        return MetadataIndex(folder / STORE_FILE, postings, store.rows, manifest.metadata_fields)
    # Version 1 rounded large numbers in its table of keys and had none for dates, but its documents have both whole.
    try:
        return MetadataIndex.of(store.all_metadata(), store.rows)
    except (OSError, sqlite3.Error) as error:
        raise BadIndexError(
            f"index {folder} is from release 0.1.0, and its filters need room under TMPDIR ({error}); "
            "make some, or run `rerankd index` again"
        ) from error


def _open_store(folder: Path, manifest: Manifest) -> SqliteStore:
    store = SqliteStore(verified(folder, manifest, STORE_FILE))
    if (len(store.rows.doc_ids), len(store.rows)) != (manifest.document_count, manifest.passage_count):
        store.close()
        raise damaged(folder / MANIFEST_FILE)
    return store


def embedder_of(settings: Settings, load_embedder: LoadEmbedder, model: str) -> Embedder:
    """An index that was built in full precision has its queries embedded in it too."""
    return load_embedder(model, precision="fp32") if settings.precision == "fp32" else load_embedder(model)


def checked_embedder(path: Path | str, spec: DenseSpec, embedder: Embedder) -> Embedder:
    embedder = as_built(spec.weights_digest) if (as_built := getattr(embedder, "as_built", None)) else embedder
    if (embedder.weights_digest, embedder.dimension) != (spec.weights_digest, spec.dimension):
        raise BadIndexError(
            f"index {path} was built with other weights of {spec.model} ({spec.weights_digest}, {spec.dimension} "
            f"dimensions; now {embedder.weights_digest}, {embedder.dimension}); run `rerankd index` again"
        )
    return embedder
