"""Cells as ids, text and JSON values, alike whichever format held them."""

import datetime
import math
import re
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from rerankd.common.numbers import exact
from rerankd.inputs.lines import shown

MAX_NESTING = 20
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|(?:REF|VALUE|NUM|NULL|DIV/0)!|NAME\?)")
_EXPONENT_FORM = re.compile(r"\d(?:[.,]\d+)?E\+\d\d")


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


def check_id_cell(cell: str) -> None:
    """Refuses what a spreadsheet leaves in place of an id, which would silently match nothing."""
    if _EXPONENT_FORM.fullmatch(cell):
        raise BadValueError(f"the id {shown(cell)} is a number that a spreadsheet rewrote; format the column as text")
    if SPREADSHEET_ERROR.fullmatch(cell):
        raise BadValueError(f"the id {shown(cell)} is a spreadsheet's error")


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


def as_vector(value: object) -> NDArray[np.float64]:
    if not isinstance(value, list) or not value:
        raise BadValueError(f"the vector must be a list of numbers, not {shown(value)}")
    if not set(map(type, value)) <= {int, float}:
        odd = next(item for item in value if type(item) not in (int, float))
        raise BadValueError(f"the vector holds {shown(odd)}, which is not a number")
    try:
        return np.array(value, np.float64)
    except OverflowError:
        raise BadValueError("the vector holds a number that is too large") from None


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
            return exact(value)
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
