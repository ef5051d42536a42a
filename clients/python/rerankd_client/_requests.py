"""What a caller passes in, and its conversion to the contract's requests."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict

from rerankd_client._enums import Action, Arm, Mode, TextFormat, to_wire
from rerankd_client._filters import Filter, conditions_of
from rerankd_client._rows import fill_usable, fit_limit, metadata_of
from rerankd_client._values import Id, Number, Scalar, fill_struct, finite_number, scalar
from rerankd_client.v1 import search_pb2 as pb

ArmName: TypeAlias = Arm | Literal["lexical", "dense", "memory"]
FormatName: TypeAlias = TextFormat | Literal["plain", "markdown", "html"]


@dataclass(frozen=True, slots=True)
class Boost:
    """Adds to a document's key, by one field of its metadata. Give exactly one of the last four.

    `equals` adds the weight if the field has that value, `log` adds weight * ln(1 + the field), and `linear` adds
    weight * the field. `half_life` adds the weight for a date that is now, and half as much for each half-life of age.
    """

    field: str
    weight: Number
    _: KW_ONLY
    equals: Scalar | None = None
    log: bool = False
    linear: bool = False
    half_life: timedelta | None = None


class SuggestOptions(TypedDict, total=False):
    """Settings for one `suggest`, which `search` and `rerank` take too."""

    budget_ms: float | None
    request_id: str | None
    session_id: str | None
    collection: str | None
    timeout_s: float | None
    traceparent: str | None


class Options(SuggestOptions, total=False):
    """Settings for one call. One that is left out, or None, takes the server's configured value."""

    retrieve_k: int | None
    cheap_k: int | None
    strong_k: int | None
    top_n: int | None
    prior_weight: float | None
    mode: Mode | Literal["cascade", "strong-only", "cheap-only", "first-stage"] | None
    arms: ArmName | Sequence[ArmName] | None
    min_relevance: float | None
    max_context_tokens: int | None
    bypass_cache: bool | None
    boosts: Boost | Sequence[Boost] | None
    explain: bool | None
    scored_passages: int | None
    returned_passages: int | None
    neighbours: int | None
    max_document_tokens: int | None
    offset: int | None
    collapse: str | None
    read_fields: str | Sequence[str] | None
    respell: bool | None
    why: Id | None


@dataclass(frozen=True, slots=True)
class Document:
    """For `rerank` or `upsert`. `metadata` is for boosts and `read_fields`, and `score` is its first stage's."""

    id: Id
    text: str
    title: str = ""
    _: KW_ONLY
    metadata: Mapping[str, Any] | None = dataclasses.field(default=None, hash=False)
    score: Number | None = None


@dataclass(frozen=True, slots=True)
class Event:
    """One thing that was done with the hit that has this id, for `feedback`. `value` is what it was worth."""

    id: Id
    action: Action | Literal["click", "helpful", "not-helpful", "conversion", "cited"] = Action.CLICK
    value: Number | None = None


Documents: TypeAlias = Iterable[str | Document | Mapping[str, Any]]


def search_request(query: str, filter: Filter | None, options: Options) -> pb.SearchRequest:
    conditions = [] if filter is None else conditions_of(filter)
    return pb.SearchRequest(
        query=query,
        options=_options(options),
        filter=pb.Filter(conditions=conditions) if conditions else None,
        collection=options.get("collection") or "",
    )


def rerank_request(query: str, documents: Documents, ranked: bool, options: Options) -> pb.RerankRequest:
    # Both are iterable, and would be reranked letter by letter or key by key.
    if isinstance(documents, str | Mapping):
        raise TypeError(f"documents must be a list of documents, not a {type(documents).__name__}")
    request = pb.RerankRequest(
        query=query, options=_options(options), ranked=ranked, collection=options.get("collection") or ""
    )
    named = _named_fields(request.options)
    rows = []
    for index, document in enumerate(documents):
        message = _document(index, document)
        if isinstance(document, Mapping):
            fill_usable(message.metadata, document, named)
            rows.append(index)
        request.documents.append(message)
    fit_limit(request.documents, rows, named)
    return request


def suggest_request(query: str, count: int | None, options: SuggestOptions) -> pb.SuggestRequest:
    shared = _options(options, known=SuggestOptions.__annotations__)
    request = pb.SuggestRequest(
        query=query,
        collection=options.get("collection") or "",
        session_id=shared.session_id,
        request_id=shared.request_id,
        budget=shared.budget if shared.HasField("budget") else None,
    )
    if count is not None:
        with _naming("count"):
            request.count = count
    return request


def feedback_request(request_id: str, events: Event | Iterable[Event]) -> pb.FeedbackRequest:
    request = pb.FeedbackRequest(request_id=request_id)
    for event in [events] if isinstance(events, Event) else events:
        if not isinstance(event, Event):
            raise TypeError(f"events must be a list of Event, such as [Event(hit.id, 'click')]; got {event!r:.80}")
        action: Any = to_wire(Action, event.action)
        value = None if event.value is None else finite_number(f"the value of the event on {event.id!r}", event.value)
        request.events.add(id=str(event.id), action=action, value=value)
    return request


