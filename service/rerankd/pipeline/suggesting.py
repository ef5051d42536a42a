"""Suggest: the ids that past users found useful for a query, for a caller that fetches its own candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rerankd.common.errors import UnavailableError
from rerankd.index.embedded.opening import Index
from rerankd.index.memory.memory import Memory
from rerankd.index.respelling.given import GivenVocabulary
from rerankd.index.respelling.vocabulary import Vocabulary
from rerankd.pipeline.access import OPEN, Access
from rerankd.pipeline.budget import Budget
from rerankd.pipeline.pipeline import Pipeline
from rerankd.pipeline.request import MAX_READ_QUERY_CHARS, Request, check_budget, check_id, check_query, check_range
from rerankd.pipeline.sources import language_of
from rerankd.ranking.experiment import Variant
from rerankd.ranking.rules import Ruling
from rerankd.ranking.target import Options, resolve

SUGGESTED_IDS = 10
MAX_SUGGESTED_IDS = 1000


@dataclass(frozen=True, slots=True)
class SuggestRequest:
    """Its fields mean what a `Request`'s do."""

    query: str
    request_id: str
    arrived: float
    count: int = SUGGESTED_IDS
    budget_s: float | None = None
    timeout_s: float | None = None
    accepted: bool = False
    session_id: str = ""
    access: Access = OPEN


@dataclass(frozen=True, slots=True)
class Suggestions:
    ids: Sequence[str] = ()
    # Empty if no memory was asked.
    memory_version: str = ""
    variant: Variant | None = None


async def suggest(pipeline: Pipeline, request: SuggestRequest) -> Suggestions:
    pipeline = pipeline.serving(request.session_id, request.request_id)
    config = pipeline.config
    check_query(request.query, config)
    check_range("count", request.count, MAX_SUGGESTED_IDS)
    check_budget(request.budget_s, config)
    check_id("request_id", request.request_id)
    check_id("session_id", request.session_id)
    if pipeline.load.draining and not request.accepted:
        raise UnavailableError("the server is shutting down")

    # That of the Rerank which these ids are meant for.
    target = resolve(Options(budget_s=request.budget_s), config.options, config.plans, documents=request.count)
    memory = pipeline.memory if target.remembers else None
    rulebook = None if request.access.visiting else pipeline.rulebook
    if memory is None and rulebook is None:
        return Suggestions(variant=pipeline.variant)
    budget = Budget.of(request.arrived, target.budget_s, request.timeout_s).enforced(config.reply_reserve_ms / 1000)
    respelled = await _respelled(pipeline, memory, request, budget) if target.respell else None
    ruling = rulebook.ruling(request.query, respelled or request.query) if rulebook else None
    find = partial(_ids, memory, ruling or Ruling(), pipeline.index, request, respelled)
    ids = await pipeline.first_stage.suggest(find, budget, config)
    return Suggestions(ids, memory.version if memory else "", pipeline.variant)


async def _respelled(pipeline: Pipeline, memory: Memory | None, request: SuggestRequest, budget: Budget) -> str | None:
    """With no index that the key may search, the only words are those of past queries."""
    index = pipeline.index
    access = request.access
    vocabulary: Vocabulary = GivenVocabulary([], language_of(index))
    if index and index.vocabulary and not access.visiting:
        vocabulary = index.vocabulary.within(access.scope)
    typed = Request(
        request.query, request.request_id, request.arrived, documents=(), access=access, synonyms=pipeline.synonyms
    )
    return (await pipeline.first_stage.respellers.respelled(typed, vocabulary, memory, budget)).respelled_query


def _ids(
    memory: Memory | None, ruling: Ruling, index: Index | None, request: SuggestRequest, respelled: str | None
) -> list[str]:
    ids = _remembered(memory, index, request, respelled) if memory else []
    if ruling.pins or ruling.hides:
        ids = [*dict.fromkeys([*_pins(ruling, index, request.access), *ids])]
        ids = [doc_id for doc_id in ids if doc_id not in ruling.hides]
    return ids[: request.count]


def _pins(ruling: Ruling, index: Index | None, access: Access) -> Sequence[str]:
    """A Rerank can pin only what its caller fetches. With no index, nothing says which a key with a filter may see."""
    if index is None:
        return () if access.scope.id else ruling.pins
    visible = index.store.passing(ruling.pins, access.scope.where)
    return [doc_id for doc_id in ruling.pins if doc_id in visible]


def _remembered(memory: Memory, index: Index | None, request: SuggestRequest, respelled: str | None) -> list[str]:
    """A key with a filter gets only what it could find by Search, since a document may have changed hands.

    A visitor's ids are those of its own documents, and checking them would tell it what the index holds.
    """
    access = request.access
    query = request.query[:MAX_READ_QUERY_CHARS]
    scope = access.memory_scope
    remembered = memory.suggest(query, scope, MAX_SUGGESTED_IDS)
    if respelled and memory.row_of(query, scope) is None:
        meant = memory.suggest(respelled[:MAX_READ_QUERY_CHARS], scope, MAX_SUGGESTED_IDS)
        remembered = [*dict.fromkeys([*meant, *remembered])][:MAX_SUGGESTED_IDS]
    if index is None or not access.scope.id or access.visiting:
        return remembered
    visible = index.store.passing(remembered, access.scope.where)
    return [doc_id for doc_id in remembered if doc_id in visible]
