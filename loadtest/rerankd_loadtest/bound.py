"""What arithmetic alone allows: no queueing, no idle workers and no overhead."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Bound:
    time_ms: float
    first_stage_ms: float
    workers: int
    # Worker time for a pair of the model that sees every candidate.
    pair_ms: float
    # A cascade's second stage.
    shortlist: int = 0
    shortlist_pair_ms: float = 0.0

    @property
    def depth(self) -> int:
        """The most candidates that one request can have scored in time."""
        work_ms = max(self.time_ms - self.first_stage_ms, 0) * self.workers
        depth = (work_ms - self.shortlist * self.shortlist_pair_ms) / self.pair_ms
        if depth < self.shortlist:
            depth = work_ms / (self.pair_ms + self.shortlist_pair_ms)
        # A quotient that should be whole may come out a hair below it.
        return math.floor(depth + 1e-9)

    def rate(self, depth: int) -> float:
        """The requests a second that would keep every worker busy."""
        return 1000 * self.workers / (depth * self.pair_ms + min(depth, self.shortlist) * self.shortlist_pair_ms)

    @property
    def working(self) -> str:
        """The sum behind `depth`."""
        workers = f"{self.workers} worker{'s' * (self.workers != 1)}"
        work = f"({self.time_ms:g} ms − {self.first_stage_ms:.3g} ms first stage) × {workers}"
        pair, strong_pair = f"{self.pair_ms:.3g} ms a pair", f"{self.shortlist_pair_ms:.3g} ms a strong pair"
        if not self.shortlist:
            return f"{work} ÷ {pair}"
        if self.depth < self.shortlist:
            return f"{work} ÷ ({pair} + {strong_pair})"
        return f"({work} − {self.shortlist} × {strong_pair}) ÷ {pair}"
