"""The contract's enums as strings. UNKNOWN stands for any value that a newer server has added."""

import re
from enum import StrEnum
from functools import cache
from typing import TypeVar

from rerankd_client.v1 import search_pb2 as pb


class Mode(StrEnum):
    """Which models run."""

    CASCADE = "cascade"
    STRONG_ONLY = "strong-only"
    CHEAP_ONLY = "cheap-only"
    FIRST_STAGE = "first-stage"
    UNKNOWN = "unknown"


class Arm(StrEnum):
    """A retriever of the first stage."""

    LEXICAL = "lexical"
    DENSE = "dense"
    MEMORY = "memory"
    UNKNOWN = "unknown"


class Stage(StrEnum):
    """The step that gave a hit its place."""

    FIRST_STAGE = "first-stage"
    CHEAP = "cheap"
    STRONG = "strong"
    UNKNOWN = "unknown"


class Variant(StrEnum):
    """One side of an experiment."""

    CONTROL = "control"
    CANDIDATE = "candidate"
    UNKNOWN = "unknown"


class Action(StrEnum):
    """What was done with a hit. CITED is for one that a generated answer cited."""

    CLICK = "click"
    HELPFUL = "helpful"
    NOT_HELPFUL = "not-helpful"
    CONVERSION = "conversion"
    CITED = "cited"


class TextFormat(StrEnum):
    """What the texts of an `upsert` are written in."""

    PLAIN = "plain"
    MARKDOWN = "markdown"
    HTML = "html"


class Degradation(StrEnum):
    """A reason why less ran than was asked for."""

    BUDGET_LIMITED = "budget-limited"
    LOAD_SHED = "load-shed"
    DEADLINE_REACHED = "deadline-reached"
    LEXICAL_ARM_FAILED = "lexical-arm-failed"
    DENSE_ARM_FAILED = "dense-arm-failed"
    CHEAP_MODEL_FAILED = "cheap-model-failed"
    STRONG_MODEL_FAILED = "strong-model-failed"
    PAIR_FAILED = "pair-failed"
    THRESHOLD_NOT_APPLIED = "threshold-not-applied"
    DENSE_ARM_SKIPPED = "dense-arm-skipped"
    MEMORY_ARM_FAILED = "memory-arm-failed"
    LEXICAL_ARM_LATE = "lexical-arm-late"
    DENSE_ARM_LATE = "dense-arm-late"
    MEMORY_ARM_LATE = "memory-arm-late"
    CLIENT_FALLBACK = "client-fallback"  # no server answered
    UNKNOWN = "unknown"


class WhyCause(StrEnum):
    """Where a request lost a document."""

    RETURNED = "returned"
    NOT_FOUND = "not-found"
    FILTERED = "filtered"
    HIDDEN = "hidden"
    NOT_MATCHED = "not-matched"
    BELOW_ARM_DEPTH = "below-arm-depth"
    BELOW_RETRIEVE_K = "below-retrieve-k"
    NOT_SCORED = "not-scored"
    DROPPED_BY_CHEAP_MODEL = "dropped-by-cheap-model"
    NOT_REACHED = "not-reached"
    COLLAPSED = "collapsed"
    BELOW_MIN_RELEVANCE = "below-min-relevance"
    OVER_MAX_CONTEXT_TOKENS = "over-max-context-tokens"
    EARLIER_PAGE = "earlier-page"
    OUTRANKED = "outranked"
    UNDETERMINED = "undetermined"
    UNKNOWN = "unknown"


E = TypeVar("E", bound=StrEnum)
_NEVER_SENT = ("UNKNOWN", "CLIENT_FALLBACK")


@cache
def _wire_numbers(kind: type[StrEnum]) -> dict[str, int]:
    prefix = re.sub(r"\B(?=[A-Z])", "_", kind.__name__).upper()
    return {member.value: getattr(pb, f"{prefix}_{member.name}") for member in kind if member.name not in _NEVER_SENT}


def to_wire(kind: type[StrEnum], value: str) -> int:
    numbers = _wire_numbers(kind)
    if value not in numbers:
        raise ValueError(f"{kind.__name__.lower()} must be one of {', '.join(numbers)}; got {str(value)!r}")
    return numbers[value]


def from_wire(kind: type[E], number: int) -> E:
    return kind(next((value for value, known in _wire_numbers(kind).items() if known == number), "unknown"))
