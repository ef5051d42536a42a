"""Text to the lexical arm's terms, in any script.

Indexes on disk were built with these rules, so a change to them needs a new `AnalyserSpec.version`.
"""

import logging
import threading
import unicodedata
from functools import lru_cache
from itertools import pairwise

import regex
import Stemmer
from bm25s import stopwords

from rerankd.common.errors import BadIndexError, InputError
from rerankd.index.manifest import AnalyserSpec

log = logging.getLogger(__name__)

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
_UNSPACED = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORDS = regex.compile(
    rf"(?V1)((?:[\p{{L}}\p{{N}}&&[{_UNSPACED}]]\p{{M}}*)+)"
    rf"|([\p{{L}}\p{{N}}--[{_UNSPACED}]][\p{{M}}[\p{{L}}\p{{N}}--[{_UNSPACED}]]]*)"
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
        return AnalyserSpec(name, stopwords=(), stemmer_release="")
    words = getattr(stopwords, f"STOPWORDS_{'EN' if name == 'english' else name.upper()}", ())
    return AnalyserSpec(name, tuple(sorted({_normalise(word, name) for word in words})), Stemmer.version())


class Analyser:
    """Safe to call from several threads."""

    def __init__(self, spec: AnalyserSpec) -> None:
        self._language = spec.language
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

    def terms(self, text: str) -> list[str]:
        text = _normalise(text, self._language)
        if text.isascii():
            words = text.translate(_ASCII_SPACES).split()
            return [self._stem(word[:_MAX_WORD_CHARS]) for word in words if word not in self._stopwords]
        terms = []
        for run, word in _WORDS.findall(text):
            if run:
                terms += _grams(run)
            elif word not in self._stopwords:
                terms.append(self._stem(word[:_MAX_WORD_CHARS]))
        return terms

    def _stem_word(self, word: str) -> str:
        if self._stemmer is None:
            return word
        # Other languages' stemmers need the accents, which the English one does not know.
        with self._stemmer_lock:
            stem = self._stemmer.stemWord(_without_accents(word) if self._language == "english" else word)
        return _without_accents(stem) or word


def _normalise(text: str, language: str) -> str:
    if language == "turkish":
        text = unicodedata.normalize("NFC", text).replace("I", "ı")
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", _OPTIONAL.sub("", unicodedata.normalize("NFKC", text).casefold()))


def _without_accents(word: str) -> str:
    if word.isascii():
        return word
    return unicodedata.normalize("NFC", _LATIN_ACCENTS.sub("", unicodedata.normalize("NFD", word)))


def _grams(run: str) -> list[str]:
    """Overlapping pairs of characters, and each ideograph alone, since one is often a whole word."""
    characters = _CHARACTER.findall(run)
    if len(characters) == 1:
        return [run]
    return [first + second for first, second in pairwise(characters)] + _IDEOGRAPH.findall(run)
