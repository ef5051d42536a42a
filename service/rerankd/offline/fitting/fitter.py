"""Fits weights to lists from any source, by a listwise loss that is pulled towards the starting weights."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from rerankd.offline.evaluation.measures import CUTOFF, Values
from rerankd.offline.fitting.lists import Lists, Mask

# A move that changes a signal's part in the log-odds by one standard deviation costs as much as this many lists.
_PULL = 10.0
# The same for the terms that stand for where a candidate was shown.
_POSITION_PULL = 1.0
# A model whose logit had no say could not be told from one that never ran.
LEAST_LOGIT = 0.01
_MOST_WEIGHT = 1000


@dataclass(frozen=True)
class Fit:
    # On the scale of the starting weights, so that a boost is worth what it was.
    weights: dict[str, float]
    # Of each list's gains, whether or not it was fitted on.
    log_likelihoods: Values


def fit(lists: Lists, start: Mapping[str, float], seen: Mask | None = None, unsigned: Collection[str] = ()) -> Fit:
    """Fits the softmax of each list in `seen` to its gains.

    A weight keeps the sign that it starts with, and one that starts at 0 is not negative, unless it is `unsigned`.
    Each rank at which a candidate was shown has a term of its own, so gains that depend on position alone give the
    signals nothing.
    """
    given = np.array([*start.values()], np.float64)
    signs = np.where(given < 0, -1.0, 1.0)
    signals, spreads = _standardised(lists, np.column_stack([lists.signals[name] for name in start]) * signs)
    positions = _positions(lists)
    gains = lists.gains if seen is None else np.where(np.repeat(seen, lists.sizes), lists.gains, 0.0)

    # Scaling every weight changes no order, so the data alone says how sure the starting weights are.
    before = np.abs(given) * spreads
    direction = before / max(before.sum(), 1e-9)
    size, _ = _descend(lists, gains, (signals @ direction)[:, None], positions, np.ones(1), 0.0, [(0, 100)])

    least = {name: LEAST_LOGIT for name in start if name.endswith("logit")} | dict.fromkeys(unsigned, -np.inf)
    bounds = [(least.get(name, 0.0), np.inf) for name in start]
    fitted, keys = _descend(lists, gains, signals, positions, size * direction, _PULL, bounds)

    scale = (before.sum() or 1.0) / max(fitted[before > 0].sum(), 0.1 * np.abs(fitted).sum(), 1e-9)
    weights = np.divide(scale * signs * fitted, spreads, out=given.copy(), where=spreads > 0)
    weights /= max(np.abs(weights).max() / _MOST_WEIGHT, 1.0)
    return Fit(dict(zip(start, weights.tolist(), strict=True)), lists.totals(lists.gains * lists.log_softmax(keys)))


def rounded(weight: float) -> float:
    """Short enough for a config, and never -0.0."""
    return float(f"{weight:.3g}") or 0.0


def _standardised(lists: Lists, columns: Values) -> tuple[Values, Values]:
    """Each column about its list's mean and in units of its deviation, and those deviations."""
    columns = columns - lists.each(lists.totals(columns) / lists.sizes[:, None])
    spreads = columns.std(axis=0)
    spreads[spreads <= 1e-9] = 0.0
    return np.divide(columns, spreads, out=np.zeros_like(columns), where=spreads > 0), spreads


def _positions(lists: Lists) -> Values:
    ranks = lists.shown_ranks
    if ranks is None:
        return np.zeros((len(lists.gains), 0))
    return _standardised(lists, np.column_stack([np.log(ranks), *(ranks == at for at in range(1, CUTOFF + 1))]))[0]


def _descend(
    lists: Lists,
    gains: Values,
    signals: Values,
    positions: Values,
    prior: Values,
    pull: float,
    bounds: list[tuple[float, float]],
) -> tuple[Values, Values]:
    """The signals' most probable coefficients, and each candidate's key under them with its position's terms."""
    columns = np.hstack([signals, positions])
    position_count = positions.shape[1]
    centre = np.append(prior, np.zeros(position_count))
    pulls = np.array([pull] * len(prior) + [_POSITION_PULL] * position_count)
    list_gains = lists.each(lists.totals(gains))

    def loss(values: Values) -> tuple[float, Values]:
        logs = lists.log_softmax(columns @ values)
        moves = values - centre
        slopes = (list_gains * np.exp(logs) - gains) @ columns + pulls * moves
        return float(pulls @ moves**2 / 2 - gains @ logs), slopes

    values = minimize(loss, centre, jac=True, bounds=bounds + [(-np.inf, np.inf)] * position_count).x
    return values[: len(prior)], columns @ values
