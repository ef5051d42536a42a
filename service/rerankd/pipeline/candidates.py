"""From fused ids to candidates, with their passages and their vectors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple

from rerankd.config.settings import Config
from rerankd.index.filters import Filter
from rerankd.index.protocols import Passage, PassageStore, VectorArm, is_blank
from rerankd.pipeline.outcome import Candidate, Candidates
from rerankd.pipeline.passages import is_one_code
from rerankd.pipeline.request import Request
from rerankd.ranking.evidence import Codes, quantised
from rerankd.ranking.fusion import ArmHits, ArmName, Fused, FusedColumns, fuse_columns
from rerankd.ranking.passage_fusion import fuse_passages, passage_lists
from rerankd.ranking.target import Target

# The first few candidates tell whether a field that the request names exists.
_LEAST_READ = 3


class Head(NamedTuple):
    """The best of the arms' lists. `Retrieved` explains its fields."""

    arms: Mapping[ArmName, ArmHits]
    passage_arms: Mapping[ArmName, ArmHits]
    candidates: list[Candidate] | Candidates
    # Whether the store lacked some of them.
    is_short: bool = False
    vectors: Codes | None = None


def count_to_read(request: Request, target: Target, config: Config) -> int | None:
    """How many candidates to read before they are ranked. None if anything wants those that are off the page."""
    options = request.options
    names_one = target.boosts_ids and is_one_code(request.query)
    for_order = names_one or target.boosts or target.fields or target.weighs("spelling")
    for_cut = options.collapse or options.offset or target.max_context_tokens is not None
    if target.plan.depth or for_order or for_cut or config.request_log or target.top_n > target.retrieve_k:
        return None
    # Agreement reorders them so much that the page has to be read afterwards in any case.
    likely_page = 0 if target.weighs("agreement") else target.top_n
    return max(likely_page, _LEAST_READ if request.where or target.read_fields else 0)


def head_of(
    arms: Mapping[ArmName, ArmHits],
    weights: Mapping[ArmName, float],
    store: PassageStore,
    where: Filter,
    target: Target,
    config: Config,
    read_count: int | None,
) -> Head:
    """It reads that many of the passages, or all. With a back end it always reads all, since some may be left out."""
    per_document = target.candidate_passages
    if lists := passage_lists(arms, config.arm_depth, per_document):
        memory = arms.get(ArmName.MEMORY)
        fused = FusedColumns.of(fuse_passages(lists, memory, weights, target.retrieve_k, config.fusion, per_document))
    else:
        fused = fuse_columns(arms, weights, target.retrieve_k, config.fusion)
    if config.embedded_store and not config.milvus_url:
        unread = Candidates(fused, partial(fetch_candidates, store))
        unread.read(range(len(fused))[:read_count])
        return Head(arms, lists, unread)

    candidates = fetch_candidates(store, fused.rows(range(len(fused))), where)
    # Milvus may have been loaded with blank passages, which are known as such only once they are read.
    of_milvus = [one for one in candidates if config.milvus_url and ArmName.DENSE in one.arm_ranks]
    if blank := {one.id for one in of_milvus if is_blank(one.scored_text)}:
        arms = {**arms, ArmName.DENSE: _without(arms[ArmName.DENSE], blank)}
        return head_of(arms, weights, store, where, target, config, read_count)
    return Head(arms, lists, candidates, is_short=len(candidates) < len(fused))


def _without(hits: ArmHits, doc_ids: set[str]) -> ArmHits:
    kept = [doc_id not in doc_ids for doc_id in hits.doc_ids]
    return replace(
        hits,
        doc_ids=list(compress(hits.doc_ids, kept)),
        passages=list(compress(hits.passages, kept)),
        scores=list(compress(hits.scores, kept)),
    )


def needs_vectors(target: Target) -> bool:
    return target.weighs("agreement") or target.weighs("adapter")


def vectors_of(dense: VectorArm, candidates: Sequence[Candidate]) -> Codes:
    if isinstance(candidates, Candidates):
        return quantised(dense.vectors(list(zip(candidates.fused.doc_ids, candidates.fused.passages, strict=True))))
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
