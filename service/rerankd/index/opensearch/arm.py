"""The lexical arm and the passage store, on a generation that `rerankd index` loaded."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from rerankd.common.errors import UnavailableError
from rerankd.index.filters import Filter
from rerankd.index.manifest import Manifest
from rerankd.index.opensearch.cluster import MAX_HITS, Reply, Searcher
from rerankd.index.opensearch.layout import Clause, filter_clauses, passage_of, row_id, terms_clause
from rerankd.index.protocols import PartialHits, Passage
from rerankd.index.remote.passage_keys import best_documents
from rerankd.index.words import Words
from rerankd.ranking.fusion import ArmHits

# With a filter's conditions, this stays under the default of indices.query.bool.max_clause_count, 1,024.
_MAX_QUERY_TERMS = 900


class OpenSearchArm:
    def __init__(self, searcher: Searcher, manifest: Manifest) -> None:
        self._searcher, self._manifest = searcher, manifest
        self._words = Words(manifest.lexical)

    def search(self, query: str, depth: int, where: Filter) -> ArmHits:
        filters = self._clauses(where)
        if not (words := " ".join(self._words.of_query(query)[:_MAX_QUERY_TERMS])):
            return ArmHits([], [])
        body = {
            "query": {"bool": {"must": {"match": {"words": words}}, "filter": filters}},
            "stored_fields": "_none_",
            "docvalue_fields": ["key"],
        }
        whole = True

        def best_keys(k: int) -> list[tuple[str, float]]:
            nonlocal whole
            reply = self._searcher.search({**body, "size": k})
            whole = reply.whole
            return [(hit["fields"]["key"][0], hit["_score"]) for hit in reply.hits]

        hits = best_documents(best_keys, depth, self._manifest, MAX_HITS)
        return hits if whole else PartialHits(hits.doc_ids, hits.passages, hits.scores, others=hits.others)

    def passing(self, doc_ids: Sequence[str], where: Filter) -> set[str]:
        rows = {row_id(doc_id, 0): doc_id for doc_id in doc_ids}
        reply = by_ids(self._searcher, list(rows), False, filters=self._clauses(where))
        return {rows[hit["_id"]] for hit in whole_hits(reply)}

    def _clauses(self, where: Filter) -> list[Clause]:
        return filter_clauses(where, partial(terms_clause, self._manifest))


class OpenSearchStore:
    def __init__(self, searcher: Searcher) -> None:
        self._searcher = searcher

    def fetch(self, keys: Sequence[tuple[str, int]]) -> list[Passage]:
        ids = [row_id(*key) for key in keys]
        reply = by_ids(self._searcher, ids, True)
        found = {hit["_id"]: passage_of(hit["_source"]) for hit in reply.hits}
        return [found[one] for one in ids if one in found]

    def passages_of(self, doc_id: str) -> list[Passage]:
        first = whole_hits(by_ids(self._searcher, [row_id(doc_id, 0)], True))
        if not first:
            return []
        ids = [row_id(doc_id, number) for number in range(1, first[0]["_source"]["passage_count"])]
        hits = first + whole_hits(by_ids(self._searcher, ids, True))
        return sorted((passage_of(hit["_source"]) for hit in hits), key=lambda passage: passage.number)

    def __contains__(self, doc_id: str) -> bool:
        return bool(whole_hits(by_ids(self._searcher, [row_id(doc_id, 0)], False)))


def by_ids(
    searcher: Searcher, ids: Sequence[str], source: bool | list[str], unique: bool = True, filters: Sequence[Any] = ()
) -> Reply:
    """By a search, which unlike a multi-get works on an alias of several indexes, and whatever their routing."""
    replies = [
        searcher.search(
            {
                "query": {"bool": {"filter": [{"ids": {"values": batch}}, *filters]}},
                "size": len(batch) if unique else MAX_HITS,
                "_source": source,
            }
        )
        for start in range(0, len(ids), MAX_HITS)
        if (batch := list(ids[start : start + MAX_HITS]))
    ]
    return Reply([hit for reply in replies for hit in reply.hits], all(reply.whole for reply in replies))


def whole_hits(reply: Reply) -> list[dict[str, Any]]:
    if not reply.whole:
        raise UnavailableError("OpenSearch failed to read a document: some of its shards did not answer")
    return reply.hits
