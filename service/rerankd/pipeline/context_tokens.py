"""Cuts a page to max_context_tokens without running past the deadline."""

import asyncio
import time
from collections.abc import Sequence

from rerankd.pipeline.outcome import Candidate
from rerankd.ranking.cut import fit_context
from rerankd.scoring.pairs import Scorer

_CHARS_PER_TOKEN = 8  # generous for prose


def counting_s(page: Sequence[Candidate], max_tokens: int | None, scorer: Scorer, now: float) -> float:
    """The time to set aside for a page like this one."""
    size = min(sum(len(hit.title) + len(hit.text) for hit in page), _CHARS_PER_TOKEN * (max_tokens or 0))
    return 2 * scorer.cost.tokenise_s(size, now)


async def hits_that_fit(page: Sequence[Candidate], max_tokens: int, scorer: Scorer, due: float) -> tuple[int, bool]:
    """How many hits fit, and whether there was time to count them exactly.

    A text has no more tokens than bytes, plus one that marks its start. That stands in for a text that there is no
    time to tokenise, so the limit holds either way.
    """
    texts = [hit.scored_text for hit in page]
    bounds = [len(text.encode()) + 1 for text in texts]
    if sum(bounds) <= max_tokens:
        return len(page), True
    exact = True

    def count(position: int) -> int:
        nonlocal exact
        text = texts[position]
        # The head of a huge text is nearly always enough to rule it out.
        for size in (min(len(text), _CHARS_PER_TOKEN * (max_tokens + 1)), len(text)):
            if time.monotonic() + scorer.cost.tokenise_s(size, time.monotonic()) > due:
                exact = False
                return bounds[position]
            tokens = len(scorer.model.encoder.tokenise(text[:size], limit=size).ids)
            if size == len(text) or tokens > max_tokens:
                break
        return tokens

    kept = len(await asyncio.to_thread(fit_context, range(len(page)), count, max_tokens))
    return kept, exact or kept == len(page)
