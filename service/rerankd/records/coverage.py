"""The settings that a sweep scores enough pairs to replay, and the candidates that each of them would have had."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rerankd.ranking.fusion import ArmHits, ArmName, fuse
from rerankd.ranking.ladder import Plan, default_ladder
from rerankd.ranking.order import rank
from rerankd.records.record import CandidateRecord, Record

# The lexical and dense weights, from one arm alone to the other alone.
FUSIONS = tuple(
    {ArmName.LEXICAL: lexical, ArmName.DENSE: dense}
    for lexical, dense in ((1.0, 0.0), (1.0, 0.25), (1.0, 0.5), (1.0, 1.0), (0.5, 1.0), (0.25, 1.0), (0.0, 1.0))
)
PRIOR_WEIGHTS = (0.0, 0.5, 1.0, 2.0, 4.0)
_CHEAP_DEPTHS = (10, 20, 30, 50, 75, 100, 150, 200, 300, 500, 1000)


def cheap_depths(depth: int) -> list[int]:
    return [*(step for step in _CHEAP_DEPTHS if step < depth), depth]


def shortlisted(cheap_logits: Sequence[float], strong_depth: int, prior_weights: Iterable[float]) -> Iterator[int]:
    """The positions in one first-stage order that can reach the strong model, with or without a cheap stage."""
    positions = range(len(cheap_logits))
    yield from positions[:strong_depth]
    rungs = default_ladder(Plan(len(positions), strong_depth))
    for weight in prior_weights:
        for depth in {*cheap_depths(len(positions)), *(rung.cheap_k for rung in rungs)}:
            if depth > strong_depth:
                yield from rank(depth, cheap_logits[:depth], weight).shortlist(strong_depth)


def candidates_under(record: Record, weights: Mapping[ArmName, float], depth: int) -> list[CandidateRecord]:
    """A sweep's first stage under other weights. Position gives the new rank, and an unscored pair has no results."""
    if record.sweep is None:
        raise ValueError("only a sweep keeps the arms' lists")
    arms = {name: ArmHits(arm.ids, arm.passages) for name in ArmName if (arm := record.sweep.arms.get(name))}
    known = {(one.id, one.passage): one for one in (*record.candidates, *record.sweep.extras)}
    return [
        known.get((one.doc_id, one.passage)) or CandidateRecord(one.doc_id, one.passage, chars=0)
        for one in fuse(arms, weights, depth)
    ]


def covers(candidates: Sequence[CandidateRecord], plan: Plan, cheap_order: Sequence[int]) -> bool:
    """Whether every pair that the plan would score was scored. `cheap_order` is from the plan's own replay."""
    return all(one.cheap for one in candidates[: plan.cheap_k]) and all(
        candidates[position].strong for position in cheap_order[: plan.strong_k]
    )
