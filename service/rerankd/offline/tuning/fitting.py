"""Fits one tier's weights to judged lists, by a listwise loss that is pulled towards the starting weights."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from rerankd.offline.evaluation.measures import Values
from rerankd.ranking.ranker import Weights

# A move that changes a signal's part in the log-odds by one standard deviation costs as much as this many queries.
_PULL = 10.0
# A model whose logit had no say could not be told from one that never ran.
_LEAST_LOGIT = 0.01
_MOST_WEIGHT = 1000


class JudgedList(NamedTuple):
    """One query's candidates in one tier."""

    signals: Mapping[str, Values]
    gains: Values


def log_softmax(keys: Values, starts: NDArray[np.intp], sizes: NDArray[np.intp]) -> Values:
    """Within each of several lists, which lie end to end."""
    keys = keys - np.repeat(np.maximum.reduceat(keys, starts), sizes)
    return np.asarray(keys - np.repeat(np.log(np.add.reduceat(np.exp(keys), starts)), sizes))


def fit_weights(lists: Sequence[JudgedList], start: Weights, names: Sequence[str]) -> Weights:
    """Weights for these signals, on the scale of `start`, so that a boost is worth what it was.

    Each list's softmax is fitted to its share of the gains. No signal may count against its own meaning.
    """
    lists = [one for one in lists if len(one.gains) and one.gains.max() > one.gains.min()]
    if not lists:
        return start
    sizes = np.array([len(one.gains) for one in lists])
    starts, signs = np.cumsum(sizes) - sizes, np.array([-1.0 if name == "rank" else 1.0 for name in names])
    columns = [np.concatenate([one.signals.get(name, 0 * one.gains) for one in lists]) for name in names]
    values = np.column_stack(columns) * signs
    values -= np.repeat(np.add.reduceat(values, starts) / sizes[:, None], sizes, axis=0)
    spreads = values.std(axis=0)
    varies = spreads > 1e-9
    values = np.divide(values, spreads, out=np.zeros_like(values), where=varies)
    shares = np.concatenate([one.gains / one.gains.sum() for one in lists])

    def loss(weights: Values) -> tuple[float, Values]:
        logs = log_softmax(values @ weights, starts, sizes)
        return float(-shares @ logs), (np.exp(logs) - shares) @ values

    given = np.array([getattr(start, name) for name in names])
    # Scaling every weight changes no order, so the data alone says how sure the starting weights are.
    before = np.abs(given) * spreads
    direction = before / max(before.sum(), 1e-9)

    def along(size: Values) -> tuple[float, float]:
        value, slopes = loss(size[0] * direction)
        return value, float(slopes @ direction)

    centre = minimize(along, [1.0], jac=True, bounds=[(0, 100)]).x[0] * direction

    def pulled(weights: Values) -> tuple[float, Values]:
        value, slopes = loss(weights)
        return value + _PULL / 2 * float(np.sum((weights - centre) ** 2)), slopes + _PULL * (weights - centre)

    floors = [(_LEAST_LOGIT if name == "logit" else 0.0, None) for name in names]
    fitted = minimize(pulled, centre, jac=True, bounds=floors).x
    scale = (before.sum() or 1.0) / max(fitted[before > 0].sum(), 0.1 * fitted.sum(), 1e-9)
    weights = np.divide(scale * signs * fitted, spreads, out=given.copy(), where=varies)
    weights /= max(np.abs(weights).max() / _MOST_WEIGHT, 1.0)
    return Weights(**{name: float(f"{weight:.3g}") + 0.0 for name, weight in zip(names, weights, strict=True)})
