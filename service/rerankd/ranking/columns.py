"""Lists that stay arrays. An arm finds a thousand documents, and a reply names ten of them."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")


class Labels(Protocol):
    """Names the numbers in a column. Each number has a name of its own."""

    def labels(self, numbers: NDArray[Any]) -> NDArray[Any]: ...


class Column(Sequence[T]):
    """Reads as a list of an array's values or, with `names`, of what those stand for."""

    __slots__ = ("array", "names")

    def __init__(self, array: NDArray[Any], names: Labels | None = None) -> None:
        self.array = array
        self.names = names

    def __len__(self) -> int:
        return len(self.array)

    @overload
    def __getitem__(self, at: int) -> T: ...
    @overload
    def __getitem__(self, at: slice) -> list[T]: ...

    def __getitem__(self, at: int | slice) -> T | list[T]:
        if isinstance(at, slice):
            return self.listed(self.array[at])
        return self.listed(self.array[at, None])[0]

    def __iter__(self) -> Iterator[T]:
        return iter(self.listed(self.array))

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, list | Column) else NotImplemented

    def __repr__(self) -> str:
        return repr(list(self))

    def listed(self, values: NDArray[Any]) -> list[T]:
        """Some of the array's values, as they are read."""
        found: list[T] = (self.names.labels(values) if self.names else values).tolist()
        return found


def array_of(values: Sequence[Any], dtype: type[np.generic]) -> NDArray[Any]:
    return values.array if isinstance(values, Column) else np.array(values, dtype)


class ListedLabels:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = np.array(names, object)

    def labels(self, numbers: NDArray[Any]) -> NDArray[Any]:
        return self._names.take(numbers)


def numbered(lists: Sequence[Sequence[str]]) -> list[Column[str]]:
    """The same lists, in which the same name has the same number."""
    columns = [one for one in lists if isinstance(one, Column)]
    if len(columns) == len(lists) and all(one.names and one.names is columns[0].names for one in columns):
        return columns
    numbers: dict[str, int] = {}
    arrays = [np.array([numbers.setdefault(name, len(numbers)) for name in one], np.int64) for one in lists]
    names = ListedLabels(list(numbers))
    return [Column(array, names) for array in arrays]
