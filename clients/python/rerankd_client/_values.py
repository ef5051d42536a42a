"""Python values as protobuf's, for filters, boosts and metadata. `where` names the value in an error."""

import math
from collections.abc import Mapping, Sequence, Set
from datetime import date
from numbers import Integral, Real
from typing import TypeAlias

from google.protobuf.struct_pb2 import NULL_VALUE, Struct, Value

Scalar: TypeAlias = str | float | bool | date

# Numbers travel as doubles, which hold every whole number up to here. A larger one travels as its digits.
MAX_EXACT_INT = 2**53
# Protobuf parses messages 100 deep, and each level of a Struct is three of them.
_MAX_DEPTH = 30


def scalar(where: str, value: object) -> Value:
    match value:
        case str():
            return Value(string_value=_text(where, value))
        case bool():
            return Value(bool_value=value)
        case Integral() if abs(int(value)) > MAX_EXACT_INT:
            return Value(string_value=str(int(value)))
        case Real():
            return Value(number_value=float(value))
        case date():
            return Value(string_value=value.isoformat())
    # None is refused too: skipping a condition would widen the search without a word.
    raise TypeError(f"{where}: expected a string, number, boolean or date, not {type(value).__name__}")


def fill_struct(message: Struct, where: str, mapping: object, depth: int = 1) -> None:
    if not isinstance(mapping, Mapping):
        raise TypeError(f"{where} must be a mapping, not {type(mapping).__name__}")
    message.SetInParent()
    for key, value in mapping.items():
        if not isinstance(key, str):
            raise TypeError(f"{where} has the key {key!r}, which is not a string")
        _fill(message.fields[_text(where, key)], f"{where}[{key!r}]", value, depth)


def _fill(message: Value, where: str, value: object, depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise ValueError(f"{where} is nested more than {_MAX_DEPTH} deep")
    if value is None:
        message.null_value = NULL_VALUE
    elif isinstance(value, Mapping):
        fill_struct(message.struct_value, where, value, depth + 1)
    elif isinstance(value, Sequence | Set) and not isinstance(value, str | bytes | bytearray):
        message.list_value.SetInParent()
        for index, item in enumerate(value):
            _fill(message.list_value.values.add(), f"{where}[{index}]", item, depth + 1)
    else:
        message.CopyFrom(scalar(where, value))
        if not math.isfinite(message.number_value):
            raise ValueError(f"{where}: {value} is not a finite number; use None for a missing value")


def _text(where: str, text: str) -> str:
    try:
        text.encode()
    except UnicodeError as error:
        raise ValueError(f"{where} is not valid Unicode: {error}") from None
    return text
