"""Opens an index's current generation for searching."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rerankd.common.errors import BadIndexError
from rerankd.common.field_paths import all_fields
from rerankd.index.embedded.converting import converted, is_out_of_date
from rerankd.index.embedded.dense import DenseArm
from rerankd.index.embedded.lexical import LexicalArm
from rerankd.index.embedded.metadata import POSTINGS_FILE, Mask, MetadataIndex, StoredKeys
from rerankd.index.embedded.neighbours import DENSE_FILE, HASHES_FILE, GrowingVectors, Neighbours, read_dense
from rerankd.index.embedded.postings import LEXICAL_FOLDER, Postings, read_postings
from rerankd.index.embedded.segments import Segment, Segments
from rerankd.index.embedded.store import STORE_FILE, SqliteStore
from rerankd.index.embedded.vocabulary import EmbeddedVocabulary
from rerankd.index.embedded.written import WriteBuffer
from rerankd.index.generations import current_generation, generation_folder
from rerankd.index.journal import journal_size, last_writes, read_journal
from rerankd.index.manifest import MANIFEST_FILE, Manifest, Settings, damaged, read_manifest, verified
from rerankd.index.protocols import Arm, Embedder, LoadEmbedder, PassageStore, VectorArm, Written
from rerankd.index.respelling.vocabulary import IndexVocabulary
from rerankd.index.words import Words
from rerankd.ranking.fusion import ArmName


@dataclass(frozen=True)
class Index:
    """One generation, with the writes since. Each batch of writes makes another, and leaves this one as it was.

    It keeps working after later builds have removed its files.
    """

    generation: int
    manifest: Manifest
    arms: dict[ArmName, Arm]
    store: PassageStore
    embedder: Embedder | None
    _resources: ExitStack
    # The metadata fields that any document has. None if they are not known.
    fields: frozenset[str] | None = None
    # The dense arm, for reading the vectors that it holds.
    vector_arm: VectorArm | None = None
    # How much of its generation's journal it includes, and how many documents that writes or deletes.
    journal_bytes: int = 0
    write_count: int = 0
    # With OpenSearch or Milvus, the fingerprint's parts. They name the back ends, whose rankings differ a little.
    remote_parts: dict[str, str] | None = None
    # For respelling. None if it has no arms.
    vocabulary: IndexVocabulary | None = None
    _base: "Index | None" = None
    _buffer: WriteBuffer | None = None

    @property
    def base(self) -> "Index":
        """Without the journal. It owns the files."""
        return self._base or self

    @property
    def document_count(self) -> int:
        return self.store.document_count

    @property
    def passage_count(self) -> int:
        return self.store.passage_count

    def inexact_filters(self) -> str | None:
        """What only a rebuild would mend."""
        if not self.manifest.has_format_1_metadata or self.fields == frozenset():
            return None
        cause = "it trimmed the spaces around metadata, and may have merged CSV cells such as 3.1 and 3.10"
        if self.remote_parts:
            cause += ". Its back ends also round whole numbers past 2**53, and compare dates as strings"
        return cause

    def fingerprint_parts(self) -> dict[str, str]:
        return self.remote_parts or self.manifest.fingerprint_parts()

    def close(self) -> None:
        """For when no request is using it. The mapped files go with the last reference to the arms."""
        self._resources.close()


def open_index(path: Path, load_embedder: LoadEmbedder | None, with_arms: bool = True) -> Index:
    """`load_embedder` is given the manifest's model name, if the index has a dense arm."""
    while True:
        generation = current_generation(path)
        try:
            return open_generation(path, generation, load_embedder, with_arms)
        except Exception:
            # Builds may have removed it meanwhile, and each library has its own error for a file that has gone.
            if current_generation(path) == generation:
                raise


