"""The documents of an Upsert and the ids of a Delete, cleaned as a corpus's rows are."""

from typing import Any

from google.protobuf.struct_pb2 import Value

from rerankd.common.errors import InputError
from rerankd.config.server import LimitSettings
from rerankd.index.manifest import Settings
from rerankd.inputs.document import Document
from rerankd.inputs.documents.reading import url_of
from rerankd.inputs.values import BadValueError, as_id, as_json
from rerankd.pipeline.request import check_document_count
from rerankd_client.v1 import search_pb2 as pb

MAX_ID_CHARS = 2048
MAX_DOCUMENT_CHARS = 1_000_000


def read_documents(message: pb.UpsertRequest, limits: LimitSettings, settings: Settings) -> list[Document]:
    check_document_count(len(message.documents), limits)
    documents: dict[str, Document] = {}
    for number, one in enumerate(message.documents):
        try:
            if (doc_id := _id(one.id)) in documents:
                raise BadValueError("an earlier document has the same id")
            if (size := len(one.title) + len(one.text)) > MAX_DOCUMENT_CHARS:
                raise BadValueError(f"it has {size:,} characters, and the limit is {MAX_DOCUMENT_CHARS:,}")
            fields = as_json({name: _plain(value) for name, value in sorted(one.metadata.fields.items())})
            metadata = {name: value for name, value in fields.items() if value not in (None, "")}
            url = url_of(doc_id, metadata, settings.base_url, is_path=False)
        except (BadValueError, ValueError) as error:
            raise InputError(f"documents[{number}], with the id {one.id[:80]!r}: {error}") from None
        documents[doc_id] = Document(doc_id, one.title.strip(), one.text.strip(), metadata, url=url)
    return list(documents.values())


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
            return int(number) if (number := value.number_value).is_integer() and abs(number) <= 2**53 else number
        case "list_value":
            return [*map(_plain, value.list_value.values)]
        case "struct_value":
            return {name: _plain(one) for name, one in sorted(value.struct_value.fields.items())}
        case "string_value" | "bool_value" as kind:
            return getattr(value, kind)
    return None
