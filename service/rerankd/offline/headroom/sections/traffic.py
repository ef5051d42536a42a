"""What records show without judgments: costs, depths, margins, and where the hits came from."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rerankd.offline.evaluation.replayer import ROLES
from rerankd.offline.reports.report import Section, Table
from rerankd.offline.reports.words import counted, ms, share
from rerankd.ranking.fusion import ArmName
from rerankd.records.record import CandidateRecord, Record
from rerankd.records.replay import replay

_BANDS = {"1-10": 10, "11-25": 25, "26-50": 50, "51-100": 100}
_DEEPER = "over 100"
_TITLES = {
    "cached_shares": "cached scores",
    "hits_by_first_stage_rank": "hits by first-stage rank",
    "hits_by_arm": "hits by arm",
    "memory_vote_shares": "with a vote from the memory",
    "hits_by_stage": "hits by the stage that placed them",
}

Spread = dict[str, float]


def section(records: Sequence[Record]) -> Section:
    # It is one worker's time, and None for a cached pair.
    times_ms = {
        role: [pair.duration_ms for record in records for one in record.candidates if (pair := getattr(one, role))]
        for role in ROLES
    }
    totals_ms = [record.timings_ms["total"] for record in records if "total" in record.timings_ms and not record.sweep]
    total_ms = _spread(totals_ms) if totals_ms else None
    timed_ms = {role: [one for one in all_ms if one is not None] for role, all_ms in times_ms.items()}
    pair_ms = {role: _spread(all_ms) for role, all_ms in timed_ms.items() if all_ms}
    depths = {
        "retrieved": _spread([len(record.candidates) for record in records]),
        "cheap": _spread([record.tiers.cheap_k for record in records]),
        "strong": _spread([record.tiers.strong_k for record in records]),
    }
    margins = _margins(records)
    spreads = [
        ("ms a request", total_ms, ",.0f"),
        *((f"worker ms a {role} pair", spread, ".2f") for role, spread in pair_ms.items()),
        *((f"depth, {name}", spread, ",.0f") for name, spread in depths.items()),
        *((f"margin, {name}", spread, ".2f") for name, spread in margins.items()),
    ]
    rows = [(name, *(f"{one:{form}}" for one in spread.values())) for name, spread, form in spreads if spread]
    note = (
        "A margin is the gap in score between the first two hits (top), or across the end of the page (cut) or of the"
        " strong model's shortlist. A small one means that the choice was close."
    )

    reasons = Counter(reason for record in records for reason in record.degradations)
    degraded = {reason: count / len(records) for reason, count in reasons.most_common()}
    undegraded = sum(not record.degradations for record in records) / len(records)
    shares: dict[str, dict[str, float]] = {
        "cached_shares": {role: all_ms.count(None) / len(all_ms) for role, all_ms in times_ms.items() if all_ms},
        "memory_vote_shares": _votes([record for record in records if ArmName.MEMORY in record.arm_weights]),
        **_origins(records),
    }
    groups = {"replies": {"undegraded": undegraded, **degraded}}
    groups |= {title: shares[key] for key, title in _TITLES.items()}
    listed = [
        (title, ", ".join(f"{name}: {share(value)}" for name, value in group.items()))
        for title, group in groups.items()
        if group
    ]
    figures = {
        "request_count": len(records),
        "total_ms": total_ms,
        "pair_worker_ms": pair_ms,
        "depths": depths,
        "margins": margins,
        "undegraded_share": undegraded,
        "degradation_shares": degraded,
        **shares,
    }
    tables = [Table("", ("", "mean", "p5", "median", "p95"), rows, note), Table("Shares", (), listed, text_columns=2)]
    return Section("Traffic", [f"From {counted(len(records), 'request')}."], tables, figures=figures)


def summary(records: Sequence[Record]) -> list[str]:
    """For a report that has no verdict to lead with."""
    if not (totals_ms := [record.timings_ms["total"] for record in records if "total" in record.timings_ms]):
        return []
    times_ms = _spread(totals_ms)
    degraded = sum(bool(record.degradations) for record in records) / len(records)
    return [
        f"Of {counted(len(records), 'request')}, half took up to {ms(times_ms['p50'])} ms and 95% up to"
        f" {ms(times_ms['p95'])} ms. {share(degraded)} were cut short, by time or by a failure."
    ]


def _margins(records: Sequence[Record]) -> dict[str, Spread]:
    names = dict.fromkeys(name for record in records for name in record.margins)
    return {name: _spread([one.margins[name] for one in records if name in one.margins]) for name in names}


def _origins(records: Sequence[Record]) -> dict[str, dict[str, float]]:
    bands = Counter(dict.fromkeys([*_BANDS, _DEEPER], 0))
    arms = Counter[str]()
    stages = Counter[str]()
    for record in records:
        ranking = replay(record)
        for rank in record.hits:
            bands[next((name for name, last in _BANDS.items() if rank <= last), _DEEPER)] += 1
            stages[str(ranking.stage(rank - 1))] += 1
            if record.call == "search":
                arms[_arms(record.candidates[rank - 1], len(record.candidates))] += 1
    return {"hits_by_first_stage_rank": _shares(bands), "hits_by_arm": _shares(arms), "hits_by_stage": _shares(stages)}


def _arms(hit: CandidateRecord, depth: int) -> str:
    """Those that would have had the hit among as many candidates of their own, and "memory" if only it had."""
    ranks = {"lexical": hit.lexical_rank, "dense": hit.dense_rank}
    within = [name for name, rank in ranks.items() if rank and rank <= depth]
    if not within:
        return "memory" if hit.memory_rank else "fusion only"
    return "both" if len(within) == 2 else within[0]


def _votes(records: Sequence[Record]) -> dict[str, float]:
    """Of the requests that asked the memory and of their hits, the share that got a vote."""
    voted = {
        "requests": [any(one.memory_rank for one in record.candidates) for record in records],
        "hits": [bool(record.candidates[rank - 1].memory_rank) for record in records for rank in record.hits],
    }
    return {name: sum(flags) / len(flags) for name, flags in voted.items() if flags}


def _spread(values: Sequence[float]) -> Spread:
    p5, p50, p95 = np.percentile(values, [5, 50, 95], method="nearest").astype(float).tolist()
    return {"mean": float(np.mean(values)), "p5": p5, "p50": p50, "p95": p95}


def _shares(counts: Counter[str]) -> dict[str, float]:
    return {name: count / counts.total() for name, count in counts.items() if count}
