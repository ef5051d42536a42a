"""The vocabulary of an index in OpenSearch, through its fuzzy queries.

Its suggesters read every tenant's terms. These searches have the scope's filter, and score no term by its frequency.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, Self

from rerankd.index.analyser import Analyser
from rerankd.index.filters import Filter
from rerankd.index.manifest import AnalyserSpec, LexicalSpec
from rerankd.index.opensearch.cluster import ExpensiveQueryError, Searcher
from rerankd.index.opensearch.layout import Clause, passage_of
from rerankd.index.ordinary_words import ordinary_words
from rerankd.index.protocols import Passage
from rerankd.index.respelling.edits import PREFIX_LETTERS, max_edits, one_edit_from, slips
from rerankd.index.respelling.vocabulary import SAMPLED_PASSAGES, text_of
from rerankd.index.scopes import Scope

Clauses = Callable[[Filter], list[Clause]]


class _Vocabulary(ABC):
    def __init__(self, searcher: Searcher, spec: AnalyserSpec, clauses: Clauses, source: Sequence[str] | bool) -> None:
        self._searcher = searcher
        self._clauses = clauses
        self._source = source
        self._where: Filter = ()
        self.ordinary = ordinary_words(spec.language)
        self.stems = Analyser(spec).stems

    def within(self, scope: Scope) -> Self:
        vocabulary = copy(self)
        vocabulary._where = scope.where
        return vocabulary

    def may_hold(self, word: str) -> None:
        return None

    def least_count(self, word: str) -> int:
        return 0

    def counts(self, groups: Sequence[Sequence[str]]) -> list[int]:
        if not groups:
            return []
        any_group = self._any_of([self._holding(word) for word in dict.fromkeys(words[0] for words in groups)])
        counting = {"filters": {"filters": [self._all_of(words) for words in groups]}}
        reply = self._searcher.search({"query": any_group, "size": 0, "aggs": {"groups": counting}}).checked()
        return [bucket["doc_count"] for bucket in reply.aggregations["groups"]["buckets"]]

    def texts_with(self, words: Sequence[str]) -> list[str]:
        return self._texts([self._all_of(words)])

    def texts_near(self, word: str) -> list[str]:
        clauses = self._near(word)
        try:
            return self._texts(clauses)
        except ExpensiveQueryError:
            return self._texts(clauses[:-1])

    def _texts(self, clauses: Sequence[Clause]) -> list[str]:
        """Those that match the most clauses come first."""
        query = self._any_of([{"constant_score": {"filter": clause}} for clause in clauses])
        reply = self._searcher.search({"query": query, "size": SAMPLED_PASSAGES, "_source": self._source}).checked()
        return [self._text(hit) for hit in reply.hits]

    def _any_of(self, clauses: Sequence[Clause]) -> Clause:
        return {"bool": {"should": clauses, "minimum_should_match": 1, "filter": self._clauses(self._where)}}

    def _all_of(self, words: Sequence[str]) -> Clause:
        return {"bool": {"filter": [self._holding(word) for word in words]}}

    @abstractmethod
    def _holding(self, word: str) -> Clause: ...

    @abstractmethod
    def _near(self, word: str) -> list[Clause]:
        """From the narrowest to the widest, which is a fuzzy query that a cluster may refuse as expensive."""

    @abstractmethod
    def _text(self, hit: Mapping[str, Any]) -> str: ...


class OpenSearchVocabulary(_Vocabulary):
    """Of a generation that `rerankd index` loaded, whose terms are the embedded arm's."""

    def __init__(self, searcher: Searcher, spec: LexicalSpec, clauses: Clauses) -> None:
        super().__init__(searcher, spec.analyser, clauses, source=True)
        self._fields = [field for field, _ in spec.field_weights]

    def _holding(self, word: str) -> Clause:
        return {"term": {"words": self.stems([word])[0]}}

    def _near(self, word: str) -> list[Clause]:
        nearest = (slips(word), one_edit_from(word, self.ordinary.alphabet))
        clauses = [{"terms": {"words": sorted({*self.stems([*words])})}} for words in nearest]
        fuzzy = {
            "value": self.stems([word])[0],
            "fuzziness": max_edits(word),
            "prefix_length": PREFIX_LETTERS,
            "rewrite": "constant_score",  # any other keeps only the best few terms, which may be another tenant's
        }
        return [*clauses, {"fuzzy": {"words": fuzzy}}]

    def _text(self, hit: Mapping[str, Any]) -> str:
        return text_of(passage_of(hit["_source"]), self._fields)


class ExistingVocabulary(_Vocabulary):
    """Of an index of the user's own, whose analysers make the terms."""

    def __init__(
        self,
        searcher: Searcher,
        spec: AnalyserSpec,
        clauses: Clauses,
        fields: Sequence[str],
        text_fields: Sequence[str],
        passage: Callable[[Mapping[str, Any]], Passage],
    ) -> None:
        super().__init__(searcher, spec, clauses, fields)
        self._text_fields = text_fields
        self._passage = passage

    def _holding(self, word: str) -> Clause:
        return self._match(word, operator="and")

    def _near(self, word: str) -> list[Clause]:
        fuzzy = {"operator": "and", "fuzzy_rewrite": "constant_score"}
        # Where expensive queries are off, a lenient fuzzy match finds nothing, and says nothing. These terms are too
        # many to be analysed, so they are sent both as they are and as stems.
        edited = one_edit_from(word, self.ordinary.alphabet)
        terms = sorted({*edited, *self.stems([*edited])})
        by_terms = [{"terms": {field: terms}} for field in self._text_fields]
        return [
            self._match(" ".join(sorted(slips(word)))),
            {"bool": {"should": [self._match(word, fuzziness=1, **fuzzy), *by_terms]}},
            self._match(word, fuzziness=max_edits(word), prefix_length=PREFIX_LETTERS, **fuzzy),
        ]

    def _match(self, text: str, **options: object) -> Clause:
        return {"multi_match": {"query": text, "fields": self._source, "lenient": True, **options}}

    def _text(self, hit: Mapping[str, Any]) -> str:
        return text_of(self._passage(hit))
