"""What opening and publishing need from each back end."""

from collections.abc import Iterable
from typing import Protocol

from rerankd.index.remote.edition import Edition
from rerankd.index.remote.export import Row


class Backend(Protocol):
    """The generations under one alias. A call that fails raises a RerankdError."""

    @property
    def title(self) -> str: ...
    @property
    def holds_vectors(self) -> bool: ...

    def published(self) -> Edition | None:
        """What the alias points to, or None if there is no such name. It is an error if rerankd did not make it."""
        ...

    def generations(self) -> list[int]:
        """Every number whose name is taken, finished or not."""
        ...

    def edition(self, generation: int) -> Edition | None:
        """None if rerankd made nothing under that name."""
        ...

    def create(self, edition: Edition) -> None:
        """Fails if the name is taken."""
        ...

    def load(self, edition: Edition, rows: Iterable[Row]) -> None:
        """Returns once every row can be searched."""
        ...

    def check_loaded(self, edition: Edition) -> None:
        """Fails unless its load finished, and all of it can still be searched."""
        ...

    def has_writes(self) -> bool:
        """Whether Upsert or Delete has changed what the alias points to."""
        ...

    def written_count(self) -> int:
        """How many documents they have changed."""
        ...

    def switch(self, generation: int, previous: int | None, discard_writes: bool) -> None:
        """Where writes are kept, it fails if the alias has left `previous` or, unless told, if that has had a write."""
        ...

    def drop(self, generation: int) -> None: ...

    def close(self) -> None: ...
