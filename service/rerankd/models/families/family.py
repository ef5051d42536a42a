"""What a family of rerankers provides."""

from collections.abc import Callable
from typing import NamedTuple

from rerankd.models.network import Floats, Output
from rerankd.models.tokens import PairEncoder


class Asked(NamedTuple):
    """The settings that change how a pair is put to a model."""

    instruction: str | None = None
    max_tokens: int | None = None


AS_PUBLISHED = Asked()


class Family(NamedTuple):
    encoder: PairEncoder
    output: Output
    # From the network's output for a pair to its relevance.
    logit: Callable[[Floats], float]
    # Whatever, besides the network's weights, its scores depend on.
    variant: tuple[object, ...] = ()
