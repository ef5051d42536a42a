"""The answer to "why is this document not returned?". search.proto describes each field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from rerankd.ranking.fusion import ArmName


class WhyCause(StrEnum):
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


@dataclass(frozen=True, slots=True)
class Why:
    id: str
    cause: WhyCause
    sentence: str
    setting: str = ""
    value: float | None = None
    rank: int | None = None
    arm_ranks: Mapping[ArmName, int] = field(default_factory=dict)
    first_stage_rank: int | None = None
    cheap_rank: int | None = None
    relevance: float | None = None
    missing_terms: Sequence[str] = ()
    conditions: Sequence[str] = ()
    rival_id: str = ""
    signal_gaps: Mapping[str, float] = field(default_factory=dict)


def listed(words: Sequence[str]) -> str:
    """As in a sentence."""
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
