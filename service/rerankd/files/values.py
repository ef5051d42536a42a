"""Cells as ids, text and JSON values, alike whichever format held them."""

import datetime
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

from rerankd.files.lines import shown

MAX_NESTING = 20

_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
# No leading zeros, and no more digits than a float keeps: 02139 and long account numbers are codes.
_WHOLE = r"-?(?:0|[1-9][0-9]{0,14})"
_NUMBER = re.compile(_WHOLE + r"(?:\.[0-9]+(?:[eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{1,2})?")
_COMMA_NUMBER = re.compile(_WHOLE + r"(?:,[0-9]+)?")

Parser = Callable[[str], Any]


class BadValueError(Exception):
    """What is wrong with a row. The reader that catches it adds the file and the line."""


def as_id(value: object) -> str:
    if isinstance(value, float) and abs(value) >= 2**53:
        raise BadValueError(f"the id {value} is a number too large to be exact; save ids as text")
    if isinstance(value, bool | list | dict):
        raise BadValueError(f"the id must be text or a number, not {shown(value)}")
    text = as_text(value).strip()
    if not text:
        raise BadValueError("the id is empty")
    if re.search(r"[\x00-\x1f]", text):
        raise BadValueError(f"the id {shown(text)} holds a control character")
    return text


def as_text(value: object) -> str:
    """A cell as prose. A list is taken as paragraphs."""
    plain = as_json(value)
    if isinstance(plain, list):
        return "\n\n".join(filter(None, map(as_text, plain)))
    if isinstance(plain, dict):
        raise BadValueError(f"expected text, found the object {shown(plain)}")
    if isinstance(plain, float) and plain.is_integer():
        return str(int(plain))
    return "" if plain is None else str(plain)


def as_json(value: object, depth: int = 0) -> Any:
    """The value in a form that any JSON encoder takes. NaN and the infinities become None."""
    if depth > MAX_NESTING:
        raise BadValueError(f"a value is nested deeper than the limit of {MAX_NESTING} levels")
    match value:
        case str():
            try:
                value.encode()
            except UnicodeEncodeError as error:
                raise BadValueError(f"{value[error.start]!r} is a lone surrogate, not a character") from None
            return value
        case None | bool():
            return value
        case int():
            return value if abs(value) < 2**63 else str(value)
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            return as_json(int(value) if value == int(value) else float(value))
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
        case UUID():
            return str(value)
        case list() | tuple():
            return [as_json(item, depth + 1) for item in value]
        case dict():
            return {as_json(str(key)): as_json(item, depth + 1) for key, item in value.items()}
    raise BadValueError(f"{shown(value)} is binary data; store it as text, or leave its column out")


def column_parsers(
    rows: Iterable[Mapping[str, str]], names: Iterable[str], *, decimal_comma: bool
) -> dict[str, Parser]:
    """A parser for each column of text cells that holds only numbers, only booleans or only JSON.

    The whole column decides, so that the postcode 10001 stays text beside 02139, and one filter fits every row.
    """
    kinds: list[Parser] = [_number, _boolean, _structure, *([_comma_number] if decimal_comma else [])]
    fitting = dict.fromkeys(names, kinds)
    filled = set()
    for row in rows:
        if not any(fitting.values()):
            break
        for name, parsers in fitting.items():
            cell = row[name].strip()
            if parsers and cell and cell.lower() not in _MISSING:
                fitting[name] = [parse for parse in parsers if parse(cell) is not None]
                filled.add(name)
    return {name: parsers[0] for name, parsers in fitting.items() if parsers and name in filled}


def _number(cell: str) -> int | float | None:
    return json.loads(cell) if _NUMBER.fullmatch(cell) else None


def _comma_number(cell: str) -> int | float | None:
    return json.loads(cell.replace(",", ".")) if _COMMA_NUMBER.fullmatch(cell) else None


def _boolean(cell: str) -> bool | None:
    return {"true": True, "false": False}.get(cell.lower())


def _structure(cell: str) -> Any:
    try:
        return json.loads(cell) if cell.startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        return None
