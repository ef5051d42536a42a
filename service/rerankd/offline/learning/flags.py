"""What `rerankd learn` was asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rerankd.index.manifest import Settings


@dataclass(frozen=True, kw_only=True)
class LearnFlags:
    budget_ms: float
    sample: int
    run: Path | None
    corpus: Path | None
    # How to read the corpus.
    reading: Settings
    embedding_model: str | None
    records: Sequence[Path]
    events: Sequence[Path]
    forget: Sequence[str]
    key_name: str | None
    prune: bool
    # Whether to change the ranking again, after a rollback.
    resume: bool
