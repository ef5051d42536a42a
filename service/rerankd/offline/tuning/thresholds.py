"""What a `min_relevance` saves and costs, through the cut that serving makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rerankd.offline.evaluation.measures import CUTOFF
from rerankd.ranking.cut import Calibration, cut
from rerankd.ranking.order import Ranking
from rerankd.ranking.ranker import Stage


@dataclass(frozen=True, slots=True)
class OrderedQuery:
    """One query's whole order, before the cut."""

    query: int
    ranking: Ranking
    # By first-stage position.
    relevant: Sequence[bool]
    chars: Sequence[int]

    def kept(self, lines: Mapping[Stage, Calibration], min_relevance: float, target_depth: int) -> list[int]:
        def relevance(candidate: int) -> float | None:
            logit = self.ranking.logit(candidate)
            return None if logit is None else lines.get(self.ranking.stage(candidate), Calibration())(logit)

        return cut(self.ranking.order, relevance, min_relevance, CUTOFF, target_depth)


@dataclass(frozen=True, slots=True)
class Threshold:
    min_relevance: float
    hits_a_query: float
    empty_share: float
    text_saved_share: float
    relevant_lost_share: float
    precision: float | None


def threshold(
    min_relevance: float,
    replies: Sequence[OrderedQuery],
    lines: Mapping[int, Mapping[Stage, Calibration]],
    target_depth: int,
) -> Threshold:
    """`lines` is by query. Savings and losses are net of the hits that move up from below the page."""
    pages = [reply.kept(lines[reply.query], min_relevance, target_depth) for reply in replies]
    hits, chars, relevant = _totals(replies, pages)
    _, all_chars, all_relevant = _totals(replies, [reply.ranking.order[:CUTOFF] for reply in replies])
    return Threshold(
        min_relevance=min_relevance,
        hits_a_query=hits / len(pages),
        empty_share=sum(not page for page in pages) / len(pages),
        text_saved_share=(all_chars - chars) / max(all_chars, 1),
        relevant_lost_share=(all_relevant - relevant) / max(all_relevant, 1),
        precision=relevant / hits if hits else None,
    )


def _totals(replies: Sequence[OrderedQuery], pages: Sequence[Sequence[int]]) -> tuple[int, int, int]:
    """Hits, characters and relevant hits."""
    hits = [(reply, position) for reply, page in zip(replies, pages, strict=True) for position in page]
    return len(hits), sum(reply.chars[at] for reply, at in hits), sum(reply.relevant[at] for reply, at in hits)
