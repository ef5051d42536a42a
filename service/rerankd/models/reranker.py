"""A cross-encoder: encoded pairs in, one relevance logit each out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import numpy as np

from rerankd.common.errors import ModelError
from rerankd.models.network import Network
from rerankd.models.parity import PROBE_PAIRS
from rerankd.models.tokens import Encoded, Encoder

_POSITIVE = re.compile(r"label_1|1|relevant|positive|pos|true|yes|match|entailment", re.IGNORECASE)
_USUAL_DEVIATION = 5.67


def positive_label(name: str, labels: Sequence[str]) -> int | None:
    """Which of two labels means relevant, or None for a model with a single output."""
    if len(labels) == 1:
        return None
    positives = [number for number, label in enumerate(labels) if _POSITIVE.fullmatch(label)]
    if len(labels) != 2 or len(positives) != 1:
        raise ModelError(
            f"model {name} has no label that means relevance: a reranker has one output, or two with one named "
            f"like 'relevant' or 'LABEL_1', and this has {', '.join(labels[:10])}"
        )
    return positives[0]


@dataclass(frozen=True, eq=False)
class Reranker:
    name: str
    weights_digest: str
    encoder: Encoder
    network: Network
    positive: int | None = None

    @property
    def identity(self) -> str:
        """The same for the same weights, whether they came by name or were saved in a folder of that name."""
        return f"{PurePath(self.name).name}@{self.weights_digest} {self.network.info.precision}"

    @cached_property
    def spread(self) -> float:
        """How widely its logits range over the probes, as a multiple of the default strong model's."""
        pairs = [self.encoder.pair(*map(self.encoder.tokenise, pair)) for pair in PROBE_PAIRS]
        deviation = float(np.std(self.score(pairs)))
        return float(f"{deviation / _USUAL_DEVIATION:.2g}") if deviation > 0 else 1.0

    def score(self, pairs: Sequence[Encoded]) -> list[float]:
        """With two labels the logit is the log-odds, so its sigmoid is the positive label's softmax."""
        rows = [result[0] for result in self.network.run(pairs)]
        if self.positive is None:
            return [float(row[0]) for row in rows]
        return [float(row[self.positive] - row[1 - self.positive]) for row in rows]
