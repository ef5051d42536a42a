"""What respelling asks of a collection. An index holds stems, so words as they are spelt come from its passages."""

import re
import time
from collections.abc import Sequence
from typing import Protocol

from rerankd.common.field_paths import field_value
from rerankd.index.ordinary_words import OrdinaryWords
from rerankd.index.protocols import DEADLINE, Passage
from rerankd.index.scopes import Scope

SAMPLED_PASSAGES = 12
MAX_TEXT_CHARS = 20_000
_WORD = re.compile(r"[^\W\d_]+")


class Vocabulary(Protocol):
    """Words are in lower case. Safe to call from several threads. A call may raise TimeoutError past the DEADLINE."""

    @property
    def ordinary(self) -> OrdinaryWords:
        """Those of its language."""
        ...

    def stems(self, words: Sequence[str]) -> list[str]: ...

    def may_hold(self, word: str) -> bool | None:
        """Quick enough for the event loop. False only if no passage holds it, and None if counting is costly."""
        ...

    def least_count(self, word: str) -> int:
        """Quick enough for the event loop. At least this many passages hold it."""
        ...

    def counts(self, groups: Sequence[Sequence[str]]) -> list[int]:
        """For each group of words, how many passages hold them all."""
        ...

    def texts_with(self, words: Sequence[str]) -> list[str]:
        """Some passages that hold all the words."""
        ...

    def texts_near(self, word: str) -> list[str]:
        """Some passages that hold words which are a typo away from this one."""
        ...


class IndexVocabulary(Vocabulary, Protocol):
    def within(self, scope: Scope) -> Vocabulary:
        """That of one tenant, in which the other documents have no say."""
        ...


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def lower_case_words_of(text: str) -> list[str]:
    return [*filter(str.islower, _WORD.findall(text))]


def text_of(passage: Passage, fields: Sequence[str] = ()) -> str:
    """With those fields of its metadata that are searched."""
    values = [str(value) for field in fields if (value := field_value(passage.metadata, field)) is not None]
    return whole_words("\n".join([*values, passage.scored]), MAX_TEXT_CHARS)


def whole_words(text: str, max_chars: int) -> str:
    """The start of a text. A word that was cut in two would pass for a spelling."""
    return text if len(text) <= max_chars else text[: max_chars + 1].rpartition(" ")[0]


def check_deadline() -> None:
    if time.monotonic() > DEADLINE.get():
        raise TimeoutError
