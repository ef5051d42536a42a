"""One request's pairs: their predicted work, their tokens, and what each model made of them."""

import hashlib
import math
import time
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from rerankd.models.native.runs import Utf8Texts
from rerankd.models.reranker import Reranker
from rerankd.models.tokens import MAX_CHARS_PER_TOKEN, PairEncoder, Tokens
from rerankd.ranking.planner import Costs
from rerankd.scoring.cache import Caches, Scored
from rerankd.scoring.cost import CostModel

QUERY = -1
_HASHED_AT_A_TIME = 64


@dataclass(frozen=True, eq=False)
class Scorer:
    model: Reranker
    cost: CostModel

    @cached_property
    def key(self) -> bytes:
        return f"{self.model.weights_digest}{self.model.network.info.precision}".encode() + self.model.encoder.key


class Texts:
    """A request's passages by candidate, and its query at QUERY. Models that tokenise alike share the tokens."""

    def __init__(
        self,
        query: str,
        passages: Sequence[str],
        max_tokens: int,
        caches: Caches | None,
        hash_until: float = math.inf,
        scope: bytes = b"",
    ) -> None:
        """Passages that there is no time to hash go without the caches. Only requests of one `scope` share entries."""
        self.count = len(passages)
        self.caches = caches
        # No model reads further, and the extra character keeps a text that was cut distinct from one that ends there.
        self._texts = [text[: max_tokens * MAX_CHARS_PER_TOKEN + 1] for text in (*passages, query)]
        encoded = [*map(str.encode, self._texts)]
        sizes = [*map(len, encoded)]
        self.sizes = np.array(sizes, np.float64)
        self.utf8 = Utf8Texts(b"".join(encoded), array("q", accumulate(sizes, initial=0)))
        self.query_digest = _digests(scope, [encoded.pop()])[0] if caches else b""
        self.digests: list[bytes] = []
        while caches and (done := len(self.digests)) < self.count and time.monotonic() < hash_until:
            self.digests += _digests(scope, encoded[done : done + _HASHED_AT_A_TIME])
        # The same for requests with the same pairs, and empty if they do not all use the caches.
        self.key = b"".join([self.query_digest, *self.digests]) if len(self.digests) == self.count else b""
        self._tokens: dict[tuple[bytes, int], Tokens] = {}
        self._from_cache: set[tuple[bytes, int]] = set()

    @property
    def token_cache_hits(self) -> int:
        return len(self._from_cache)

    def known(self, encoder: PairEncoder, number: int) -> Tokens | None:
        tokens = self._tokens.get((encoder.key, number))
        if tokens is None and self.caches and 0 <= number < len(self.digests):
            tokens = self.caches.tokens.get(encoder.key + self.digests[number])
            if tokens is not None:
                self._from_cache.add((encoder.key, number))
        return tokens

    def tokenise(self, encoder: PairEncoder, number: int) -> Tokens:
        side = encoder.query if number == QUERY else encoder.passage
        tokens = self._tokens[encoder.key, number] = side(self._texts[number])
        if self.caches and 0 <= number < len(self.digests):
            self.caches.tokens.put(encoder.key + self.digests[number], tokens)
        return tokens

    def tokens(self, encoder: PairEncoder, number: int) -> Tokens:
        return self.known(encoder, number) or self.tokenise(encoder, number)


def _digests(scope: bytes, texts: Sequence[bytes]) -> list[bytes]:
    prefix = scope + b"\0"
    return [hashlib.sha256(prefix + text).digest()[:16] for text in texts]


class Pairs:
    """The query with each of the first `depth` passages, for one model."""

    def __init__(self, scorer: Scorer, texts: Texts, depth: int, now: float) -> None:
        self.scorer = scorer
        self.texts = texts
        tokens, costs_s = scorer.cost.predict(texts.sizes[:depth] + texts.sizes[QUERY], now)
        self.tokens: list[int] = tokens.tolist()
        self.costs_s: list[float] = costs_s.tolist()
        self.results: list[Scored | None] = [None] * depth
        self._query_key = scorer.key + texts.query_digest
        if texts.caches and any(known := texts.caches.scores.get(self._query_key, texts.digests[:depth])):
            self.results[: len(known)] = known
            self.costs_s = [
                0.0 if result else cost_s for result, cost_s in zip(self.results, self.costs_s, strict=True)
            ]

    def costs(self, order: Sequence[int] | None = None) -> Costs:
        costs_s = self.costs_s if order is None else [self.costs_s[candidate] for candidate in order]
        return Costs(costs_s, self.scorer.cost.batch_s)

    def record(self, candidates: Sequence[int], results: Iterable[Scored]) -> None:
        digests = self.texts.digests
        entries = []
        for candidate, result in zip(candidates, results, strict=True):
            self.results[candidate] = result
            if candidate < len(digests) and math.isfinite(result.logit):
                entries.append((digests[candidate], result))
        if self.texts.caches:
            self.texts.caches.scores.put(self._query_key, entries)
