"""What a family of rerankers provides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rerankd.models.network import Floats, Output
from rerankd.models.tokens import PairEncoder


class Asked(NamedTuple):
    """The settings that change how a pair is put to a model."""

    instruction: str | None = None
    max_tokens: int | None = None


AS_PUBLISHED = Asked()


@dataclass(frozen=True, slots=True)
class LabelLogit:
    """A classifier's one output or, with two labels, the log-odds, whose sigmoid is the positive label's softmax."""

    positive: int
    negative: int | None = None

    def __call__(self, rows: Floats) -> float:
        if self.negative is None:
            return float(rows[0, self.positive])
        return float(rows[0, self.positive] - rows[0, self.negative])


class Family(NamedTuple):
    encoder: PairEncoder
    output: Output
    # From the network's output for a pair to its relevance.
    logit: Callable[[Floats], float]
    # Whatever, besides the network's weights, its scores depend on.
    variant: tuple[object, ...] = ()
