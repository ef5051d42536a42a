"""A memory on disk: a folder that never changes, named for its content. It holds no query's text."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec
import numpy as np
from pydantic import TypeAdapter

from rerankd.common.errors import BadMemoryError, InputError, ModelError
from rerankd.index.embedded.dense import read_dense, write_dense
from rerankd.index.manifest import DenseSpec, checksum_files, sealed
from rerankd.index.memory.memory import Entries, Memory
from rerankd.index.protocols import Embedder
from rerankd.index.scopes import unscoped
from rerankd.index.vectors import STORED, VectorFile, for_similarity
from rerankd.inputs.queries import text_key

FORMAT_VERSION = 1
FOLDER_PREFIX = "memory-"
_MANIFEST, _QUERIES, _VOTES, _DOCUMENTS = "memory.json", "queries.faiss", "votes.npz", "documents.json"
# A scan of this many takes about a millisecond.
_EXACT_MAX_QUERIES = 10_000
_QUERIES_AT_ONCE = 256


@dataclass(frozen=True)
class MemoryManifest:
    format_version: int
    version: str
    embedding: DenseSpec
    # Each other file's SHA-256.
    files: dict[str, str]


def spec_of(embedder: Embedder, query_prefix: str | None = None) -> DenseSpec:
    """Queries are compared with one another, so by cosine, whatever the model uses for passages."""
    prefix = embedder.query_prefix if query_prefix is None else query_prefix
    return DenseSpec(
        embedder.name, embedder.weights_digest, embedder.dimension, embedder.max_tokens, "cosine", prefix, ""
    )


def write_memory(
    parent: Path,
    useful: Mapping[str, Mapping[str, float]],
    embedder: Embedder,
    spec: DenseSpec,
    workers: int = 1,
    advance: Callable[[int], None] = lambda count: None,
) -> Path:
    """`useful` has each query's documents, with strengths of at most 1. Its texts must differ by `text_key`.

    The folder appears whole or not at all, and one that already holds this memory is kept.
    """
    if not (texts := sorted(useful)):
        raise InputError("a memory needs at least one query with a useful document")
    # With the format, so that the folder of a later release is never taken for a damaged one and replaced.
    content = [FORMAT_VERSION, asdict(spec), [(text, sorted(useful[text].items())) for text in texts]]
    version = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]
    folder = parent / f"{FOLDER_PREFIX}{version}"
    try:
        _verified_manifest(folder)
        return folder
    except BadMemoryError:
        shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix=f".{FOLDER_PREFIX}") as scratch:
        draft, vectors = Path(scratch, "draft"), VectorFile(Path(scratch, "vectors"), len(texts), spec.dimension)
        draft.mkdir()
        with vectors.path.open("wb") as file:
            for start in range(0, len(texts), _QUERIES_AT_ONCE):
                batch = [spec.query_prefix + text for text in texts[start : start + _QUERIES_AT_ONCE]]
                file.write(for_similarity(embedder.embed(batch, workers), "cosine").astype(STORED).tobytes())
                advance(len(batch))
        write_dense(draft / _QUERIES, vectors, len(texts) <= _EXACT_MAX_QUERIES, workers, lambda count: None)
        numbers: dict[str, int] = {}
        votes = [sorted(useful[text].items()) for text in texts]
        np.savez(
            draft / _VOTES,
            scopes=np.array([unscoped(text)[0] for text in texts]),
            text_keys=np.array([text_key(text) for text in texts], np.uint64),
            starts=np.cumsum([0, *map(len, votes)], dtype=np.int64),
            documents=np.array([numbers.setdefault(one, len(numbers)) for row in votes for one, _ in row], np.int32),
            strengths=np.array([strength for row in votes for _, strength in row], np.float32),
        )
        (draft / _DOCUMENTS).write_bytes(msgspec.json.encode(list(numbers)))
        manifest = MemoryManifest(FORMAT_VERSION, version, spec, checksum_files(draft))
        (draft / _MANIFEST).write_text(json.dumps(sealed(asdict(manifest)), indent=1) + "\n")
        for path in draft.iterdir():
            with path.open("rb") as written:
                os.fsync(written.fileno())
        draft.rename(folder)
    return folder


def open_memory(folder: Path, load_embedder: Callable[[str], Embedder]) -> Memory:
    manifest = _verified_manifest(folder)
    spec, queries = manifest.embedding, read_dense(folder / _QUERIES)
    with np.load(folder / _VOTES, allow_pickle=False) as votes:
        entries = Entries(doc_ids=msgspec.json.decode((folder / _DOCUMENTS).read_bytes()), **votes)
    try:
        embedder = load_embedder(spec.model)
    except ModelError as error:
        raise BadMemoryError(f"memory {folder} needs the embedding model {spec.model}: {error}") from error
    if embedder.weights_digest != spec.weights_digest:
        raise BadMemoryError(
            f"memory {folder} was made with another embedding model: {spec.model} had the weights "
            f"{spec.weights_digest}, and now has {embedder.weights_digest}; run `rerankd learn` again"
        )
    return Memory(folder, manifest.version, spec, embedder, queries, entries)


def _verified_manifest(folder: Path) -> MemoryManifest:
    """faiss trusts its file, so damage would otherwise be a crash or a wrong answer."""
    if not folder.is_dir():
        raise BadMemoryError(f"memory {folder} is not a folder; copy all that `rerankd learn` wrote, with the config")
    try:
        fields = json.loads((folder / _MANIFEST).read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise BadMemoryError(
                f"memory {folder} has format version {fields['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade rerankd"
            )
        if fields != sealed(fields):
            raise _damaged(folder / _MANIFEST)
        manifest = TypeAdapter(MemoryManifest).validate_python(fields)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise _damaged(folder / _MANIFEST) from error
    checksums = checksum_files(folder)
    for name in (_QUERIES, _VOTES, _DOCUMENTS):
        if name not in checksums or checksums[name] != manifest.files.get(name):
            raise _damaged(folder / name)
    return manifest


def _damaged(path: Path) -> BadMemoryError:
    return BadMemoryError(f"memory file {path} is missing or damaged; run `rerankd learn` again")
