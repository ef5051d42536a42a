"""What the command was asked to do."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rerankd.common.errors import InputError

if TYPE_CHECKING:
    from rerankd_client import Tls

_MAX_DEPTH = 2**31 - 1
_MAX_MS = 86_400_000


@dataclass(frozen=True, kw_only=True)
class LoadTest:
    """One field for each flag of `rerankd loadtest`. None leaves the value to the server, or to the mode."""

    target: str
    tls: "Tls | None"
    api_key: str | None = field(repr=False)
    queries: Path
    qrels: Path | None
    run: Path | None
    corpus: Path | None
    rerank: bool
    rate: float
    duration_s: float
    arrivals: Literal["poisson", "bursty"]
    seed: int
    slo_ms: float | None
    max_failed_share: float
    budget_ms: float | None
    retrieve_k: int | None
    strong_k: int | None
    top_n: int | None
    mode: Literal["cascade", "strong-only", "cheap-only", "first-stage"] | None
    use_cache: bool
    size: bool
    depths: tuple[int, ...]
    rates: tuple[float, ...]
    max_rate: float
    target_rate: float | None

    def __post_init__(self) -> None:
        for flag, values, most in (
            ("--rate", [self.rate], math.inf),
            ("--duration-s", [self.duration_s], math.inf),
            ("--slo-ms", [self.slo_ms], _MAX_MS),
            ("--budget-ms", [self.budget_ms], _MAX_MS),
            ("--retrieve-k", [self.retrieve_k], _MAX_DEPTH),
            ("--depths", self.depths, _MAX_DEPTH),
            ("--rates", self.rates, math.inf),
            ("--max-rate", [self.max_rate], math.inf),
            ("--target-rate", [self.target_rate], math.inf),
        ):
            for value in values:
                if value is not None and not 0 < value < most:
                    limit = "" if most == math.inf else f" and below {most:,}"
                    raise InputError(f"{flag} must be a number above 0{limit}, got {value}")
        if not 0 <= self.max_failed_share <= 1:
            raise InputError(f"--max-failed-share must be from 0 to 1, such as 0.01, got {self.max_failed_share:g}")
        if (self.run is None) != (self.corpus is None):
            raise InputError("--run and --corpus go together: the run names the documents, and the corpus holds them")
        if not self.size and (self.depths or self.rates or self.target_rate):
            raise InputError("--depths, --rates and --target-rate are for sizing; add --size")
        if self.depths and self.retrieve_k:
            raise InputError("--depths replaces --retrieve-k; give one of them")

    @property
    def call(self) -> Literal["Search", "Rerank"]:
        return "Rerank" if self.rerank or self.run else "Search"
