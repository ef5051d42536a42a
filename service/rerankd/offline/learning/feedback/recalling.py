"""The signals that a memory would have given to the hits of logged pages."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rerankd.index.memory.memory import Memory
from rerankd.index.protocols import MemoryHits
from rerankd.index.scopes import unscoped
from rerankd.offline.evaluation.measures import Values
from rerankd.offline.learning.feedback.tallies import SampledRequest
from rerankd.offline.learning.traffic import Traffic
from rerankd.ranking.ranker import MEMORY_SIGNALS

_NOTHING = MemoryHits([], [])


@dataclass(frozen=True)
class Recalled:
    """By signal, a value for each hit. What a memory gives depends on whether `repeat` has a weight."""

    with_repeat: dict[str, Values]
    without_repeat: dict[str, Values]


def recalled(
    by_period: Sequence[Sequence[SampledRequest]], memories: Sequence[Memory | None], traffic: Traffic, scope: str
) -> Recalled:
    """`memories` has one for each period."""
    with_repeat, without_repeat = (defaultdict[str, list[float]](list) for _ in range(2))
    for samples, memory in zip(by_period, memories, strict=True):
        impressions = [one.impression for one in samples]
        queries = [None if one.shown.positional_ids else one.query for one in impressions]
        found = _hits(memory, [one for one in dict.fromkeys(queries) if one is not None], traffic, scope)
        for query, impression in zip(queries, impressions, strict=True):
            doc_ids = [hit.id for hit in impression.shown.hits]
            for columns, hits in zip((with_repeat, without_repeat), found.get(query, [_NOTHING] * 2), strict=True):
                for name, values in _signals(hits, doc_ids, traffic).items():
                    columns[name] += values
    return Recalled(*({name: np.array(one[name]) for name in MEMORY_SIGNALS} for one in (with_repeat, without_repeat)))


def _hits(
    memory: Memory | None, queries: Sequence[int], traffic: Traffic, scope: str
) -> dict[int | None, list[MemoryHits]]:
    if not (memory and queries):
        return {}
    texts = [traffic.text(query) for query in queries]
    found: dict[int | None, list[MemoryHits]] = {}
    for query, text, vector in zip(queries, texts, traffic.builder.vectors(texts), strict=True):
        plain = unscoped(text)[1]
        hits = memory.recall(plain, vector[None], set, scope, repeats=True)
        is_new = memory.row_of(plain, scope) is None
        found[query] = [hits, hits if is_new else memory.recall(plain, vector[None], set, scope, repeats=False)]
    return found


def _signals(hits: MemoryHits, doc_ids: Sequence[str], traffic: Traffic) -> dict[str, list[float]]:
    """A log holds no vectors, so the adapter reads each document's as the index has it now."""
    doc_ids = [hits.aliases.get(one, one) for one in doc_ids]
    adapted = {}
    if hits.shift is not None and traffic.catalogue and traffic.catalogue.has_vectors:
        adapted = {one: float(vector @ hits.shift) for one, vector in traffic.catalogue.vectors(doc_ids).items()}
    votes = dict(zip(hits.doc_ids, hits.scores, strict=True))
    known = {"memory": votes, "repeat": hits.repeats, "popularity": hits.popularity, "adapter": adapted}
    return {name: [values.get(one, 0.0) for one in doc_ids] for name, values in known.items()}
