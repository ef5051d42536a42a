"""A request as every transport hands it over, and its check against the server's limits."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import msgspec

from rerankd.common.errors import InputError, TooLargeError
from rerankd.config.server import LimitSettings
from rerankd.config.settings import Config
from rerankd.index.filters import Filter
from rerankd.index.synonyms import Matches, Synonyms
from rerankd.pipeline.access import OPEN, Access
from rerankd.ranking.boosts import MAX_BOOSTS
from rerankd.ranking.target import MAX_DOCUMENT_TOKENS, MAX_PASSAGES, MAX_READ_FIELDS, Mode, Options

MAX_REQUEST_ID_CHARS = 256
MAX_ID_CHARS = 2048
# A query's cost in the arms grows with its length, and no model reads this far.
MAX_READ_QUERY_CHARS = 4096
# Work on a request this large would hold up the event loop, and is done on a thread.
LARGE_BYTES = 2**20
# The same goes for a filter with more values than this.
LARGE_FILTER_VALUES = 500
MAX_CONDITIONS = 64
MAX_FILTER_VALUES = 10_000
MAX_FILTER_DEPTH = 6
# How long a caller that expects every document to be scored is taken to wait, if nobody has set a budget.
PATIENCE_MS = 30_000


class GivenDocument(msgspec.Struct, frozen=True, gc=False):
    id: str
    text: str
    title: str = ""
    metadata: Mapping[str, Any] = {}
    score: float | None = None


class Respelled(NamedTuple):
    """What respelling did with a query that it had doubts about."""

    typed_query: str
    # More words for the lexical arm.
    variants: tuple[str, ...]
    start: float
    end: float
    # True if it had no time, or failed.
    skipped: bool = False


@dataclass(frozen=True, slots=True)
class Request:
    """A Rerank if it has `documents`, which are not read until it is admitted; otherwise a Search."""

    query: str
    request_id: str
    arrived: float  # by time.monotonic
    options: Options = field(default_factory=Options)
    documents: Collection[GivenDocument] | None = None
    ranked: bool = True
    where: Filter = ()
    timeout_s: float | None = None
    size_bytes: int = 0
    # How long it waited for the transport to accept it. `arrived` is from before that.
    backlog_s: float = 0.0
    # True for a caller that expects every document to be scored and returned, and cannot unset what is configured.
    expects_all: bool = False
    # True if the reply names each document by its position in the request, so that feedback may too.
    feedback_by_position: bool = False
    # Its transport took it on before any drain began, and is waited for.
    accepted: bool = False
    session_id: str = ""
    access: Access = OPEN
    # Empty for the default one.
    collection: str = ""
    # Its connection, by which callers with no key share the workers.
    peer: str = ""
    # Once this is set, `query` is the respelled one.
    respelled: Respelled | None = None
    # Its collection's, which the pipeline sets.
    synonyms: Synonyms | None = None

    @property
    def matches(self) -> Matches | None:
        """The words of `query` that have synonyms."""
        return self.synonyms.matches(self.query) if self.synonyms else None

    @property
    def typed_query(self) -> str:
        return self.respelled.typed_query if self.respelled else self.query

    @property
    def respelled_query(self) -> str | None:
        """None if no word was changed."""
        return None if self.query == self.typed_query else self.query

    @property
    def respelling_result(self) -> Literal["changed", "unchanged", "skipped"]:
        if self.respelled and self.respelled.skipped:
            return "skipped"
        return "changed" if self.respelled_query else "unchanged"

    @property
    def method(self) -> Literal["search", "rerank"]:
        return "search" if self.documents is None else "rerank"

    @property
    def caller(self) -> str | None:
        return self.access.name

    @property
    def sender(self) -> str:
        """Whose fair share it counts towards."""
        return self.caller or self.peer

    @property
    def scoped_where(self) -> Filter:
        """Its key's filter, and its own."""
        return self.access.scope.where + self.where

    @property
    def cache_scope(self) -> bytes:
        return self.access.cache_scope + self.collection.encode()

    def defaults(self, config: Config) -> Options:
        configured = config.options if self.ranked else config.unranked_options
        if not self.expects_all:
            return configured
        # The cheap model can miss an answer that shares no word with the query, so only a budget leaves it the choice.
        all_strong = self.waits_for_all(config) or configured.mode is Mode.STRONG_ONLY
        return replace(
            configured,
            mode=None if configured.mode is Mode.FIRST_STAGE else configured.mode,
            cheap_k=None,
            strong_k=len(self.documents or ()) if all_strong else configured.strong_k,
            budget_s=configured.budget_s or min(PATIENCE_MS, config.max_budget_ms) / 1000,
            min_relevance=None,
            max_context_tokens=None,
        )

    def waits_for_all(self, config: Config) -> bool:
        """Whether it is to be refused sooner than get a document back unscored, since nobody has set it a budget."""
        return self.expects_all and self.options.budget_s is None and config.budget_ms is None


