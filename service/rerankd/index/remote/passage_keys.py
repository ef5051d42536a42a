"""A back end holds a row for each passage, under a key that names the document. This maps keys to documents."""

import math
from collections.abc import Callable, Sequence

from rerankd.index.manifest import Manifest
from rerankd.index.protocols import rounded
from rerankd.ranking.fusion import ArmHits

# Well inside Lucene's limit on a term and Milvus's on a VARCHAR.
MAX_ID_BYTES = 16_000

_HEAD_SLACK = 1.25
_WIDENING = 3


def passage_key(doc_id: str, number: int) -> str:
    return f"{number}:{doc_id}"


def split_key(key: str) -> tuple[str, int]:
    number, _, doc_id = key.partition(":")
    return doc_id, int(number)


def best_documents(
    best_keys: Callable[[int], Sequence[tuple[str, float]]], depth: int, manifest: Manifest, max_k: int
) -> ArmHits:
    """The best `depth` documents among the best `max_k` passages, each at its best passage.

    `best_keys(k)` gives the best k keys in order, with their scores, and fewer only if no more match.
    """
    best: dict[str, float] = {}
    numbers: dict[str, list[int]] = {}
    per_document = max(manifest.passage_count / max(manifest.document_count, 1), 1)
    k = math.ceil(depth * (1 + (per_document - 1) * _HEAD_SLACK))
    while len(best) < depth:
        keys, best, numbers = best_keys(min(k, max_k)), {}, {}
        for key, score in keys:
            doc_id, number = split_key(key)
            best.setdefault(doc_id, score)
            numbers.setdefault(doc_id, []).append(number)
        if len(keys) < k or k >= max_k:
            break
        k *= _WIDENING
    doc_ids = list(best)[:depth]
    passages, scores = [numbers[one][0] for one in doc_ids], rounded([best[one] for one in doc_ids])
    return ArmHits(doc_ids, passages, scores, others=lambda doc_id: numbers.get(doc_id, ()))
