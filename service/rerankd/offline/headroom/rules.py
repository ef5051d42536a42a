"""What the report calls a ranker. One that weighs only the logit and the rank goes by its shorthand."""

from rerankd.config.prior_weight import prior_weight_of
from rerankd.ranking.ranker import Ranker

# By the model's score alone.
PLAIN = Ranker.prior(0.0)


def shorthand(ranker: Ranker | None) -> float | None:
    """For the JSON's `prior_weight`."""
    return prior_weight_of(ranker.tiers) if ranker else None


def has_signals(ranker: Ranker) -> bool:
    return shorthand(ranker) is None


def rule_name(ranker: Ranker) -> str:
    if has_signals(ranker):
        return "all signals"
    return "plain" if ranker == PLAIN else f"prior {shorthand(ranker):g}"


def rule_in_words(ranker: Ranker) -> str:
    """Of one that has a shorthand."""
    if ranker == PLAIN:
        return "sorted by score alone"
    return "mixed with the earlier order"
