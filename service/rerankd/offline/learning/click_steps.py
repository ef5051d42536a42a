"""What to change on the strength of clicks: fitted on the earlier traffic, and tested on the latest."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.evaluation.statistics import ALPHA, Gain, paired
from rerankd.offline.learning.click_model import ClickModel
from rerankd.offline.learning.shown_pages import NAMES, ShownPages
from rerankd.offline.tuning.tuning import MIN_QUERIES

# Of held-out sessions with a success.
MIN_SESSIONS = 15
# Clicks cover only the hits that were shown, and the weights also decide about those that were not. So a weight may
# move only so far from its default.
_LEAST_FACTOR, _MOST_FACTOR, _MOST_MEMORY_FACTOR = 0.5, 2.0, 2.0

Pages = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class ClickGain:
    """On some held-out requests that had a success. The gain is a share of the successes under the default order."""

    session_count: int
    gain: Gain | None


class ClickTrial:
    def __init__(self, pages: ShownPages, held: Pages, model: ClickModel) -> None:
        self._pages, self._held, self._model = pages, held, model
        impressions = [one.impression for one in pages.samples]
        self._sessions = np.array([one.session for one in impressions], np.int64)
        self._queries = np.array([one.session if one.query is None else one.query for one in impressions], np.int64)

    def factors(self, parts: Values, remembers: bool) -> dict[str, float]:
        """What to multiply each signal's weight by. The memory's is 0 unless it earned a place."""
        factors, chosen = {name: float(name != "memory") for name in NAMES}, list[str]()
        others = [name for name, column in zip(NAMES[:-1], parts.T, strict=False) if column.any()]
        # A memory serves the queries that come again, but weights have to hold for new ones.
        steps = [(["memory"], self._sessions, MIN_SESSIONS)] * remembers + [(others, self._queries, MIN_QUERIES)]
        likelihoods = self._pages.predict(parts, chosen, ~self._held)[1]
        for names, units, least in steps:
            if len(set(units[self._held])) < least:
                continue
            coefficients, after = self._pages.predict(parts, [*chosen, *names], ~self._held)
            tried = factors | _factors(coefficients)
            wins = (after, likelihoods), (self.expected(parts, tried), self.expected(parts, factors))
            if all(_sure(self._paired(new, old, units, self._held)) for new, old in wins):
                factors, chosen, likelihoods = tried, [*chosen, *names], after
        return factors

    def expected(self, parts: Values, factors: Mapping[str, float]) -> Values:
        return self._pages.expected(parts @ np.array([factors[name] for name in NAMES]), self._model)

    def gain(self, new: Values, old: Values, among: Pages) -> ClickGain:
        pages = among & self._held
        if (count := len(set(self._sessions[pages]))) < MIN_SESSIONS:
            return ClickGain(count, None)
        gain, each = self._paired(new, old, self._sessions, pages), float(old[pages].sum()) / count
        assert gain.low is not None and gain.high is not None
        return ClickGain(count, replace(gain, mean=gain.mean / each, low=gain.low / each, high=gain.high / each))

    def _paired(self, new: Values, old: Values, units: NDArray[np.int64], pages: Pages) -> Gain:
        numbers = np.unique(units[pages], return_inverse=True)[1]
        after, before = (np.asarray(np.bincount(numbers, one[pages]), np.float64) for one in (new, old))
        return paired(after, before)


def _factors(coefficients: Mapping[str, float]) -> dict[str, float]:
    key = max(coefficients["key"], 1e-9)
    return {
        name: float(np.clip(value / key, 0, _MOST_MEMORY_FACTOR))
        if name == "memory"
        else float(np.clip(1 + value / key, _LEAST_FACTOR, _MOST_FACTOR))
        for name, value in coefficients.items()
        if name != "key"
    }


def _sure(gain: Gain) -> bool:
    return gain.mean > 0 and gain.p_value is not None and gain.p_value < 2 * ALPHA
