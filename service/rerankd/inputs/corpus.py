"""A corpus, from any of its formats, as a stream of documents."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from rerankd.common.errors import InputError
from rerankd.inputs import table
from rerankd.inputs.cell_types import Parser, column_parsers
from rerankd.inputs.document import Document
from rerankd.inputs.documents.reading import FORMATS, PLAIN_FORMATS, read_document, url_of
from rerankd.inputs.folder import Census, Selection, corpus_files
from rerankd.inputs.lines import bad_row, format_of, shown
from rerankd.inputs.table import Row, find_name, missing_column
from rerankd.inputs.values import BadValueError, as_id, as_json, as_text, as_vector, check_id_cell

__all__ = ["Columns", "Document", "read_corpus"]

log = logging.getLogger(__name__)

_EVERYTHING = Selection()
ID_NAMES = ("_id", "id", "doc_id", "document_id", "docno", "corpus_id", "passage_id", "pid")
TITLE_NAMES = ("title",)
TEXT_NAMES = ("text", "body", "content", "contents", "passage")


@dataclass(frozen=True, slots=True)
class Columns:
    """Which columns hold what. Left unset, each is found by its usual names.

    Several `text` columns are joined. `metadata` is every other column when None, and nothing when empty.
    `vector` is read only if it is named.
    """

    id: str | None = None
    title: str | None = None
    text: tuple[str, ...] = ()
    metadata: tuple[str, ...] | None = None
    vector: str | None = None
    # Names of CSV or TSV columns, each with its type.
    types: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class _Roles:
    """`Columns` as one row spells them."""

    id: str | None
    title: str | None
    text: tuple[str, ...]
    vector: str | None
    nested: str | None
    others: tuple[str, ...]


def read_corpus(
    path: Path, columns: Columns = Columns(), selection: Selection = _EVERYTHING, census: Census | None = None
) -> Iterator[Document]:
    """Each document in file order. A fault raises InputError when the stream reaches it.

    In a folder, a PDF that cannot be read is only named, in the log and in `census`.
    """
    census = census or Census()
    try:
        source = (table.find_table(path, "corpus") or path) if path.is_dir() and not selection.include else path
        source.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    files = corpus_files(source, selection, census) if source.is_dir() else [source]
    if columns.vector and not all(format_of(file) in (*table.JSON_FORMATS, ".parquet") for file in files):
        raise InputError(f"{source}: only .jsonl and .parquet files can have a vector column; use --vectors")
    if files and format_of(files[0]) in FORMATS:
        documents = _from_files(source if source.is_dir() else source.parent, files, selection, census)
    else:
        documents = _from_tables(files, columns, selection.base_url, census)
    empty = True
    for document in documents:
        empty = False
        census.blank += not (document.outline.blocks if document.outline else document.text)
        yield document
    if empty:
        kinds = ", ".join(FORMATS if selection.structured else PLAIN_FORMATS)
        hint = f" (no corpus.jsonl, and no file that was chosen and could be read is {kinds})" * source.is_dir()
        raise InputError(f"{source}: the corpus has no documents{hint}")


def _from_files(folder: Path, files: Sequence[Path], selection: Selection, census: Census) -> Iterator[Document]:
    for path in files:
        try:
            doc_id = as_id(path.relative_to(folder).as_posix())
        except BadValueError as error:
            raise InputError(f"{str(path)!r}: rename this file: {error}") from None
        try:
            yield read_document(path, doc_id, selection.structured, selection.base_url)
        except BadValueError as error:
            # Any other file can be mended in an editor, and leaving it out would remove it from the index.
            if format_of(path) != ".pdf" or len(files) == 1:
                raise InputError(f"{path}: {error}") from None
            log.warning("%s is left out: %s", path, error)
            census.unreadable.append(doc_id)


def _from_tables(files: Sequence[Path], columns: Columns, base_url: str | None, census: Census) -> Iterator[Document]:
    in_earlier: dict[str, Path] = {}
    copies = Counter[str]()
    for path in files:
        rows, seen, has_ids = _open(path, columns), dict[str, int](), None
        _check_named(path, rows(), columns)
        for number, row in rows():
            try:
                roles = _roles(tuple(row), columns)
                if (has_ids := bool(roles.id) if has_ids is None else has_ids) != bool(roles.id):
                    raise BadValueError("some rows have an id column and others do not")
                document = _document(row, roles, columns, copies, base_url)
                if format_of(path) in table.DELIMITED_FORMATS:
                    check_id_cell(document.id)
                if document.id in in_earlier:
                    raise BadValueError(f"duplicate id {shown(document.id)}, first used in {in_earlier[document.id]}")
            except BadValueError as error:
                raise bad_row(path, number, error) from None
            table.note_id(seen, document.id, path, number)
            census.made_ids += not has_ids
            yield document
        if path != files[-1]:
            in_earlier |= dict.fromkeys(seen, path)


def _open(path: Path, columns: Columns) -> Callable[[], Iterator[Row]]:
    """A way to read the rows from the top, with their metadata typed."""
    if format_of(path) not in table.TABLE_FORMATS:
        raise InputError(f"{path}: a corpus is a .jsonl, .json, .csv, .tsv or .parquet file, a document, or a folder")
    if format_of(path) not in table.DELIMITED_FORMATS:
        return lambda: table.read_records(path)
    head = table.read_head(path)
    if not head:
        return lambda: iter(())
    header = table.find_header(path, head, _id_names(columns), columns.text or TEXT_NAMES)
    if header is None and columns == Columns(metadata=columns.metadata, types=columns.types):
        header = table.find_pairs(head, table.SEPARATORS, (*ID_NAMES, *TITLE_NAMES, *TEXT_NAMES))
    header = header or table.find_header(path, head, columns.text or TEXT_NAMES) or table.likely_header(head)
    if not find_name(header.names, _id_names(columns)):
        header = table.with_pandas_index(header, head)
    try:
        roles = _roles(tuple(filter(None, header.names)), columns)
    except BadValueError as error:
        raise bad_row(path, header.line, error) from None
    kept = [name for name in roles.others if columns.metadata is None or find_name(columns.metadata, [name])]
    if roles.nested:
        kept.append(roles.nested)
    stated = {}
    for name, kind in columns.types:
        if (found := find_name(kept, [name])) is None:
            raise InputError(f"{path}: --column-type: {missing_column('metadata', [shown(name)], kept)}")
        stated[found] = kind
    parsers = column_parsers(path, table.read_delimited(path, header), kept, header.separator, stated)
    return lambda: ((number, _typed(row, parsers)) for number, row in table.read_delimited(path, header))


def _typed(row: dict[str, Any], parsers: Mapping[str, Parser]) -> dict[str, Any]:
    return row | {name: parse(row[name]) for name, parse in parsers.items()}


def _check_named(path: Path, rows: Iterator[Row], columns: Columns) -> None:
    """A misspelt column must fail before the indexing starts, though any one JSON row may lack a field."""
    unseen = dict.fromkeys(columns.text, "text") | dict.fromkeys(columns.metadata or (), "metadata")
    if columns.title:
        unseen[columns.title] = "title"
    first: list[str] = []
    while unseen and (item := next(rows, None)):
        row = item[1]
        inner = row.get(find_name(row, ["metadata"]) or "")
        every = [*row, *map(str, inner)] if isinstance(inner, dict) else list(row)
        first = first or list(row)
        unseen = {
            name: role for name, role in unseen.items() if not find_name(every if role == "metadata" else row, [name])
        }
    if unseen and first:
        name, role = next(iter(unseen.items()))
        raise InputError(f"{path}: {missing_column(role, [shown(name)], first)}")


def _id_names(columns: Columns) -> tuple[str, ...]:
    return (columns.id,) if columns.id else ID_NAMES


@lru_cache(maxsize=256)
def _roles(names: tuple[str, ...], columns: Columns) -> _Roles:
    wanted: list[tuple[str, ...]] = [(name,) for name in columns.text] or [TEXT_NAMES]
    text = tuple(filter(None, (find_name(names, choices) for choices in wanted)))
    if not text:
        cause = missing_column("text", columns.text or TEXT_NAMES, names)
        raise BadValueError(f"{cause}; say which column holds the text")
    id_name = find_name(names, _id_names(columns)) or (None if columns.id else find_name(names, table.PANDAS_INDEX))
    if columns.id and id_name is None:
        raise BadValueError(f"{missing_column('id', _id_names(columns), names)}; say which column holds the id")
    if columns.title:
        title = find_name(names, [columns.title])
    else:
        title = find_name((name for name in names if name not in text), TITLE_NAMES)
    vector = find_name(names, [columns.vector]) if columns.vector else None
    if columns.vector and vector is None:
        raise BadValueError(missing_column("vector", [shown(columns.vector)], names))
    others = [name for name in names if name not in (id_name, title, vector, *text)]
    nested = find_name(others, ["metadata"])
    return _Roles(id_name, title, text, vector, nested, tuple(name for name in others if name != nested))


def _document(
    row: Mapping[str, Any], roles: _Roles, columns: Columns, copies: Counter[str], base_url: str | None
) -> Document:
    title = as_text(row[roles.title]).strip() if roles.title else ""
    text = "\n\n".join(filter(None, (as_text(row[name]).strip() for name in roles.text)))
    vector = as_vector(row[roles.vector]) if roles.vector else None
    doc_id = as_id(row[roles.id]) if roles.id else _made_id(title, text, copies)
    metadata = _metadata(row, roles, columns.metadata)
    url = url_of(doc_id, metadata, base_url, is_path=False) if metadata or base_url else ""
    return Document(doc_id, title, text, metadata, vector, url=url)


def _made_id(title: str, text: str, copies: Counter[str]) -> str:
    """From its words, so that it stays the same when other rows come and go."""
    name = "d-" + hashlib.sha256(f"{title}\0{text}".encode()).hexdigest()[:16]
    copies[name] += 1
    return name if copies[name] == 1 else f"{name}-{copies[name]}"


def _metadata(row: Mapping[str, Any], roles: _Roles, wanted: tuple[str, ...] | None) -> dict[str, Any]:
    fields = dict(row) if wanted else {name: row[name] for name in roles.others}
    if roles.nested:
        inner = row[roles.nested]
        for key, value in inner.items() if isinstance(inner, dict) else [(roles.nested, inner)]:
            fields[f"{roles.nested}.{key}" if key in roles.others else str(key)] = value
    if wanted is not None:
        fields = {name: fields[found] for name in wanted if (found := find_name(fields, [name]))}
    # An empty cell is CSV's only way to leave a field out, so null and "" mean the same in every format.
    return {key: value for key, value in as_json(fields).items() if value not in (None, "")}
