"""Builds an index's next generation: splits and stores the corpus, embeds it, writes the arms, and publishes.

The corpus is read once, into SQLite, so a bad row is found before any time is spent on embedding.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tokenizers import Tokenizer

from rerankd.common.errors import BadIndexError, InputError
from rerankd.index.analyser import analyser_spec
from rerankd.index.build.changes import Changes, changes_since
from rerankd.index.build.embedding import embed_passages
from rerankd.index.build.files import write_arms, write_store
from rerankd.index.build.precomputed import keeping_vectors, with_their_model
from rerankd.index.compounds import LINKS
from rerankd.index.embedded.neighbours import EXACT_MAX_PASSAGES
from rerankd.index.embedded.opening import embedder_of
from rerankd.index.embedded.store import STORE_FILE, scan_passages
from rerankd.index.generations import Draft, generation_folder, next_generation
from rerankd.index.journal import journal_size, writes_would_be_lost
from rerankd.index.manifest import FORMAT_VERSION, DenseSpec, LexicalSpec, Manifest, Settings, read_manifest
from rerankd.index.progress import Progress, advancing, no_progress
from rerankd.index.protocols import Embedder, LoadEmbedder, Written
from rerankd.index.similarity import unrelated_cosine
from rerankd.index.splitting.passages import Chunker, chunker_for
from rerankd.index.splitting.sections import SECTIONS_VERSION, has_sections, split_document
from rerankd.index.suitability import known_prefixes, unread_passages
from rerankd.inputs.document import Document
from rerankd.inputs.schema import Schema

log = logging.getLogger(__name__)

TITLE_WEIGHT = 2


@dataclass(frozen=True)
class Built:
    """`embedded_count` is how many vectors the model made now, and `resumed_count` how many a failed build left."""

    generation: int
    manifest: Manifest
    embedded_count: int
    resumed_count: int = 0
    # None if there was no earlier build to compare with.
    changes: Changes | None = None


def build_index(
    documents: Iterable[Document],
    path: Path,
    settings: Settings,
    load_embedder: LoadEmbedder,
    load_window: Callable[[str], tuple[Tokenizer, int]],
    *,
    precomputed: bool = False,
    workers: int = 1,
    progress: Progress = no_progress,
    exact_max_passages: int = EXACT_MAX_PASSAGES,
    spared: Sequence[Manifest] = (),
    discard_writes: bool = False,
    may_be_empty: bool = False,
    schema: Callable[[], Schema | None] = lambda: None,
) -> Built:
    """Publishes the documents, whose ids must be unique, as the next generation. A failure publishes nothing.

    The next build reuses the vectors that a failed one computed.
    With `precomputed`, each document brings its vector, and none is embedded.
    `spared` has the builds that back ends serve or can go back to, which stay in the folder however many loads fail.
    `schema` is called once the documents have been read.
    """
    if precomputed and not settings.dense:
        raise InputError("precomputed vectors have no effect without the dense arm; add --dense")
    if precomputed and settings.chunking:
        raise InputError("a precomputed vector stands for a whole document, so it cannot be used with --chunking")
    lexical = lexical_spec(settings)
    with next_generation(path) as draft:
        if not discard_writes and _has_writes(path, draft.generation - 1):
            raise writes_would_be_lost(f"index {path}")
        if precomputed:
            documents, settings = with_their_model(documents, settings, load_embedder)
        embedder = embedder_of(settings, load_embedder, settings.embedding_model) if settings.dense else None
        dense = _dense_spec(settings, embedder) if embedder else None
        chunker = chunker_for(settings, embedder, dense, load_window)
        manifest = Manifest(FORMAT_VERSION, 0, 0, settings, chunker.spec if chunker else None, lexical, dense, {})

        if embedder and dense and precomputed:
            documents = keeping_vectors(documents, dense, embedder, draft.vectors)
        documents = advancing(documents, progress("Reading documents", None))
        manifest = _write_passages(documents, chunker, draft, manifest)
        if not (manifest.document_count or may_be_empty):
            raise InputError("the corpus has no documents")

        embedded_count = resumed_count = 0
        if embedder:
            for warning in unread_passages(embedder, (one.scored for one in scan_passages(draft.folder / STORE_FILE))):
                log.warning("%s", warning)
            if not precomputed:
                embedded_count, resumed_count = embed_passages(draft, manifest, embedder, workers, progress)

        manifest = write_arms(draft, replace(manifest, schema=schema()), exact_max_passages, workers, progress)
        changes = changes_since(generation_folder(path, draft.generation - 1), draft.folder)
        draft.publish(spared)
    return Built(draft.generation, manifest, embedded_count, resumed_count, changes)


def _write_passages(
    documents: Iterable[Document], chunker: Chunker | None, draft: Draft, manifest: Manifest
) -> Manifest:
    sectioned = False

    def split(document: Document) -> Written:
        nonlocal sectioned
        sectioned = sectioned or has_sections(document)
        return split_document(document, chunker)

    manifest = write_store(map(split, documents), draft, manifest)
    if manifest.chunking and sectioned:
        return replace(manifest, chunking=replace(manifest.chunking, version=SECTIONS_VERSION))
    return manifest


def _has_writes(path: Path, generation: int) -> bool:
    """If its manifest is damaged, the generation that it may have been compacted from has to tell."""
    if journal_size(folder := generation_folder(path, generation)):
        return True
    try:
        return read_manifest(folder).has_writes
    except BadIndexError:
        return folder.exists() and _has_writes(path, generation - 1)


def lexical_spec(settings: Settings) -> LexicalSpec:
    weights = tuple(sorted(({"title": TITLE_WEIGHT} | dict(settings.field_weights)).items()))
    analyser = analyser_spec(settings.language)
    return LexicalSpec(analyser, field_weights=weights, splits_compounds=analyser.language in LINKS)


def _dense_spec(settings: Settings, embedder: Embedder) -> DenseSpec:
    declared = embedder.query_prefix, embedder.passage_prefix
    query_prefix, passage_prefix = declared if any(declared) else known_prefixes(settings.embedding_model)
    if settings.query_prefix is not None:
        query_prefix = settings.query_prefix
    return DenseSpec(
        model=settings.embedding_model,
        weights_digest=embedder.weights_digest,
        dimension=embedder.dimension,
        max_tokens=embedder.max_tokens,
        similarity=embedder.similarity,
        query_prefix=query_prefix,
        passage_prefix=passage_prefix if settings.passage_prefix is None else settings.passage_prefix,
        precision=embedder.precision,
        unrelated_cosine=unrelated_cosine(embedder, query_prefix) if embedder.similarity == "cosine" else 0.0,
    )
