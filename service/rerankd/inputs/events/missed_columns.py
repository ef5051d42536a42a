"""Keeps a table's counts or times from being dropped because their column has a name that we do not know."""

import re

from rerankd.inputs.events.name_words import may_be_count, may_be_time, words
from rerankd.inputs.events.unknown_columns import is_context, is_descriptive

# Enough to tell what a column holds.
_MAX_CELLS = 1000
_WHOLE_NUMBER = re.compile(r"[0-9]{1,9}([.,][0-9]{3})*(\.0+)?")
_DATE = re.compile(
    r"\d{4}[/-]\d\d?[/-]\d\d?|\d\d?[/.-]\d\d?[/.-](\d{4}|\d\d\b)|[A-Za-z]{3,9} \d\d?, \d{4}|\d\d? [A-Za-z]{3,9} \d{4}"
)
_COMPACT_TIME = re.compile(r"[0-9]{8,19}(\.[0-9]+)?")
# These are dates in the life of a document or a user.
_OTHER_DATES = re.compile(
    r"(^|_)(publi|releas|launch|modif|updat|expir|birth|sign_?up|regist|join|product|item|doc|user|account|customer)"
)


class UnusedColumn:
    """What the first cells of a column with no role have held."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._cells: list[str] = []

    @property
    def is_open(self) -> bool:
        return len(self._cells) < _MAX_CELLS

    def see(self, cell: str) -> None:
        if cell:
            self._cells.append(cell)

    def may_hold_counts(self, may_be_totals: bool) -> bool:
        """In a table that may be one of totals, even a name that says nothing is suspect."""
        if is_descriptive(self._name):
            return False
        if not (may_be_count(self._name) or (may_be_totals and not is_context(self._name))):
            return False
        return all(map(_WHOLE_NUMBER.fullmatch, self._cells)) and bool(set(self._cells) - {"1", "1.0"})

    def may_hold_times(self) -> bool:
        if is_descriptive(self._name) or _OTHER_DATES.search(words(self._name)):
            return False
        is_named = may_be_time(self._name)
        times = [cell for cell in self._cells if _DATE.match(cell) or (is_named and _COMPACT_TIME.fullmatch(cell))]
        return len(times) * 2 > len(self._cells)
