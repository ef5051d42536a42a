"""Python values as protobuf's, for filters, boosts and metadata. `where` names the value in an error."""

import math
from collections.abc import Mapping, Sequence, Set
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import SupportsFloat, TypeAlias, TypeGuard
from uuid import UUID

from google.protobuf.struct_pb2 import NULL_VALUE, Struct, Value

Number: TypeAlias = float | Decimal
Scalar: TypeAlias = str | Number | bool | date | time | timedelta | UUID
# It is sent as its text.
Id: TypeAlias = str | int | UUID

# Numbers travel as doubles, which hold every whole number up to here. A larger one travels as its digits.
MAX_EXACT_INT = 2**53
# Protobuf parses messages 100 deep, and each level of a Struct is three of them.
MAX_DEPTH = 30


def scalar(where: str, value: object) -> Value:
    match value:
        case str():
            return Value(string_value=checked_text(where, value))
        case bool():
            return Value(bool_value=value)
        case Integral() | Decimal() if is_huge_integer(value):
            return Value(string_value=str(int(value)))
        case Real() | Decimal():
            return Value(number_value=float(value))
        case datetime() if value.tzinfo and (value.utcoffset() or timedelta()) % timedelta(minutes=1):
            # ISO 8601 has no offsets in seconds, which some zones had until 1972.
            return Value(string_value=value.astimezone(UTC).isoformat())
        case date() | time():
            return Value(string_value=value.isoformat())
        case timedelta():
            return Value(number_value=value.total_seconds())
        case UUID():
            return Value(string_value=str(value))
    # None is refused too: skipping a condition would widen the search without a word.
    raise TypeError(f"{where}: expected a string, number, boolean or date, not {type(value).__name__}")


def is_huge_integer(value: object) -> bool:
    """Whether it is a whole number that a double might round."""
    if isinstance(value, Decimal):
        return value.is_finite() and value == value.to_integral_value() and abs(value) > MAX_EXACT_INT
    return isinstance(value, Integral) and abs(int(value)) > MAX_EXACT_INT


def is_list(value: object) -> TypeGuard[Sequence[object] | Set[object]]:
    return isinstance(value, Sequence | Set) and not isinstance(value, str | bytes | bytearray | memoryview)


def finite_number(where: str, value: object) -> float:
    if not isinstance(value, SupportsFloat):
        raise TypeError(f"{where} must be a number, not {type(value).__name__}")
    if not math.isfinite(value):
        raise ValueError(f"{where} must be a finite number, not {value}")
    return float(value)


def fill_struct(message: Struct, where: str, mapping: object, depth: int = 1) -> None:
    if not isinstance(mapping, Mapping):
        raise TypeError(f"{where} must be a mapping, not {type(mapping).__name__}")
    message.SetInParent()
    for key, value in mapping.items():
        if not isinstance(key, str):
            raise TypeError(f"{where} has the key {key!r}, which is not a string")
        fill_value(message.fields[checked_text(where, key)], f"{where}[{key!r}]", value, depth)


def fill_value(message: Value, where: str, value: object, depth: int = 1) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"{where} is nested more than {MAX_DEPTH} deep")
    if value is None:
        message.null_value = NULL_VALUE
    elif isinstance(value, Mapping):
        fill_struct(message.struct_value, where, value, depth + 1)
    elif is_list(value):
        message.list_value.SetInParent()
        # A set's order differs between processes, and a model may read it.
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        for index, item in enumerate(items):
            fill_value(message.list_value.values.add(), f"{where}[{index}]", item, depth + 1)
    else:
        message.CopyFrom(scalar(where, value))
        if not math.isfinite(message.number_value):
            raise ValueError(f"{where}: {value} is not a finite number; use None for a missing value")


def checked_text(where: str, text: str) -> str:
    try:
        text.encode()
    except UnicodeError as error:
        raise ValueError(f"{where} is not valid Unicode: {error}") from None
    return text
