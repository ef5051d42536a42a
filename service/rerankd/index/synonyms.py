"""The other ways of wording a query, for the arms, and a passage in the query's own words, for the models."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import combinations, islice, product
from typing import NamedTuple

from bm25s.stopwords import STOPWORDS_EN_PLUS

from rerankd.index.analyser import analyser_spec
from rerankd.index.phrases import Phrases, Stemming, Stems, stemming

# Each is one more search of each arm.
MAX_WORDINGS = 7
_MAX_QUERY_CHARS = 1000
_MAX_MATCHES = 8
_CACHED_QUERIES = 1000


class Match(NamedTuple):
    """A word or phrase of the query that has synonyms."""

    start: int
    end: int
    stems: Stems
    # Each as the config spells it.
    others: Mapping[Stems, str]


class Matches:
    """One query's."""

    def __init__(self, query: str, matches: Sequence[Match], stemming: Stemming) -> None:
        self._query = query
        self._matches = matches
        self._stemming = stemming
        self.typed = [query[one.start : one.end] for one in matches]
        self.synonyms = list(dict.fromkeys(other for one in matches for other in one.others.values()))
        wordings = list(islice(self._wordings(), MAX_WORDINGS + 1))
        # Those that change the fewest words come first.
        self.wordings = wordings[:MAX_WORDINGS]
        self.has_more_wordings = len(wordings) > MAX_WORDINGS

    @property
    def widened(self) -> str:
        """The query and then every synonym, for whatever only counts words."""
        return " ".join([self._query, *self.synonyms])

    def reworded(self, text: str) -> str:
        """With the query's word in place of each synonym of it, unless the text has that word already.

        A model knows nothing of a team's own names for things, and it takes the same word as strong evidence.
        """
        phrases, starts = self._finder
        found = []
        end = 0
        for opening in starts.finditer(text):
            if opening.start() < end:
                continue
            if one := next(phrases.opening(self._stemming.words(text, opening.start())), None):
                found.append(one)
                end = one.end
        held = {one.stems for one in found}
        typed: dict[Stems, str] = {}
        for match, words in zip(self._matches, self.typed, strict=True):
            if match.stems not in held:
                typed |= dict.fromkeys(match.others, words)
        pieces = []
        end = 0
        for one in found:
            if one.stems in typed:
                pieces += [text[end : one.start], typed[one.stems]]
                end = one.end
        return "".join([*pieces, text[end:]])

    @cached_property
    def _finder(self) -> tuple[Phrases, re.Pattern[str]]:
        """Only the words that the pattern finds are stemmed, since a request has thousands."""
        phrases = Phrases(stems for one in self._matches for stems in (one.stems, *one.others))
        starts = dict.fromkeys(map(self._stemming.start_pattern, [*self.typed, *self.synonyms]))
        return phrases, re.compile("|".join(starts), re.IGNORECASE)

    def _wordings(self) -> Iterator[str]:
        for count in range(1, len(self._matches) + 1):
            for changed in combinations(self._matches, count):
                for others in product(*(one.others.values() for one in changed)):
                    query = self._query
                    for match, other in reversed([*zip(changed, others, strict=True)]):
                        query = query[: match.start] + other + query[match.end :]
                    yield query


class Synonyms:
    """Safe to call from several threads. Groups that share a word are not joined into one."""

    def __init__(self, groups: Sequence[Sequence[str]], language: str) -> None:
        self._stemming = stemming(language, _acronyms(groups, language))
        self._groups: dict[Stems, list[dict[Stems, str]]] = {}
        for group in groups:
            members = {stems: phrase for phrase in group if (stems := self._stemming.stems(phrase))}
            for stems in members:
                self._groups.setdefault(stems, []).append(members)
        self._phrases = Phrases(self._groups)
        self._cached = lru_cache(_CACHED_QUERIES)(self._find)

    def matches(self, query: str) -> Matches | None:
        """In a long query, only its start is looked at."""
        return self._cached(query) if len(query) <= _MAX_QUERY_CHARS else self._find(query)

    def _find(self, query: str) -> Matches | None:
        matches: list[Match] = []
        for stems, start, end in self._phrases.among([*self._stemming.words(query[:_MAX_QUERY_CHARS])]):
            others = {other: phrase for group in self._groups[stems] for other, phrase in group.items()}
            del others[stems]
            if others and (not matches or matches[-1].end <= start):
                matches.append(Match(start, end, stems, others))
        return Matches(query, matches[:_MAX_MATCHES], self._stemming) if matches else None


def _acronyms(groups: Sequence[Sequence[str]], language: str) -> frozenset[str]:
    """Those, such as IT and US, that in lower case are words which any query may have."""
    common = {*STOPWORDS_EN_PLUS, "us"} if language == "english" else set(analyser_spec(language).stopwords)
    return frozenset(phrase for group in groups for phrase in group if phrase.isupper() and phrase.lower() in common)
