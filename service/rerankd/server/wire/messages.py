"""Between protobuf messages and the pipeline's own types."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import count
from typing import Any, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.struct_pb2 import Struct, Value

from rerankd.common.errors import InputError
from rerankd.common.numbers import exact
from rerankd.config.prior_weight import with_prior_weight
from rerankd.index.filters import AnyOf, Condition, Either, Equals, Exists, Filter, Ids, Not, Range
from rerankd.index.protocols import Place
from rerankd.pipeline.outcome import Outcome
from rerankd.pipeline.request import GivenDocument, check_boost_count, check_filter_size, check_range
from rerankd.pipeline.suggesting import Suggestions
from rerankd.ranking.boosts import Boost
from rerankd.ranking.experiment import Variant
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ranker import Stage
from rerankd.ranking.reasons import Degradation
from rerankd.ranking.target import Mode, Options
from rerankd.ranking.why import Why, WhyCause
from rerankd.records.feedback import Action, EventRecord
from rerankd_client.v1 import search_pb2 as pb

Member = TypeVar("Member", bound=StrEnum)

_MAX_PRIOR_WEIGHT = 1000
_NO_METADATA: Mapping[str, Any] = {}


def _numbers(members: type[Member], prefix: str) -> dict[Member, Any]:
    return {member: getattr(pb, f"{prefix}_{member.name}") for member in members}


ARMS = _numbers(ArmName, "ARM")
MODES = _numbers(Mode, "MODE")
_ACTIONS = _numbers(Action, "ACTION")
_VARIANTS = _numbers(Variant, "VARIANT")
_STAGES = _numbers(Stage, "STAGE")
_DEGRADATIONS = _numbers(Degradation, "DEGRADATION")
_CAUSES = _numbers(WhyCause, "WHY_CAUSE")


def _member(numbers: dict[Member, Any], number: int, field: str, prefix: str) -> Member:
    for member, known in numbers.items():
        if known == number:
            return member
    names = " or ".join(f"{prefix}_{member.name}" for member in numbers)
    raise InputError(f"{field} must be {names}, not {number}")


def set_duration(duration: Duration, seconds: float) -> None:
    duration.seconds, duration.nanos = divmod(round(seconds * 1e9), 10**9)


def read_options(message: pb.Options) -> Options:
    given: dict[str, Any] = {field.name: value for field, value in message.ListFields()}
    given.pop("request_id", None)
    given.pop("session_id", None)
    if budget := given.pop("budget", None):
        given["budget_s"] = budget.ToNanoseconds() / 10**9
    if mode := given.pop("mode", None):
        given["mode"] = _member(MODES, mode, "mode", "MODE")
    if "arms" in given:
        given["arms"] = tuple(_member(ARMS, arm, "arms", "ARM") for arm in dict.fromkeys(given["arms"]))
    if "boosts" in given:
        check_boost_count(len(given["boosts"]))
        given["boosts"] = tuple(map(_boost, given["boosts"]))
    if "read_fields" in given:
        given["read_fields"] = tuple(given["read_fields"])
    if "why" in given:
        given["why"] = given["why"].strip()
    prior_weight = given.pop("prior_weight", None)
    check_range("prior_weight", prior_weight, _MAX_PRIOR_WEIGHT)
    return with_prior_weight(Options(**given), prior_weight)


def read_event(number: int, message: pb.Event) -> EventRecord:
    if not message.id:
        raise InputError(f"events[{number}].id is empty; give the hit's id")
    value = message.value if message.HasField("value") else None
    if value is not None and not 0 <= value < math.inf:
        raise InputError(f"events[{number}].value must be a finite number that is 0 or more, not {value}")
    return EventRecord(message.id, _member(_ACTIONS, message.action, f"events[{number}].action", "ACTION"), value)


def write_suggestions(suggestions: Suggestions, request_id: str) -> pb.SuggestResponse:
    return pb.SuggestResponse(
        ids=suggestions.ids,
        request_id=request_id,
        memory_version=suggestions.memory_version,
        variant=_VARIANTS[suggestions.variant] if suggestions.variant else pb.VARIANT_UNSPECIFIED,
    )


def _boost(message: pb.Boost) -> Boost:
    half_life_s = message.half_life.ToNanoseconds() / 10**9 if message.HasField("half_life") else None
    return Boost(message.field, message.weight, _value(message.equals), message.log, half_life_s, message.linear)


def write_boost(message: pb.Boost, boost: Boost) -> None:
    message.field = boost.field
    message.weight = boost.weight
    if boost.half_life_s is not None:
        set_duration(message.half_life, boost.half_life_s)
    elif boost.log:
        message.log = True
    elif boost.linear:
        message.linear = True
    else:
        kind = {str: "string_value", bool: "bool_value"}.get(type(boost.equals), "number_value")
        setattr(message.equals, kind, boost.equals)


class Documents(Collection[GivenDocument]):
    """A Rerank's documents, each read only when it is wanted."""

    def __init__(self, messages: Sequence[pb.Document], max_chars: int | None = None) -> None:
        """With `max_chars` each text is cut, since Python may take four bytes for each of its characters."""
        self._messages = messages
        self._max_chars = max_chars

    def text(self, number: int) -> str:
        return self._messages[number].text

    def __len__(self) -> int:
        return len(self._messages)

    def __contains__(self, document: object) -> bool:
        return any(one == document for one in self)

    def __iter__(self) -> Iterator[GivenDocument]:
        for number, one in enumerate(self._messages):
            has_field = one.HasField
            score = one.score if has_field("score") else None
            if score is not None and not math.isfinite(score):
                raise InputError(f"documents[{number}].score must be a finite number, not {score}")
            text = one.text if self._max_chars is None else one.text[: self._max_chars]
            metadata = _Metadata(one.metadata) if has_field("metadata") else _NO_METADATA
            yield GivenDocument(one.id, text, one.title, metadata, score)


