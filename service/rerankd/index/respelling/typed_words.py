"""Finds the words of a query that may be respelled. Codes, numbers, acronyms and names in source code are not."""

from itertools import islice
from typing import NamedTuple

import regex

from rerankd.index.respelling.edits import MAX_LETTERS

_MAX_CHARS = 1000
_MAX_WORDS = 32
# In a query that is all in capitals, a shorter word may still be an acronym.
_MIN_SHOUTED_LETTERS = 6
_LETTERS = r"[\p{Latin}\p{Cyrillic}\p{Greek}]+"
_WORD = regex.compile(_LETTERS)
# From one space to the next: words, perhaps with hyphens between, and only the punctuation of prose around them.
_TOKEN = regex.compile(rf"""(?<!\S)["'“„‘«(¿¡]*({_LETTERS}(?:-{_LETTERS})*)(?:['’]s)?["'”“’»).,;:!?]*(?!\S)""")


class TypedWord(NamedTuple):
    # In lower case.
    text: str
    start: int
    end: int


def typed_words(query: str) -> list[TypedWord]:
    """Of a long query, only the first."""
    if len(query) > _MAX_CHARS:
        query = query[:_MAX_CHARS].rpartition(" ")[0]
    shouted = query.isupper()

    def is_plain(word: str) -> bool:
        if len(word) == 1 or word[1:].islower():
            return len(word) <= MAX_LETTERS
        return shouted and _MIN_SHOUTED_LETTERS <= len(word) <= MAX_LETTERS

    # Left to itself, regex lets go of the interpreter's lock for each match, and must then wait to get it back.
    tokens = _TOKEN.finditer(query, concurrent=False)
    words = (word for token in tokens for word in _WORD.finditer(query, *token.span(1), concurrent=False))
    return [TypedWord(word[0].lower(), *word.span()) for word in islice(words, _MAX_WORDS) if is_plain(word[0])]


def in_case_of(typed: str, respelled: str) -> str:
    if typed.isupper():
        return respelled.upper()
    return respelled.capitalize() if typed[0].isupper() else respelled
