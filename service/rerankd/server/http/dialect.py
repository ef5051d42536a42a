"""What a rerank route asks of the pipeline, and what it is told, whichever service's shapes it uses.

A helper process reads large bodies with this and the dialects, so they import nothing that is slow to load.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from rerankd.common.errors import InputError
from rerankd.common.text_ids import text_id
from rerankd.server.http.body import Body, well_formed

# What asks for other results on the service's own routes.
OWN_FIELDS = {
    *("options", "ranked", "collection", "filter", "budget", "budget_ms", "retrieve_k", "cheap_k", "strong_k"),
    *("prior_weight", "mode", "arms", "min_relevance", "max_context_tokens", "bypass_cache", "boosts", "explain"),
    *("scored_passages", "returned_passages", "neighbours", "max_document_tokens", "offset", "collapse"),
    *("read_fields", "respell", "why"),
}
# Nearly every client sends these, and the docs say what is done in their place.
_EXPECTED_FIELDS = ("model", "truncate")
_MAX_NAMED_FIELDS = 10


class ReadLimits(NamedTuple):
    max_documents: int
    max_query_chars: int
    # No model reads more of a text than this.
    window_chars: int
    # How far a long document may be read, in tokens and in characters for each.
    document_tokens: int
    chars_per_token: int
    # The keys of a document that the ranking reads as its metadata.
    metadata_fields: frozenset[str]

    def check_count(self, count: int) -> None:
        if count > self.max_documents:
            raise InputError(f"documents has {count} items, and max_documents is {self.max_documents}")


@dataclass(frozen=True)
class Question:
    query: str
    texts: Sequence[str]
    # Both are by index. `read_question` names each document that has no id by its text.
    ids: Mapping[int, str] = field(default_factory=dict)
    metadata: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    top_n: int | None = None
    raw_scores: bool = False
    # As JSON, to send back with each result, if the caller asked for that.
    echoes: Sequence[bytes] | None = None
    warnings: Sequence[str] = ()
    max_document_tokens: int | None = None
    # The one to answer in, if that is not the route's own.
    dialect: "Dialect | None" = None


@dataclass(frozen=True)
class Answer:
    request_id: str
    # Each is a document's index and its score, best first.
    results: list[tuple[int, float]]
    models: list[str]
    warnings: list[str]
    # In all the pairs that were scored.
    tokens: int
    # By index, for the documents that were split: where the window that won starts and ends.
    windows: Mapping[int, tuple[int | None, int | None]]


class Dialect(Protocol):
    invalid_status: int

    def read(self, body: Body, limits: ReadLimits) -> Question: ...
    def write(self, job: Question, answer: Answer) -> object: ...
    def error(self, code: str, message: str, request_id: str) -> object: ...


def read_question(dialect: Dialect, pieces: list[bytes], limits: ReadLimits, cut: bool = False) -> Question:
    """It empties `pieces`. With `cut`, the texts lose what no model would read."""
    data = b"".join(pieces)
    pieces.clear()
    body = Body(data, limits.max_documents)
    job = replace(dialect.read(body, limits), top_n=_top_n(body))
    warnings = [*job.warnings, *_check_unread(body)]
    if len(job.query) > limits.max_query_chars:
        raise InputError(f"query has {len(job.query)} characters, and max_query_chars is {limits.max_query_chars}")
    read_chars = max(limits.window_chars, (job.max_document_tokens or limits.document_tokens) * limits.chars_per_token)
    texts: list[str] = []
    ids: dict[int, str] = {}
    for number, text in enumerate(map(well_formed, job.texts)):
        ids[number] = job.ids.get(number) or text_id(text)
        texts.append(text[:read_chars] if cut else text)
    return replace(job, query=well_formed(job.query), texts=texts, ids=ids, warnings=warnings)


def _top_n(body: Body) -> int | None:
    """Voyage's and Mixedbread's clients call it top_k, and to Infinity's and vLLM's 0 means all."""
    top_n = body.optional("top_n", int)
    top_k = body.optional("top_k", int)
    if top_k is not None and top_k < 0:
        raise InputError(f"top_k must be 0 or more, not {top_k}")
    if top_n and top_k and top_n != top_k:
        raise InputError(f"top_n is {top_n} and top_k is {top_k}, but they mean the same; give one")
    return top_n or top_k or None


def _check_unread(body: Body) -> list[str]:
    """Refuses the service's own options, and returns a warning of any other field that has no effect."""
    unread = [name for name in body.unread() if name not in _EXPECTED_FIELDS]
    if own := [name for name in unread if name in OWN_FIELDS]:
        raise InputError(
            f"this route does not take {', '.join(own)}; for rerankd's own options, POST a RerankRequest to /v1/rank"
        )
    names = ", ".join(name[:40] for name in unread[:_MAX_NAMED_FIELDS])
    return [f"these fields are ignored: {names}"] if unread else []