class _Metadata(Mapping[str, Any]):
    """Only the fields that the ranking reads are converted."""

    def __init__(self, message: Struct) -> None:
        self.message = message

    def __len__(self) -> int:
        return len(self.message.fields)

    def __iter__(self) -> Iterator[str]:
        return iter(self.message.fields)

    def __getitem__(self, field: str) -> Any:
        if field not in self.message.fields:
            raise KeyError(field)
        value = self.message.fields[field]
        return [*map(_item, value.list_value.values)] if value.HasField("list_value") else _item(value)

    def __repr__(self) -> str:
        """`collapse` tells values apart by this."""
        return repr({field: self[field] for field in sorted(self)})


def _item(value: Value) -> Any:
    return _Metadata(value.struct_value) if value.HasField("struct_value") else _value(value)


def read_filter(message: pb.Filter) -> Filter:
    _check_size(message)
    return _filter(message)


def _check_size(message: pb.Filter) -> None:
    """Before any value is read."""
    waiting = [(message, 1)]
    conditions = values = 0
    while waiting:
        inner, depth = waiting.pop()
        # A nested filter counts even if it is empty.
        conditions += max(len(inner.conditions), 1) if depth > 1 else len(inner.conditions)
        check_filter_size(conditions, values, depth)
        for one in inner.conditions:
            values += len(one.any_of.values) + len(one.ids.values)
            check_filter_size(len(one.alternatives.filters), values)
            nested = [one.negation] if one.HasField("negation") else one.alternatives.filters
            waiting += [(where, depth + 1) for where in nested]


def _filter(message: pb.Filter) -> Filter:
    return tuple(_condition(condition) for condition in message.conditions)


def _condition(message: pb.Condition) -> Condition:
    if (test := message.WhichOneof("test")) in ("ids", "negation", "alternatives") and message.field:
        raise InputError(f"filter on {message.field[:80]!r}: {test} takes no field")
    match test:
        case "equals":
            return Equals(message.field, _value(message.equals))
        case "any_of":
            return AnyOf(message.field, tuple([one.string_value or _value(one) for one in message.any_of.values]))
        case "range":
            bounds = {field.name: _value(value) for field, value in message.range.ListFields()}
            for name, bound in bounds.items():
                if bound is None:  # read as no bound, a caller's missing value would widen the search
                    raise InputError(f"filter on {message.field[:80]!r}: {name} is null; leave it out for no bound")
            return Range(message.field, **bounds)
        case "exists":
            return Exists(message.field) if message.exists else Not((Exists(message.field),))
        case "ids":
            return Ids(tuple(message.ids.values))
        case "negation":
            return Not(_filter(message.negation))
        case "alternatives":
            if not all(one.conditions for one in message.alternatives.filters):
                raise InputError("filter: one of the alternatives is empty, and would let every document pass")
            return Either(tuple(map(_filter, message.alternatives.filters)))
    tests = "equals, any_of, range, exists, ids, negation and alternatives"
    raise InputError(f"filter on {message.field[:80]!r} needs one of {tests}")


def _value(message: Value) -> Any:
    kind = message.WhichOneof("kind")
    return None if kind in (None, "null_value") else getattr(message, str(kind))


