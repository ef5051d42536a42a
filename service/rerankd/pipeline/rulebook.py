"""A config's synonyms and rules, made ready for looking queries up."""

from collections.abc import Sequence
from functools import lru_cache

from rerankd.config.rules import RuleSetting
from rerankd.index.phrases import Phrases, Stems, stemming
from rerankd.index.synonyms import Synonyms
from rerankd.pipeline.request import MAX_READ_QUERY_CHARS
from rerankd.ranking.rules import Ruling

# Each write makes a new pipeline, which must not stem every phrase again.
_KEPT_CONFIGS = 256


class Rulebook:
    def __init__(self, rules: Sequence[RuleSetting], language: str) -> None:
        self._rules = rules
        self._stemming = stemming(language)
        # The numbers of the rules, by a whole query and by a part of one.
        self._wholes: dict[Stems, list[int]] = {}
        self._parts: dict[Stems, list[int]] = {}
        for number, rule in enumerate(rules):
            for numbers, phrases in ((self._wholes, rule.query), (self._parts, rule.contains)):
                for stems in filter(None, map(self._stemming.stems, phrases)):
                    numbers.setdefault(stems, []).append(number)
        self._phrases = Phrases(self._parts)

    def ruling(self, *spellings: str) -> Ruling | None:
        """From the rules that match any spelling of a query, in the config's order. None if there are none."""
        rules = self._matching(spellings).values()
        if not rules:
            return None
        hides = {doc_id for rule in rules for doc_id in rule.hide}
        pins = dict.fromkeys(doc_id for rule in rules for doc_id in rule.pin if doc_id not in hides)
        return Ruling(list(pins), hides)

    def _matching(self, spellings: Sequence[str]) -> dict[int, RuleSetting]:
        numbers = set[int]()
        for query in set(spellings):
            words = [*self._stemming.words(query[:MAX_READ_QUERY_CHARS])]
            numbers.update(self._wholes.get(tuple(word.stem for word in words), ()))
            for found in self._phrases.among(words):
                numbers.update(self._parts[found.stems])
        return {number: self._rules[number] for number in sorted(numbers)}


@lru_cache(_KEPT_CONFIGS)
def rulebook_of(rules: tuple[RuleSetting, ...], language: str) -> Rulebook | None:
    return Rulebook(rules, language) if rules else None


@lru_cache(_KEPT_CONFIGS)
def synonyms_of(groups: tuple[tuple[str, ...], ...], language: str) -> Synonyms | None:
    return Synonyms(groups, language) if groups else None
