"""The documents of an Upsert and the ids of a Delete, cleaned as a corpus's rows are."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, cast, get_args

from google.protobuf.struct_pb2 import Value

from rerankd.common.errors import InputError
from rerankd.config.server import LimitSettings
from rerankd.index.manifest import Manifest
from rerankd.inputs.document import Document
from rerankd.inputs.documents.outline import MAX_CHARS, Block, BlockKind, Cut, Outline
from rerankd.inputs.documents.plain import name_of
from rerankd.inputs.documents.reading import FORMATS, outline_of, outlined_document, url_of
from rerankd.inputs.fields import FieldRules
from rerankd.inputs.html_cells import read_as_html
from rerankd.inputs.lines import format_of
from rerankd.inputs.values import BadValueError, as_id
from rerankd.pipeline.request import MAX_ID_CHARS, check_document_count
from rerankd_client.v1 import search_pb2 as pb

MAX_DOCUMENT_CHARS = 1_000_000
# Each passage stores its own copy of these.
MAX_LINK_CHARS = 8192
_EXTENSIONS = {pb.TEXT_FORMAT_MARKDOWN: ".md", pb.TEXT_FORMAT_HTML: ".html"}


def read_documents(message: pb.UpsertRequest, limits: LimitSettings, manifest: Manifest) -> list[Document]:
    check_document_count(len(message.documents), limits)
    if message.format not in pb.TextFormat.values():
        raise InputError(f"format must be one of {', '.join(pb.TextFormat.keys()[1:])}")
    if message.outlines and (len(message.outlines) != len(message.documents) or message.format in _EXTENSIONS):
        raise InputError("outlines needs one item for each document, and takes the place of format")
    rules = _rules(manifest)
    base_url = manifest.settings.base_url
    documents: dict[str, Document] = {}
    for number, one in enumerate(message.documents):
        try:
            if (doc_id := _id(one.id)) in documents:
                raise BadValueError("an earlier document has the same id")
            if (size := len(one.title) + len(one.text)) > MAX_DOCUMENT_CHARS:
                raise BadValueError(f"it has {size:,} characters, and the limit is {MAX_DOCUMENT_CHARS:,}")
            fields = {name: _plain(value) for name, value in sorted(one.metadata.fields.items())}
            given = Document(doc_id, one.title.strip(), one.text, fields)
            if message.outlines:
                document = _with_outline(given, message.outlines[number])
            elif message.format in _EXTENSIONS:
                document = _from_markup(given, _EXTENSIONS[message.format], base_url)
            else:
                url = url_of(doc_id, rules.apply(fields), base_url, is_path=False)
                document = replace(given, text=one.text.strip(), url=url)
                if message.format == pb.TEXT_FORMAT_UNSPECIFIED and manifest.text_format == "html":
                    document = read_as_html(document, [document.text])
            documents[doc_id] = replace(document, metadata=rules.apply(document.metadata))
        except (BadValueError, ValueError) as error:
            raise InputError(f"documents[{number}], with the id {one.id[:80]!r}: {error}") from None
    return list(documents.values())


def left_out_fields(message: pb.UpsertRequest, manifest: Manifest) -> list[str]:
    rules = _rules(manifest)
    names = {name for one in message.documents for name in one.metadata.fields}
    return sorted(name for name in names if not rules.keeps(name))


def _rules(manifest: Manifest) -> FieldRules:
    return FieldRules(manifest.settings.columns(manifest.schema))


def _from_markup(given: Document, extension: str, base_url: str | None) -> Document:
    """The title and the metadata that it was given overrule its own."""
    outline = outline_of(re.sub(r"\r\n?", "\n", given.text.removeprefix("\ufeff")), extension)
    outline = replace(outline, title=given.title or outline.title, metadata=outline.metadata | given.metadata)
    path = Path(given.id)
    return outlined_document(given.id, outline, name_of(path) if format_of(path) in FORMATS else "", base_url)


def _with_outline(given: Document, message: pb.Outline) -> Document:
    blocks = list[Block]()
    end = 0
    for number, one in enumerate(message.blocks):
        if one.kind not in get_args(BlockKind):
            raise BadValueError(f"the kind of blocks[{number}] must be one of {', '.join(get_args(BlockKind))}")
        if not end <= one.start <= one.end <= len(given.text):
            raise BadValueError(f"blocks[{number}] must lie in the text, after the block before it")
        kind = cast(BlockKind, one.kind)
        page = one.page if one.HasField("page") else None
        end = one.end
        blocks.append(Block(kind, one.start, end, one.level, one.title, one.anchor, page, one.header_lines))
    if len(message.url) + max((len(block.anchor) for block in blocks), default=0) > MAX_LINK_CHARS:
        raise BadValueError(f"its URL with an anchor is longer than the limit of {MAX_LINK_CHARS:,} characters")
    cuts = sorted(Cut(one.position, one.length) for one in message.cuts)
    if message.offset + sum(cut.length for cut in cuts) > MAX_CHARS:
        raise BadValueError(f"its offset and cuts come to more than the limit of {MAX_CHARS:,} characters")
    return replace(given, outline=Outline(given.text, blocks, offset=message.offset, cuts=cuts), url=message.url)


def read_ids(message: pb.DeleteRequest, limits: LimitSettings) -> list[str]:
    if len(message.ids) > limits.max_documents:
        raise InputError(f"ids has {len(message.ids)} items, and max_documents is {limits.max_documents}")
    if blank := [number for number, one in enumerate(message.ids) if not one.strip()]:
        raise InputError(f"ids[{blank[0]}] is empty")
    return [one.strip() for one in message.ids]


def _id(given: str) -> str:
    if len(given) > MAX_ID_CHARS:
        raise BadValueError(f"the id has {len(given):,} characters, and the limit is {MAX_ID_CHARS:,}")
    return as_id(given)


def _plain(value: Value) -> Any:
    """The wire has only doubles, and a code such as an SKU must not be indexed as 88213.0."""
    match value.WhichOneof("kind"):
        case "number_value":
            number = value.number_value
            return int(number) if number.is_integer() and abs(number) <= 2**53 else number
        case "list_value":
            return [*map(_plain, value.list_value.values)]
        case "struct_value":
            return {name: _plain(one) for name, one in sorted(value.struct_value.fields.items())}
        case "string_value" | "bool_value" as kind:
            return getattr(value, kind)
    return None
