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
# An n-gram's hash takes the high bits of a number, and these low bits say whose it is.
_OWNER_MASK = np.uint64(2**20 - 1)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_TABLE_SIZE = 0x3100


def spelling(query: str, titles: Sequence[str]) -> Floats:
    """The cosine of their sets of letter pairs and triples, in which the edge of a word counts as a letter."""
    owned = _grams([query, *titles])
    owners = (owned & _OWNER_MASK).astype(np.intp)
    grams = owned | _OWNER_MASK
    # Equal n-grams lie together, and the query's comes first among them.
    is_shared = np.maximum.accumulate(grams * (owners == 0)) == grams
    sizes = np.bincount(owners, minlength=len(titles) + 1)
    shared = np.bincount(owners, is_shared, len(sizes))
    return np.asarray(shared[1:] / np.sqrt(np.maximum(sizes[0] * sizes[1:], 1)), np.float64)


def _grams(texts: Sequence[str]) -> NDArray[np.uint64]:
    """Each text's different n-grams, all sorted together, with the text's position in their low bits."""
    padded = [f" {unicodedata.normalize('NFKC', text[:READ_CHARS]).casefold()} " for text in texts]
    codes = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), "<u4")
    owners = np.repeat(np.arange(len(texts), dtype=np.uint64), [len(text) for text in padded])
    is_space = _separators().take(codes, mode="clip")
    # A run of spaces within a text is one space.
    kept = np.concatenate([[True], ~(is_space[1:] & is_space[:-1]) | (owners[1:] != owners[:-1])])
    letters = np.where(is_space, _SPACE, codes)[kept].astype(np.uint64)
    owners = owners[kept]

    pairs = (letters[:-1] * _MULTIPLIER + letters[1:]) * _MULTIPLIER
    triples = (pairs[:-1] + letters[2:]) * _MULTIPLIER
    whole_pairs = ((pairs & ~_OWNER_MASK) | owners[:-1])[owners[:-1] == owners[1:]]
    whole_triples = ((triples & ~_OWNER_MASK) | owners[:-2])[owners[:-2] == owners[2:]]
    owned = np.concatenate([whole_pairs, whole_triples])
    owned.sort()
    is_new = np.ones(len(owned), bool)
    is_new[1:] = owned[1:] != owned[:-1]
    return owned[is_new]


@lru_cache(maxsize=1)
def _separators() -> NDArray[np.bool_]:
    """By code point, up to the last block of common punctuation."""
    is_separator = np.array([unicodedata.category(chr(code))[0] in "CPSZ" for code in range(_TABLE_SIZE)])
    is_separator[-1] = False
    return is_separator
