"""Splits a long text into overlapping windows that each fit a reranker, likeliest first."""

import math
import re
from collections.abc import Sequence

import numpy as np

from rerankd.index.bm25 import score_texts
from rerankd.models.tokens import PairEncoder

# A text is taken to have no more characters for each token than this, and in ASCII no fewer than that.
MAX_PROSE_CHARS_PER_TOKEN = 8
_MIN_ASCII_CHARS_PER_TOKEN = 3
_USUAL_MAX_BYTES_PER_TOKEN = 5
_MAX_BYTES_PER_CHAR = 4
_WINDOW_TOKENS = 256
_OVERLAP = 0.2
_MAX_WORD_CHARS = 20
_SENTENCE = re.compile(r"\S.{20,400}?(?:[.!?](?=\s)|[。！？\n]|$)|\S.{0,400}", re.DOTALL)

# Where a window starts and ends, in characters.
Span = tuple[int, int]


def plainly_long(texts: Sequence[str], encoder: PairEncoder, max_tokens: int) -> list[int]:
    """The positions of the texts that are plainly long. Most need no closer look than their length."""
    surely_short = min(encoder.max_tokens * _USUAL_MAX_BYTES_PER_TOKEN / _MAX_BYTES_PER_CHAR, max_tokens / 2)
    return [
        number
        for number, text in enumerate(texts)
        if len(text) > surely_short and is_plainly_long(text, encoder, max_tokens)
    ]


def is_plainly_long(text: str, encoder: PairEncoder, max_tokens: int) -> bool:
    """Whether its length alone suggests that it is past the model's window, or may be past `max_tokens`."""
    most_bytes = encoder.max_tokens * _USUAL_MAX_BYTES_PER_TOKEN
    if text.isascii():
        return len(text) > min(most_bytes, max_tokens * _MIN_ASCII_CHARS_PER_TOKEN)
    return len(text) > min(most_bytes, max_tokens / 2) or len(text.encode()) > most_bytes


def room_beside(query: str, encoder: PairEncoder) -> int:
    """How many tokens the query leaves for a document."""
    return encoder.max_tokens - len(encoder.pair(encoder.query(query), encoder.passage("")).ids)


def windows_of(
    title: str, text: str, query: str, encoder: PairEncoder, room: int, max_tokens: int
) -> list[tuple[int, Span]]:
    """Each with its number in the text's order. None if it can be read whole. Only the first `max_tokens` count."""
    title_tokens = len(encoder.tokenise(title).ids) if title else 0
    spans = _even_spans(text, encoder, max(room - title_tokens, encoder.max_tokens // 2), max_tokens)
    if not spans:
        return []
    focus = _focus(query, text[: spans[-1][1]], spans[0][1]) if len(spans) > 1 else spans[0]
    spans = sorted({*spans, focus})
    scores = score_texts(query, [text[start:end] for start, end in spans]).tolist()
    return sorted(enumerate(spans), key=lambda window: (window[1] != focus, -scores[window[0]]))


def _even_spans(text: str, encoder: PairEncoder, room: int, max_tokens: int) -> list[Span]:
    """Only its start is tokenised, and the rest is taken to be as dense."""
    sample = text[: room * MAX_PROSE_CHARS_PER_TOKEN]
    chars_per_token = min(len(sample) / max(len(encoder.tokenise(sample).ids), 1), MAX_PROSE_CHARS_PER_TOKEN)
    length = min(len(text), math.ceil(max_tokens * chars_per_token))
    if length <= math.ceil(room * chars_per_token):
        return [] if length == len(text) else [(0, length)]
    size = min(_WINDOW_TOKENS, 0.9 * room) * chars_per_token
    count = math.ceil((length - size) / (size * (1 - _OVERLAP))) + 1
    starts = np.linspace(0, length - size, count).tolist()
    return [(_word_start(text, round(start)), _word_start(text, round(start + size))) for start in starts]


def _focus(query: str, text: str, size: int) -> Span:
    """A window that opens with the likeliest sentence. Models barely notice one at the end of other matter."""
    if not (sentences := list(_SENTENCE.finditer(text))):
        return 0, size
    start = sentences[int(score_texts(query, [one[0] for one in sentences]).argmax())].start()
    return start, min(_word_start(text, start + size), len(text))


def _word_start(text: str, place: int) -> int:
    if place >= len(text):
        return place
    space = text.rfind(" ", max(place - _MAX_WORD_CHARS, 0), place)
    return space + 1 if space >= 0 else place
