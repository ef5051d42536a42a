"""Text to the lexical arm's terms, in any script.

Indexes on disk were built with these rules, so a change to them needs a new `AnalyserSpec.version`.
"""

import logging
import threading
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Final

import regex
import Stemmer
from bm25s import stopwords

from rerankd.common.errors import BadIndexError, InputError
from rerankd.index.manifest import AnalyserSpec

log = logging.getLogger(__name__)
logging.getLogger("bm25s").setLevel(logging.NOTSET)  # it sets itself to DEBUG on import

_STEMMED = {
    "ar": "arabic", "ca": "catalan", "cs": "czech", "da": "danish", "de": "german", "el": "greek", "en": "english",
    "eo": "esperanto", "es": "spanish", "et": "estonian", "eu": "basque", "fa": "persian", "fi": "finnish",
    "fr": "french", "ga": "irish", "hi": "hindi", "hu": "hungarian", "hy": "armenian", "id": "indonesian",
    "it": "italian", "lt": "lithuanian", "ne": "nepali", "nl": "dutch", "no": "norwegian", "pl": "polish",
    "pt": "portuguese", "ro": "romanian", "ru": "russian", "sr": "serbian", "st": "sesotho", "sv": "swedish",
    "ta": "tamil", "tr": "turkish", "yi": "yiddish",
}  # fmt: skip
_UNSTEMMED = {"ja": "japanese", "ko": "korean", "th": "thai", "vi": "vietnamese", "zh": "chinese", "none": "none"}

# Scripts without spaces between words, and Hangul, whose words carry their particles.
UNSPACED = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORDS = regex.compile(
    rf"(?V1)((?:[\p{{L}}\p{{N}}&&[{UNSPACED}]]\p{{M}}*)+)"
    rf"|([\p{{L}}\p{{N}}--[{UNSPACED}]][\p{{M}}[\p{{L}}\p{{N}}--[{UNSPACED}]]]*)"
)
_ASCII_SPACES = str.maketrans({code: chr(code) if chr(code).isalnum() else " " for code in range(128)})
_CHARACTER = regex.compile(r"\P{M}\p{M}*")
_IDEOGRAPH = regex.compile(r"\p{Han}")
# What writers put in or leave out at will: soft hyphens, joiners, variation selectors, Arabic and Hebrew vowel points,
# the Arabic stretching stroke, and the dot that folding İ leaves. A zero-width space still separates words.
_OPTIONAL = regex.compile(
    r"(?V1)[\p{Default_Ignorable_Code_Point}--\u200b]|[\p{Mn}&&[\u0591-\u05c7\u064b-\u0670]]|\u0640|(?<=i)\u0307"
)
_LATIN_ACCENTS = regex.compile(r"(?<=\p{Latin})\p{Mn}+")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}])\p{Mn}+")
_DIGIT = regex.compile(r"(?V1)[\p{Nd}--[0-9]]")
# Letters that Unicode does not take apart into a plain one and a mark.
_UNMARKED = str.maketrans({"ł": "l", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"})
# Russian's optional dots, and the Persian and Arabic keyboards' forms of two letters.
_EITHER_WAY = str.maketrans({"\u0451": "\u0435", "\u06cc": "\u064a", "\u06a9": "\u0643"})
_VERSION: Final = 2
STOP = "~"
_MAX_WORD_CHARS = 100
_CACHED_WORDS = 50_000


def analyser_spec(language: str) -> AnalyserSpec:
    """`language` is an English name or an ISO 639-1 code, with or without a region."""
    name = regex.split("[-_]", language.strip().lower())[0]
    names = _STEMMED | _UNSTEMMED
    name = names.get(name, name)
    if name not in names.values():
        raise InputError(f"unknown language {language!r}; use one of {', '.join(sorted(names.values()))}")
    if name in _UNSTEMMED.values():
        return AnalyserSpec(name, stopwords=(), stemmer_release="", version=_VERSION)
    words = getattr(stopwords, f"STOPWORDS_{'EN' if name == 'english' else name.upper()}", ())
    return AnalyserSpec(name, tuple(sorted({_normalise(word, name) for word in words})), Stemmer.version(), _VERSION)


def with_this_stemmer(spec: AnalyserSpec) -> AnalyserSpec:
    """The spec of terms that are made now. Another release of PyStemmer may stem some words differently."""
    return replace(spec, stemmer_release=Stemmer.version()) if spec.stemmer_release else spec


class Analyser:
    """Safe to call from several threads."""

    def __init__(self, spec: AnalyserSpec) -> None:
        self._language = spec.language
        self._folds = spec.version > 1
        self._stopwords = frozenset(spec.stopwords)
        self._stemmer = None
        if spec.stemmer_release:
            if spec.language not in Stemmer.algorithms():
                raise BadIndexError(f"the index needs the {spec.language} stemmer; upgrade PyStemmer")
            if spec.stemmer_release != Stemmer.version():
                log.warning("the index was stemmed by PyStemmer %s; rebuild it to match this one", spec.stemmer_release)
            self._stemmer = Stemmer.Stemmer(spec.language, 0)
        self._stemmer_lock = threading.Lock()  # a stemmer has state
        self._stem = lru_cache(_CACHED_WORDS)(self._stem_word)

    def terms(self, text: str, stopwords: bool = False) -> list[str]:
        """With `stopwords` they are kept, each behind STOP."""
        text = _normalise(text, self._language)
        dropped = frozenset() if stopwords else self._stopwords
        if self._folds and not text.isascii():
            text = _DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0])), text).translate(_EITHER_WAY)
        if text.isascii():
            words = text.translate(_ASCII_SPACES).split()
            return [self._stem(word[:_MAX_WORD_CHARS]) for word in words if word not in dropped]
        terms = []
        for run, word in _WORDS.findall(text):
            if run:
                terms += _grams(run)
            elif word not in dropped:
                terms.append(self._stem(word[:_MAX_WORD_CHARS]))
        return terms

    def stems(self, words: Sequence[str]) -> list[str]:
        """The term of each word of letters. They bypass the cache, since respelling tries many that are not words."""
        normalised = [_normalise(word, self._language) for word in words]
        if self._folds:
            normalised = [word if word.isascii() else word.translate(_EITHER_WAY) for word in normalised]
        return [*map(self._stem_word, normalised)]

    def _stem_word(self, word: str) -> str:
        if word in self._stopwords:
            return STOP + word
        if self._stemmer is None:
            return word
        # Other languages' stemmers need the accents, which the English one does not know.
        with self._stemmer_lock:
            stem = self._stemmer.stemWord(self._plain(word) if self._language == "english" else word)
        return self._plain(stem) or word

    def _plain(self, word: str) -> str:
        if word.isascii():
            return word
        letters = (_ACCENTS if self._folds else _LATIN_ACCENTS).sub("", unicodedata.normalize("NFD", word))
        return unicodedata.normalize("NFC", letters.translate(_UNMARKED) if self._folds else letters)


def _normalise(text: str, language: str) -> str:
    if language == "turkish":
        text = unicodedata.normalize("NFC", text).replace("I", "ı")
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", _OPTIONAL.sub("", unicodedata.normalize("NFKC", text).casefold()))


def _grams(run: str) -> list[str]:
    """Overlapping pairs of characters, and each ideograph alone, since one is often a whole word."""
    characters = _CHARACTER.findall(run)
    if len(characters) == 1:
        return [run]
    return [first + second for first, second in pairwise(characters)] + _IDEOGRAPH.findall(run)
