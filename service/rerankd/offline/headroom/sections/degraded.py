"""How far logged replies were from what full depth would have served, going by a sweep of the same queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rerankd.common.errors import InputError
from rerankd.inputs.lines import shown
from rerankd.inputs.queries import plain
from rerankd.offline.evaluation.answers import Answers
from rerankd.offline.reports.pages import Table
from rerankd.offline.reports.words import Section, share
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ladder import Plan
from rerankd.records.coverage import candidates_under, covers
from rerankd.records.record import Record
from rerankd.records.replay import rank_candidates


@dataclass(frozen=True, slots=True)
class Agreement:
    """With full depth's page of the same length."""

    # "undegraded", "degraded", or one reason.
    replies: str
    count: int
    shared_hits: float
    same_first_hit: float
    same_page: float


@dataclass(frozen=True, slots=True)
class Degraded:
    same_fingerprint: bool
    # Requests that the sweep cannot speak for: filtered, without hits, not swept, or aiming deeper than it scored.
    skipped_count: int
    groups: Sequence[Agreement]


def measure(log: Answers, sweep: Answers) -> Degraded:
    by_text = {plain(record.query): record for record in sweep.records if record.query}
    by_id = {record.request_id: record for record in sweep.records}
    matched = [
        (record, swept)
        for record in log.records
        if (swept := by_text.get(plain(record.query)) if record.query else by_id.get(record.request_id))
    ]
    if not matched:
        first, second = (shown(one.query or one.request_id) for one in (*log.records[:1], *sweep.records)[:2])
        raise InputError(
            f"{log.path} and {sweep.path} share no query; there is {first} in one and {second} in the other"
        )

    groups: dict[str, list[tuple[list[str], list[str]]]] = {"undegraded": [], "degraded": []}
    for record, swept in matched:
        if full := _full_page(record, swept):
            page = [record.candidates[rank - 1].id for rank in record.hits]
            for name in ["degraded", *record.degradations] if record.degradations else ["undegraded"]:
                groups.setdefault(name, []).append((page, full))
    return Degraded(
        same_fingerprint=all(record.fingerprint == swept.fingerprint for record, swept in matched),
        skipped_count=len(log.records) - len(groups["undegraded"]) - len(groups["degraded"]),
        groups=[_agreement(name, pages) for name, pages in groups.items() if pages],
    )


def _full_page(record: Record, swept: Record) -> list[str] | None:
    plan = Plan(record.target.cheap_k, record.target.strong_k)
    if record.filtered or plan.depth > len(swept.candidates):
        return None
    candidates = swept.candidates
    if swept.sweep and record.arm_weights and swept.arm_weights and record.arm_weights != swept.arm_weights:
        weights = {name: record.arm_weights.get(name, 0.0) for name in ArmName}
        candidates = candidates_under(swept, weights, len(candidates))
    ranking = rank_candidates(candidates, plan, record.prior_weight)
    if not covers(candidates, plan, ranking.cheap.order):
        return None
    return [candidates[position].id for position in ranking.order[: len(record.hits)]]


def _agreement(name: str, pages: Sequence[tuple[list[str], list[str]]]) -> Agreement:
    return Agreement(
        replies=name,
        count=len(pages),
        shared_hits=fmean(len(set(page) & set(full)) / len(page) for page, full in pages),
        same_first_hit=fmean(page[0] == full[0] for page, full in pages),
        same_page=fmean(page == full for page, full in pages),
    )


def describe(degraded: Degraded) -> Section:
    rows = [
        (one.replies, f"{one.count:,}", *map(share, (one.shared_hits, one.same_first_hit, one.same_page)))
        for one in degraded.groups
    ]
    note = "Undegraded replies should agree fully. If they do not, the index or the settings differ from the sweep's."
    headings = ("replies", "count", "hits in common", "same first hit", "same page")
    skipped = f"Requests that the sweep does not cover, and that are left out: {degraded.skipped_count:,}."
    return Section(
        "Against full depth",
        [skipped] * bool(degraded.skipped_count),
        [Table("", headings, rows, note)] if rows else [],
        ["The sweep has another fingerprint, so not every difference is due to depth."]
        * (not degraded.same_fingerprint),
    )
