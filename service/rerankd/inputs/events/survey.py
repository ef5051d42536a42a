"""A first pass over a table of events, for what no single row can say."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from rerankd.common.errors import InputError
from rerankd.inputs import table
from rerankd.inputs.cell_types import is_no_value
from rerankd.inputs.events.actions import known_actions
from rerankd.inputs.events.cells import TIME_OF_DAY, NumberColumn, TimeColumn
from rerankd.inputs.events.columns import (
    EVENT_COLUMNS,
    LOOSE_DOCUMENT_NAMES,
    NAMES,
    AmbiguousColumnsError,
    EventRoles,
    find_columns,
    settle,
    stated_names,
)
from rerankd.inputs.events.missed_columns import UnusedColumn
from rerankd.inputs.events.name_words import counted_action
from rerankd.inputs.events.row_ids import IdColumn
from rerankd.inputs.events.rows import UBI_ATTRIBUTES, flat_rows
from rerankd.inputs.events.unknown_columns import ANSWERS, UnknownColumn
from rerankd.inputs.lines import bad_row, shown

Cells = Mapping[str, Any]

_ZERO_OR_ONE = re.compile(r"[01]([.,]0{1,2})?")
# The rows of a JSON file could each have fields of their own.
_MAX_UNUSED_COLUMNS = 200


class Survey:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.separator: str | None = None
        self.has_requests = False
        self.has_documents = False
        self.has_flags = False
        self.row_count = 0
        self.least_position = math.inf
        self.times = TimeColumn()
        # By column. Only semicolons suggest a decimal comma.
        self.numbers = defaultdict[str, NumberColumn](lambda: NumberColumn(self.separator == ";"))
        # The rows of a JSON file need not have the same fields.
        self._columns_of = lru_cache(maxsize=256)(self._find_columns)
        # Those that --event-column names, and that no row has.
        self.missing_names = [name for _, name in EVENT_COLUMNS.get()]
        # Each role and its column, as an ordered set.
        self.roles: dict[tuple[str, str], None] = {}
        # The flags that hold counts, and not only yes and no.
        self.counting_flags = set[str]()
        self._unknown: dict[str, UnknownColumn] = {}
        self._unused: dict[str, UnusedColumn] = {}
        self._bare_id: IdColumn | None = None

        lack = None
        is_usable = False
        previous = None
        for number, row, columns in self.rows():
            if columns is not previous:
                self._see_columns(columns)
                previous = columns
            if not is_usable:
                cause = columns.lack(list(row))
                is_usable = cause is None
                lack = lack or bad_row(path, number, cause)
            self._see(row, columns)
        if lack and not is_usable:
            raise lack
        # The column that holds actions under a name that we do not know.
        self.action_column = self._action_column() if self.has_documents else None
        if self.action_column:
            self.roles["action", self.action_column] = None
            self._unused.pop(self.action_column, None)
        self._check_bare_id()
        if self.has_documents:
            self._check_unused()

    @property
    def unused_names(self) -> list[str]:
        return list(self._unused)

    def rows(self) -> Iterator[tuple[int, Cells, EventRoles]]:
        for number, row in flat_rows(self.path, self._delimited_rows):
            yield number, row, self._columns_of(tuple(row))

    def _find_columns(self, names: tuple[str, ...]) -> EventRoles:
        self.missing_names = [name for name in self.missing_names if not table.find_name(names, [name])]
        try:
            return find_columns(names)
        except AmbiguousColumnsError as error:
            raise InputError(f"{self.path}: {error}") from None

    def _see_columns(self, columns: EventRoles) -> None:
        self.roles |= dict.fromkeys(columns.by_role())
        for name in columns.unused:
            if name not in self._unused and len(self._unused) < _MAX_UNUSED_COLUMNS:
                self._unused[name] = UnusedColumn(name)
        document = columns.document
        if document and table.folded(document) == "id" and not table.find_name([document], stated_names("document")):
            self._bare_id = self._bare_id or IdColumn(document)

    def _delimited_rows(self, path: Path, head: table.Head) -> Iterator[table.Row]:
        keys = (*stated_names("request"), *stated_names("query"), *NAMES["request"], *NAMES["query"])
        documents = (*stated_names("document"), *NAMES["document"], *LOOSE_DOCUMENT_NAMES)
        header = (
            table.find_header(path, head, keys, documents)
            or table.find_header(path, head, NAMES["request"], (*NAMES["query"], *NAMES["action"]))
            or table.likely_header(head)
        )
        names = tuple(filter(None, header.names))
        if UBI_ATTRIBUTES not in names and (cause := self._columns_of(names).lack(names)):
            raise bad_row(path, header.line, cause)
        self.separator = header.separator
        return table.read_delimited(path, header)

    def _see(self, row: Cells, columns: EventRoles) -> None:
        self.row_count += 1
        request_id = columns.request and cell_of(row, columns.request)
        self.has_requests |= bool(request_id)
        self.has_documents |= bool(columns.document)
        self.has_flags |= bool(columns.flags)
        self.times.see(time_cell(row, columns))
        for name in (columns.value, columns.count, *columns.flags):
            if name and (cell := cell_of(row, name)):
                self.numbers[name].see(cell)
        for name in columns.flags:
            if name not in self.counting_flags and _is_count(name, cell_of(row, name)):
                self.counting_flags.add(name)
        for name in columns.unused:
            if (unused := self._unused.get(name)) and unused.is_open:
                unused.see(cell_of(row, name))
        if self._bare_id and columns.document == self._bare_id.name:
            self._bare_id.see(cell_of(row, columns.document))
        if (position := position_of(row, columns)) is not None:
            self.least_position = min(self.least_position, position)
        if columns.action:
            return
        for name in columns.suspects:
            if name not in self._unknown:
                self._unknown[name] = UnknownColumn(name)
            if (column := self._unknown[name]).is_open:
                column.see(request_id, "" if row[name] is None else str(row[name]).strip())

    def _action_column(self) -> str | None:
        known = known_actions()
        for name, column in self._unknown.items():
            if column.holds_actions(known):
                return name
        for name, column in self._unknown.items():
            if not self.has_flags and (doubt := column.doubt()):
                raise InputError(
                    f"{self.path}: the column {shown(name)} {doubt}, so some rows may not be clicks; if it says what "
                    f"happened, add --event-column {shlex.quote(f'action={name}')} and --action WORD=MEANING, and "
                    f"otherwise --event-column {shlex.quote(f'ignore={name}')}"
                )
        return None

    def _check_bare_id(self) -> None:
        if self._bare_id and self._bare_id.numbers_the_rows():
            raise InputError(
                f"{self.path}: the column {shown(self._bare_id.name)} holds numbers that never repeat, so it seems to "
                "number the rows; name the documents' column with --event-column document=NAME, even if it is that one"
            )

    def _check_unused(self) -> None:
        """An event on a logged request needs no count and no time, so this is only for history."""
        roles = {role for role, _ in self.roles}
        if "query" not in roles:
            return
        lacks_count = "count" not in roles and not self.counting_flags
        may_be_totals = not (self.has_flags or roles & {"request", "session", "user"})
        for name, column in self._unused.items():
            if lacks_count and column.may_hold_counts(may_be_totals):
                doubt = f"may say how many events each row stands for; {settle('count', name)}"
            elif "time" not in roles and column.may_hold_times():
                doubt = f"may say when each event happened; {settle('time', name)}"
            else:
                continue
            raise InputError(f"{self.path}: the column {shown(name)} {doubt}")


def _is_count(flag: str, cell: str) -> bool:
    """Under a name such as `clicks`, even 1 is a count."""
    if not cell or cell.casefold() in ANSWERS:
        return False
    return not _ZERO_OR_ONE.fullmatch(cell) or counted_action(flag) is not None


def cell_of(row: Cells, name: str | None) -> str:
    """As text, which is empty if there is no such column or no value."""
    if name is None or (value := row[name]) is None:
        return ""
    text = value.strip() if isinstance(value, str) else str(value).removesuffix(".0")
    return "" if is_no_value(text) else text


def time_cell(row: Cells, columns: EventRoles) -> str:
    cell = cell_of(row, columns.time)
    if columns.date and (not cell or TIME_OF_DAY.fullmatch(cell)):
        return f"{cell_of(row, columns.date)} {cell}".strip()
    return cell


def position_of(row: Cells, columns: EventRoles) -> float | None:
    """As the file counts. An aggregated export has a mean, and -1 stands for none."""
    if columns.position and (cell := cell_of(row, columns.position)):
        with suppress(ValueError):
            if 0 <= (position := float(cell.replace(",", "."))) < 1e9:
                return position
    return None
