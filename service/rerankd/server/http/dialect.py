"""What a rerank route asks of the pipeline, and what it is told, whichever service's shapes it uses.

A helper process reads large bodies with this and the dialects, so they import nothing that is slow to load.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from rerankd.common.errors import InputError
from rerankd.server.http.body import Body, well_formed


class ReadLimits(NamedTuple):
    max_documents: int
    max_query_chars: int
    window_tokens: int
    # No model reads more of a text than this.
    window_chars: int
    # How far a long document may be read, in tokens and in characters for each. 0 tokens reads only its start.
    document_tokens: int = 0
    chars_per_token: int = 0

    def check_count(self, count: int) -> None:
        if count > self.max_documents:
            raise InputError(f"documents has {count} items, and max_documents is {self.max_documents}")


@dataclass(frozen=True)
class Question:
    query: str
    texts: Sequence[str]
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
    job = dialect.read(Body(data, limits.max_documents), limits)
    if len(job.query) > limits.max_query_chars:
        raise InputError(f"query has {len(job.query)} characters, and max_query_chars is {limits.max_query_chars}")
    read_chars = max(limits.window_chars, (job.max_document_tokens or 0) * limits.chars_per_token)
    texts = [well_formed(text[: read_chars if cut else None]) for text in job.texts]
    return replace(job, query=well_formed(job.query), texts=texts)
