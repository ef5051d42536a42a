"""How a model is trained. It imports nothing heavy, so that `--help` can show the defaults."""

from dataclasses import dataclass

NEGATIVES_PER_POSITIVE = 4


@dataclass(frozen=True)
class Recipe:
    epochs: int = 1
    batch_size: int = 16
    learning_rate: float = 2e-5
    warm_up_share: float = 0.1
    seed: int = 0
