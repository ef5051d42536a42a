"""A reranker of any family, as the scheduler sees it: encoded pairs in, one relevance logit each out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import numpy as np

from rerankd.models.families.family import LabelLogit
from rerankd.models.native.engine import NativeNetwork
from rerankd.models.native.runs import NativeReranker
from rerankd.models.network import Floats, Network
from rerankd.models.parity import PROBE_PAIRS
from rerankd.models.tokens import Encoded, Encoder, PairEncoder

_USUAL_DEVIATION = 5.67


def probe_pairs(encoder: PairEncoder) -> list[Encoded]:
    return [encoder.pair(encoder.query(query), encoder.passage(text)) for query, text in PROBE_PAIRS]


@dataclass(frozen=True, eq=False)
class Reranker:
    name: str
    # Of the weights, and of whatever else its family's scores depend on.
    weights_digest: str
    encoder: PairEncoder
    network: Network
    logit: Callable[[Floats], float]
    # Those that it can read, besides Latin.
    scripts: Sequence[str] = ()

    @property
    def identity(self) -> str:
        """The same for the same weights, whether they came by name or were saved in a folder of that name."""
        return f"{PurePath(self.name).name}@{self.weights_digest} {self.network.info.precision}"

    @cached_property
    def spread(self) -> float:
        """How widely its logits range over the probes, as a multiple of the default strong model's."""
        deviation = float(np.std(self.score(probe_pairs(self.encoder))))
        return float(f"{deviation / _USUAL_DEVIATION:.2g}") if deviation > 0 else 1.0

    @cached_property
    def native(self) -> NativeReranker | None:
        """If native code can take its pairs all the way from text to logit."""
        network, encoder, logit = self.network, self.encoder, self.logit
        if isinstance(network, NativeNetwork) and isinstance(encoder, Encoder) and isinstance(logit, LabelLogit):
            return NativeReranker(network, encoder, encoder.wordpiece, logit) if encoder.wordpiece else None
        return None

    def score(self, pairs: Sequence[Encoded]) -> list[float]:
        return [self.logit(rows) for rows in self.network.run(pairs)]
