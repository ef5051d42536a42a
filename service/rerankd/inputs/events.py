"""Clicks and other events on hits, from a table that a team already collects."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from rerankd.inputs import table
from rerankd.inputs.lines import bad_row, format_of, shown
from rerankd.inputs.table import Row, find_name, missing_column
from rerankd.inputs.values import BadValueError, as_id, as_text, check_id_cell

REQUEST_NAMES = ("request_id", "search_id", "req_id", "query_id", "impression_id", "request")
# `id` is last, since it is often the row's own.
DOC_NAMES = (
    *("doc_id", "document_id", "hit_id", "result_id", "object_id", "item_id", "product_id", "article_id"),
    *("passage_id", "corpus_id", "clicked_id", "document", "doc", "id"),
)
# A table of ratings has no actions, but is better refused than read as clicks.
ACTION_NAMES = (
    *("action", "action_name", "action_type", "event_type", "event_name", "event"),
    *("feedback", "feedback_type", "interaction", "interaction_type", "reaction", "vote", "rating"),
)

# By the value of a records.feedback.Action, which is a layer above.
_SPELLINGS = {
    "click": ("click", "clicked", "clicks"),
    "helpful": ("helpful", "thumbsup", "upvote", "like"),
    "not-helpful": ("nothelpful", "unhelpful", "thumbsdown", "downvote", "dislike"),
    "conversion": ("conversion", "converted", "purchase"),
    "cited": ("cited", "citation"),
}
_ACTIONS = {spelling: action for action, spellings in _SPELLINGS.items() for spelling in spellings}
# Columns of yes and no, and the action that each answer stands for. Such a table also lists hits that got no click.
_FLAGS = {
    **dict.fromkeys(("clicked", "click", "is_click", "is_clicked", "was_clicked", "clicks"), ("click", None)),
    **dict.fromkeys(("helpful", "is_helpful", "was_helpful"), ("helpful", "not-helpful")),
}
_ANSWERS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n"), False)


class TableEvent(NamedTuple):
    request_id: str
    doc_id: str
    action: str


class _Columns(NamedTuple):
    request: str
    doc: str
    action: str | None
    flags: Mapping[str, tuple[str, str | None]]


def read_events(path: Path) -> Iterator[TableEvent]:
    """In file order. A table that names no action is one of clicks."""
    is_delimited = format_of(path) in table.DELIMITED_FORMATS
    for number, row in _rows(path):
        try:
            columns = _columns(tuple(row))
            ids = as_id(row[columns.request]), as_id(row[columns.doc])
            for cell in ids if is_delimited else ():
                check_id_cell(cell)
            yield from (TableEvent(*ids, action) for action in _actions(row, columns))
        except BadValueError as error:
            raise bad_row(path, number, error) from None


def _rows(path: Path) -> Iterator[Row]:
    if format_of(path) in (*table.JSON_FORMATS, ".parquet"):
        return table.read_records(path)
    if not (head := table.read_head(path)):
        return iter(())
    if head[0][1].startswith('{"'):
        return table.read_records(path)
    header = table.find_header(path, head, REQUEST_NAMES, DOC_NAMES) or table.likely_header(head)
    try:
        _columns(tuple(filter(None, header.names)))
    except BadValueError as error:
        raise bad_row(path, header.line, error) from None
    return table.read_delimited(path, header)


@lru_cache(maxsize=256)
def _columns(names: tuple[str, ...]) -> _Columns:
    if (request := find_name(names, REQUEST_NAMES)) is None:
        raise BadValueError(missing_column("request id", REQUEST_NAMES, names))
    if (doc := find_name(names, DOC_NAMES)) is None:
        raise BadValueError(missing_column("document id", DOC_NAMES, names))
    flags = {found: actions for name, actions in _FLAGS.items() if (found := find_name(names, [name]))}
    return _Columns(request, doc, find_name(names, ACTION_NAMES), flags)


def _actions(row: Mapping[str, Any], columns: _Columns) -> list[str]:
    if columns.action:
        spelling = re.sub(r"[\s_-]", "", as_text(row[columns.action])).casefold().removeprefix("action")
        if spelling not in _ACTIONS:
            raise BadValueError(f"the action {shown(row[columns.action])} is not one of {', '.join(_SPELLINGS)}")
        return [_ACTIONS[spelling]]
    if not columns.flags:
        return ["click"]
    given = ((name, as_text(row[name]).strip()) for name in columns.flags)
    return [action for name, cell in given if cell and (action := columns.flags[name][not _is_yes(name, cell)])]


def _is_yes(column: str, cell: str) -> bool:
    if count := re.fullmatch(r"([0-9]+)(?:[.,]0+)?", cell):
        return bool(count[1].strip("0"))
    if cell.casefold() not in _ANSWERS:
        raise BadValueError(f"{shown(column)} must be yes, no or a count, not {shown(cell)}")
    return _ANSWERS[cell.casefold()]
