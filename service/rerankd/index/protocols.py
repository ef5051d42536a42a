"""What the request path needs from a first stage, embedded or remote, and what the first stage needs from a model."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec
import numpy as np
import regex
from numpy.typing import ArrayLike, NDArray
from tokenizers import Tokenizer

from rerankd.index.filters import Filter
from rerankd.index.scopes import Scope
from rerankd.ranking.columns import Column
from rerankd.ranking.fusion import ArmHits

# When, by time.monotonic, the request that an arm or a store is working for stops waiting. Remote ones give up then.
DEADLINE: ContextVar[float] = ContextVar("deadline", default=math.inf)

# An arm finds passages, and is asked for documents. One that matches well fills the head with its own passages, so the
# head is read a little past the average, and then this many times deeper until it holds enough documents.
HEAD_SLACK = 1.25
WIDENING = 3


class Place(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a passage is in its document, for citing it. Indexes store this, so fields may only be added."""

    headings: tuple[str, ...] = ()
    anchor: str = ""
    page: int | None = None
    start: int | None = None
    end: int | None = None
    url: str = ""

    def scored(self, title: str, text: str) -> str:
        """A passage as the arms and the models read it."""
        above = " > ".join(filter(None, (title, *self.headings))) if self.headings else title
        return f"{above} {text}" if above and text else above or text


NOWHERE = Place()
_READABLE = regex.compile(r"[\p{L}\p{N}\p{S}]")


def is_blank(text: str) -> bool:
    """Whether it has no letter, digit or symbol."""
    return not _READABLE.search(text)


@dataclass(frozen=True, slots=True)
class Passage:
    """Part `number` (from 0) of a document, with the document's title and metadata."""

    doc_id: str
    number: int
    title: str
    text: str
    metadata: Mapping[str, Any]
    place: Place = field(default=NOWHERE, compare=False)
    # How many the document has.
    count: int = field(default=1, compare=False)

    @property
    def scored(self) -> str:
        return self.place.scored(self.title, self.text)

    @property
    def is_blank(self) -> bool:
        return is_blank(self.scored)


class Written(msgspec.Struct, frozen=True, omit_defaults=True):
    """A document as an index holds it or, with no passages, its deletion. Journals store it: only add fields."""

    id: str
    title: str = ""
    metadata: dict[str, Any] = {}
    texts: list[tuple[str, Place]] = []
    # In half precision, a row for each passage. Empty without a dense arm.
    vectors: bytes = b""

    def passages(self) -> list[Passage]:
        count = len(self.texts)
        return [
            Passage(self.id, number, self.title, text, self.metadata, place, count)
            for number, (text, place) in enumerate(self.texts)
        ]


@dataclass(frozen=True, slots=True)
class PartialHits(ArmHits):
    """From a remote arm, some of whose shards did not answer."""


@dataclass(frozen=True, slots=True)
class MemoryHits(ArmHits):
    """The documents of the query's own text come first, and then the others by their votes, which are the scores."""

    version: str = ""
    # That of its nearest query: about 0 if they are unrelated, and 1 if they are the same.
    similarity: float = 0.0
    # By document id, for those that have any.
    repeats: Mapping[str, float] = field(default_factory=dict)
    popularity: Mapping[str, float] = field(default_factory=dict, repr=False)
    # What the adapter adds to the query's vector.
    shift: NDArray[np.float32] | None = field(default=None, compare=False, repr=False)
    # By the id that a document's text stands for, its own id.
    aliases: Mapping[str, str] = field(default_factory=dict, repr=False)


def score_column(scores: ArrayLike) -> Column[float]:
    """An arm's scores as it gives them. More places would be noise, and would lengthen every record."""
    return Column(np.asarray(scores, np.float64).round(6))


def rounded(scores: ArrayLike) -> list[float]:
    return list(score_column(scores))


class Arm(Protocol):
    """A retriever. Safe to call from several threads."""

    def search(self, query: str, depth: int, where: Filter) -> ArmHits:
        """The best `depth` documents that pass the filter, or fewer if no more match."""
        ...


class IndexArm(Arm, Protocol):
    """An arm that searches the documents themselves."""

    def within(self, scope: Scope) -> Arm:
        """The arm for one tenant, whose scores tell nothing of other documents. Its filter must include the scope's."""
        ...


class VectorArm(Arm, Protocol):
    """A dense arm."""

    def vectors(self, keys: Sequence[tuple[str, int]]) -> NDArray[np.float32]:
        """A row for each (document id, passage number)."""
        ...


class PassageStore(Protocol):
    """The indexed text. Safe to call from several threads."""

    @property
    def document_count(self) -> int: ...
    @property
    def passage_count(self) -> int: ...

    def field_kinds(self, field: str, scope: Scope) -> frozenset[str] | None:
        """The kinds of key that a field has in the scope's documents, or None if that is not known."""
        ...

    def fetch(self, keys: Sequence[tuple[str, int]], where: Filter = ()) -> list[Passage]:
        """The passage for each (document id, number), in order. KeyError if one is not in the index.

        A remote store leaves out those that have since been deleted or no longer pass the filter, and those whose
        shards did not answer.
        """
        ...

    def passages_of(self, doc_id: str) -> list[Passage]:
        """A document's passages in order: at least one, or none if it is not in the index."""
        ...

    def documents(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Each document's id and metadata."""
        ...

    def passing(self, doc_ids: Sequence[str], where: Filter) -> set[str]:
        """Those of the documents that are in the index and pass the filter."""
        ...

    def __contains__(self, doc_id: str) -> bool: ...


class Embedder(Protocol):
    """An embedding model. `similarity` is "cosine" or "dot"."""

    @property
    def name(self) -> str: ...
    @property
    def weights_digest(self) -> str: ...
    @property
    def dimension(self) -> int: ...
    @property
    def max_tokens(self) -> int: ...
    @property
    def tokenizer(self) -> Tokenizer: ...
    @property
    def query_prefix(self) -> str: ...
    @property
    def passage_prefix(self) -> str: ...
    @property
    def similarity(self) -> str: ...
    @property
    def precision(self) -> str: ...

    def embed(self, texts: Sequence[str], workers: int = 1) -> NDArray[np.float32]:
        """A row for each text. No prefix is added, and a text past the window is truncated."""
        ...

    def embed_queries(self, texts: Sequence[str], workers: int = 1) -> NDArray[np.float32]:
        """The same, but it reads only the first few hundred tokens, and takes no notice of a stuck caps lock."""
        ...


# Given a model's name and, if the index asks for one, the keyword `precision`.
LoadEmbedder = Callable[..., Embedder]
