"""One finding, with the change that it calls for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from rerankd.offline.headroom.settings import Settings


class Remedy(StrEnum):
    FIX_INGESTION = "fix-ingestion"
    FIX_FIRST_STAGE = "fix-first-stage"
    RERANK = "rerank"
    RERANK_DEEPER = "rerank-deeper"
    RERANK_SHALLOWER = "rerank-shallower"
    DO_NOT_RERANK = "do-not-rerank"
    TRY_RERANKING = "try-reranking"
    JUDGE_MORE = "judge-more"
    COMPARE_MODELS = "compare-models"
    LEARN = "learn"


@dataclass(frozen=True, slots=True)
class Advice:
    action: Remedy
    headline: str
    reasons: Sequence[str]
    # For the server's config.
    settings: Settings = field(default_factory=dict)
    commands: Sequence[str] = ()
