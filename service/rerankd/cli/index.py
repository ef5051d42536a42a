"""`rerankd index`."""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rerankd.cli.reading_flags import Encoding, Worksheets
from rerankd.common.errors import InputError
from rerankd.index.progress import Advance, Progress
from rerankd.models import defaults

if TYPE_CHECKING:
    from rerankd.config.settings import Config
    from rerankd.index.remote.edition import Edition


def _option(panel: str, text: str, default: str | bool = False, metavar: str | None = None) -> Any:
    return Option(help=text, show_default=default, metavar=metavar, rich_help_panel=panel)


def _column(text: str, default: str = "by its header") -> Any:
    return _option("Columns", text, default, "NAME")


def index(
    corpus: Annotated[
        Path | None,
        Argument(help="A folder of documents or shards, a BEIR folder, or a table: JSON, CSV, TSV, Excel or Parquet."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The index: a new or empty folder, or an index to update.", metavar="DIR")
    ] = None,
    config: Annotated[
        Path | None, Option(help="The server's TOML file, to load its index, OpenSearch or Milvus.", metavar="FILE")
    ] = None,
    include: Annotated[
        list[str] | None, _option("Folders", "Read only these files. Repeatable.", metavar="GLOB")
    ] = None,
    exclude: Annotated[list[str] | None, _option("Folders", "Leave these out. Repeatable.", metavar="GLOB")] = None,
    base_url: Annotated[str | None, _option("Folders", "Where the documents are published.", metavar="URL")] = None,
    rollback: Annotated[
        bool, Option("--rollback", help="Publish the build before the current one again. It takes no corpus.")
    ] = False,
    discard_writes: Annotated[
        bool, Option("--discard-writes", help="Give up what Upsert and Delete have changed since the last build.")
    ] = False,
    allow_removals: Annotated[
        bool, Option("--allow-removals", help="Publish even if a large share of the documents has left the corpus.")
    ] = False,
    models: Annotated[
        str | None,
        Option(help="Models that work together.", metavar="|".join(defaults.PRESETS)),
    ] = None,
    id_column: Annotated[str | None, _column("The column of unique ids.")] = None,
    title_column: Annotated[str | None, _column("The column of titles.")] = None,
    text_column: Annotated[list[str] | None, _column("A column of text. Repeat it to join several.")] = None,
    metadata_column: Annotated[
        list[str] | None, _column("A column to return and filter by. Repeatable.", "all the others")
    ] = None,
    column_type: Annotated[
        list[str] | None,
        _option(
            "Columns",
            "text, number, boolean, date, list, json, mixed or auto. Repeatable.",
            "as first found",
            "NAME=TYPE",
        ),
    ] = None,
    text_format: Annotated[
        str | None, _option("Columns", "What a table's texts are written in.", "as first found", "plain|html")
    ] = None,
    rows_at: Annotated[
        str | None, _option("Columns", "The array that has the rows, in JSON that wraps it.", "as found", "PATH")
    ] = None,
    chunking: Annotated[
        bool | None, _option("Passages", "Split documents that do not fit the models' windows.", "chunking")
    ] = None,
    chunk_tokens: Annotated[
        int | None, _option("Passages", "The most tokens in a passage with its title.", "all that fit, up to 512", "N")
    ] = None,
    strong_model: Annotated[
        str | None, _option("Passages", "The reranker whose window they must fit.", defaults.STRONG_MODEL, "MODEL")
    ] = None,
    language: Annotated[
        str | None,
        _option("Arms", "For stemming and stopwords: a name, a code such as de, or none.", "english", "NAME"),
    ] = None,
    field_weight: Annotated[
        list[str] | None,
        _option(
            "Arms", "How much the title, or a field of the metadata, counts in BM25. Repeatable.", "title=2", "NAME=N"
        ),
    ] = None,
    dense: Annotated[bool | None, _option("Arms", "Build the dense arm as well as the lexical.", "dense")] = None,
    embedding_model: Annotated[
        str | None, _option("Arms", "A sentence-transformers name or folder.", defaults.EMBEDDING_MODEL, "MODEL")
    ] = None,
    query_prefix: Annotated[
        str | None, _option("Arms", "Put before each query that is embedded.", "the model's own", "TEXT")
    ] = None,
    passage_prefix: Annotated[
        str | None, _option("Arms", "Put before each passage that is embedded.", "the model's own", "TEXT")
    ] = None,
    vectors: Annotated[
        Path | None, _option("Precomputed vectors", "A .npy file: a row for each document, in order.", metavar="FILE")
    ] = None,
    vector_column: Annotated[
        str | None, _option("Precomputed vectors", "A column of a .jsonl or .parquet corpus.", metavar="NAME")
    ] = None,
    precision: Annotated[
        str | None,
        _option("Arms", "The embedder's, for passages and queries. --engine torch implies fp32.", "int8", "int8|fp32"),
    ] = None,
    engine: Annotated[str, Option(help="What runs the embedding model.", metavar="auto|native|onnx|torch")] = "auto",
    device: Annotated[str, Option(help="Where it runs.", metavar="auto|cpu|cuda")] = "auto",
    encoding: Encoding = None,
    worksheet: Worksheets = None,
) -> None:
    """Build an index, update one to match the corpus, or roll one back.

    An update embeds only what changed, and keeps the last build's value for each option that is not given.
    """
    from rerankd.cli.index_flags import column_types, field_weights, with_preset
    from rerankd.cli.index_summary import rollback_summary, summary
    from rerankd.config.backends import BackendSettings
    from rerankd.config.loading import load_config
    from rerankd.index.build.previous import previous_build
    from rerankd.index.build.source import Source
    from rerankd.index.embedded.neighbours import EXACT_MAX_PASSAGES
    from rerankd.index.generations import generation_folder, kept_manifest, prune
    from rerankd.index.manifest import Settings
    from rerankd.index.publishing import place_of, publish
    from rerankd.index.rollback import roll_back
    from rerankd.inputs.html_cells import TEXT_FORMATS
    from rerankd.models.loading import load_embedder

    started_s = time.monotonic()
    given: dict[str, Any] = {
        "id_column": id_column,
        "title_column": title_column,
        "text_columns": tuple(text_column) if text_column else None,
        "metadata_columns": tuple(metadata_column) if metadata_column else None,
        "text_format": text_format.lower() if text_format else None,
        "rows_at": rows_at,
        "chunking": chunking,
        "chunk_tokens": chunk_tokens,
        "strong_model": located(strong_model),
        "language": language,
        "dense": dense,
        "embedding_model": located(embedding_model),
        "query_prefix": query_prefix,
        "passage_prefix": passage_prefix,
        "vector_column": vector_column,
        "include": tuple(filter(None, include)) if include else None,
        "exclude": tuple(filter(None, exclude)) if exclude else None,
        "base_url": base_url and base_url.rstrip("/") + "/",
        "precision": precision.lower() if precision else None,
    }
    if rollback:
        others = (corpus, models, column_type, field_weight, vectors, allow_removals or None, encoding, worksheet)
        if any(value is not None for value in (*given.values(), *others)):
            raise InputError("--rollback restores a build as it was; leave out the corpus and the options of a build")
    elif corpus is None:
        raise InputError("give the corpus to index, or --rollback to publish the build before the current one")
    if engine == "torch" and not precision:
        given["precision"] = "fp32"
    if given["precision"] not in (None, "int8", "fp32"):
        raise InputError(f"--precision must be int8 or fp32, not {precision!r}")
    if given["text_format"] not in (None, *TEXT_FORMATS):
        raise InputError(f"--text-format must be plain or html, not {text_format!r}")
    if vectors and vector_column:
        raise InputError("give --vectors or --vector-column, not both")
    # Variables alone never name a back end here, or a trial build in the wrong shell would replace what is served.
    server = load_config(config, index=out) if config else None
    out = server.index if server else out
    backends = server if server and server.has_remote_backend else None
    if not (backends or out):
        raise InputError("give --out DIR, or a --config that sets index or opensearch_urls")
    load = partial(load_embedder, engine=engine, device=device)
    if corpus is None:
        print("\n".join(rollback_summary(roll_back(backends or BackendSettings(index=out), load, discard_writes))))
        return
    editions = _held_by(backends, dense, discard_writes) if backends else []
    served = editions[0].manifest if editions else None
    kept = served or (kept_manifest(out) if out else None)
    settings = kept.settings if kept else Settings()
    if backends:
        settings = replace(settings, dense=bool(backends.milvus_url or (out and settings.dense)))
    if models:
        settings = with_preset(settings, models)
    elif server and "models" in server.model_fields_set:
        settings = with_preset(settings, server.models)
    if given["embedding_model"] not in (None, settings.embedding_model):
        settings = replace(settings, query_prefix=None, passage_prefix=None)  # they belonged to the old model
    if vectors or vector_column:
        settings = replace(settings, chunking=False, vector_column=None)
    retyped = column_types(column_type or [])
    settings = settings.with_given(given).with_types(retyped)
    settings = replace(settings, field_weights=field_weights(settings.field_weights, field_weight or []))
    precomputed = bool(vectors or settings.vector_column)
    if precomputed and (chunking or chunk_tokens is not None):
        raise InputError("a precomputed vector stands for a whole document; leave out --chunking and --chunk-tokens")
    if chunk_tokens is not None and not settings.chunking:
        raise InputError("--chunk-tokens has no effect while chunking is off; add --chunking")
    if not settings.dense and (embedding_model, query_prefix, passage_prefix) != (None, None, None):
        raise InputError("--embedding-model and the prefixes have no effect without the dense arm; add --dense")

    previous = previous_build(kept, backends if backends and served else BackendSettings(index=out))
    source = Source(corpus, settings, previous, retyped, vectors, allow_removals)
    with _progress_bar() as progress, ExitStack() as stack:
        folder = out or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rerankd-index-")))
        built = source.build(
            folder,
            load,
            progress=progress,
            # Milvus builds a graph of its own.
            exact_max_passages=sys.maxsize if backends and backends.milvus_url else EXACT_MAX_PASSAGES,
            spared=[edition.manifest for edition in editions],
            discard_writes=discard_writes,
        )
        places = [f"{out}, generation {built.generation}"] if out else []
        if backends:
            loaded = generation_folder(folder, built.generation)
            edition = publish(backends, loaded, progress, discard_writes, began_on=editions[0] if editions else None)
            prune(folder, [one.manifest for one in (edition, *editions[:1])])
            places.append(f"{place_of(backends)}, generation {edition.generation}")

    print("\n".join(summary(built, source.census, precomputed, time.monotonic() - started_s, places, served)))


def _held_by(config: "Config", dense: bool | None, discard_writes: bool) -> "list[Edition]":
    """What the back ends serve, and then what they can go back to. It fails if one of them cannot be loaded."""
    from rerankd.index.publishing import check_backends

    if config.milvus_url and dense is False:
        raise InputError("--no-dense leaves nothing for Milvus; unset milvus_url")
    if dense and not (config.milvus_url or config.index):
        raise InputError("--dense needs a place for the vectors: set milvus_url, or give --out DIR")
    return check_backends(config, discard_writes)


def located(model: str | None) -> str | None:
    """A model's folder is stored as an absolute path, since the server may start somewhere else."""
    if not model:
        return model
    folder = Path(model).expanduser()
    return str(folder.absolute()) if folder.is_dir() else model


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, TimeRemainingColumn
    from rich.progress import Progress as ProgressBar

    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    bar = ProgressBar(*columns, console=console, transient=True, disable=not console.is_terminal)

    def start_step(name: str, total: int | None) -> Advance:
        for finished in bar.task_ids:
            bar.remove_task(finished)
        bar.start()  # not sooner, since loading a model may draw a download's bar
        return partial(bar.advance, bar.add_task(name, total=total))

    try:
        yield start_step
    finally:
        if bar.live.is_started:
            bar.stop()
