"""A memory on disk: a folder that is named for its content. It holds no query's text, only their commoner words."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from pydantic import TypeAdapter

from rerankd.common.disk import sync
from rerankd.common.errors import BadMemoryError, InputError, ModelError
from rerankd.index.embedded.neighbours import Neighbours, read_dense, write_dense
from rerankd.index.manifest import DenseSpec, checksum_files, sealed
from rerankd.index.memory.entries import Entries, Vote
from rerankd.index.memory.memory import Memory
from rerankd.index.memory.words import PastWords, past_words
from rerankd.index.protocols import Embedder
from rerankd.index.scopes import unscoped
from rerankd.index.similarity import unrelated_cosine
from rerankd.index.vectors import STORED, Vectors, for_similarity
from rerankd.inputs.queries import text_key

FORMAT_VERSION = 2
FOLDER_PREFIX = "memory-"
_MANIFEST = "memory.json"
_QUERIES = "queries.faiss"
_VOTES = "votes.npz"
_DOCUMENTS = "documents.json"
_ADAPTER = "adapter.npy"
_ALIASES = "aliases.json"
_WORDS = "words.json"
_MIN_EF_SEARCH = 64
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


class _DamagedError(BadMemoryError):
    pass


class PastQuery(NamedTuple):
    """One entry of a memory."""

    scope: str
    text_key: int
    votes: Sequence[Vote]
    vector: Vectors


@dataclass(frozen=True)
class Content:
    """What a memory is to hold."""

    # By text. The texts must differ by `text_key`.
    votes: Mapping[str, Sequence[Vote]]
    # Other queries, from a memory with the same spec.
    inherited: Sequence[PastQuery] = ()
    adapter: Vectors | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    # For the scopes of the inherited queries.
    words: PastWords = field(default_factory=dict)


def memories_in(parent: Path) -> list[Path]:
    return sorted(parent.glob(FOLDER_PREFIX + "[0-9a-f]" * 12))


def spec_of(embedder: Embedder, query_prefix: str | None = None) -> DenseSpec:
    """Queries are compared with one another, so by cosine, whatever the model uses for passages."""
    prefix = embedder.query_prefix if query_prefix is None else query_prefix
    spec = DenseSpec(
        embedder.name, embedder.weights_digest, embedder.dimension, embedder.max_tokens, "cosine", prefix, ""
    )
    return replace(spec, unrelated_cosine=unrelated_cosine(embedder, prefix))


def write_memory(
    parent: Path,
    content: Content,
    embedder: Embedder,
    spec: DenseSpec,
    workers: int = 1,
    advance: Callable[[int], None] = lambda count: None,
) -> Path:
    """The folder appears whole or not at all, and one that already holds this memory is kept."""
    if not (content.votes or content.inherited):
        raise InputError("a memory needs at least one query with a useful document")
    texts = sorted(content.votes)
    content = replace(content, words={**content.words, **past_words(content.votes)})

    def embedded() -> Iterator[PastQuery]:
        for start in range(0, len(texts), _QUERIES_AT_ONCE):
            batch = texts[start : start + _QUERIES_AT_ONCE]
            prefixed = [spec.query_prefix + text for text in batch]
            vectors = for_similarity(embedder.embed_queries(prefixed, workers), "cosine")
            for text, vector in zip(batch, vectors, strict=True):
                yield PastQuery(unscoped(text)[0], text_key(text), sorted(content.votes[text]), vector)
            advance(len(batch))
        yield from content.inherited

    version = _version(spec, content)
    folder = parent / f"{FOLDER_PREFIX}{version}"
    with suppress(BadMemoryError):
        if _verified_manifest(folder).version == version:
            return folder
    _write(folder, version, spec, embedded(), content, workers)
    return folder


def read_spec(folder: Path) -> DenseSpec:
    return _verified_manifest(folder).embedding


def read_content(folder: Path, wanted: Callable[[str, int], bool] = lambda scope, key: True) -> Content:
    """With the past queries that are `wanted`, which is given each one's scope and text key."""
    manifest = _verified_manifest(folder)
    entries = _entries(folder)
    vectors = read_dense(folder / _QUERIES)
    rows = enumerate(zip(entries.scopes.tolist(), entries.text_keys.tolist(), strict=True))
    queries = [PastQuery(*one, entries.votes(row), vectors.reconstruct(row)) for row, one in rows if wanted(*one)]
    named = {vote.doc_id for query in queries for vote in query.votes}
    aliases = {alias: doc_id for alias, doc_id in _aliases(folder, manifest).items() if doc_id in named}
    # Nothing tells which query a word came from, so a scope keeps its words only if it keeps all its queries.
    past = zip(entries.scopes.tolist(), entries.text_keys.tolist(), strict=True)
    reduced = {scope for scope, key in past if not wanted(scope, key)}
    words = {scope: held for scope, held in _words(folder, manifest).items() if scope not in reduced}
    return Content({}, queries, _adapter(folder, manifest), aliases, words)


def erase_queries(folder: Path, text_keys: Set[int]) -> None:
    """The folder keeps its name, since a config may name it. One that is damaged, and so serves nobody, is removed.

    The adapter goes too, since it cannot unlearn some of its queries.
    """
    try:
        spec = _verified_manifest(folder).embedding
    except _DamagedError:
        shutil.rmtree(folder)
        return
    entries = _entries(folder)
    is_erased = np.isin(entries.text_keys, np.array([*text_keys], np.uint64))
    if is_erased.any():
        left = read_content(folder, lambda scope, key: key not in text_keys)
        if "" in entries.scopes[is_erased]:
            left = replace(left, adapter=None)
        _write(folder, _version(spec, left), spec, left.inherited, left, workers=1)


