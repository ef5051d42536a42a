"""What the command found, and its form as JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rerankd_client import Info
from rerankd_loadtest.bound import Bound
from rerankd_loadtest.cores import ProcessLayout
from rerankd_loadtest.generator import Sample
from rerankd_loadtest.sizing import Depth, deepest
from rerankd_loadtest.slo import Slo
from rerankd_loadtest.summary import Summary

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What is needed to repeat a test. An option of None was left to the server."""

    target: str
    started_at: str
    call: str
    queries: str
    query_count: int
    rate: float
    duration_s: float
    arrivals: str
    seed: int
    slo: Slo
    budget_ms: float
    retrieve_k: int | None
    strong_k: int | None
    top_n: int | None
    mode: str | None
    bypass_cache: bool


@dataclass(frozen=True)
class RunResult:
    setup: Setup
    server: Info
    summary: Summary
    samples: Sequence[Sample]
    warnings: tuple[str, ...]

    @property
    def slo_held(self) -> bool:
        return not self.setup.slo.breaches(self.summary)


@dataclass(frozen=True)
class SizingResult:
    setup: Setup
    server: Info
    depths: Sequence[Depth]
    bound: Bound | None
    target_rate: float
    warnings: tuple[str, ...]

    @property
    def deepest(self) -> Depth | None:
        return deepest(self.depths, self.setup.rate)

    @property
    def slo_held(self) -> bool:
        return self.deepest is not None

    def layout(self, depth: Depth) -> ProcessLayout | None:
        return depth.layout(self.target_rate, self.server.diagnostics.workers)


def as_json(result: RunResult | SizingResult) -> dict[str, Any]:
    if isinstance(result, RunResult):
        kind, found = "run", {"breaches": result.setup.slo.breaches(result.summary), "summary": asdict(result.summary)}
    else:
        kind, found = "sizing", _sizing(result)
    return {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "slo_held": result.slo_held,
        **found,
        "warnings": result.warnings,
        "setup": asdict(result.setup),
        "server": asdict(result.server),
    }


def _sizing(result: SizingResult) -> dict[str, Any]:
    bound = result.bound
    return {
        "deepest_retrieve_k": result.deepest.retrieve_k if result.deepest else None,
        "bound": {"retrieve_k": bound.depth, **asdict(bound)} if bound else None,
        "target_rate": result.target_rate,
        "depths": [
            {
                "retrieve_k": depth.retrieve_k,
                "highest_rate": depth.highest_rate,
                "failing_rate": depth.failing_rate,
                "bound_rate": bound.rate(depth.retrieve_k) if bound else None,
                "replicas": depth.replicas(result.target_rate),
                "usable_cores": depth.usable_cores,
                "layout": layout._asdict() if (layout := result.layout(depth)) else None,
                "runs": [asdict(cell) for cell in (depth.idle, *depth.loaded)],
            }
            for depth in result.depths
        ],
    }
