"""One tuning, start to end. Every figure of quality in it is from queries that had no part in the choice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.evaluation.statistics import Gain, paired
from rerankd.offline.tuning.calibrating import Check, calibrate
from rerankd.offline.tuning.choosing import fixed_depth_chooser, ladder_chooser
from rerankd.offline.tuning.grid import Grid, Setting
from rerankd.offline.tuning.validation import cautiously, held_out
from rerankd.ranking.cut import Calibration
from rerankd.ranking.ladder import FIRST_STAGE, Plan
from rerankd.ranking.ranker import Stage
from rerankd.ranking.target import RETRIEVE_K, STRONG_K

FORMAT_VERSION = 1
# With fewer, one query moves the mean by more than settings usually differ.
MIN_QUERIES = 30

Decision = Literal["tuned", "default-wins", "too-few-queries"]


@dataclass(frozen=True, slots=True)
class Result:
    ndcg: float
    cost_ms: float
    against_default: Gain


@dataclass(frozen=True, slots=True)
class Rung:
    cheap_k: int
    strong_k: int
    cost_ms: float
    # Of the queries, on an idle server.
    served_share: float


@dataclass(frozen=True, slots=True)
class Tuning:
    format_version: int
    budget_ms: float
    query_count: int
    # The different queries with a relevant candidate.
    usable_query_count: int
    decision: Decision
    setting: Setting
    rungs: Sequence[Rung]
    # By "tuned", "default", "fixed_depth" and "first_stage", as far as each could be measured.
    held_out: Mapping[str, Result]
    calibrations: Mapping[Stage, Calibration]
    calibration_check: Check | None
    fingerprint_parts: Mapping[str, str]
    notes: Sequence[str]

    @property
    def is_cut_default(self) -> bool:
        """Whether the defaults are kept, and were measured less deep than a server would run them."""
        return self.decision != "tuned" and self.setting.ladder[0] != Plan(RETRIEVE_K, STRONG_K)


def tune(grid: Grid, budget_ms: float) -> Tuning:
    everything, default = np.ones(len(grid.query_ids), bool), grid.serve(grid.default, budget_ms)
    enough = grid.swept.usable_query_count >= MIN_QUERIES
    found: dict[str, tuple[Values, Values]] = {}
    setting = grid.default
    if enough:
        # The outer folds judge the whole procedure, with its own cross-validation inside.
        choose = cautiously(grid, budget_ms, ladder_chooser(grid, budget_ms))
        setting, found["tuned"] = choose(everything), held_out(grid, budget_ms, choose, everything)
    found["default"] = default.ndcg, default.cost_ms
    if enough and (fixed := fixed_depth_chooser(grid, budget_ms)):
        found["fixed_depth"] = held_out(grid, budget_ms, fixed, everything)
    found["first_stage"] = grid.alone(grid.default, FIRST_STAGE)[:2]

    notes = [*grid.swept.notes, *_notes(grid, setting, budget_ms)]
    if setting is not grid.default and found["tuned"][0].mean() < default.ndcg.mean():
        notes.append(
            "Cross-validation favoured this plan, and the outer check did not. Judge more queries to settle it."
        )
    if enough and setting.ladder[0].depth:
        gain = paired(found["default" if setting is grid.default else "tuned"][0], found["first_stage"][0])
        if not (gain.significant and gain.mean > 0):
            notes.append("This is not significantly better than no reranking, which takes no scoring time.")

    calibrations, check = calibrate(grid, setting, budget_ms) if enough else ({}, None)
    return Tuning(
        format_version=FORMAT_VERSION,
        budget_ms=budget_ms,
        query_count=len(everything),
        usable_query_count=grid.swept.usable_query_count,
        decision="too-few-queries" if not enough else "default-wins" if setting is grid.default else "tuned",
        setting=setting,
        rungs=_rungs(grid, setting, budget_ms),
        held_out={
            name: Result(float(ndcg.mean()), float(cost_ms.mean()), paired(ndcg, default.ndcg))
            for name, (ndcg, cost_ms) in found.items()
        },
        calibrations=calibrations,
        calibration_check=check,
        fingerprint_parts=grid.swept.fingerprint_parts,
        notes=notes,
    )


def _rungs(grid: Grid, setting: Setting, budget_ms: float) -> list[Rung]:
    served, rungs = grid.serve(setting, budget_ms).rung, []
    for number, plan in enumerate(setting.ladder):
        cost_ms = float(np.median(grid.alone(setting, plan).cost_ms))
        if np.isfinite(cost_ms):
            rungs.append(Rung(plan.cheap_k, plan.strong_k, cost_ms, float(np.mean(served == number))))
    return rungs


def _notes(grid: Grid, setting: Setting, budget_ms: float) -> list[str]:
    notes, limit, target = [], grid.swept.limit, setting.ladder[0]
    if not grid.scoring_ms(budget_ms):
        notes.append(f"The first stage takes {grid.swept.first_stage_ms:.0f} ms, which leaves no time to rerank.")
    for role, depth in zip(("cheap", "strong"), limit, strict=True):
        if not depth:
            notes.append(f"The sweep did not run the {role} model, so no plan here uses it, the default included.")
    if setting is not grid.default and 0 < target.strong_k == limit.strong_k < limit.cheap_k:
        notes.append(f"The target's strong depth is the deepest tried, {limit.strong_k}. A deeper one may do better.")
    if not target.depth:
        notes.append("With no reranking, hits have no relevance, and a min_relevance would drop them all.")
    return notes
