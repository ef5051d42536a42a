"""Follows one document along the request path, from the index to the page."""

import json
import re
from dataclasses import replace
from itertools import islice

from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.filters import AnyOf, Condition, Either, Equals, Exists, Filter, Ids, Not, Range
from rerankd.index.words import Words
from rerankd.pipeline.outcome import Outcome
from rerankd.pipeline.request import MAX_READ_QUERY_CHARS, Request
from rerankd.pipeline.why.candidate import CandidateFate
from rerankd.pipeline.why.missed import MissedFate
from rerankd.ranking.why import Why, WhyCause, listed

_OPERATORS = {"gte": ">=", "gt": ">", "lte": "<=", "lt": "<"}
_SHOWN_VALUES = 5
_SHOWN_WORDS = 8
_PUNCTUATION = re.compile(r"^\W+|[^\w+#]+$")


def why_in_rerank(outcome: Outcome, doc_id: str) -> Why:
    if doc_id in outcome.retrieved.ids:
        found = _hidden(outcome, doc_id) or CandidateFate(outcome, doc_id).why()
        assert found
        return found
    retrieve_k = outcome.target.retrieve_k
    for rank, document in islice(enumerate(outcome.request.documents or (), 1), retrieve_k, None):
        if document.id == doc_id:
            sentence = (
                f"{doc_id} is number {rank} of the documents, and only the first {retrieve_k} are candidates; "
                f"set retrieve_k to {rank} or more."
            )
            return Why(doc_id, WhyCause.BELOW_RETRIEVE_K, sentence, "retrieve_k", rank, first_stage_rank=rank)
    return Why(doc_id, WhyCause.NOT_FOUND, f"{doc_id} is not the id of any of the documents that were sent.")


def why_in_search(outcome: Outcome, doc_id: str, index: Index, config: Config) -> Why:
    """It blocks. Every look at the index goes through the key's filter."""
    request = outcome.request
    is_candidate = doc_id in outcome.retrieved.ids
    if not is_candidate and (unreachable := _unreachable(request, doc_id, index)):
        return unreachable
    if hidden := _hidden(outcome, doc_id):
        return hidden
    missing = _missing_words(request, doc_id, index)
    found = CandidateFate(outcome, doc_id).why() if is_candidate else None
    if found is None:
        lacks = f"it lacks {listed([*map(_literal, missing[:_SHOWN_WORDS])])}" if missing else ""
        if lacks and config.opensearch_existing_index:
            lacks += " (as typed, since rerankd does not know this index's analyser)"
        found = MissedFate(outcome, doc_id, index, config, lacks).why()
    return replace(found, missing_terms=missing)


def undetermined(doc_id: str) -> Why:
    sentence = f"There was no answer in time about {doc_id}; ask again, with a longer deadline if you set one."
    return Why(doc_id, WhyCause.UNDETERMINED, sentence)


def _unreachable(request: Request, doc_id: str, index: Index) -> Why | None:
    """A document that the key cannot see is one that does not exist."""
    scope = request.access.scope.where
    if not index.store.passing([doc_id], scope):
        sentence = f"{doc_id} is not in the index; check the id and the collection, or add the document."
        return Why(doc_id, WhyCause.NOT_FOUND, sentence)
    if failed := [_condition(one) for one in request.where if not index.store.passing([doc_id], (*scope, one))]:
        sentence = f"{doc_id} was filtered out, since it fails {listed(failed)}; take that out of the filter."
        return Why(doc_id, WhyCause.FILTERED, sentence, "filter", conditions=failed)
    return None


def _hidden(outcome: Outcome, doc_id: str) -> Why | None:
    ruling = outcome.retrieved.ruling
    if ruling is None or doc_id not in ruling.hides:
        return None
    sentence = f"{doc_id} is hidden by a rule for this query; take it out of hide in the config's rules."
    return Why(doc_id, WhyCause.HIDDEN, sentence, "rules")


def _missing_words(request: Request, doc_id: str, index: Index) -> list[str]:
    """Those of the query that the lexical arm finds nowhere in the document, even by a synonym."""
    where = request.scoped_where
    passages = index.store.fetch([(doc_id, 0)], where)
    if not passages:
        return []
    passages += index.store.fetch([(doc_id, number) for number in range(1, passages[0].count)], where)
    if matches := request.matches:
        passages += [replace(one, text=matches.reworded(one.scored)) for one in passages]
    words = Words(index.manifest.lexical)
    held = {term for passage in passages for term in words.of_passage(passage)}
    missing = []
    for word in dict.fromkeys(_PUNCTUATION.sub("", one) for one in request.query[:MAX_READ_QUERY_CHARS].split()):
        terms = words.of_query(word)
        # The terms of a stop word all begin with a mark.
        if any(term[0].isalnum() for term in terms) and held.isdisjoint(terms):
            missing.append(word)
    return missing


def _condition(condition: Condition) -> str:
    match condition:
        case Equals(field, value):
            return f"{field} = {_literal(value)}"
        case AnyOf(field, values):
            return f"{field} in {_some(values)}"
        case Ids(ids):
            return f"id in {_some(ids)}"
        case Range(field):
            bounds = condition.bounds.items()
            return " and ".join(f"{field} {_OPERATORS[name]} {_literal(bound)}" for name, bound in bounds)
        case Exists(field):
            return f"has({field})"
        case Not(where):
            return f"not ({_all_of(where)})"
        case Either(filters):
            return f"({' or '.join(map(_all_of, filters))})"


def _all_of(where: Filter) -> str:
    return " and ".join(map(_condition, where))


def _some(values: tuple[object, ...]) -> str:
    more = ["…"] if len(values) > _SHOWN_VALUES else []
    return f"[{', '.join([*map(_literal, values[:_SHOWN_VALUES]), *more])}]"


def _literal(value: object) -> str:
    """The wire has only doubles."""
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, ensure_ascii=False)
