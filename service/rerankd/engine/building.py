"""Builds an index from rows in memory. They go through the readers of files, and so are taken as a file's would be."""

import re
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from rerankd.common.errors import InputError
from rerankd.config.backends import BackendSettings
from rerankd.config.settings import Config
from rerankd.index.build.previous import previous_build
from rerankd.index.build.source import Source
from rerankd.index.generations import kept_manifest
from rerankd.index.rollback import roll_back
from rerankd.index.writing import first_settings
from rerankd.inputs.cell_types import TYPES
from rerankd.inputs.columns import Columns
from rerankd.inputs.values import BadValueError, as_json
from rerankd.models.defaults import PRESETS
from rerankd.pipeline.embedders import embedder_loader


def build(
    documents: Any, path: Path, config: Config, columns: Columns, language: str | None, allow_removals: bool = False
) -> None:
    kept = kept_manifest(path)
    settings = kept.settings if kept else first_settings(config)
    if "models" in config.model_fields_set:
        settings = settings.with_preset(PRESETS[config.models])
    given: dict[str, Any] = {
        "language": language,
        "id_column": columns.id,
        "title_column": columns.title,
        "text_columns": columns.text or None,
        "metadata_columns": columns.metadata,
        "precision": "fp32" if config.precision == "fp32" or config.engine == "torch" else None,
    }
    if unknown := [kind for _, kind in columns.types if kind not in (*TYPES, "auto")]:
        raise InputError(f"column_types has {unknown[0]!r}, and the types are {', '.join(TYPES)} and auto")
    settings = settings.with_given(given).with_types(columns.types)
    with tempfile.TemporaryDirectory(prefix="rerankd-") as scratch:
        file = _saved(documents, Path(scratch))
        previous = previous_build(kept, BackendSettings(index=path))
        try:
            source = Source(file, settings, previous, columns.types, allow_removals=allow_removals)
            source.build(path, partial(embedder_loader(config), precision=settings.precision))
        except InputError as error:
            raise InputError(_in_keywords(str(error), file)) from None


def roll_back_index(config: Config, discard_writes: bool) -> None:
    if not config.searches:
        raise InputError("give the index to roll back, or a config that names one")
    try:
        roll_back(config, embedder_loader(config), discard_writes)
    except InputError as error:
        raise InputError(str(error).replace("--discard-writes", "discard_writes=True")) from None


def _in_keywords(message: str, file: Path) -> str:
    """The readers speak of a file and of the command's flags."""
    message = message.replace(f"{file}, line", "documents, row").replace(str(file), "documents")
    message = re.sub(
        r"--column-type '?(.+)=(text|mixed)'?", lambda flag: f"column_types={ {flag[1]: flag[2]} }", message
    )
    return message.replace("--allow-removals", "allow_removals=True")


def _saved(documents: Any, folder: Path) -> Path:
    if hasattr(documents, "columns"):  # a data frame of pandas or Polars, or an Arrow table
        import pyarrow.parquet

        file = folder / "documents.parquet"
        try:
            pyarrow.parquet.write_table(pyarrow.table(documents), file)
        except pyarrow.ArrowException as error:
            raise InputError(f"documents: {'; '.join(map(str, error.args))}") from None
        return file
    file = folder / "documents.jsonl"
    with file.open("wb") as lines:
        for number, row in enumerate(documents, 1):
            if not isinstance(row, Mapping):
                raise TypeError(
                    f"documents must be a list of dicts or a data frame, and row {number} is a {type(row).__name__}"
                )
            plain = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()}
            try:
                lines.write(msgspec.json.encode(as_json(plain)) + b"\n")
            except BadValueError as error:
                raise InputError(f"documents, row {number}: {error}") from None
    return file
