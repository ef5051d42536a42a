"""The lexical arm's terms for a passage and for a query, the same on every back end.

Beside the analyser's words, version 2 has terms for what people look up exactly: codes, names in source code, stop
words and ids. Indexes on disk were built with these rules, so a change to them needs a new `AnalyserSpec.version`.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from rerankd.common.field_paths import field_value
from rerankd.index.analyser import STOP, Analyser
from rerankd.index.compounds import compound_parts
from rerankd.index.manifest import LexicalSpec
from rerankd.index.ordinary_words import ordinary_words
from rerankd.index.protocols import Passage

# The fields of the metadata that name a document as its id does.
NAME_FIELDS = frozenset({"sku", "gtin", "ean", "upc", "isbn", "mpn", "partnumber", "variantsku", "variantbarcode"})
_CAPITALS = "^"
_NAME = "="
_MAX_TERM_CHARS = 100
_MAX_CACHED_CHARS = 40
_CACHED_TOKENS = 100_000

_JOINED = re.compile(r"[a-z0-9]++(?:[-._:/@+][a-z0-9]++)+")
_SYMBOLIC = re.compile(r"(?<![A-Za-z0-9])[A-Za-z]{1,12}(?:\+\+|#)(?![A-Za-z])")
_DOTTED = re.compile(r"(?<![\w.])\.[a-z]{2,}|\.net\b")
_V = re.compile(r"(?<![A-Za-z0-9.])[vV](?=\d+\.\d)")
_VERSION = re.compile(r"(?<=[-_/@=:])(\d+(?:\.\d+)+)|(?<![a-z0-9.])(\d+(?:\.\d+){2,})")
_NUMBERED = re.compile(r"(?<![a-z0-9])([a-z]{2,})(\d{3,})(?![a-z0-9])")
# Between two digits a mark tells 1.23 from 12.3. Beside a letter it is a matter of taste.
_OPTIONAL_MARK = re.compile(r"(?<![0-9])[-_]|[-_](?![0-9])")
_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
_OPENING_A = re.compile(r"(^|[.!?:]\s+|\n\s*)A(?=\s)")
_LETTERS = re.compile(r"[^\W\d_]+")
_EDGES = "\"'.,;:!?()[]"


class Words:
    """Safe to call from several threads."""

    def __init__(self, spec: LexicalSpec) -> None:
        self._analyser = Analyser(spec.analyser)
        self._exact = spec.analyser.version > 1
        self._weights = dict(spec.field_weights)
        self._title_weight = self._weights.pop("title", 1)
        self._language = spec.analyser.language
        self._ordinary = ordinary_words(self._language) if spec.splits_compounds else None
        analyse = self._with_parts if self._ordinary else self._analyse
        # Tuples, since every full garbage collection would visit this many lists.
        self._cached = lru_cache(_CACHED_TOKENS)(lambda token: tuple(analyse(token)))
        self.stems = self._analyser.stems

    def of_passage(self, passage: Passage) -> list[str]:
        if not self._exact:
            return self._analyser.terms(passage.scored)
        terms = self._of_text(passage.title) * self._title_weight
        for text in (*passage.place.headings, passage.text):
            terms += self._of_text(text)
        for field, weight in self._weights.items():
            terms += self._of_text(" ".join(_strings(field_value(passage.metadata, field)))) * weight
        return terms if passage.number else [*terms, *map(_name, names_of(passage.doc_id, passage.metadata))]

    def of_query(self, query: str) -> list[str]:
        """A stop word counts if there is nothing else, if it is in capitals, or if the query ends on it."""
        if not self._exact:
            return self._analyser.terms(query)
        terms = self._of_text(query.lower() if query.isupper() and len(query.split()) > 3 else query)
        stops = [term for term in terms if term.startswith(STOP)]
        if words := [term for term in terms if not term.startswith((STOP, _CAPITALS))]:
            last = [term for term in terms if not term.startswith(_CAPITALS)][-1]
            stops = [last] if last.startswith(STOP) else []
        capitals = {term for term in terms if term.startswith(_CAPITALS)}
        if len(stops) == 1:
            capitals.add(_CAPITALS + stops[0][1:])
        return [*words, *stops, *sorted(capitals), *map(_name, dict.fromkeys([folded(query), *codes_in(query)]))]

    def _of_text(self, text: str) -> list[str]:
        if "A" in text:
            text = _OPENING_A.sub(r"\1a", text)
        terms: list[str] = []
        for token in text.split():
            terms += self._cached(token) if len(token) <= _MAX_CACHED_CHARS else self._analyse(token)
        return terms

    def _with_parts(self, token: str) -> list[str]:
        assert self._ordinary
        words = _LETTERS.findall(unicodedata.normalize("NFC", token).lower())
        parts = [part for word in words for part in compound_parts(word, self._language, self._ordinary)]
        return [*self._analyser.terms(" ".join(parts)), *self._analyse(token)]

    def _analyse(self, token: str) -> list[str]:
        """What lies between two spaces."""
        if token.isascii() and token.isalpha() and token[1:].islower():
            return self._analyser.terms(token, stopwords=True)
        if not token.isascii():
            token = re.sub(r"[\u2010-\u2013\u2212]", "-", unicodedata.normalize("NFKC", token))
            token = re.sub(r"\d", lambda digit: str(int(digit[0])), token)
        terms = [found.lower() for found in _SYMBOLIC.findall(token)]
        token = _V.sub("", _SYMBOLIC.sub(" ", token))
        words = self._analyser.terms(token, stopwords=True)
        lower = token.lower()
        if len(words) == 1 and words[0].startswith(STOP) and token.isupper():
            terms.append(_CAPITALS + words[0][1:])
        if (parted := _HUMP.sub(" ", token)) != token:
            terms += [word for word in self._analyser.terms(parted) if word not in words]
        for joined in _JOINED.findall(lower):
            if re.search(r"[0-9@_]", joined):
                whole = _OPTIONAL_MARK.sub("", joined)[:_MAX_TERM_CHARS]
                terms += self._analyser.terms(whole) if whole.isalnum() else [whole]
        terms += [
            found for groups in _VERSION.findall(lower) if (found := "".join(groups)[:_MAX_TERM_CHARS]) not in terms
        ]
        terms += [word for parts in _NUMBERED.findall(lower) for word in self._analyser.terms(" ".join(parts))]
        return [*words, *terms, *(found[:_MAX_TERM_CHARS] for found in _DOTTED.findall(lower))]


def names_of(doc_id: str, metadata: Mapping[str, Any]) -> list[str]:
    """Folded, as a query for one is."""
    named = (value for field, value in metadata.items() if re.sub(r"[\s_-]", "", field.lower()) in NAME_FIELDS)
    return list(dict.fromkeys(map(folded, [doc_id, *(one for value in named for one in _strings(value))])))


def codes_in(query: str) -> list[str]:
    """The words that could only be there to name something: not 2, 2024 or refund."""
    words = (folded(word.strip(_EDGES)) for word in query.split())
    return [word for word in words if re.search(r"\d", word) and len(word) >= (5 if word.isdigit() else 4)]


def folded(name: str) -> str:
    return _OPTIONAL_MARK.sub("", "_".join(name.casefold().split()))


def _name(name: str) -> str:
    return _NAME + name[:_MAX_TERM_CHARS]


def _strings(value: object) -> Iterator[str]:
    for one in value if isinstance(value, list) else [value]:
        if isinstance(one, str | int | float) and not isinstance(one, bool):
            yield str(one)
