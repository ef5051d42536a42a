"""Puts the likeliest of an unranked list first, for when the models cannot score all of it."""

import time
from dataclasses import replace

import numpy as np

from rerankd.index.protocols import rounded
from rerankd.pipeline.outcome import Retrieved, Span
from rerankd.pipeline.overlap import overlap
from rerankd.ranking.fusion import ArmHits, ArmName
from rerankd.ranking.ranker import Ranker, Stage, Weights

# The order given may be a ranking that its sender did not declare, so its head is kept even with no word in common.
PREORDER = Ranker.prior(0).with_tiers({Stage.FIRST_STAGE: Weights(rank=-0.1, lexical=1.0)})
# Reading a character takes about this long, over all of a query's terms.
_CHAR_S = 3e-8
_MOST_CHARS, _LEAST_CHARS = 2000, 40


def with_overlap(given: Retrieved, query: str, time_s: float) -> Retrieved:
    """If time is short, it reads only the start of each document."""
    began, candidates = time.monotonic(), given.candidates
    if (chars := int(min(time_s / _CHAR_S / len(candidates), _MOST_CHARS))) < _LEAST_CHARS:
        return given
    scores = rounded(overlap(query, [f"{one.title[:chars]} {one.text[:chars]}" for one in candidates]))
    best = np.argsort(np.negative(scores), kind="stable").tolist()
    hits = ArmHits([candidates[one].id for one in best], [0] * len(best), [scores[one] for one in best])
    return replace(
        given,
        candidates=[
            one._replace(arm_scores={ArmName.LEXICAL: score}) for one, score in zip(candidates, scores, strict=True)
        ],
        span=(span := Span(given.span.start, time.monotonic())),
        arms={ArmName.LEXICAL: hits},
        arm_spans={ArmName.LEXICAL: Span(began, span.end)},
        preordered=True,
    )
