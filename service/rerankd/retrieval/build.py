"""Builds an index's next generation.

The corpus is read once, into SQLite, so a bad row is found before any time is spent on embedding. The arms are then
built from that store.
"""

import logging
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson
from tokenizers import Tokenizer

from rerankd.errors import BadIndexError, InputError
from rerankd.files.corpus import Document
from rerankd.retrieval.analyser import analyser_spec
from rerankd.retrieval.chunking import Chunker, embedder_window, reranker_window, with_title
from rerankd.retrieval.dense import DENSE_FILE, EXACT_MAX_PASSAGES, write_dense
from rerankd.retrieval.embedding import HASHES_FILE, embed_passages, known_vectors
from rerankd.retrieval.generations import Draft, generation_folder, list_generations, next_generation
from rerankd.retrieval.lexical import LEXICAL_FOLDER, write_lexical
from rerankd.retrieval.manifest import (
    FORMAT_VERSION,
    DenseSpec,
    LexicalSpec,
    Manifest,
    NewerFormatError,
    Settings,
    checksum_files,
    read_manifest,
    write_manifest,
)
from rerankd.retrieval.metadata import POSTINGS_FILE, MetadataWriter
from rerankd.retrieval.protocols import Embedder
from rerankd.retrieval.store import STORE_FILE, StoreWriter, create_database, scan_passages

log = logging.getLogger(__name__)

Advance = Callable[[int], None]
# Starts a step, given its name and its total if that is known, and returns the function that counts work done.
Progress = Callable[[str, int | None], Advance]


@dataclass(frozen=True)
class Built:
    generation: int
    manifest: Manifest
    embedded_count: int


def kept_settings(path: Path) -> Settings:
    """The newest settings that can be read from the folder, or the defaults."""
    for generation in list_generations(path):
        try:
            return read_manifest(generation_folder(path, generation)).settings
        except NewerFormatError:
            raise
        except BadIndexError:
            log.warning("the settings of %s cannot be read, so they are not kept", generation_folder(path, generation))
    return Settings()


def build_index(
    documents: Iterable[Document],
    path: Path,
    settings: Settings,
    load_embedder: Callable[[str], Embedder],
    load_window: Callable[[str], tuple[Tokenizer, int]],
    *,
    workers: int = 1,
    progress: Progress = lambda name, total: lambda count: None,
    exact_max_passages: int = EXACT_MAX_PASSAGES,
) -> Built:
    """Publishes the documents, whose ids must be unique, as the next generation. On any failure nothing changes."""
    lexical = LexicalSpec(analyser_spec(settings.language))
    with next_generation(path) as draft:
        embedder = load_embedder(settings.embedding_model) if settings.dense else None
        dense = _dense_spec(settings, embedder) if embedder else None
        chunker = None
        if settings.chunking:
            windows = [reranker_window(*load_window(settings.strong_model))]
            if embedder and dense:
                windows.append(embedder_window(embedder.tokenizer, embedder.max_tokens, dense.passage_prefix))
            chunker = Chunker(windows, settings.chunk_tokens)

        try:
            document_count, passage_count = _store(documents, chunker, draft, progress("Reading documents", None))
        except sqlite3.OperationalError as error:
            raise BadIndexError(f"cannot write to index {path}: {error}") from error
        texts = _counted(_passages(draft), progress("Indexing words", passage_count))
        write_lexical(draft.folder / LEXICAL_FOLDER, lexical, texts)

        embedded_count = 0
        if embedder and dense:
            known = (
                known_vectors(generation_folder(path, draft.generation - 1), dense) if draft.generation > 1 else None
            )
            vectors_path = draft.scratch / "vectors"
            advance = progress("Embedding passages", passage_count)
            embedded_count = embed_passages(
                _passages(draft), dense, embedder, known, vectors_path, draft.folder / HASHES_FILE, workers, advance
            )
            del known  # unmaps the old vectors before the new index takes their room
            vectors = np.memmap(vectors_path, np.float16, "r", shape=(passage_count, dense.dimension))
            exact = passage_count <= exact_max_passages
            write_dense(draft.folder / DENSE_FILE, vectors, exact, workers, progress("Indexing vectors", passage_count))

        chunking, files = chunker.spec if chunker else None, checksum_files(draft.folder)
        manifest = Manifest(FORMAT_VERSION, document_count, passage_count, settings, chunking, lexical, dense, files)
        write_manifest(draft.folder, manifest)
        draft.publish()
    return Built(draft.generation, manifest, embedded_count)


def _dense_spec(settings: Settings, embedder: Embedder) -> DenseSpec:
    return DenseSpec(
        model=settings.embedding_model,
        weights_digest=embedder.weights_digest,
        dimension=embedder.dimension,
        max_tokens=embedder.max_tokens,
        similarity=embedder.similarity,
        query_prefix=embedder.query_prefix if settings.query_prefix is None else settings.query_prefix,
        passage_prefix=embedder.passage_prefix if settings.passage_prefix is None else settings.passage_prefix,
    )


def _store(documents: Iterable[Document], chunker: Chunker | None, draft: Draft, advance: Advance) -> tuple[int, int]:
    """Returns the counts of documents and passages."""
    with (
        closing(create_database(draft.folder / STORE_FILE)) as database,
        closing(create_database(draft.scratch / "metadata.sqlite")) as scratch,
    ):
        store, metadata = StoreWriter(database), MetadataWriter(scratch)
        for document in documents:
            title, texts = (
                chunker.split(document.title, document.text) if chunker else (document.title, [document.text])
            )
            try:
                metadata_json = orjson.dumps(document.metadata)
            except orjson.JSONEncodeError as error:
                raise InputError(f"document {document.id!r} has metadata that cannot be stored: {error}") from error
            metadata.add(store.document_count, document.metadata)
            store.add(document.id, title, texts, metadata_json)
            advance(1)
        if not store.document_count:
            raise InputError("the corpus has no documents")
        metadata.write(database, draft.folder / POSTINGS_FILE)
        database.commit()
    return store.document_count, store.passage_count


def _passages(draft: Draft) -> Iterator[tuple[str, str]]:
    return ((doc_id, with_title(title, text)) for doc_id, title, text in scan_passages(draft.folder / STORE_FILE))


def _counted(passages: Iterable[tuple[str, str]], advance: Advance) -> Iterator[str]:
    for _, text in passages:
        yield text
        advance(1)
