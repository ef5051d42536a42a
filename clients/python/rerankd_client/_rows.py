"""The metadata of a document that is given as a mapping, such as a row from a database."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

from google.protobuf.struct_pb2 import Struct, Value

from rerankd_client._values import MAX_DEPTH, checked_text, fill_value
from rerankd_client.v1 import search_pb2 as pb

_OWN_KEYS = frozenset({"id", "text", "title", "metadata"})
# A longer value is a body or a vector, which no ranking reads, and which is slow to send.
_MAX_CHARS = 1000
_MAX_ITEMS = 100
_MAX_METADATA_BYTES = 2 * 2**20  # the contract's limit for a Rerank

log = logging.getLogger("rerankd_client")


def metadata_of(row: Mapping[Any, Any]) -> dict[Any, Any]:
    """Its other keys, and then those of a mapping under "metadata"."""
    others = {key: value for key, value in row.items() if key not in _OWN_KEYS}
    nested = row.get("metadata")
    return {**others, **nested} if isinstance(nested, Mapping) else others


def fill_usable(message: Struct, row: Mapping[Any, Any], named: Set[str]) -> None:
    """For a Rerank, which must not fail over a column that the caller never meant it to read.

    `named` has the fields that the request's options use, and these are sent at any length.
    """
    for field, value in metadata_of(row).items():
        if isinstance(field, str) and (field in named or not _is_long(value)):
            with suppress(TypeError, ValueError, OverflowError):
                converted = Value()
                fill_value(converted, field, value)
                message.fields[checked_text(field, field)].CopyFrom(converted)


def fit_limit(documents: Sequence[pb.Document], rows: Sequence[int], named: Set[str]) -> None:
    """Drops the largest fields that no option names from the documents at `rows`, until a server would take them."""

    def fits() -> bool:
        return sum(one.metadata.ByteSize() for one in documents) <= _MAX_METADATA_BYTES

    if not rows or fits():
        return
    sizes = Counter[str]()
    for row in rows:
        for field, value in documents[row].metadata.fields.items():
            if field not in named:
                sizes[field] += len(field) + value.ByteSize()
    for field, _ in sizes.most_common():
        log.warning("the documents' metadata is past 2 MiB, so the field %r is left out", field)
        for row in rows:
            if field in documents[row].metadata.fields:
                del documents[row].metadata.fields[field]
        if fits():
            return


def _is_long(value: object, depth: int = 1) -> bool:
    """The limit on depth also stops at a value that holds itself."""
    if depth > MAX_DEPTH:
        return True
    if isinstance(value, str):
        return len(value) > _MAX_CHARS
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, Sequence | Set):
        return False
    return len(value) > _MAX_ITEMS or any(_is_long(item, depth + 1) for item in value)
