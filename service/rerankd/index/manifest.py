"""What a generation says about itself. Fields may be added with defaults; any other change needs a new version."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from rerankd.common.errors import BadIndexError
from rerankd.inputs.columns import Columns
from rerankd.inputs.schema import Schema
from rerankd.inputs.table import find_name
from rerankd.models import defaults
from rerankd.models.defaults import Preset

FORMAT_VERSION = 3
MANIFEST_FILE = "manifest.json"


class NewerFormatError(BadIndexError):
    """A later release wrote the index, so this one may neither serve nor rebuild it."""


@dataclass(frozen=True)
class Settings:
    """The options of a build, which the next build keeps. None leaves the choice to the corpus or the models."""

    id_column: str | None = None
    title_column: str | None = None
    text_columns: tuple[str, ...] = ()
    metadata_columns: tuple[str, ...] | None = None
    chunking: bool = True
    chunk_tokens: int | None = None
    language: str = "english"
    dense: bool = True
    embedding_model: str = defaults.EMBEDDING_MODEL
    query_prefix: str | None = None
    passage_prefix: str | None = None
    strong_model: str = defaults.STRONG_MODEL
    vector_column: str | None = None
    column_types: tuple[tuple[str, str], ...] = ()
    # The fastest that the embedder may use.
    precision: str = "int8"
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    base_url: str | None = None
    field_weights: tuple[tuple[str, int], ...] = ()
    text_format: str | None = None
    rows_at: str | None = None

    def columns(self, found: Schema | None) -> Columns:
        return Columns(
            self.id_column,
            self.title_column,
            self.text_columns,
            self.metadata_columns,
            self.vector_column or None,
            self.column_types,
            found or Schema(),
            text_format=self.text_format,
            rows_at=self.rows_at or None,
        )

    def with_given(self, given: Mapping[str, Any]) -> "Settings":
        """An option that is None was not given, and keeps its value."""
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    def with_types(self, stated: tuple[tuple[str, str], ...]) -> "Settings":
        """The type auto forgets what was stated before."""
        types = dict(self.column_types)
        for name, kind in stated:
            types[find_name(types, [name]) or name] = kind
        return replace(self, column_types=tuple((name, kind) for name, kind in types.items() if kind != "auto"))

    def with_preset(self, preset: Preset) -> "Settings":
        """An index that was built with this preset keeps its embedder, which its memory and weights belong to."""
        if self.embedding_model == preset.earlier_embedding_model:
            return replace(self, strong_model=preset.strong_model)
        chosen = replace(self, strong_model=preset.strong_model, embedding_model=preset.embedding_model)
        return replace(chosen, query_prefix=None, passage_prefix=None)


@dataclass(frozen=True)
class ChunkingSpec:
    """`max_tokens` counts a passage with its title. `tokenizers` is a digest of those that did the counting.

    Version 3 differs from 2 only within sections, so an index of plain text stays at 2 and does not drift.
    """

    max_tokens: int
    tokenizers: str
    version: Literal[1, 2, 3] = 1


@dataclass(frozen=True)
class AnalyserSpec:
    """Holds the stopwords themselves, so that queries are analysed as the passages were, whatever lists ship later."""

    language: str
    stopwords: tuple[str, ...]
    stemmer_release: str
    version: Literal[1, 2] = 1


@dataclass(frozen=True)
class LexicalSpec:
    analyser: AnalyserSpec
    k1: float = 1.5
    b: float = 0.75
    backend: Literal["bm25s"] = "bm25s"
    # How many times the terms of the title, and of fields of the metadata, are counted.
    field_weights: tuple[tuple[str, int], ...] = ()
    # Whether a compound's parts are terms too.
    splits_compounds: bool = False


@dataclass(frozen=True)
class DenseSpec:
    model: str
    weights_digest: str
    dimension: int
    max_tokens: int
    similarity: str
    query_prefix: str
    passage_prefix: str
    backend: Literal["faiss"] = "faiss"
    # What the embedder ran in. None if that is not known.
    precision: str | None = None
    # Where similarity starts. Earlier formats have 0, and so rank as they did when their weights were fitted.
    unrelated_cosine: float = 0.0

    def vector_recipe(self) -> tuple[object, ...]:
        """What decides a vector, besides the text and its prefix."""
        return self.weights_digest, self.dimension, self.max_tokens, self.similarity


@dataclass(frozen=True)
class Manifest:
    """`chunking` is None if documents were kept whole. `files` has each file's SHA-256, by relative path."""

    format_version: int
    document_count: int
    passage_count: int
    settings: Settings
    chunking: ChunkingSpec | None
    lexical: LexicalSpec
    dense: DenseSpec | None
    files: dict[str, str]
    # None if there are too many to list, and in format 1.
    metadata_fields: tuple[str, ...] | None = None
    # Whether it holds documents that came by Upsert, or lacks ones that went by Delete.
    has_writes: bool = False
    # What `settings` left to the corpus. None before format 3, and until a corpus has been read.
    schema: Schema | None = None
    # Whether it was compacted from format 1, and so still has that format's metadata.
    from_format_1: bool = False

    @property
    def text_format(self) -> str | None:
        """What a table's texts are written in. None if no table has been read, and no flag says."""
        return self.settings.text_format or (self.schema.text_format if self.schema else None)

    @property
    def has_format_1_metadata(self) -> bool:
        return self.format_version == 1 or self.from_format_1

    @property
    def has_format_1_passages(self) -> bool:
        """Whether its passages and terms are those of format 1, as they stay until it is rebuilt.

        No term then names a document, and the strong model reads one passage of each, so that what was tuned holds.
        """
        return self.lexical.analyser.version == 1

    def fingerprint_parts(self) -> dict[str, str]:
        """What makes a tuned depth stale. It leaves out the corpus, and where the models are kept."""
        chunking = self.chunking
        lexical = self.lexical
        dense = self.dense
        analyser = lexical.analyser
        parts = {"chunking": "off", "dense": "off"}
        if chunking:
            parts["chunking"] = f"{chunking.max_tokens} tokens {digest(chunking.version, chunking.tokenizers)}"
        rules = digest(analyser.version, analyser.stopwords, lexical.k1, lexical.b, *lexical.field_weights)
        parts["lexical"] = f"{lexical.backend} {analyser.language} {rules}"
        if lexical.splits_compounds:
            parts["lexical"] += " compounds"
        if dense:
            recipe = digest(dense.max_tokens, dense.similarity, dense.query_prefix, dense.passage_prefix)
            parts["dense"] = f"{dense.backend} {dense.weights_digest} {recipe}"
            if self.settings.precision == "fp32":
                parts["dense"] += " fp32"
        return parts


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:8]


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST_FILE).write_text(json.dumps(sealed(asdict(manifest)), indent=1) + "\n")


