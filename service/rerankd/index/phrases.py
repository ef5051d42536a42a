"""Finds an operator's words and phrases in a text, in any letter case and inflection."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice, takewhile
from typing import NamedTuple

import regex

from rerankd.index.analyser import UNSPACED, Analyser, analyser_spec

# In a script with no spaces, each character counts as a word. C++ and C# are not C.
_LETTER = rf"[\p{{L}}\p{{N}}\p{{M}}--[{UNSPACED}]]"
_WORD = regex.compile(rf"(?V1)((?<!{_LETTER}){_LETTER}+|[\p{{L}}\p{{N}}&&[{UNSPACED}]]\p{{M}}*)((?:\+\+|#)(?!\w))?")
_POSSESSIVE = regex.compile(r"(?<=\w['’])[sS]\b")

# A phrase, as the stems of its words.
Stems = tuple[str, ...]


class Word(NamedTuple):
    stem: str
    start: int
    end: int


class FoundPhrase(NamedTuple):
    stems: Stems
    start: int
    end: int


class Stemming:
    """Safe to call from several threads."""

    def __init__(self, language: str, verbatim: frozenset[str]) -> None:
        """Each word of `verbatim` is its own stem, so it differs from the same letters in another case."""
        self._analyser = Analyser(analyser_spec(language))
        self._verbatim = verbatim

    def words(self, text: str, start: int = 0) -> Iterator[Word]:
        # Left to itself, regex lets go of the interpreter's lock for each match.
        for match in _WORD.finditer(text, start, concurrent=False):
            if match[0] in self._verbatim:
                yield Word(match[0], *match.span())
            elif len(match[0]) > 1 or not _POSSESSIVE.match(text, match.start(), concurrent=False):
                yield Word("".join(self._analyser.terms(match[1], stopwords=True)) + (match[2] or ""), *match.span())

    def stems(self, phrase: str) -> Stems:
        return tuple(word.stem for word in self.words(phrase))

    def start_pattern(self, phrase: str) -> str:
        """Where any inflection of the phrase may begin."""
        word = next(self.words(phrase))
        written = phrase[word.start : word.end].lower()
        letters = zip(written, word.stem.lower(), strict=False)
        start = regex.escape("".join(letter for letter, _ in takewhile(lambda pair: pair[0] == pair[1], letters)))
        if not start:  # the stem has lost an accent
            return f"(?<![a-z0-9])[{regex.escape(written[0] + word.stem[:1])}]"
        return "(?<![a-z0-9])" + start if start.isascii() else start


@cache
def stemming(language: str, verbatim: frozenset[str] = frozenset()) -> Stemming:
    return Stemming(language, verbatim)


class Phrases:
    def __init__(self, phrases: Iterable[Stems]) -> None:
        self._known = set(phrases)
        self._firsts = {stems[0] for stems in self._known}
        self.most_words = max(map(len, self._known), default=0)

    def among(self, words: list[Word]) -> Iterator[FoundPhrase]:
        """All of them, overlapping or not: from the first word on, and at each word the longest first."""
        for place, word in enumerate(words):
            if word.stem in self._firsts:
                yield from self.opening(words[place : place + self.most_words])

    def opening(self, words: Iterable[Word]) -> Iterator[FoundPhrase]:
        """Those that begin with the first word, longest first."""
        head = list(islice(words, self.most_words))
        for count in range(len(head), 0, -1):
            if (stems := tuple(word.stem for word in head[:count])) in self._known:
                yield FoundPhrase(stems, head[0].start, head[count - 1].end)
