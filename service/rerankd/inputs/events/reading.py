"""A table's rows as events."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rerankd.common.errors import InputError
from rerankd.inputs.events.actions import IGNORE, MEANINGS, known_actions, spelling
from rerankd.inputs.events.cells import AmbiguousCellError, FutureTimeError
from rerankd.inputs.events.columns import EventRoles
from rerankd.inputs.events.survey import Cells, Survey, cell_of, position_of, time_cell
from rerankd.inputs.events.unknown_columns import ANSWERS
from rerankd.inputs.lines import bad_row, place, shown
from rerankd.inputs.values import BadValueError, as_id, as_text, check_id_cell

# Up to this share of a table's times may be unreadable.
_MAX_BAD_TIMES = 0.01
# Browsers' clocks are often wrong, so it takes most of the times to show that the column is misread.
_MAX_FUTURE_TIMES = 0.5
_MAX_NAMED_COLUMNS = 10
# pandas writes whole numbers so, in a column that has gaps.
_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)\.0+")
# Further words are counted together, since a column that is not one of actions may have millions.
_MAX_SKIPPED_WORDS = 50
_NO_DOCUMENT = "rows with no document id are left out"
_NO_QUERY = "rows with no query or request id are left out"
_BAD_TIME = "rows whose time cannot be read are left out"
_IGNORED_TIME = "rows whose time cannot be read have none"
_FUTURE_TIME = "rows whose time is in the future are left out"
_IGNORED_FUTURE_TIME = "rows whose time is in the future have none"


class TableEvent(NamedTuple):
    """One with no action and no document only says what the query of its request was."""

    request_id: str | None
    query: str | None
    doc_id: str | None
    action: str | None
    time_unix_s: float | None = None
    session: str | None = None
    user: str | None = None
    # From 1.
    position: float | None = None
    value: float | None = None
    # How many events the row stands for.
    event_count: float = 1
    # What else its session or user is known by.
    other_ids: tuple[str, ...] = ()


class EventTable:
    """A table that names no action is one of clicks, unless a column could say otherwise.

    Beside a request log, which has the times, a row with a request id can do without its own.
    """

    def __init__(self, path: Path, beside_log: bool = False) -> None:
        self._path = path
        self.beside_log = beside_log
        self._survey = Survey(path)
        self._meanings = known_actions()
        # By its action, the rows that were not feedback. This and `notes` are whole once `events` has ended.
        self.skipped = Counter[str]()
        self._faults = Counter[str]()
        self._first_lines: dict[str, int] = {}
        # By fault, the first.
        self._time_errors: dict[str, InputError] = {}
        self._time_count = 0

    @property
    def is_history_alone(self) -> bool:
        return bool(self._survey.row_count) and not self._survey.has_requests

    @property
    def notes(self) -> list[str]:
        notes = [
            f"In {self._path.name}, {fault}: {count:,}, from {place(self._path, self._first_lines[fault])}."
            for fault, count in self._faults.items()
        ]
        if self._survey.row_count and not self._survey.has_documents:
            notes.append(f"{self._path.name} names no documents, so it only gives the queries of other tables' events.")
        elif missing := self._survey.missing_names:
            notes.append(f"{self._path.name} has no column {shown(missing[0])}, which --event-column names.")
        return notes

    @property
    def column_roles(self) -> str:
        """Which column took each role, in words. It is empty if the table has no rows."""
        text = ", ".join(f"{role}={shown(name)}" for role, name in self._survey.roles)
        if unused := self._survey.unused_names:
            more = " and others" if len(unused) > _MAX_NAMED_COLUMNS else ""
            text += f"; not read: {', '.join(map(shown, unused[:_MAX_NAMED_COLUMNS]))}{more}"
        return text

    def events(self) -> Iterator[TableEvent]:
        """In file order."""
        has_feedback = False
        for number, row, columns in self._survey.rows():
            try:
                events = self._events(number, row, columns)
            except BadValueError as error:
                raise bad_row(self._path, number, error) from None
            for event in events:
                has_feedback |= event.action is not None
                yield event
        self._check_times()
        if not has_feedback:
            self._explain_no_feedback()

    def _events(self, number: int, row: Cells, columns: EventRoles) -> list[TableEvent]:
        request_id = self._id(row, columns.request)
        query = _query(row, columns.query)
        actions = self._actions(row, columns) if self._survey.has_documents else {}
        doc_id = self._id(row, columns.document) if actions else None
        if actions and not (doc_id and (request_id or query)):
            self._note(_NO_QUERY if doc_id else _NO_DOCUMENT, number)
            actions = {}
        if not (actions or (request_id and query)):
            return []

        time_unix_s = None
        try:
            if cell := time_cell(row, columns):
                self._time_count += 1
                time_unix_s = self._survey.times.unix_s(cell)
        except BadValueError as error:
            is_future = isinstance(error, FutureTimeError)
            if request_id and self.beside_log:
                self._note(_IGNORED_FUTURE_TIME if is_future else _IGNORED_TIME, number)
            elif isinstance(error, AmbiguousCellError):
                raise
            else:
                fault = _FUTURE_TIME if is_future else _BAD_TIME
                self._note(fault, number)
                cause = f"in the column {shown(columns.time or columns.date)}, {error}"
                self._time_errors.setdefault(fault, bad_row(self._path, number, cause))
                return []
        session, user, other_ids = self._people(row, columns)
        if not actions:
            return [TableEvent(request_id, query, None, None, time_unix_s, session, user, other_ids=other_ids)]

        position = position_of(row, columns)
        if position is not None and self._survey.least_position == 0:
            position += 1
        value = self._number(row, columns.value) if columns.value else None
        if value is None and columns.value and cell_of(row, columns.value):
            self._note("rows whose value is not a number have none", number)
        events = []
        for action, count in actions.items():
            # A row with a click and a purchase has one value, which is the purchase's.
            own_value = value if action == "conversion" or "conversion" not in actions else None
            details = (time_unix_s, session, user, position, own_value, count, other_ids)
            events.append(TableEvent(request_id, query, doc_id, action, *details))
        return events

    def _people(self, row: Cells, columns: EventRoles) -> tuple[str | None, str | None, tuple[str, ...]]:
        """The row's session, its user, and every other id by which it can be forgotten."""
        session = None
        user = None
        names = []
        for column in columns.people:
            if not (cell := cell_of(row, column)):
                continue
            if self._survey.separator:
                check_id_cell(cell)
            name = whole[1] if (whole := _WHOLE_FLOAT.fullmatch(cell)) else cell
            names += [name, cell]
            if column == columns.session:
                session = name
            if user is None and column in columns.users:
                user = name
        return session, user, tuple(dict.fromkeys(name for name in names if name not in (session, user)))

    def _id(self, row: Cells, name: str | None) -> str | None:
        if name is None or row[name] is None:
            return None
        if not self._survey.separator:
            return as_id(row[name]) if as_text(row[name]).strip() else None
        if not (cell := row[name].strip()) or cell in ("NULL", "\\N"):
            return None
        check_id_cell(cell)
        return cell if cell.isprintable() else as_id(cell)

    def _number(self, row: Cells, name: str) -> float | None:
        return self._survey.numbers[name].value(cell) if (cell := cell_of(row, name)) else None

    def _count(self, row: Cells, name: str) -> float:
        if (answer := ANSWERS.get(cell_of(row, name).casefold())) is not None:
            return float(answer)
        if (count := self._number(row, name)) is None or count < 0:
            raise BadValueError(f"{shown(name)} must be yes, no or a count, not {shown(row[name])}")
        return count

    def _actions(self, row: Cells, columns: EventRoles) -> dict[str, float]:
        """How many times the row says that each happened."""
        row_count = self._count(row, columns.count) if columns.count and cell_of(row, columns.count) else 1
        column = columns.action or self._survey.action_column
        word = "impression"
        counts: dict[str, float] = {}
        if column and column in row:
            word = as_text(row[column]).strip()
            if (meaning := self._meanings.get(spelling(word), IGNORE)) != IGNORE:
                counts[meaning] = row_count
        elif not self._survey.has_flags:  # a JSON row may leave out a flag that is false
            counts["click"] = row_count
        # A flag overrules the action's name.
        for name, (if_yes, if_no) in columns.flags.items():
            if cell_of(row, name):
                count = self._count(row, name)
                is_yes_or_no = name not in self._survey.counting_flags
                counts[if_yes] = count * row_count if is_yes_or_no else count
                if if_no and is_yes_or_no and not count:
                    counts[if_no] = row_count
        actions = {action: count for action, count in counts.items() if count}
        if not actions:
            self._skip("impression" if counts else word)
        return actions

    def _skip(self, word: str) -> None:
        word = word.casefold()[:40] or "(empty)"
        self.skipped[word if word in self.skipped or len(self.skipped) < _MAX_SKIPPED_WORDS else "(others)"] += 1

    def _note(self, fault: str, number: int) -> None:
        self._faults[fault] += 1
        self._first_lines.setdefault(fault, number)

    def _check_times(self) -> None:
        remedy = (
            "mend them, or choose the column with --event-column time=NAME, or leave it out with "
            "--event-column ignore=NAME"
        )
        row_count = self._survey.row_count
        if (count := self._faults[_BAD_TIME]) > _MAX_BAD_TIMES * row_count:
            raise InputError(
                f"{self._time_errors[_BAD_TIME]}. {count:,} of {row_count:,} times cannot be read; {remedy}"
            )
        if (count := self._faults[_FUTURE_TIME]) > _MAX_FUTURE_TIMES * self._time_count:
            raise InputError(
                f"{self._time_errors[_FUTURE_TIME]}. {count:,} of {self._time_count:,} times are more than a day ahead "
                f"of this machine's clock; {remedy}"
            )

    def _explain_no_feedback(self) -> None:
        for fault in (_NO_DOCUMENT, _NO_QUERY):
            if fault in self._first_lines:
                raise bad_row(self._path, self._first_lines[fault], f"{fault}, and no event remains")
        if unknown := [word for word, _ in self.skipped.most_common() if spelling(word) not in self._meanings]:
            raise InputError(
                f"{self._path}: no row is feedback, and these actions are unknown: "
                f"{', '.join(map(shown, unknown[:10]))}; say what they mean, as in "
                f"--action {shlex.quote(f'{unknown[0]}=click')} (the meanings are {', '.join(MEANINGS)}), or "
                "if that column is not one of actions, add --event-column ignore=NAME"
            )


def _query(row: Cells, name: str | None) -> str | None:
    if name is None:
        return None
    # "null" and "none" are things that people search for.
    cell = row[name]
    text = (cell if isinstance(cell, str) and cell.isascii() else as_text(cell)).strip()
    # In UBI, a `query` with no `user_query` beside it is the engine's own request.
    return None if text in ("", "NULL", "\\N") or text.startswith('{"') else text
