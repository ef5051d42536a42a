"""Gives a Rerank's long documents their windows, in the time that there is."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from rerankd.index.protocols import Place
from rerankd.index.splitting.windows import plainly_long, room_beside, windows_of
from rerankd.models.tokens import PairEncoder
from rerankd.pipeline.budget import wait_s
from rerankd.pipeline.model_text import model_title
from rerankd.pipeline.outcome import Candidate, Retrieved
from rerankd.ranking.target import Target
from rerankd.scoring.cache import Scored

_TURN_S = 0.005


class Splitter:
    """It has one thread, which requests take in short turns, so that none can hold up another or the event loop."""

    def __init__(self, encoder: PairEncoder) -> None:
        self._encoder = encoder
        self._thread = ThreadPoolExecutor(1, "windows")

    async def before_scoring(self, given: Retrieved, query: str, target: Target, until: float) -> Retrieved:
        """Puts the likeliest window in the place of each document that is plainly long.

        Tokenising all those that only might be would cost every request depth, so the strong model finds them out.
        """
        numbers = plainly_long([one.text for one in given.candidates], self._encoder, target.max_document_tokens)
        if not (windows := await self._split(given, numbers, query, target, until)):
            return given
        candidates = [windows[number][0] if number in windows else one for number, one in enumerate(given.candidates)]
        return replace(given, candidates=candidates, windows=windows, wholes=given.candidates)

    async def after_scoring(
        self, given: Retrieved, scored: Mapping[int, Scored], query: str, target: Target, until: float
    ) -> Retrieved:
        """Adds windows for the documents of which the model has read only the start."""
        numbers = [number for number, result in scored.items() if result.truncated and number not in given.windows]
        if not (windows := await self._split(given, numbers, query, target, until)):
            return given
        added = {number: [given.candidates[number], *others] for number, others in windows.items()}
        return replace(given, windows={**given.windows, **added}, wholes=given.wholes or given.candidates)

    async def _split(
        self, given: Retrieved, numbers: Sequence[int], query: str, target: Target, until: float
    ) -> dict[int, list[Candidate]]:
        """As many as there is time for. Only the first `max_document_tokens` of a document count."""
        if not numbers:
            return {}
        waiting = deque(numbers)
        windows: dict[int, list[Candidate]] = {}
        room = cache(partial(room_beside, query, self._encoder))

        def take_turn() -> None:
            end = min(time.monotonic() + _TURN_S, until)
            while waiting and time.monotonic() < end:
                number = waiting.popleft()
                if split := _windows(given.candidates[number], query, self._encoder, room(), target):
                    windows[number] = split

        with suppress(TimeoutError):
            while waiting and (now := time.monotonic()) < until:
                turn = asyncio.get_running_loop().run_in_executor(self._thread, take_turn)
                await asyncio.wait_for(turn, wait_s(until, now))
        # A turn that ran out of time may still add to it.
        return windows.copy()


def _windows(document: Candidate, query: str, encoder: PairEncoder, room: int, target: Target) -> list[Candidate]:
    title = model_title(document, target)
    spans = windows_of(title, document.text, query, encoder, room, target.max_document_tokens)
    return [
        document._replace(text=document.text[start:end], passage=number, place=Place(start=start, end=end))
        for number, (start, end) in spans
    ]