def check_size(size_bytes: int, config: LimitSettings) -> None:
    if size_bytes > config.max_request_bytes:
        raise TooLargeError(f"request has {size_bytes} bytes, and max_request_bytes is {config.max_request_bytes}")


def check_document_count(count: int, config: LimitSettings) -> None:
    if count > config.max_documents:
        raise InputError(f"documents has {count} items, and max_documents is {config.max_documents}")


def check(request: Request, config: Config) -> None:
    options = request.options
    check_query(request.query, config)
    check_document_count(len(request.documents or ()), config)
    check_range("retrieve_k", options.retrieve_k, config.max_documents)
    check_range("cheap_k", options.cheap_k, config.max_documents)
    check_range("strong_k", options.strong_k, config.max_documents)
    check_range("top_n", options.top_n)
    check_range("max_context_tokens", options.max_context_tokens)
    check_range("scored_passages", options.scored_passages, MAX_PASSAGES, least=1)
    check_range("returned_passages", options.returned_passages, MAX_PASSAGES, least=1)
    check_range("neighbours", options.neighbours, MAX_PASSAGES)
    check_range("max_document_tokens", options.max_document_tokens, MAX_DOCUMENT_TOKENS, least=1)
    check_range("offset", options.offset, config.max_documents)
    check_id("collapse", options.collapse or "")
    if options.why is not None and not 0 < len(options.why) <= MAX_ID_CHARS:
        raise InputError(f"why must be a document's id, of 1 to {MAX_ID_CHARS} characters")
    check_boost_count(len(options.boosts))
    _check_read_fields(options.read_fields)
    check_range("min_relevance", options.min_relevance, 1)
    check_budget(options.budget_s, config)
    check_id("request_id", request.request_id)
    check_id("session_id", request.session_id)


def check_query(query: str, config: LimitSettings) -> None:
    if len(query) > config.max_query_chars:
        raise InputError(f"query has {len(query)} characters, and max_query_chars is {config.max_query_chars}")
    if not query.strip():
        raise InputError("query is empty")


def check_budget(budget_s: float | None, config: Config) -> None:
    if budget_s is not None and not 0 < budget_s <= config.max_budget_ms / 1000:
        limit = f"above 0 and at most {config.max_budget_ms:.0f} ms"
        raise InputError(f"budget must be {limit}, not {budget_s * 1000:.10g} ms")


def check_id(name: str, value: str) -> None:
    if len(value) > MAX_REQUEST_ID_CHARS:
        raise InputError(f"{name} has {len(value)} characters; the limit is {MAX_REQUEST_ID_CHARS}")


def check_boost_count(count: int) -> None:
    if count > MAX_BOOSTS:
        raise InputError(f"boosts has {count} items; the limit is {MAX_BOOSTS}")


def _check_read_fields(fields: Sequence[str]) -> None:
    if len(fields) > MAX_READ_FIELDS:
        raise InputError(f"read_fields has {len(fields)} items; the limit is {MAX_READ_FIELDS}")
    for number, name in enumerate(fields):
        if not name.strip():
            raise InputError(f"read_fields[{number}] is empty; give the name of a field of the metadata")
        check_id(f"read_fields[{number}]", name)


def check_filter_size(conditions: int, values: int, depth: int = 1) -> None:
    if depth > MAX_FILTER_DEPTH:
        raise InputError(f"filter is nested more than {MAX_FILTER_DEPTH} deep")
    if conditions > MAX_CONDITIONS:
        raise InputError(f"filter has {conditions} conditions; the limit is {MAX_CONDITIONS}")
    if values > MAX_FILTER_VALUES:
        raise InputError(f"filter has {values} any_of values and ids; the limit is {MAX_FILTER_VALUES}")


def check_range(name: str, value: float | None, limit: float = math.inf, least: int = 0) -> None:
    if value is not None and not least <= value <= limit:
        allowed = "0 or more" if limit == math.inf else f"from {least} to {limit}"
        raise InputError(f"{name} must be {allowed}, not {value}")
