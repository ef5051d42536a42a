"""Where a sweep's candidates come from: an index, or another system's run."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rerankd.common.errors import InputError, UnavailableError
from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.manifest import digest
from rerankd.index.protocols import PartialHits
from rerankd.inputs.corpus import Columns, read_corpus
from rerankd.inputs.lines import shown
from rerankd.pipeline.budget import UNLIMITED
from rerankd.pipeline.first_stage import FirstStage, arm_weights, fetch_candidates
from rerankd.pipeline.outcome import Candidate, Retrieved, Span
from rerankd.pipeline.request import Request
from rerankd.ranking.fusion import ArmName, fuse
from rerankd.ranking.target import Target
from rerankd.records.coverage import FUSIONS
from rerankd.records.record import ArmRecord


@dataclass(frozen=True)
class Found:
    retrieved: Retrieved
    arms: dict[str, ArmRecord]
    # The candidates, then the passages that other fusions would bring in.
    pool: list[Candidate]
    # Each first-stage order that is to be replayable, as positions in the pool.
    orders: list[list[int]]


class CandidateSource(Protocol):
    @property
    def index(self) -> Index | None: ...
    @property
    def digest(self) -> str: ...

    def weights(self, target: Target) -> dict[ArmName, float]: ...

    async def find(self, request: Request, target: Target) -> Found: ...


class IndexSource:
    def __init__(self, index: Index, config: Config) -> None:
        self.index, self.digest = index, digest(index.manifest.files, config.arm_depth)
        self._config, self._first_stage = config, FirstStage(config, threads=1)

    def weights(self, target: Target) -> dict[ArmName, float]:
        return arm_weights(self.index.arms, target, self._config)

    async def find(self, request: Request, target: Target) -> Found:
        store = self.index.store
        retrieved = await self._first_stage.retrieve(self.index.arms, store, request, target, self._config, UNLIMITED)
        if retrieved.failed_arms:
            raise UnavailableError(f"the {retrieved.failed_arms[0]} arm failed on query {shown(request.request_id)}")
        # An arm that the settings leave out is searched too, since the analysis may find that it should not be.
        hits = {
            name: retrieved.arms.get(name) or arm.search(request.query, self._config.arm_depth, ())
            for name, arm in self.index.arms.items()
        }
        fusions = [fuse(hits, weights, target.retrieve_k) for weights in (FUSIONS if len(hits) > 1 else ())]
        positions = {(one.id, one.passage): position for position, one in enumerate(retrieved.candidates)}
        others = {(one.doc_id, one.passage): one for fused in fusions for one in fused}
        extras = fetch_candidates(store, [one for key, one in others.items() if key not in positions])
        if len(extras) < len(others.keys() - positions) or any(isinstance(one, PartialHits) for one in hits.values()):
            raise UnavailableError(f"some of OpenSearch's shards failed on query {shown(request.request_id)}")
        positions |= {(one.id, one.passage): position for position, one in enumerate(extras, len(positions))}
        orders = [[positions[one.doc_id, one.passage] for one in fused] for fused in fusions]
        return Found(
            retrieved,
            {str(name): ArmRecord(list(found.doc_ids), list(found.passages)) for name, found in hits.items()},
            [*retrieved.candidates, *extras],
            [list(range(len(retrieved.candidates))), *orders],
        )


class RunSource:
    """Only the documents that will be scored are held in memory."""

    index = None

    def __init__(self, run: Mapping[str, list[str]], queries: Collection[str], corpus: Path, depth: int) -> None:
        self._run = run
        wanted = {doc_id: query for query in queries for doc_id in run.get(query, [])[:depth]}
        self._documents = {
            one.id: Candidate(one.id, one.title, one.text) for one in read_corpus(corpus, Columns()) if one.id in wanted
        }
        if missing := [doc_id for doc_id in wanted if doc_id not in self._documents]:
            example = f"{shown(missing[0])} for query {shown(wanted[missing[0]])}"
            raise InputError(
                f"{corpus} lacks {len(missing):,} of the run's {len(wanted):,} documents, such as {example}"
            )
        # Of the run alone, so that a sweep can be resumed with more of its queries.
        self.digest = digest(sorted(run.items()))

    def weights(self, target: Target) -> dict[ArmName, float]:
        return {}

    async def find(self, request: Request, target: Target) -> Found:
        ids, now = self._run.get(request.request_id, []), time.monotonic()
        candidates = [self._documents[doc_id] for doc_id in ids[: target.retrieve_k]]
        arms = {"run": ArmRecord(ids, [0] * len(ids))}
        return Found(Retrieved(candidates, Span(now, now)), arms, candidates, [list(range(len(candidates)))])