def open_generation(path: Path, generation: int, load_embedder: LoadEmbedder | None, with_arms: bool = True) -> Index:
    """Without `load_embedder` it has no dense arm. With no arms at all it opens sooner, and is for reading passages."""
    folder = generation_folder(path, generation)
    manifest = read_manifest(folder)
    with ExitStack() as resources:
        store = resources.enter_context(closing(_open_store(folder, manifest)))
        verified(folder, manifest, POSTINGS_FILE)
        if not with_arms:
            postings = Postings.empty(len(store.rows))
            keys = StoredKeys(folder, manifest.metadata_fields)
        elif is_out_of_date(manifest):
            postings, keys = converted(folder, manifest)
        else:
            postings = read_postings(verified(folder, manifest, LEXICAL_FOLDER))
            keys = StoredKeys(folder, manifest.metadata_fields)
        resources.callback(keys.close)
        vectors = written_vectors = embedder = None
        if manifest.dense and load_embedder:
            verified(folder, manifest, HASHES_FILE)
            # Opened before the model loads, which can take long enough for builds to remove this generation.
            vectors = Neighbours(read_dense(verified(folder, manifest, DENSE_FILE)))
            written_vectors = GrowingVectors(manifest.dense.dimension)
            embedder = embedder_as_built(path, manifest, load_embedder)
        alive = Mask.of(np.ones(len(store.rows), np.bool_))
        segment = Segment(store.rows, store, MetadataIndex(store.rows, keys.mark), postings, vectors, alive)
        segments = Segments(segment)
        closer = ExitStack()
        buffer = WriteBuffer(segment, Words(manifest.lexical), written_vectors)
        index = Index(generation, manifest, {}, segments, embedder, closer, keys.fields, _buffer=buffer)
        if with_arms:
            index = _with_arms(index, segments, buffer.words)
        index = with_journal(index, path)
        closer.push(resources.pop_all())
        return index


def with_journal(index: Index, path: Path) -> Index:
    """With whatever has been written to the folder's generation since it was opened."""
    if journal_size(folder := generation_folder(path, index.generation)) <= index.journal_bytes:
        return index
    batch, end = read_journal(folder, index.journal_bytes)
    return with_writes(index, batch, end) if batch else index


def with_writes(index: Index, batch: Sequence[Written], journal_bytes: int) -> Index:
    """`index` must be the newest of its generation."""
    assert index._buffer, "only an index that was opened from a folder has a journal"
    segments = index._buffer.add(last_writes(batch))
    return replace(
        _with_arms(index, segments, index._buffer.words) if index.arms else index,
        store=segments,
        fields=None if index.fields is None else index.fields.union(*(all_fields(one.metadata) for one in batch)),
        journal_bytes=journal_bytes,
        write_count=index.write_count + len(batch),
        _base=index.base,
    )


def _with_arms(index: Index, segments: Segments, words: Words) -> Index:
    arms: dict[ArmName, Arm] = {ArmName.LEXICAL: LexicalArm(segments, index.manifest.lexical, words)}
    dense = None
    if index.manifest.dense and index.embedder:
        dense = arms[ArmName.DENSE] = DenseArm(segments, index.manifest.dense, index.embedder)
    vocabulary = EmbeddedVocabulary(segments, index.manifest.lexical, words)
    return replace(index, arms=arms, vector_arm=dense, vocabulary=vocabulary)


def _open_store(folder: Path, manifest: Manifest) -> SqliteStore:
    store = SqliteStore(verified(folder, manifest, STORE_FILE))
    if (len(store.rows.doc_ids), len(store.rows)) != (manifest.document_count, manifest.passage_count):
        store.close()
        raise damaged(folder / MANIFEST_FILE)
    return store


def embedder_of(settings: Settings, load_embedder: LoadEmbedder, model: str) -> Embedder:
    """An index that was built in full precision has its queries embedded in it too."""
    return load_embedder(model, precision="fp32") if settings.precision == "fp32" else load_embedder(model)


def embedder_as_built(path: Path | str, manifest: Manifest, load_embedder: LoadEmbedder) -> Embedder:
    spec = manifest.dense
    assert spec
    embedder = embedder_of(manifest.settings, load_embedder, spec.model)
    if hasattr(embedder, "as_built"):
        embedder = embedder.as_built(spec.weights_digest)
    if (embedder.weights_digest, embedder.dimension) != (spec.weights_digest, spec.dimension):
        raise BadIndexError(
            f"index {path} was built with other weights of {spec.model} ({spec.weights_digest}, {spec.dimension} "
            f"dimensions; now {embedder.weights_digest}, {embedder.dimension}); run `rerankd index` again"
        )
    return embedder
