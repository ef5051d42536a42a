"""Keeps the numbers of a table's rows from being read as the ids of documents."""

from itertools import pairwise

# Among this many clicks, some document comes up twice.
_ENOUGH_ROWS = 1000
# Fewer ids can be consecutive by chance, or in order by chance.
_LEAST_CONSECUTIVE = 3
_LEAST_IN_ORDER = 10


class IdColumn:
    """The first cells of a column that is named only `id`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._cells: list[str] = []

    def see(self, cell: str) -> None:
        if cell and len(self._cells) < _ENOUGH_ROWS:
            self._cells.append(cell)

    def numbers_the_rows(self) -> bool:
        """An export may have been filtered or sorted, so the numbers can have gaps, or be in any order."""
        if not all(cell.isdecimal() and len(cell) < 20 for cell in self._cells):
            return False
        numbers = [int(cell) for cell in self._cells]
        if len(numbers) < _LEAST_CONSECUTIVE or len(set(numbers)) < len(numbers):
            return False
        is_consecutive = max(numbers) - min(numbers) == len(numbers) - 1
        is_in_order = len({before < after for before, after in pairwise(numbers)}) == 1
        return is_consecutive or (is_in_order and len(numbers) >= _LEAST_IN_ORDER) or len(numbers) == _ENOUGH_ROWS
