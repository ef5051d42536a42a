"""A JSON request body, and its fields by type."""

import json
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

from rerankd.common.errors import InputError
from rerankd.config.server import LimitSettings
from rerankd.server.outline import check_json

T = TypeVar("T")
Parsed = TypeVar("Parsed", bound=Message)

_KINDS: dict[type, str] = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


class Body:
    """Unknown fields are ignored and null is unset, as in the services whose routes these are."""

    def __init__(self, data: bytes | bytearray, config: LimitSettings) -> None:
        check_json(data, config)
        try:
            # Unlike the faster parsers, this one takes a lone surrogate, so that it need not fail every document.
            self._fields: dict[str, Any] = expect("request", json.loads(data.decode("utf-8-sig")), dict)
        except ValueError as error:
            raise InputError(f"request is not JSON in UTF-8: {error}") from None
        except RecursionError:
            raise InputError("request is nested too deeply") from None

    def optional(self, name: str, kind: type[T]) -> T | None:
        value = self._fields.get(name)
        return None if value is None else expect(name, value, kind)

    def as_message(self, message: Parsed) -> Parsed:
        """By protobuf's JSON mapping, in which an unknown field is an error."""
        try:
            return json_format.ParseDict(self._fields, message)
        except json_format.ParseError as error:
            raise InputError(" ".join(str(error).split())[:500]) from None

    def required(self, name: str, kind: type[T]) -> T:
        value = self.optional(name, kind)
        if value is None:
            raise InputError(f"{name} is missing")
        return value


def expect(name: str, value: Any, kind: type[T]) -> T:
    if kind is int and type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not kind:
        raise InputError(f"{name} must be {_KINDS[kind]}, not {_KINDS[type(value)]}")
    return value


def well_formed(text: str) -> str:
    """Puts U+FFFD for half a surrogate pair, which JavaScript and Java make when they cut a string short."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def dump(reply: object) -> bytes:
    """In ASCII, so that a document goes back as it came, lone surrogates included."""
    try:
        return json.dumps(reply, separators=(",", ":"), allow_nan=False).encode()
    except (RecursionError, ValueError):
        raise InputError("a document is nested too deeply to return, or holds NaN or Infinity") from None
