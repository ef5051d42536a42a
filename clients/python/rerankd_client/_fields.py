"""Reading protobuf fields as plain Python values."""

from typing import Any

from google.protobuf.message import Message
from google.protobuf.struct_pb2 import ListValue, Struct

from rerankd_client._values import MAX_EXACT_INT


def optional(message: Message, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def seconds(message: Message, field: str) -> float:
    """Return a Duration field, which is 0 if unset."""
    return float(getattr(message, field).ToNanoseconds() / 1e9)


def optional_seconds(message: Message, field: str) -> float | None:
    return seconds(message, field) if message.HasField(field) else None


def plain(value: object) -> Any:
    """Return a Struct as a dict. It has one type of number, so whole ones are made int again."""
    match value:
        case Struct():
            return {key: plain(value[key]) for key in sorted(value.fields)}
        case ListValue():
            return [plain(item) for item in value.items()]
        case float() if value.is_integer() and abs(value) <= MAX_EXACT_INT:
            return int(value)
    return value
