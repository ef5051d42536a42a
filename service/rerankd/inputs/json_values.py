"""A JSON file as a stream of values: one for each line, or for each item of an array."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rerankd.common.errors import InputError
from rerankd.inputs.lines import bad_row, read_lines, read_text

# JSON that is not one value a line is held in memory whole.
MAX_WHOLE_CHARS = 500_000_000
_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"\s*(,?)\s*")
_TOO_MUCH = "JSON that is nested too deeply, or holds too long a number"


def read_json(path: Path) -> Iterator[tuple[int, Any]]:
    """Each with the line on which it starts."""
    is_first = True
    for number, line in read_lines(path):
        if not (start := line.strip()):
            continue
        if is_first and (start[0] == "[" or (start[0] == "{" and start[-1] in "{[,")):
            yield from _whole(path)
            return
        is_first = False
        try:
            value = _DECODER.decode(line)
        except json.JSONDecodeError as error:
            raise _not_json(path, number, error, "; each line must be one JSON object") from None
        except (ValueError, RecursionError):
            raise bad_row(path, number, _TOO_MUCH) from None
        yield number, value


def _whole(path: Path) -> Iterator[tuple[int, Any]]:
    text = read_text(path, MAX_WHOLE_CHARS).rstrip()
    start = len(text) - len(text.lstrip())
    in_array, number, counted = text[start] == "[", 1, 0
    position, end = start + in_array, len(text) - (in_array and text[-1] == "]")
    if in_array and end == len(text):
        raise bad_row(path, text.count("\n") + 1, "not valid JSON: the array is not closed")
    while (between := _BETWEEN.match(text, position)) and (position := between.end()) < end:
        number, counted = number + text.count("\n", counted, position), position
        try:
            value, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise _not_json(path, error.lineno, error) from None
        except (ValueError, RecursionError):
            raise bad_row(path, number, _TOO_MUCH) from None
        yield number, value


def _not_json(path: Path, number: int, error: json.JSONDecodeError, remedy: str = "") -> InputError:
    column = error.pos + 1 if remedy else error.colno
    return bad_row(path, number, f"not valid JSON ({error.msg.removesuffix(' at')} at column {column}){remedy}")
