"""The embedded index's vocabulary, which is read from its postings and passages. It stores nothing of its own."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from rerankd.index.embedded.postings import Numbers
from rerankd.index.embedded.segments import Segment, Segments
from rerankd.index.manifest import LexicalSpec
from rerankd.index.ordinary_words import ordinary_words
from rerankd.index.respelling.edits import PREFIX_LETTERS, max_edits, one_edit_from, slips, within
from rerankd.index.respelling.vocabulary import SAMPLED_PASSAGES, check_deadline, text_of
from rerankd.index.scopes import EVERYTHING, Scope
from rerankd.index.words import Words

# A stem may be written in several ways.
_PASSAGES_A_TERM = 2


class EmbeddedVocabulary:
    def __init__(self, segments: Segments, spec: LexicalSpec, words: Words) -> None:
        self._segments = segments
        self._scope = EVERYTHING
        self._fields = [field for field, _ in spec.field_weights]
        self.ordinary = ordinary_words(spec.analyser.language)
        self.stems = words.stems

    def within(self, scope: Scope) -> "EmbeddedVocabulary":
        vocabulary = copy(self)
        vocabulary._scope = scope
        return vocabulary

    def may_hold(self, word: str) -> bool:
        """A tenant is told yes, since even whether its query was looked into must not depend on other documents."""
        return bool(self._scope.id or self._held(self.stems([word])))

    def least_count(self, word: str) -> int:
        """It reads no postings, and so takes each row that was replaced or deleted to have held the word."""
        if self._scope.id:
            return 0
        [term] = self.stems([word])
        generation = self._segments.segments[0]
        dead_count = len(generation.rows) - generation.alive.count
        return max(len(generation.postings.of(term)[0]) - dead_count, 0)

    def counts(self, groups: Sequence[Sequence[str]]) -> list[int]:
        return [self._count(self.stems(words)) for words in groups]

    def texts_with(self, words: Sequence[str]) -> list[str]:
        return self._texts(self.stems(words), SAMPLED_PASSAGES)

    def texts_near(self, word: str) -> list[str]:
        """A typo may be in the ending that a stem lacks, so each word one edit away is stemmed and looked up."""
        slipped = self._held(self.stems([*slips(word)]))
        edited = self._held(self.stems([*one_edit_from(word, self.ordinary.alphabet)]))
        further = set[str]()
        if max_edits(word) > 1:
            [stem] = self.stems([word])
            for segment in self._segments.segments:
                further.update(within(2, stem, segment.postings.terms_by_prefix.get(stem[:PREFIX_LETTERS], [])[:]))
        counts = {term: count for term in edited | further if (count := self._count([term]))}
        terms = sorted(counts, key=lambda term: (term not in slipped, term not in edited, -counts[term], term))
        return [text for term in terms[:SAMPLED_PASSAGES] for text in self._texts([term], _PASSAGES_A_TERM)]

    def _held(self, terms: Sequence[str]) -> set[str]:
        return {term for segment in self._segments.segments for term in terms if term in segment.postings.terms}

    def _count(self, terms: Sequence[str]) -> int:
        return sum(len(rows) for _, rows in self._rows(terms))

    def _texts(self, terms: Sequence[str], limit: int) -> list[str]:
        texts: list[str] = []
        for segment, rows in self._rows(terms):
            if len(first := rows[: limit - len(texts)]):
                keys = list(
                    zip(segment.rows.row_ids[first].tolist(), segment.rows.numbers[first].tolist(), strict=True)
                )
                texts += [text_of(passage, self._fields) for passage in segment.store.fetch(keys)]
        return texts

    def _rows(self, terms: Sequence[str]) -> list[tuple[Segment, Numbers]]:
        """For each segment, the visible rows that hold all the terms."""
        check_deadline()
        view = self._segments.view(self._scope)
        found = []
        for segment, visible in zip(view.segments, view.visible, strict=True):
            rows, *longer = sorted((segment.postings.of(term)[0] for term in terms), key=len)
            for others in longer:
                rows = rows[others.take(np.searchsorted(others, rows), mode="clip") == rows]
            found.append((segment, rows if visible.is_full else rows[visible.allowed.take(rows)]))
        return found
