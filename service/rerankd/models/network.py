"""What every engine offers: token ids in, numbers out."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rerankd.models.tokens import Encoded

Floats = NDArray[np.float32]


class Output(StrEnum):
    """The part of a model's result that is wanted. Each is a matrix."""

    LOGITS = "logits"  # one row, with a column for each label
    FIRST_TOKEN = "first-token"  # one row: the first token's last hidden state
    ALL_TOKENS = "all-tokens"  # a row for each token
    NEXT_TOKEN = "next-token"  # one row, with a decoder's logit for each token of its vocabulary


@dataclass(frozen=True)
class EngineInfo:
    engine: str
    precision: str
    device: str
    parity_error: float | None = None
    note: str = ""
    # Set once it can never run again in this process.
    fatal_error: str = ""


class Network(Protocol):
    info: EngineInfo
    # The most tokens worth passing to one call of `run`; 0 if inputs gain nothing from company.
    batch_tokens: int

    def run(self, inputs: Sequence[Encoded]) -> list[Floats]:
        """One result for each input. Safe to call from several threads."""
