"""Scores a run of pairs in one call to native code, from their text to their logits."""

import ctypes
from array import array
from collections.abc import Sequence
from ctypes import c_double, c_int, c_void_p
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rerankd.models.families.family import LabelLogit
from rerankd.models.native.engine import NativeNetwork
from rerankd.models.native.library import check_mirrors
from rerankd.models.native.wordpiece import NativeWordPiece
from rerankd.models.tokens import MAX_CHARS_PER_TOKEN, Encoder, Tokens


class ResultStruct(ctypes.Structure):
    """What a worker leaves for a pair. `tokenise_s` and `run_s` are its work, and `wall_s` the time that both took."""

    _fields_ = (
        *((name, c_double) for name in ("logit", "tokenise_s", "run_s", "wall_s", "predicted_s")),
        *((name, c_int) for name in ("passage_tokens", "truncated", "tokens", "ended")),
    )


RESULT = np.dtype(ResultStruct)


class RerankerStruct(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("model", "wordpiece", "layout_ids", "layout_types")),
        *((name, c_int) for name in ("layout_count", "max_tokens", "max_chars", "positive", "negative")),
    )


class PairsStruct(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("reranker", "query")),
        ("passages", ctypes.c_char_p),
        *((name, c_void_p) for name in ("starts", "candidates", "costs_s", "results")),
        *((name, c_int) for name in ("query_count", "query_cut", "cancelled")),
    )


class Utf8Texts(NamedTuple):
    """Text n is the bytes from `starts[n]` to `starts[n + 1]`."""

    data: bytes
    starts: "array[int]"


class NativeReranker:
    """A classifier on the kernel, with BERT's tokenizer."""

    def __init__(self, network: NativeNetwork, encoder: Encoder, wordpiece: NativeWordPiece, logit: LabelLogit) -> None:
        check_mirrors(network.library, Result=ResultStruct, Reranker=RerankerStruct, Pairs=PairsStruct)
        self.network = network
        self.encoder = encoder
        self.struct = RerankerStruct(
            model=network.address,
            wordpiece=wordpiece.address,
            layout_ids=encoder.layout.ids.ctypes.data,
            layout_types=encoder.layout.types.ctypes.data,
            layout_count=len(encoder.layout.ids),
            max_tokens=encoder.max_tokens,
            max_chars=encoder.max_tokens * MAX_CHARS_PER_TOKEN,
            positive=logit.positive,
            negative=-1 if logit.negative is None else logit.negative,
        )
        self.run_pairs = network.library.run_pairs
        self.run_pairs.argtypes = (c_void_p, c_int, c_int, c_double, c_double, c_void_p)
        # This call is too short to be worth handing over the interpreter's lock.
        self.read_ended = ctypes.PYFUNCTYPE(None, c_void_p, c_int, c_void_p)(("read_ended", network.library))


class NativePairs:
    """The query with each of the `candidates` among the passages. Threads may score different runs of them at once."""

    def __init__(
        self,
        reranker: NativeReranker,
        query: Tokens,
        passages: Utf8Texts,
        candidates: Sequence[int],
        costs_s: Sequence[float],
        results: NDArray[np.void],
    ) -> None:
        self._reranker = reranker
        # The struct holds only addresses, so what they point to is kept here.
        self._results = results
        self._arrays: dict[str, array[int] | array[float]] = {
            "query": array("i", query.ids.tobytes()),
            "starts": passages.starts,
            "candidates": array("q", candidates),
            "costs_s": array("d", costs_s),
        }
        self._struct = PairsStruct(
            reranker=ctypes.addressof(reranker.struct),
            passages=passages.data,
            results=results.ctypes.data,
            query_count=len(query.ids),
            query_cut=query.cut,
            **{name: values.buffer_info()[0] for name, values in self._arrays.items()},
        )
        self._address = ctypes.addressof(self._struct)

    def score(self, start: int, stop: int, left_s: float, stretch: float) -> int:
        """Fills in their results, while the next pair's cost times `stretch` fits in what remains of `left_s`.

        Returns `stop`, or the position of a pair that it stopped at because the tokenizers library must encode it.
        """
        reranker = self._reranker
        scratch = reranker.network.scratch(reranker.encoder.max_tokens)
        stopped: int = reranker.run_pairs(self._address, start, stop, left_s, stretch, scratch)
        return stopped

    def ended(self) -> bytes:
        """A flag for each pair. Where it is set, this thread can read the rest of the result."""
        flags = (ctypes.c_uint8 * len(self._results))()
        self._reranker.read_ended(self._struct.results, len(flags), flags)
        return bytes(flags)

    def cancel(self) -> None:
        """No further pair starts."""
        self._struct.cancelled = True
