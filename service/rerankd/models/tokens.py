"""Text to model input. Each side of a pair is tokenised by itself, so a query is tokenised once per request."""

import hashlib
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from rerankd.models.native.wordpiece import native_wordpiece

# A text is cut to this many characters for each token wanted, before it is tokenised. Prose has four or five.
MAX_CHARS_PER_TOKEN = 12

# In a layout, where the next side's tokens go.
_NEXT_SIDE = -1

Ids = NDArray[np.int32]


@dataclass(frozen=True, slots=True)
class Tokens:
    """One text's tokens, without special ones. `cut` says that the text goes on beyond them."""

    ids: Ids
    cut: bool


@dataclass(frozen=True, slots=True)
class Encoded:
    """A model's whole input for one text or pair."""

    ids: Ids
    types: Ids
    truncated: bool
    # How many of the first tokens a decoder reads alike in all of one query's pairs.
    shared: int = 0


class PairEncoder(Protocol):
    """What the scheduler needs to make a model's inputs. Safe to call from several threads."""

    max_tokens: int
    # Encoders with the same key give the same Tokens, so the cascade's models can share them.
    key: bytes

    def tokenise(self, text: str, limit: int | None = None) -> Tokens:
        """A text by itself, for counting: all its tokens, or at least `limit` of them (by default, the window)."""
        ...

    def query(self, text: str) -> Tokens: ...
    def passage(self, text: str) -> Tokens: ...
    def pair(self, query: Tokens, passage: Tokens) -> Encoded: ...


def ids_of(tokenizer: Tokenizer, text: str) -> Ids:
    # Unlike encode, the batch call releases the GIL and skips the offsets.
    return np.array(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids, np.int32)


def share_window(first: int, second: int, room: int) -> tuple[int, int]:
    """How many tokens each side keeps. The longer gives way first, as in the tokenizers library."""
    if first + second <= room:
        return first, second
    shorter = min(first, second, room // 2)
    return (shorter, room - shorter) if first <= second else (room - shorter, shorter)


class Encoder:
    """Lays tokens out as the model's tokenizer would, for single texts (`sides=1`) or pairs (`sides=2`)."""

    def __init__(
        self, tokenizer: Tokenizer, max_tokens: int, sides: int, token_types: bool = True, prompt: str = ""
    ) -> None:
        """`prompt` goes before each query."""
        self.tokenizer = tokenizer
        self._prompt = prompt
        self.max_tokens = max_tokens
        self.wordpiece = native_wordpiece(tokenizer)
        self.key = hashlib.sha256(f"{max_tokens} {prompt}{tokenizer.to_str()}".encode()).digest()[:8]
        sample = tokenizer.encode(*["a"] * sides)
        self._room = max_tokens - sum(sample.special_tokens_mask)
        ids, types = [], []
        for place, (special, side) in enumerate(zip(sample.special_tokens_mask, sample.sequence_ids, strict=True)):
            if special or side not in sample.sequence_ids[:place]:
                ids.append(sample.ids[place] if special else _NEXT_SIDE)
                types.append(sample.type_ids[place] if token_types else 0)
        self.layout = Encoded(np.array(ids, np.int32), np.array(types, np.int32), truncated=False)
        self._special = [None if one == _NEXT_SIDE else np.array([one], np.int32) for one in ids]

    def tokenise(self, text: str, limit: int | None = None) -> Tokens:
        max_chars = (limit or self.max_tokens) * MAX_CHARS_PER_TOKEN
        return Tokens(self._ids(text[:max_chars]), cut=len(text) > max_chars)

    def query(self, text: str) -> Tokens:
        return self.tokenise(self._prompt + text)

    def passage(self, text: str) -> Tokens:
        return self.tokenise(text)

    def single(self, text: Tokens, limit: int | None = None) -> Encoded:
        """`limit` is a window shorter than the model's."""
        room = self._room - (self.max_tokens - limit if limit else 0)
        return self._lay_out([text.ids[:room]], text.cut or len(text.ids) > room)

    def pair(self, query: Tokens, passage: Tokens) -> Encoded:
        first, second = share_window(len(query.ids), len(passage.ids), self._room)
        truncated = query.cut or passage.cut or first < len(query.ids) or second < len(passage.ids)
        return self._lay_out([query.ids[:first], passage.ids[:second]], truncated)

    def _ids(self, text: str) -> Ids:
        ids = self.wordpiece.ids(text) if self.wordpiece else None
        return ids_of(self.tokenizer, text) if ids is None else ids

    def _lay_out(self, sides: list[Ids], truncated: bool) -> Encoded:
        remaining = iter(sides)
        parts = [next(remaining) if special is None else special for special in self._special]
        return Encoded(np.concatenate(parts), self.layout.types.repeat([len(part) for part in parts]), truncated)
