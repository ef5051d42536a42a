"""Splits a Rerank's long documents into overlapping windows that each fit the strong model, likeliest first."""

import math
import re
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rerankd.index.protocols import Place
from rerankd.models.tokens import PairEncoder
from rerankd.pipeline.outcome import Candidate, Retrieved
from rerankd.pipeline.overlap import overlap

# A text is taken to have no more characters for each token than this, and in ASCII no fewer than that.
MAX_CHARS_PER_TOKEN, _MIN_ASCII_CHARS_PER_TOKEN = 8, 3
_WINDOW_TOKENS = 256
_OVERLAP = 0.2
_SENTENCE = re.compile(r"\S.{20,400}?(?:[.!?](?=\s)|[。！？\n]|$)|\S.{0,400}", re.DOTALL)


def with_windows(given: Retrieved, query: str, encoder: PairEncoder, max_tokens: int, until: float) -> Retrieved:
    """Only the first `max_tokens` of a document count. One that there is no time for is read from its start."""
    used = len(encoder.pair(encoder.query(query), encoder.passage("")).ids)
    room, windows = max(encoder.max_tokens - used, encoder.max_tokens // 2), {}
    for number, candidate in enumerate(given.candidates):
        if time.monotonic() > until:
            break
        if spans := _spans(candidate.text, encoder, room, max_tokens):
            focus = _focus(query, candidate.text[: spans[-1][1]], spans[0][1]) if len(spans) > 1 else spans[0]
            spans = sorted({*spans, focus})
            texts = [candidate.text[start:end] for start, end in spans]
            likeliest = sorted(
                np.argsort(-overlap(query, texts), kind="stable").tolist(), key=lambda one: spans[one] != focus
            )
            windows[number] = [
                candidate._replace(text=texts[one], passage=one, place=Place(start=spans[one][0], end=spans[one][1]))
                for one in likeliest
            ]
    candidates = [windows[number][0] if number in windows else one for number, one in enumerate(given.candidates)]
    return replace(given, candidates=candidates, windows=windows, wholes=given.candidates)


def may_be_long(candidates: Sequence[Candidate], tokens: int) -> bool:
    return any(not _surely_within(one.text, tokens) for one in candidates)


def _surely_within(text: str, tokens: int) -> bool:
    return len(text) <= tokens * (_MIN_ASCII_CHARS_PER_TOKEN if text.isascii() else 0.5)


def _spans(text: str, encoder: PairEncoder, room: int, max_tokens: int) -> list[tuple[int, int]]:
    """None if it can be read whole. Only its start is tokenised, and the rest is taken to be as dense."""
    if _surely_within(text, min(room, max_tokens)):
        return []
    sample = text[: room * MAX_CHARS_PER_TOKEN]
    chars_per_token = min(len(sample) / max(len(encoder.tokenise(sample).ids), 1), MAX_CHARS_PER_TOKEN)
    length = min(len(text), math.ceil(max_tokens * chars_per_token))
    if length <= math.ceil(room * chars_per_token):
        return [] if length == len(text) else [(0, length)]
    size = min(_WINDOW_TOKENS, 0.9 * room) * chars_per_token
    count = math.ceil((length - size) / (size * (1 - _OVERLAP))) + 1
    starts = np.linspace(0, length - size, count).tolist()
    return [(_word_start(text, round(start)), _word_start(text, round(start + size))) for start in starts]


def _focus(query: str, text: str, size: int) -> tuple[int, int]:
    """A window that opens with the likeliest sentence. Models barely notice one at the end of other matter."""
    if not (sentences := list(_SENTENCE.finditer(text))):
        return 0, size
    start = sentences[int(overlap(query, [one[0] for one in sentences]).argmax())].start()
    return start, min(_word_start(text, start + size), len(text))


def _word_start(text: str, place: int) -> int:
    return place if place >= len(text) else text.rfind(" ", max(place - 20, 0), place) + 1 or place
