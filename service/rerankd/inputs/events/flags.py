"""The --action and --event-column flags as text, so that a file can be read again as it was before."""

from ast import literal_eval
from collections.abc import Iterator
from contextlib import contextmanager

from rerankd.inputs.events.actions import ACTION_MEANINGS
from rerankd.inputs.events.columns import EVENT_COLUMNS


def current_flags() -> str:
    # The order of the columns counts only within a role.
    columns = sorted(EVENT_COLUMNS.get(), key=lambda stated: stated[0])
    return ascii((sorted((ACTION_MEANINGS.get() or {}).items()), columns))


@contextmanager
def using_flags(flags: str) -> Iterator[None]:
    meanings, columns = literal_eval(flags)
    meanings_token = ACTION_MEANINGS.set(dict(meanings))
    columns_token = EVENT_COLUMNS.set(columns)
    try:
        yield
    finally:
        ACTION_MEANINGS.reset(meanings_token)
        EVENT_COLUMNS.reset(columns_token)