def _version(spec: DenseSpec, content: Content) -> str:
    # With the format, so that the folder of a later release is never taken for a damaged one and replaced.
    found = hashlib.sha256(json.dumps([FORMAT_VERSION, asdict(spec), sorted(content.aliases.items())]).encode())
    for text in sorted(content.votes):
        found.update(json.dumps([text, sorted(content.votes[text])]).encode())
    for one in content.inherited:
        found.update(json.dumps([one.text_key, one.votes]).encode())
    if content.adapter is not None:
        found.update(content.adapter.astype(STORED).tobytes())
    if content.words:
        found.update(json.dumps(content.words, sort_keys=True).encode())
    return found.hexdigest()[:12]


def _write(
    folder: Path, version: str, spec: DenseSpec, queries: Iterable[PastQuery], content: Content, workers: int
) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{FOLDER_PREFIX}") as scratch:
        draft = Path(scratch, "draft")
        scopes = []
        text_keys = []
        sizes = []
        votes: list[Vote] = []
        draft.mkdir()
        with Path(scratch, "vectors").open("wb") as file:
            for one in queries:
                file.write(one.vector.astype(STORED).tobytes())
                scopes.append(one.scope)
                text_keys.append(one.text_key)
                sizes.append(len(one.votes))
                votes += one.votes
        exact = len(sizes) <= _EXACT_MAX_QUERIES
        write_dense(draft / _QUERIES, Path(scratch, "vectors"), spec.dimension, exact, workers, lambda count: None)
        numbers: dict[str, int] = {}
        np.savez(
            draft / _VOTES,
            scopes=np.array(scopes, np.str_),
            text_keys=np.array(text_keys, np.uint64),
            starts=np.cumsum([0, *sizes], dtype=np.int64),
            documents=np.array([numbers.setdefault(one.doc_id, len(numbers)) for one in votes], np.int32),
            strengths=np.array([one.strength for one in votes], np.float32),
            events=np.array([one.events for one in votes], np.float32),
            judged=np.array([one.is_judged for one in votes], np.bool_),
        )
        (draft / _DOCUMENTS).write_bytes(msgspec.json.encode(list(numbers)))
        if content.adapter is not None:
            np.save(draft / _ADAPTER, content.adapter.astype(STORED))
        if content.aliases:
            (draft / _ALIASES).write_bytes(msgspec.json.encode(content.aliases))
        if content.words:
            (draft / _WORDS).write_bytes(msgspec.json.encode(content.words))
        manifest = MemoryManifest(FORMAT_VERSION, version, spec, checksum_files(draft))
        (draft / _MANIFEST).write_text(json.dumps(sealed(asdict(manifest)), indent=1) + "\n")
        for path in draft.iterdir():
            sync(path)
        if folder.exists():
            folder.rename(Path(scratch, "replaced"))
        draft.rename(folder)


def _entries(folder: Path) -> Entries:
    with np.load(folder / _VOTES, allow_pickle=False) as file:
        stored = dict(file)
    # Format version 1 has strengths alone, which count as judgments do. At first it had no scopes either.
    lacking = {
        "events": np.zeros(len(stored["documents"]), np.float32),
        "judged": np.ones(len(stored["documents"]), np.bool_),
        "scopes": np.full(len(stored["text_keys"]), ""),
    }
    return Entries(doc_ids=msgspec.json.decode((folder / _DOCUMENTS).read_bytes()), **(lacking | stored))


def _adapter(folder: Path, manifest: MemoryManifest) -> Vectors | None:
    return np.load(folder / _ADAPTER, allow_pickle=False).astype(np.float32) if _ADAPTER in manifest.files else None


def _aliases(folder: Path, manifest: MemoryManifest) -> dict[str, str]:
    if _ALIASES not in manifest.files:
        return {}
    return msgspec.json.decode((folder / _ALIASES).read_bytes(), type=dict[str, str])


def _words(folder: Path, manifest: MemoryManifest) -> PastWords:
    if _WORDS not in manifest.files:
        return {}
    return msgspec.json.decode((folder / _WORDS).read_bytes(), type=dict[str, dict[str, int]])


def open_memory(folder: Path, load_embedder: Callable[[str], Embedder]) -> Memory:
    manifest = _verified_manifest(folder)
    spec = manifest.embedding
    queries = Neighbours(read_dense(folder / _QUERIES), _MIN_EF_SEARCH)
    entries = _entries(folder)
    try:
        embedder = load_embedder(spec.model)
    except ModelError as error:
        raise BadMemoryError(f"memory {folder} needs the embedding model {spec.model}: {error}") from error
    if embedder.weights_digest != spec.weights_digest:
        raise BadMemoryError(
            f"memory {folder} was made with another embedding model: {spec.model} had the weights "
            f"{spec.weights_digest}, and now has {embedder.weights_digest}; run `rerankd learn` again"
        )
    adapter = _adapter(folder, manifest)
    aliases = _aliases(folder, manifest)
    return Memory(
        folder, manifest.version, spec, embedder, queries, entries, adapter, aliases, _words(folder, manifest)
    )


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
    for name in (_QUERIES, _VOTES, _DOCUMENTS, *sorted(manifest.files.keys() & {_ADAPTER, _ALIASES, _WORDS})):
        if name not in checksums or checksums[name] != manifest.files.get(name):
            raise _damaged(folder / name)
    return manifest


def _damaged(path: Path) -> BadMemoryError:
    return _DamagedError(f"memory file {path} is missing or damaged; run `rerankd learn` again")
