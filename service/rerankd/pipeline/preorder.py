"""Puts the likeliest of an unranked list first, for when the models cannot score all of it."""

import asyncio
import time
from dataclasses import replace

import numpy as np

from rerankd.index.bm25 import score_texts
from rerankd.index.protocols import rounded
from rerankd.pipeline.model_text import model_title
from rerankd.pipeline.outcome import Retrieved, Span
from rerankd.ranking.fusion import ArmHits, ArmName
from rerankd.ranking.ranker import Ranker, Stage
from rerankd.ranking.target import Target

# The order given may be a ranking that its sender did not declare, so its head is kept even with no word in common.
_RANK_SHARE = -0.1
# Beside other signals, the words count as much as a Search's two arms do.
_LEXICAL_WEIGHT = 6.0
# Reading a character takes about this long, over all of a query's terms.
_CHAR_S = 3e-8
_MOST_CHARS = 2000
_LEAST_CHARS = 40
_MAX_INLINE_DOCUMENTS = 100


def needs_preorder(given: Retrieved, target: Target) -> bool:
    """Whether all of a list is to be scored, and neither its order nor its scores say where to begin."""
    if target.ranked or not 0 < len(given.candidates) <= target.plan.depth:
        return False
    weighs_order = any(weights.rank for stage, weights in target.weights.items() if stage is not Stage.FIRST_STAGE)
    first = target.weights.get(Stage.FIRST_STAGE)
    weighs_scores = first is None or bool(first.given_score or first.lexical or first.dense)
    return not (weighs_order or (given.has_given_scores and weighs_scores))


def with_preorder(ranker: Ranker) -> Ranker:
    """Whatever else orders the documents before a model has read them keeps its say."""
    others = ranker.first_stage._replace(rank=0.0)
    weight = _LEXICAL_WEIGHT if others.used() else 1.0
    return ranker.with_tiers({Stage.FIRST_STAGE: others._replace(rank=_RANK_SHARE * weight, lexical=weight)})


async def preordered(given: Retrieved, query: str, target: Target, time_s: float) -> Retrieved:
    if len(given.candidates) > _MAX_INLINE_DOCUMENTS:
        return await asyncio.to_thread(_with_bm25, given, query, target, time_s)
    return _with_bm25(given, query, target, time_s)


def _with_bm25(given: Retrieved, query: str, target: Target, time_s: float) -> Retrieved:
    """If time is short, it reads only the start of each document."""
    began = time.monotonic()
    candidates = given.candidates
    if (chars := int(min(time_s / _CHAR_S / len(candidates), _MOST_CHARS))) < _LEAST_CHARS:
        return given
    texts = [f"{model_title(one, target)[:chars]} {one.text[:chars]}" for one in candidates]
    scores = rounded(score_texts(query, texts))
    best = np.argsort(np.negative(scores), kind="stable").tolist()
    hits = ArmHits([candidates[one].id for one in best], [0] * len(best), [scores[one] for one in best])
    end = time.monotonic()
    return replace(
        given,
        candidates=[
            one._replace(arm_scores={**one.arm_scores, ArmName.LEXICAL: score})
            for one, score in zip(candidates, scores, strict=True)
        ],
        span=Span(given.span.start, end),
        arms={**given.arms, ArmName.LEXICAL: hits},
        arm_spans={**given.arm_spans, ArmName.LEXICAL: Span(began, end)},
        preordered=True,
    )
