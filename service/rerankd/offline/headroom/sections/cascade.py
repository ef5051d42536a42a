"""Cost and quality of each cascade against the strong model alone, and what the cheap stage loses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rerankd.offline.evaluation.measures import CUTOFF
from rerankd.offline.evaluation.replayer import Replayed, mean_cost_ms
from rerankd.offline.evaluation.statistics import Gain, paired
from rerankd.offline.headroom.trials import Trials, rule_name
from rerankd.offline.reports.pages import Table
from rerankd.offline.reports.words import UNKNOWN, Section, change, counted, ms, query_label
from rerankd.ranking.ladder import Plan

_SHORTLISTS = (0, 10, 20, 30, 50)


@dataclass(frozen=True, slots=True)
class Cell:
    cheap_k: int
    strong_k: int
    ndcg: float
    cost_ms: float | None
    # Over the strong model alone on as many candidates, if that was scored.
    gain_over_single: Gain | None


@dataclass(frozen=True, slots=True)
class Lost:
    """A relevant candidate that missed the shortlist."""

    query_id: str
    query: str | None
    doc_id: str
    grade: int
    first_stage_rank: int
    cheap_rank: int
    # Where the strong model alone puts it.
    single_rank: int | None


@dataclass(frozen=True, slots=True)
class CascadeCosts:
    # None if the order is by all the signals.
    prior_weight: float | None
    # With cheap_k 0 for the strong model alone.
    cells: Sequence[Cell]
    # The cascade that `lost` is about: the recorded one, or the nearest that is covered.
    examined: Cell
    relevant_candidates: int
    lost: Sequence[Lost]


def measure(trials: Trials) -> CascadeCosts | None:
    if not (trials.replayer.scored("cheap") and trials.replayer.scored("strong")):
        return None
    shortlists = sorted({*_SHORTLISTS, trials.target.strong_k})
    plans = [Plan(depth, strong_k) for depth in trials.depths for strong_k in shortlists if strong_k < depth]
    plans += [Plan(0, depth) for depth in trials.depths]
    points = {plan: point for plan in plans if (point := trials.replayer.replay(plan, trials.ranker))}
    cells = {plan: _cell(plan, point, points.get(Plan(0, plan.cheap_k))) for plan, point in points.items()}
    cascades = [plan for plan in points if all(plan) and plan.cheap_k <= trials.depth]
    if not cascades:
        return None
    plan = max(cascades, key=lambda one: (one.cheap_k, -abs(one.strong_k - trials.target.strong_k)))
    lost = {
        (one.query_id, one.doc_id): one for one in _lost(trials, plan, points[plan], points.get(Plan(0, plan.depth)))
    }
    relevant = {
        (case.query_id, doc_id)
        for case in trials.cases.rows
        for position in points[plan].ranking(case).head(plan.cheap_k)
        if case.grades.get(doc_id := case.ranked[position], 0) >= trials.cases.min_grade
    }
    worst_first = sorted(lost.values(), key=lambda one: (one.single_rank or one.first_stage_rank, -one.grade))
    return CascadeCosts(trials.ranker.prior_weight, list(cells.values()), cells[plan], len(relevant), worst_first)


def _cell(plan: Plan, point: Replayed, single: Replayed | None) -> Cell:
    gain = paired(point.ndcg, single.ndcg) if single else None
    return Cell(*plan, float(point.ndcg.mean()), mean_cost_ms(point), gain)


def _lost(trials: Trials, plan: Plan, point: Replayed, single: Replayed | None) -> Iterator[Lost]:
    for case in trials.cases.rows:
        alone = single.ranking(case).order if single else None
        dropped = point.ranking(case).cheap.order[plan.strong_k : plan.cheap_k]
        for cheap_rank, position in enumerate(dropped, plan.strong_k + 1):
            doc_id = case.ranked[position]
            if (grade := case.grades.get(doc_id, 0)) >= trials.cases.min_grade:
                single_rank = alone.index(position) + 1 if alone else None
                yield Lost(case.query_id, case.query, doc_id, grade, position + 1, cheap_rank, single_rank)


def describe(cascade: CascadeCosts, examples: int) -> Section:
    cells, one = {Plan(cell.cheap_k, cell.strong_k): cell for cell in cascade.cells}, cascade.examined
    summary = f"The cheap model on {one.cheap_k} and the strong one on {one.strong_k} score {_both(one)}."
    losses = (
        f"Of {counted(cascade.relevant_candidates, 'relevant candidate')}, the cheap stage leaves"
        f" {len(cascade.lost):,} off the shortlist."
    )
    if one.gain_over_single:
        summary += (
            f" Against the strong model on all {one.cheap_k}, at {_both(cells[Plan(0, one.cheap_k)])}, that is"
            f" {change(one.gain_over_single)}."
        )
        on_page = sum((lost.single_rank or 0) <= CUTOFF for lost in cascade.lost)
        losses += f" The strong model alone puts {on_page:,} of them in the top 10." if cascade.lost else ""
    tables = [_grid(cascade, cells)]
    if shown := cascade.lost[:examples]:
        rows = [
            (
                query_label(lost.query_id, lost.query),
                lost.doc_id,
                *map(str, (lost.grade, lost.first_stage_rank, lost.cheap_rank, lost.single_rank or UNKNOWN)),
            )
            for lost in shown
        ]
        headings = ("query", "document", "grade", "first stage", "cheap", "strong alone")
        tables.append(Table("Lost by the cheap stage, with each stage's rank", headings, rows, text_columns=2))
    return Section("Cascade", [summary, losses], tables)


def _both(cell: Cell) -> str:
    return f"{cell.ndcg:.3f}" + ("" if cell.cost_ms is None else f" in {ms(cell.cost_ms)} ms")


def _grid(cascade: CascadeCosts, cells: dict[Plan, Cell]) -> Table:
    shortlists = sorted({plan.strong_k for plan in cells if plan.cheap_k})
    rows, width = [], 1 + max(len(ms(cell.cost_ms)) for cell in cascade.cells)
    for depth in sorted({plan.depth for plan in cells}):
        found = [cells.get(plan) for plan in (*(Plan(depth, strong_k) for strong_k in shortlists), Plan(0, depth))]
        rows.append(
            (str(depth), *(f"{cell.ndcg:.3f} /{ms(cell.cost_ms):>{width}}" if cell else UNKNOWN for cell in found))
        )
    headings = ("depth", *(f"shortlist {k}" if k else "cheap alone" for k in shortlists), "strong alone")
    note = f"Each cell is nDCG@10 / the ms spent scoring a query ({rule_name(cascade.prior_weight)})."
    return Table("", headings, rows, note, text_columns=0)
