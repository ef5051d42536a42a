"""The vocabulary of a Rerank: the words of its own documents."""

import string
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Protocol

from rerankd.index.analyser import Analyser, analyser_spec
from rerankd.index.ordinary_words import ordinary_words
from rerankd.index.respelling.edits import max_edits, within
from rerankd.index.respelling.typed_words import typed_words
from rerankd.index.respelling.vocabulary import MAX_TEXT_CHARS, SAMPLED_PASSAGES, check_deadline, whole_words

_MAX_CHARS = 1_000_000
_MARKS = (string.punctuation + string.whitespace + string.digits).encode()
_SPACES = bytes.maketrans(_MARKS, b" " * len(_MARKS))
_OTHER_MARKS = "\u00a0‐‑–—‘’“”„«»…¿¡®™"


class Titled(Protocol):
    @property
    def title(self) -> str: ...
    @property
    def text(self) -> str: ...


class GivenVocabulary:
    """For one request. The documents are not read until a word is counted, nor split until one is missing.

    Words come from the start of each document. Only a word of the `query` is looked for in the rest.
    """

    def __init__(self, documents: Sequence[Titled], language: str, query: str = "") -> None:
        self._documents = documents
        self._chars = min(_MAX_CHARS // max(len(documents), 1), MAX_TEXT_CHARS)
        self._query = query
        # Once the documents have been split. Hundreds of guesses are then counted, and nearly all are missing.
        self._held: set[str] | None = None
        self.ordinary = ordinary_words(language)
        self.stems = _analyser(language).stems

    def may_hold(self, word: str) -> None:
        return None

    def least_count(self, word: str) -> int:
        return 0

    def counts(self, groups: Sequence[Sequence[str]]) -> list[int]:
        return [len(self._holding(words)) or self._count_in_long_documents(words) for words in groups]

    def texts_with(self, words: Sequence[str]) -> list[str]:
        return [self._start_of(self._documents[number]) for number in self._holding(words)[:SAMPLED_PASSAGES]]

    def texts_near(self, word: str) -> list[str]:
        nearest = within(max_edits(word), word, self._words)[:SAMPLED_PASSAGES]
        return [self._start_of(self._documents[number]) for near in nearest for number in self._holding([near])[:1]]

    def _holding(self, words: Sequence[str]) -> Sequence[int]:
        """The numbers of the documents whose starts hold them all."""
        check_deadline()
        if self._held is not None and not self._held.issuperset(words):
            return []
        texts = self._spaced
        numbers: Sequence[int] = range(len(texts))
        for word in words:
            whole = f" {word} ".encode()
            numbers = [number for number in numbers if whole in texts[number]]
        return numbers

    def _count_in_long_documents(self, words: Sequence[str]) -> int:
        """It is 0 for all but a word of the query that would otherwise be taken for a typo."""
        word = words[0]
        if len(words) > 1 or word in self.ordinary or word not in self._typed:
            return 0
        count = 0
        for document in self._documents:
            if max(len(document.title), len(document.text)) > self._chars:
                check_deadline()
                text = f"{document.title} {document.text}"
                if word in text.lower() and f" {word} ".encode() in _spaced(text):
                    count += 1
        return count

    def _start_of(self, document: Titled) -> str:
        return f"{whole_words(document.title, self._chars)}\n{whole_words(document.text, self._chars)}"

    @cached_property
    def _typed(self) -> set[str]:
        return {word.text for word in typed_words(self._query)}

    @cached_property
    def _spaced(self) -> list[bytes]:
        return [_spaced(self._start_of(document)) for document in self._documents]

    @cached_property
    def _words(self) -> list[str]:
        words = set[str]()
        for text in self._spaced:
            check_deadline()
            words.update(text.decode().split())
        self._held = words
        return sorted(words)


def _spaced(text: str) -> bytes:
    """In lower case, with a space on both sides of every word."""
    text = f" {text} ".lower()
    if not text.isascii():
        for mark in _OTHER_MARKS:
            text = text.replace(mark, " ")
    return text.encode(errors="replace").translate(_SPACES)


@cache
def _analyser(language: str) -> Analyser:
    return Analyser(analyser_spec(language))