def upsert_request(
    documents: Iterable[Document | Mapping[str, Any]], collection: str | None, format: FormatName | None = None
) -> pb.UpsertRequest:
    if isinstance(documents, str | Mapping | Document):
        raise TypeError(f"documents must be a list of documents, not a {type(documents).__name__}")
    number: Any = None if format is None else to_wire(TextFormat, format)
    request = pb.UpsertRequest(collection=collection or "", format=number)
    for index, document in enumerate(documents):
        if isinstance(document, Mapping):
            document = _written_row(index, document)
        if not isinstance(document, Document):
            raise TypeError(f"documents[{index}] must be a Document or a mapping with an 'id' and a 'text'")
        request.documents.append(_document(index, document))
    return request


def delete_request(ids: Iterable[Id], collection: str | None) -> pb.DeleteRequest:
    if isinstance(ids, str):
        raise TypeError("ids must be a list of ids, not a str")
    return pb.DeleteRequest(ids=map(str, ids), collection=collection or "")


def _written_row(index: int, row: Mapping[str, Any]) -> Document:
    if not isinstance(row.get("metadata"), Mapping | None):
        raise TypeError(f"documents[{index}].metadata must be a mapping, not {type(row['metadata']).__name__}")
    # Its text is probably under that key, and the document would be replaced by a blank one.
    if "text" not in row and (others := row.keys() - {"id", "title", "metadata"}):
        raise TypeError(f"documents[{index}] has the key {min(map(repr, others))}, and no 'text'")
    return Document(row.get("id", ""), row.get("text", ""), row.get("title", ""), metadata=metadata_of(row) or None)


def _named_fields(options: pb.Options) -> Set[str]:
    return {options.collapse, *options.read_fields, *(boost.field for boost in options.boosts)}


def _options(options: Mapping[str, Any], known: Collection[str] = Options.__annotations__) -> pb.Options:
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
    message = pb.Options()
    for name, value in options.items():
        if value is not None:
            with _naming(name):
                message.MergeFrom(pb.Options(**_option_fields(name, value)))
    return message


@contextmanager
def _naming(option: str) -> Iterator[None]:
    """Protobuf's own messages do not say which field they are about."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"bad option {option}: {error}") from None


def _option_fields(name: str, value: Any) -> dict[str, Any]:
    if name in ("budget_ms", "timeout_s") and not math.isfinite(value):
        raise ValueError(f"{value} is not a length of time")
    match name:
        case "timeout_s" | "traceparent" | "collection":
            return {}
        case "budget_ms":
            return {"budget": timedelta(milliseconds=float(value))}
        case "mode":
            return {"mode": to_wire(Mode, value)}
        case "arms":
            return {"arms": [to_wire(Arm, arm) for arm in ([value] if isinstance(value, str) else value)]}
        case "boosts":
            return {"boosts": [_boost(boost) for boost in ([value] if isinstance(value, Boost) else value)]}
        case "read_fields":
            return {"read_fields": [value] if isinstance(value, str) else value}
        case "why":
            return {"why": str(value)}
        case _:
            return {name: value}


def _document(index: int, document: object) -> pb.Document:
    id_: Id | None
    match document:
        case str(text):
            id_, title = "", ""
        case Document():
            id_, text, title = document.id, document.text, document.title
        case Mapping() if "text" in document:
            id_, text, title = document.get("id", ""), document["text"], document.get("title", "")
        case _:
            raise TypeError(f"documents[{index}] must be a string, a Document or a mapping with the key 'text'")
    try:
        message = pb.Document(id="" if id_ is None else str(id_), text=text, title=title)
    except TypeError:
        raise TypeError(f"documents[{index}] has a text or a title that is not a string") from None
    except UnicodeError as error:
        raise ValueError(f"documents[{index}] is not valid Unicode: {error}") from None
    # A mapping's "score" may mean anything, and would change the order that its caller gets.
    if isinstance(document, Document):
        _add_evidence(message, f"documents[{index}]", document)
    return message


def _add_evidence(message: pb.Document, where: str, document: Document) -> None:
    if document.metadata is not None:
        fill_struct(message.metadata, f"{where}.metadata", document.metadata)
    if document.score is not None:
        message.score = finite_number(f"{where}.score", document.score)


def _boost(boost: object) -> pb.Boost:
    if not isinstance(boost, Boost):
        raise TypeError(f"expected a Boost, not {type(boost).__name__}")
    where = f"boost on {boost.field!r}"
    if (boost.equals is not None) + bool(boost.log) + bool(boost.linear) + (boost.half_life is not None) != 1:
        raise ValueError(f"{where} needs exactly one of equals, log=True, linear=True and half_life")
    if not isinstance(boost.half_life, timedelta | None):
        raise TypeError(f"{where}: half_life must be a timedelta, not {type(boost.half_life).__name__}")
    message = pb.Boost(field=boost.field, weight=finite_number(f"{where}: weight", boost.weight))
    if boost.half_life is not None:
        message.half_life.FromTimedelta(boost.half_life)
    elif boost.log:
        message.log = True
    elif boost.linear:
        message.linear = True
    else:
        message.equals.CopyFrom(scalar(where, boost.equals))
    return message
