"""The `spelling` signal: how alike a query and a title are, letter by letter."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from rerankd.ranking.evidence import Floats

# As long as a long title, so that the start of a text can stand in for one.
READ_CHARS = 120
_SPACE = ord(" ")
# Each n-gram is hashed into the low bits of a number, and the high bits say whose it is.
_GRAM_BITS = 44
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CODE_BITS = np.uint64(21)
_TABLE_SIZE = 0x3100


def spelling(query: str, titles: Sequence[str]) -> Floats:
    """The cosine of their sets of letter pairs and triples, in which the edge of a word counts as a letter."""
    owners, grams = _grams([query, *titles])
    sizes = np.bincount(owners, minlength=len(titles) + 1)
    if not sizes[0]:
        return np.zeros(len(titles))
    asked = grams[: sizes[0]]
    is_shared = asked[asked.searchsorted(grams).clip(max=len(asked) - 1)] == grams
    shared = np.bincount(owners[is_shared], minlength=len(sizes))
    return np.asarray(shared[1:] / np.sqrt(sizes[0] * np.maximum(sizes[1:], 1)), np.float64)


def _grams(texts: Sequence[str]) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
    """Each text's different n-grams, sorted, and for each the position of its text."""
    padded = [f" {unicodedata.normalize('NFKC', text[:READ_CHARS]).casefold()} " for text in texts]
    codes = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), "<u4").astype(np.uint64)
    owners = np.repeat(np.arange(len(texts), dtype=np.uint64), [len(text) for text in padded])
    codes[_separators()[codes.clip(max=_TABLE_SIZE - 1)]] = _SPACE

    # A run of spaces within a text is one space.
    kept = np.r_[True, (codes[1:] != _SPACE) | (codes[:-1] != _SPACE) | (owners[1:] != owners[:-1])]
    codes = codes[kept]
    owners = owners[kept]
    pairs = (codes[:-1] << _CODE_BITS) | codes[1:]
    triples = (pairs[:-1] << _CODE_BITS) | codes[2:]
    whole_pairs = owners[:-1] == owners[1:]
    whole_triples = owners[:-2] == owners[2:]
    grams = np.concatenate([pairs[whole_pairs], triples[whole_triples]])
    owners = np.concatenate([owners[:-1][whole_pairs], owners[:-2][whole_triples]])

    both = np.sort((owners << np.uint64(_GRAM_BITS)) | ((grams * _MULTIPLIER) >> np.uint64(64 - _GRAM_BITS)))
    both = both[np.diff(both, prepend=both[:1] + np.uint64(1)) != 0]
    return (both >> np.uint64(_GRAM_BITS)).astype(np.intp), both & np.uint64(2**_GRAM_BITS - 1)


@lru_cache(maxsize=1)
def _separators() -> NDArray[np.bool_]:
    """By code point, up to the last block of common punctuation."""
    is_separator = np.array([unicodedata.category(chr(code))[0] in "CPSZ" for code in range(_TABLE_SIZE)])
    is_separator[-1] = False
    return is_separator
