"""Rows of events as flat cells, without what an export from OpenSearch wraps around them."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rerankd.inputs.lines import bad_row
from rerankd.inputs.table import Head, Row, read_rows
from rerankd.inputs.values import MAX_NESTING

_BULK_ACTIONS = ({"index"}, {"create"})
# A CSV export keeps this part of a UBI event as JSON in one cell.
UBI_ATTRIBUTES = "event_attributes"


def flat_rows(path: Path, read_text_rows: Callable[[Path, Head], Iterator[Row]]) -> Iterator[Row]:
    """A nested field is named by its path, with dots."""
    for number, row in read_rows(path, read_text_rows):
        if isinstance(cell := row.get(UBI_ATTRIBUTES), str) and cell.startswith("{"):
            try:
                row[UBI_ATTRIBUTES] = json.loads(cell)
            except (ValueError, RecursionError):
                raise bad_row(path, number, f"{UBI_ATTRIBUTES} is not valid JSON") from None
        if dict not in map(type, row.values()):
            yield number, row
        elif row.keys() not in _BULK_ACTIONS:
            for source in _sources(row):
                yield number, _flattened(source)


def _sources(row: dict[str, Any]) -> list[dict[str, Any]]:
    """The row is a search's reply, one of its hits, or the event itself."""
    match row:
        case {"hits": {"hits": list(hits)}}:
            return [hit["_source"] for hit in hits if isinstance(hit, dict) and isinstance(hit.get("_source"), dict)]
        case {"_source": dict(source)}:
            return [source]
    return [row]


def _flattened(fields: Mapping[str, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    cells = {}
    for name, value in fields.items():
        if not isinstance(value, dict):
            cells[f"{prefix}{name}"] = value
        elif depth < MAX_NESTING:
            cells |= _flattened(value, f"{prefix}{name}.", depth + 1)
    return cells