def sealed(fields: dict[str, Any]) -> dict[str, Any]:
    """With a checksum of the other fields, since damage to a prefix or a stopword still leaves valid JSON."""
    others = {name: value for name, value in fields.items() if name != "checksum"}
    return others | {"checksum": hashlib.sha256(json.dumps(others, sort_keys=True).encode()).hexdigest()}


@cache
def _manifest_adapter() -> TypeAdapter[Manifest]:
    """Making one holds the interpreter for milliseconds, and a server reads the manifest at every poll."""
    return TypeAdapter(Manifest)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise NewerFormatError(
                f"index file {path} has format version {fields['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade rerankd"
            )
        if "checksum" in fields and fields != sealed(fields):  # the field is optional in format 1
            raise damaged(path)
        return _manifest_adapter().validate_python(fields)
    except (FileNotFoundError, NotADirectoryError, ValidationError, ValueError, KeyError, TypeError) as error:
        raise damaged(path) from error


def checksum_files(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): _checksum(path) for path in files}


def verified(folder: Path, manifest: Manifest, name: str) -> Path:
    """The path of a file or subfolder, once its content is known to be what the build wrote.

    The libraries map these files into memory and trust them, so damage would otherwise be a crash or a wrong answer.
    """
    files = [file for file in manifest.files if file == name or file.startswith(f"{name}/")]
    if not files:
        raise damaged(folder / MANIFEST_FILE)
    for file in files:
        if not (folder / file).is_file() or _checksum(folder / file) != manifest.files[file]:
            raise damaged(folder / file)
    return folder / name


def damaged(path: Path) -> BadIndexError:
    return BadIndexError(f"index file {path} is missing or damaged; run `rerankd index` again to rebuild it")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
