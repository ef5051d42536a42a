"""How far logged replies were from what full depth would have served, going by a sweep of the same queries."""

from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from rerankd.common.errors import InputError
from rerankd.inputs.lines import shown
from rerankd.inputs.queries import plain
from rerankd.offline.evaluation.answers import Answers
from rerankd.offline.headroom.rules import has_signals
from rerankd.offline.headroom.trials import ranker_under
from rerankd.offline.reports.report import Section, Table
from rerankd.offline.reports.words import share
from rerankd.ranking.ladder import Plan
from rerankd.records.coverage import candidates_under, unscored
from rerankd.records.record import Record
from rerankd.records.replay import rank_candidates, ranker_of

# Between two workings of the same similarity.
_ROUNDING = 1e-3


def section(log: Answers, sweep: Answers) -> Section:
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
    same_fingerprint = all(record.fingerprint == swept.fingerprint for record, swept in matched)
    # They were not swept, aimed deeper than the sweep scored, or had other evidence.
    skipped = len(log.records) - len(groups["undegraded"]) - len(groups["degraded"])

    rows, agreements = [], []
    for name, pages in groups.items():
        if pages:
            shares = _agreement(pages)
            agreements.append({"replies": name, "count": len(pages), **shares})
            rows.append((name, f"{len(pages):,}", *map(share, shares.values())))
    note = "Undegraded replies should agree fully. If they do not, the index or the settings differ from the sweep's."
    headings = ("replies", "count", "hits in common", "same first hit", "same page")
    sentences, warnings = [], []
    if skipped:
        sentences.append(f"Requests that the sweep does not cover, and that are left out: {skipped:,}.")
    if not same_fingerprint:
        warnings.append("The sweep had other models or another index, so not every difference is due to depth.")
    figures = {"same_fingerprint": same_fingerprint, "skipped_count": skipped, "groups": agreements}
    return Section("Against full depth", sentences, [Table("", headings, rows, note)], warnings, figures=figures)


def _full_page(record: Record, swept: Record) -> list[str] | None:
    plan = Plan(record.target.cheap_k, record.target.strong_k)
    ranker = ranker_of(record)
    # With signals every candidate has a say in the order, and without only those that a model reads.
    needed = max(plan.depth, len(record.candidates)) if has_signals(ranker) else plan.depth
    # A sweep ranks documents, and does not know which of their passages would have fitted in a context.
    if record.filtered or record.context or needed > len(swept.candidates) or not _same_evidence(record, swept):
        return None
    depth = min(record.retrieve_k or len(swept.candidates), len(swept.candidates))
    candidates = swept.candidates[:depth]
    if record.call == "search" and record.arm_weights:
        candidates = candidates_under(replace(swept, fusion=record.fusion), record.arm_weights, depth)
    arm_failed = any(reason.endswith("-arm-failed") for reason in record.degradations)
    if arm_failed and has_signals(ranker) and has_signals(ranker_of(swept)):
        ranker = ranker_under(swept, record.arm_weights)
    ranking = rank_candidates(swept, candidates, plan, ranker)
    if unscored(candidates, plan, ranking):
        return None
    return [candidates[position].id for position in ranking.order[: len(record.hits)]]


def _same_evidence(record: Record, swept: Record) -> bool:
    """The memory's nearest query differs if the query is in the memory itself, which a sweep hides from it."""
    same_votes = record.memory_version is None or (
        record.memory_version == swept.memory_version
        and abs((record.memory_similarity or 0) - (swept.memory_similarity or 0)) < _ROUNDING
    )
    boosts = {one.id: (one.boosts or {}).keys() for one in swept.candidates}
    same_boosts = all((one.boosts or {}).keys() == boosts[one.id] for one in record.candidates if one.id in boosts)
    same_scales = not has_signals(ranker_of(record)) or record.scales.keys() <= swept.scales.keys()
    return same_votes and same_boosts and same_scales


def _agreement(pages: Sequence[tuple[list[str], list[str]]]) -> dict[str, float]:
    """Of each page with full depth's page of the same length."""
    return {
        "shared_hits": fmean(len(set(page) & set(full)) / len(page) for page, full in pages),
        "same_first_hit": fmean(page[0] == full[0] for page, full in pages),
        "same_page": fmean(page == full for page, full in pages),
    }
