"""Respells one query: joins, splits or corrects its words."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from itertools import pairwise

from rerankd.index.respelling.corrections import (
    CONTEXT_WORDS,
    TIMES_COMMONER,
    correct_rare,
    correct_unknown,
    may_be_name,
)
from rerankd.index.respelling.edits import MAX_LETTERS, MIN_LETTERS, Edit
from rerankd.index.respelling.splits import held_splits, ordinary_halves, written_apart
from rerankd.index.respelling.typed_words import TypedWord, in_case_of, typed_words
from rerankd.index.respelling.vocabulary import Vocabulary, words_of

_MAX_RESPELLED_WORDS = 6
_MAX_RARE_COUNT = 2

Pair = tuple[TypedWord, TypedWord]
# By where they start and end in the query.
Changes = dict[tuple[int, int], str]


@dataclass(frozen=True, slots=True)
class Respelling:
    # As it was typed, if no word was changed.
    query: str
    # For the lexical arm alone: how passages join, split or spell words that may have been typed rightly.
    variants: tuple[str, ...] = ()


class Respeller:
    """Making one is quick, and reads no passage."""

    def __init__(
        self,
        query: str,
        vocabulary: Vocabulary,
        past: Mapping[str, float],
        with_variants: bool,
        kept: Set[str] = frozenset(),
    ) -> None:
        """`past` gives the useful events of each word of past queries. The `kept` words are left as they are."""
        self._kept = kept
        self._query = query
        self._vocabulary = vocabulary
        self._ordinary = vocabulary.ordinary
        self._past = past
        words = typed_words(query)
        self._words = words = [word for word in words if word.text not in kept] if kept else words
        self._unlisted = [word for word in words if len(word.text) >= MIN_LETTERS and word.text not in self._ordinary]
        self._pairs = [pair for pair in pairwise(words) if self._may_join(*pair)]
        self._compounds = [word for word in words if with_variants and self._may_split(word.text)]
        self._counts: dict[str, int] = {}

    @property
    def has_doubts(self) -> bool:
        """If not, the query stands as it is."""
        least_count = self._vocabulary.least_count
        return (
            bool(self._pairs)
            or any(least_count(word.text) <= _MAX_RARE_COUNT for word in self._unlisted)
            or any(not least_count(word.text) for word in self._compounds)
        )

    def respell(self) -> Respelling:
        self._count([*(word.text for word in (*self._unlisted, *self._compounds)), *map(_joined, self._pairs)])
        joins, variants = self._joins()
        corrections, other_spellings = self._corrections(joins)
        if corrections:
            # A corrected word may now join its neighbour.
            query = _changed(self._query, joins | corrections)
            corrected = Respeller(query, self._vocabulary, self._past, False, self._kept)
            joins, variants = corrected._joins()
            query = _changed(corrected._query, joins)
        else:
            query = _changed(self._query, joins)
        for word in [word for word in self._compounds if not self._counts[word.text]][:_MAX_RESPELLED_WORDS]:
            variants += written_apart(ordinary_halves(word.text, self._ordinary), self._vocabulary) or ()
        return Respelling(query, (*variants, *other_spellings))

    def _joins(self) -> tuple[Changes, list[str]]:
        """Two words that make sense apart are left in the query, and their join is a variant."""
        self._count([*map(_joined, self._pairs)])
        changes: Changes = {}
        variants = []
        joined = set[TypedWord]()
        for pair in [pair for pair in self._pairs if self._counts[_joined(pair)]][:_MAX_RESPELLED_WORDS]:
            if joined.isdisjoint(pair) and (together := self._count_if_usually_joined(pair)) is not None:
                joined.update(pair)
                if together or all(word.text in self._ordinary and self._counts[word.text] for word in pair):
                    variants.append(_joined(pair))
                else:
                    changes[pair[0].start, pair[1].end] = _joined(pair)
        return changes, variants

    def _corrections(self, joins: Changes) -> tuple[Changes, list[str]]:
        """A name that passages hold is left for the models to read, and its commoner spelling is a variant."""
        apart = [word for word in self._unlisted if not any(start <= word.start < end for start, end in joins)]
        rare = [word for word in apart if self._counts[word.text] <= _MAX_RARE_COUNT]
        changes: Changes = {}
        variants = []
        for word in sorted(rare, key=lambda word: self._counts[word.text])[:_MAX_RESPELLED_WORDS]:
            count = self._counts[word.text]
            meant = correct_rare(word.text, count, self._vocabulary) if count else self._respell_unknown(word)
            if meant and count and may_be_name(word.text, self._vocabulary):
                variants.append(meant)
            elif meant:
                changes[word.start, word.end] = meant
        return changes, variants

    def _may_join(self, first: TypedWord, second: TypedWord) -> bool:
        joined = first.text + second.text
        if self._query[first.end : second.start] not in (" ", "-") or not MIN_LETTERS <= len(joined) <= MAX_LETTERS:
            return False
        # Such as any one, a round, add on and take n, but not i phone.
        common = [word.text for word in (first, second) if word.text in self._ordinary.commonest]
        if len(common) == 2 or any(word == "a" or len(word) == 2 for word in common) or len(second.text) == 1:
            return False
        if (may_hold := self._vocabulary.may_hold(joined)) is not None:
            return may_hold
        return joined in self._ordinary or first.text not in self._ordinary or second.text not in self._ordinary

    def _may_split(self, word: str) -> bool:
        halves = ordinary_halves(word, self._ordinary) if word in self._ordinary else []
        return any(False not in map(self._vocabulary.may_hold, parts) for parts in halves)

    def _count_if_usually_joined(self, pair: Pair) -> int | None:
        """How many passages hold both words. None unless far more have them as one."""
        words = [word.text for word in pair]
        joined = _joined(pair)
        stem, *stems = self._vocabulary.stems([joined, *words])
        if stem in stems:
            return None
        self._count(words)
        [together] = self._vocabulary.counts([words])
        if TIMES_COMMONER * together >= self._counts[joined]:
            return None
        return together if any(joined in words_of(text) for text in self._vocabulary.texts_with([joined])) else None

    def _respell_unknown(self, word: TypedWord) -> str | None:
        others = [other for other in self._words if other != word and other.text not in self._ordinary.commonest]
        others.sort(key=lambda other: abs(other.start - word.start))
        self._count([other.text for other in others])
        context = [other.text for other in others if self._counts[other.text]][:CONTEXT_WORDS]
        correction = correct_unknown(word.text, context, self._vocabulary, self._past)
        if correction and correction.edit is Edit.SLIP:
            return correction.word
        if parts := written_apart(held_splits(word.text, self._vocabulary), self._vocabulary):
            return " ".join(parts)
        return correction.word if correction else None

    def _count(self, words: list[str]) -> None:
        new = [word for word in dict.fromkeys(words) if word not in self._counts]
        self._counts.update(zip(new, self._vocabulary.counts([[word] for word in new]), strict=True))


def _joined(pair: Pair) -> str:
    return pair[0].text + pair[1].text


def _changed(query: str, changes: Changes) -> str:
    for (start, end), meant in sorted(changes.items(), reverse=True):
        query = query[:start] + in_case_of(query[start:end], meant) + query[end:]
    return query
