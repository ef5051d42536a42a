"""How far a Search's first stage was from making a document a candidate."""

from dataclasses import replace
from functools import partial
from typing import cast

from rerankd.common.errors import RerankdError
from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.filters import Ids
from rerankd.index.protocols import IndexArm, PartialHits
from rerankd.pipeline.outcome import Outcome
from rerankd.pipeline.respelling import search_arm
from rerankd.ranking.fusion import INDEX_ARMS, MAX_REMEMBERED, ArmName, as_fused, fuse
from rerankd.ranking.passage_fusion import fuse_passages
from rerankd.ranking.why import Why, WhyCause, listed

# OpenSearch's result window.
_DEEPEST = 10_000
_ARMS = {
    ArmName.LEXICAL: "the lexical arm (by words)",
    ArmName.DENSE: "the dense arm (by meaning)",
    ArmName.MEMORY: "the memory",
}


class MissedFate:
    """The document must be one that the request's key can see, and that passes its filter."""

    def __init__(self, outcome: Outcome, doc_id: str, index: Index, config: Config, lacks: str) -> None:
        """`lacks` is a clause on the query's words that the document does not have, or is empty."""
        self._outcome = outcome
        self._id = doc_id
        self._index = index
        self._config = config
        self._lacks = lacks
        self._why = partial(Why, doc_id)
        self._ranks = as_fused(doc_id, outcome.retrieved.arms).ranks
        # For each arm that gives it no rank, the reason.
        self._unranked: dict[ArmName, str] = {}
        self._unmatched: set[ArmName] = set()

    def why(self) -> Why:
        if absent := self._absent_arm():
            return replace(absent, arm_ranks=self._ranks)
        for name in INDEX_ARMS:
            if name in self._outcome.retrieved.arms and name not in self._ranks:
                self._look_deeper(name)
        return replace(self._below_retrieve_k() or self._below_arms(), arm_ranks=self._ranks)

    def _absent_arm(self) -> Why | None:
        for name in INDEX_ARMS:
            opening = f"{self._id} was not a candidate, and the {name} arm, which might have made it one,"
            if name in self._outcome.retrieved.failed_arms:
                return self._why(WhyCause.UNDETERMINED, f"{opening} failed; the server's log has the cause.")
            if any(reason.startswith(f"{name}-arm-") for reason in self._outcome.degradations):
                return self._why(WhyCause.NOT_REACHED, f"{opening} had no time; raise budget_ms.", "budget_ms")
        return None

    def _look_deeper(self, name: ArmName) -> None:
        request = self._outcome.request
        scope = request.access.scope
        arm = self._index.arms[name]
        depth = max(_DEEPEST, self._config.arm_depth)
        search = partial(search_arm, name, cast(IndexArm, arm).within(scope) if scope.id else arm, request)
        self._unranked[name] = f"the {name} arm's back end would not say how much lower it ranks"
        try:
            alone = search(1, (*request.scoped_where, Ids((self._id,))))
            hits = search(depth, request.scoped_where) if alone.doc_ids else alone
        except RerankdError:
            return
        if rank := as_fused(self._id, {name: hits}).ranks.get(name):
            self._ranks[name] = rank
            del self._unranked[name]
        elif isinstance(hits, PartialHits):
            return
        elif alone.doc_ids:
            self._unranked[name] = f"it is not among the {len(hits.doc_ids):,} that the {name} arm can list"
        else:
            self._unmatched.add(name)
            self._unranked[name] = f"{_ARMS[name]} does not match it"

    @property
    def _by_arms(self) -> str:
        ranked = [f"{_ARMS[name]} ranks it {self._ranks[name]}" for name in ArmName if name in self._ranks]
        return ", ".join(filter(None, [self._lacks, *ranked, *self._unranked.values()]))

    def _fused_ids(self, depth: int) -> list[str]:
        found = self._outcome.retrieved
        if not found.passage_arms:
            return [one.doc_id for one in fuse(found.arms, found.weights, depth, found.fusion)]
        per_document = self._outcome.target.candidate_passages
        fused = fuse_passages(found.passage_arms, found.memory, found.weights, depth, found.fusion, per_document)
        return [one.doc_id for one in fused]

    def _below_retrieve_k(self) -> Why | None:
        """None if no depth of fusion would take it from the arms' lists."""
        found = self._outcome.retrieved
        everything = self._fused_ids(
            sum(len(one.doc_ids) for one in (*found.arms.values(), *found.passage_arms.values()))
        )
        if self._id not in everything:
            return None
        rank = everything.index(self._id) + 1
        # The memory's documents take the last places of any depth.
        depths = range(rank, rank + MAX_REMEMBERED + 1)
        needed = next((depth for depth in depths if self._id in self._fused_ids(depth)), len(everything))
        retrieve_k = self._outcome.target.retrieve_k
        if needed <= retrieve_k:
            sentence = f"{self._id} was found by the first stage, but the back end did not return its text; ask again."
            return self._why(WhyCause.UNDETERMINED, sentence, first_stage_rank=rank)
        opening = (
            f"{self._id} was not a candidate, since the first stage put it at rank {rank} and hands on only "
            f"{retrieve_k}: {self._by_arms}"
        )
        why = partial(self._why, WhyCause.BELOW_RETRIEVE_K, first_stage_rank=rank)
        if needed > self._config.max_documents:
            return why(f"{opening}; retrieve_k cannot go that deep, so pin it with one of the config's rules.", "rules")
        return why(f"{opening}; set retrieve_k to {needed} or more.", "retrieve_k", needed)

    def _below_arms(self) -> Why:
        searched = [name for name in INDEX_ARMS if name in self._outcome.retrieved.arms]
        depth = self._config.arm_depth
        opening = f"{self._id} is below each arm's depth of {depth}: {self._by_arms}"
        if ranks := [self._ranks[name] for name in searched if name in self._ranks]:
            # An approximate search can find at a greater depth what it missed at a lesser one.
            needed = min(ranks) if min(ranks) > depth else max(_DEEPEST, depth)
            sentence = f"{opening}; set the config's arm_depth to {needed} or more, or pin it with a rule."
            return self._why(WhyCause.BELOW_ARM_DEPTH, sentence, "arm_depth", needed)
        if not self._unmatched.issuperset(searched):
            return self._why(WhyCause.BELOW_ARM_DEPTH, f"{opening}; pin it with one of the config's rules.", "rules")
        opening = f"{self._id} was found by no arm" + (f": {self._by_arms}" if self._by_arms else "")
        if unused := [name for name in self._index.arms if name not in searched]:
            return self._why(WhyCause.NOT_MATCHED, f"{opening}; add {listed(unused)} to arms.", "arms")
        sentence = f"{opening}; in the config's synonyms, group a word of the query with one that it has."
        return self._why(WhyCause.NOT_MATCHED, sentence, "synonyms")