def write_reply(reply: pb.SearchResponse | pb.RerankResponse, outcome: Outcome) -> None:
    scoring = outcome.scoring
    ranking = outcome.scoring.ranking
    given = outcome.request.documents
    lexical = outcome.retrieved.arms.get(ArmName.LEXICAL)
    explained: Sequence[Mapping[str, float] | None] = [None] * len(outcome.page)
    if outcome.request.options.explain:
        explained = outcome.contributions or ranking.contributions(outcome.page)
    cheap_ranks = dict(zip(ranking.cheap.order, count(1))) if ranking.cheap.keys else {}
    sent = list(outcome.context) or outcome.page
    scores = dict(zip(sent, ranking.scores(sent), strict=True))
    in_context = {(text.id, text.passage): number for number, text in outcome.context.items()}
    pinned = ranking.pinned
    found_count = outcome.retrieved.found_count
    for number, contributions in zip(outcome.page, explained, strict=True):
        candidate = outcome.hit(number)
        hit = reply.hits.add(
            id=candidate.id,
            index=number,
            score=scores[number],
            text=given.text(number) if isinstance(given, Documents) else candidate.text,
            title=candidate.title,
            stage=_STAGES[ranking.stage(number)],
            lexical_rank=candidate.arm_ranks.get(ArmName.LEXICAL),
            dense_rank=candidate.arm_ranks.get(ArmName.DENSE),
            first_stage_rank=number + 1 if number < found_count else 0,
            cheap_rank=cheap_ranks[number] if number in ranking.cheap.keys else None,
            cheap_logit=ranking.cheap.logits.get(number),
            strong_logit=ranking.strong.logits.get(number),
            relevance=scoring.relevance(number),
            truncated=outcome.truncated(number),
            passage=candidate.passage,
            lexical_score=None if lexical and lexical.from_ranks else candidate.arm_scores.get(ArmName.LEXICAL),
            dense_score=candidate.arm_scores.get(ArmName.DENSE),
            memory_rank=candidate.arm_ranks.get(ArmName.MEMORY),
            memory_score=candidate.arm_scores.get(ArmName.MEMORY),
            contributions=contributions,
        )
        if number in pinned:
            hit.pinned = True
        if given is None or candidate.place.end:
            _write_citation(hit.citation, candidate.place)
        for other in outcome.other_passages.get(number, ()):
            passage = hit.other_passages.add(number=other.passage, text=other.text)
            _write_citation(passage.citation, other.place)
            if (ranked := in_context.get((other.id, other.passage))) is not None:
                passage.MergeFrom(pb.Passage(score=scores[ranked], relevance=scoring.relevance(ranked)))
        if isinstance(candidate.metadata, _Metadata):
            hit.metadata.CopyFrom(candidate.metadata.message)
        elif candidate.metadata:
            hit.metadata.update(exact(candidate.metadata))
    _write_report(reply.report, outcome)
    if outcome.why:
        reply.why.CopyFrom(_why(outcome.why))


def _why(why: Why) -> pb.Why:
    return pb.Why(
        id=why.id,
        cause=_CAUSES[why.cause],
        sentence=why.sentence,
        setting=why.setting,
        value=why.value,
        rank=why.rank,
        lexical_rank=why.arm_ranks.get(ArmName.LEXICAL),
        dense_rank=why.arm_ranks.get(ArmName.DENSE),
        memory_rank=why.arm_ranks.get(ArmName.MEMORY),
        first_stage_rank=why.first_stage_rank,
        cheap_rank=why.cheap_rank,
        relevance=why.relevance,
        missing_terms=why.missing_terms,
        conditions=why.conditions,
        rival_id=why.rival_id,
        signal_gaps=why.signal_gaps,
    )


def _write_citation(citation: pb.Citation, place: Place) -> None:
    citation.CopyFrom(
        pb.Citation(
            headings=place.headings,
            anchor=place.anchor,
            page=place.page,
            url=place.url,
            start_offset=place.start,
            end_offset=place.end,
        )
    )


def _write_report(report: pb.Report, outcome: Outcome) -> None:
    scoring = outcome.scoring
    results = outcome.scoring.results
    report.retrieved_count = outcome.retrieved.found_count
    report.cheap_count = len(scoring.ranking.cheap.logits)
    report.strong_count = len(scoring.ranking.strong.logits)
    report.truncated_count = sum([result.truncated for result in results])
    report.further_passage_count = scoring.further_count
    report.cached_count = scoring.cached_count
    report.degradations.extend(_DEGRADATIONS[reason] for reason in outcome.degradations)
    report.fingerprint = outcome.fingerprint.digest
    if memory := outcome.retrieved.memory:
        report.memory_version = memory.version
    report.unknown_filter_fields.extend(outcome.unknown_filter_fields)
    report.respelled_query = outcome.request.respelled_query or ""
    if matches := outcome.request.matches:
        report.synonyms.extend(matches.synonyms)
    if hidden := scoring.ranking.hidden:
        hidden_ids = outcome.ids_of(hidden)
        report.hidden_count = len(hidden_ids)
        report.hidden_ids.extend(hidden_ids if outcome.request.options.explain else ())
    report.warnings.extend(outcome.warnings)
    if outcome.variant:
        report.variant = _VARIANTS[outcome.variant]
    report.request_id = outcome.request.request_id
    report.target.cheap_k, report.target.strong_k = scoring.target
    report.plan.cheap_k, report.plan.strong_k = scoring.plan
    margins = outcome.margins
    report.margins.CopyFrom(pb.Margins(top=margins.top, cut=margins.cut, shortlist=margins.shortlist))
    set_duration(report.budget, outcome.budget_s)
    set_duration(report.timings.queue, outcome.queue_s)
    set_duration(report.timings.first_stage, outcome.retrieved.span.duration_s)
    set_duration(report.timings.cheap, scoring.cheap_span.duration_s)
    set_duration(report.timings.strong, scoring.strong_span.duration_s)
    set_duration(report.timings.total, outcome.span.duration_s)
