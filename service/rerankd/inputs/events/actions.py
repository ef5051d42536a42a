"""What the words in a table's action column mean."""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from functools import lru_cache

from rerankd.common.errors import InputError
from rerankd.inputs.lines import shown
from rerankd.inputs.table import folded

IGNORE = "ignore"
# By the value of a records.feedback.Action, which is a layer above.
_SPELLINGS = {
    "click": ("click", "clicked", "clicks", "clickthrough", "itemclick", "productclick", "resultclick"),
    "helpful": ("helpful", "thumbsup", "upvote", "like"),
    "not-helpful": ("nothelpful", "unhelpful", "thumbsdown", "downvote", "dislike"),
    "conversion": ("conversion", "converted", "purchase", "purchased"),
    "cited": ("cited", "citation"),
    IGNORE: ("impression", "impressions", "shown", "displayed"),
}
MEANINGS = tuple(_SPELLINGS)
_USUAL = {one: meaning for meaning, spellings in _SPELLINGS.items() for one in spellings}

# What --action says, by each word's `spelling`.
ACTION_MEANINGS: ContextVar[Mapping[str, str] | None] = ContextVar("action_meanings", default=None)


def known_actions() -> dict[str, str]:
    """The meaning of each `spelling`."""
    return {**_USUAL, **(ACTION_MEANINGS.get() or {})}


@lru_cache(maxsize=4096)
def spelling(word: str) -> str:
    return folded(word).removeprefix("action")


def parse_meanings(flags: Iterable[str]) -> dict[str, str]:
    meanings: dict[str, str] = {}
    for flag in flags:
        word, _, given = flag.rpartition("=")
        meaning = IGNORE if spelling(given) == IGNORE else _USUAL.get(spelling(given))
        if not word.strip() or meaning is None:
            raise InputError(f"--action {shown(flag)} must be WORD=MEANING, with one of {', '.join(MEANINGS)}")
        if meanings.setdefault(spelling(word), meaning) != meaning:
            raise InputError(f"--action gives {shown(word)} two meanings")
    return meanings
