"""BM25 over a request's own texts, quickly enough to choose which of them a model should see first."""

import re
import string
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from rerankd.index.analyser import Analyser, analyser_spec

_MAX_TERMS, _MAX_QUERY_CHARS = 16, 500
_K1, _B = 0.9, 0.4
_SPACES = bytes.maketrans(*(marks := (string.punctuation + string.whitespace).encode(), b" " * len(marks)))


def overlap(query: str, texts: Sequence[str]) -> NDArray[np.float64]:
    """A text is not split into words. It is searched for words that begin with each of the query's stems."""
    query = query[:_MAX_QUERY_CHARS]
    # The stemmer turns a last y into i, which the word itself lacks. It also drops accents, which the texts keep.
    stems = dict.fromkeys(term.removesuffix("i") or term for term in _analyser().terms(query))
    for word in re.findall(r"\w+", query.casefold()):
        if not word.isascii() and len(terms := _analyser().terms(word)) == 1:
            stems[word[: len(terms[0])]] = None
    sought = [(f" {stem}{' ' * (len(stem) < 3)}" if stem.isascii() else stem).encode() for stem in stems][:_MAX_TERMS]
    if not sought or not texts:
        return np.zeros(len(texts))
    spaced = [f" {text.casefold()} ".encode().translate(_SPACES) for text in texts]
    counts = np.array([[*map(text.count, sought)] for text in spaced], np.float64)
    lengths, having = np.array([*map(len, spaced)])[:, None], np.count_nonzero(counts, axis=0)
    rarity = np.log1p((len(texts) - having + 0.5) / (having + 0.5))
    return np.asarray((counts / (counts + _K1 * (1 - _B + _B * lengths / lengths.mean())) * rarity).sum(axis=1))


@cache
def _analyser() -> Analyser:
    return Analyser(analyser_spec("english"))
