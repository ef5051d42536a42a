"""From fused ids to candidates, with their passages and their vectors."""

from collections.abc import Iterable, Sequence

from rerankd.index.filters import Filter
from rerankd.index.protocols import Passage, PassageStore, VectorArm
from rerankd.pipeline.outcome import Candidate
from rerankd.ranking.evidence import Codes, quantised
from rerankd.ranking.fusion import Fused


def vectors_of(dense: VectorArm, candidates: Sequence[Candidate]) -> Codes:
    return quantised(dense.vectors([(one.id, one.passage) for one in candidates]))


def fetch_candidates(store: PassageStore, fused: Sequence[Fused], where: Filter = ()) -> list[Candidate]:
    """On a back end, a document can change between an arm's answer and this. It is left out if it no longer passes."""
    return candidates_of(fused, store.fetch([(one.doc_id, one.passage) for one in fused], where))


def candidates_of(fused: Sequence[Fused], fetched: Iterable[Passage]) -> list[Candidate]:
    passages = {(passage.doc_id, passage.number): passage for passage in fetched}
    return [
        Candidate(
            one.doc_id,
            passage.title,
            passage.text,
            one.passage,
            passage.metadata,
            one.ranks,
            one.scores,
            None,
            passage.place,
            passage.count,
        )
        for one in fused
        if (passage := passages.get((one.doc_id, one.passage)))
    ]
