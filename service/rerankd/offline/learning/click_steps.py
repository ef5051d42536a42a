"""What to change on the strength of clicks: fitted on earlier traffic, and tested on later."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.evaluation.statistics import ALPHA, Gain, paired
from rerankd.offline.learning.click_model import ClickModel
from rerankd.offline.learning.shown_pages import NAMES, ShownPages
from rerankd.offline.learning.tallies import PERIODS
from rerankd.offline.tuning.tuning import MIN_QUERIES

# Of held-out sessions with a success.
MIN_SESSIONS = 15
# Clicks cover only the hits that were shown, and the weights also decide about those that were not. So a weight may
# move only so far from its default.
_LEAST_FACTOR, _MOST_FACTOR = 0.5, 2.0
# The memory's goes further, since a click's strength is well under a judgment's.
_MEMORY_FACTORS = (0.5, 1.0, 2.0, 3.0)
UNCHANGED = {name: float(name != "memory") for name in NAMES}

Pages = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class ClickGain:
    """On some held-out requests that had a success. The gain is a share of the successes under the default order."""

    session_count: int
    gain: Gain | None


class ClickTrial:
    def __init__(self, pages: ShownPages, periods: NDArray[np.int64], model: ClickModel) -> None:
        """`periods` has each page's, from 0."""
        self._pages, self._periods, self._held, self._model = pages, periods, periods == PERIODS - 1, model
        impressions = [one.impression for one in pages.samples]
        self._sessions = np.array([one.session for one in impressions], np.int64)
        self._queries = np.array([one.session if one.query is None else one.query for one in impressions], np.int64)

    def factors(self, parts: Values, remembers: bool) -> dict[str, float]:
        """What to multiply each signal's weight by. The memory's is 0 unless it earned a place."""
        memory = self._memory_factor(parts) if remembers else 0.0
        factors, chosen = UNCHANGED | {"memory": memory}, ["memory"] * bool(memory)
        # A memory serves the queries that come again, but weights have to hold for new ones.
        if len(set(self._queries[self._held])) < MIN_QUERIES:
            return factors
        others = [name for name, column in zip(NAMES[:-1], parts.T, strict=False) if column.any()]
        coefficients, after = self._pages.predict(parts, [*chosen, *others], ~self._held)
        key = max(coefficients["key"], 1e-9)
        tried = factors | {
            one: float(np.clip(1 + coefficients[one] / key, _LEAST_FACTOR, _MOST_FACTOR)) for one in others
        }
        before = self._pages.predict(parts, chosen, ~self._held)[1]
        wins = (after, before), (self.expected(parts, tried), self.expected(parts, factors))
        return tried if all(_sure(self._paired(*pair, self._queries, self._held)) for pair in wins) else factors

    def _memory_factor(self, parts: Values) -> float:
        """A page's votes come from earlier periods alone, so more than the last period can test them."""
        tested, fitted = self._periods > 1, (self._periods > 0) & ~self._held
        if min(len(set(self._sessions[pages])) for pages in (self._held, fitted)) < MIN_SESSIONS:
            return 0.0
        gains = np.zeros(len(tested))
        for period in range(2, PERIODS):
            after, before = (self._pages.predict(parts, names, self._periods < period)[1] for names in (["memory"], []))
            gains += (after - before) * (self._periods == period)
        wins = {factor: self.expected(parts, UNCHANGED | {"memory": factor}) for factor in (0.0, *_MEMORY_FACTORS)}
        pairs = (gains, np.zeros_like(gains)), (wins[1], wins[0])
        if not all(_sure(self._paired(*pair, self._sessions, tested)) for pair in pairs):
            return 0.0
        return max(_MEMORY_FACTORS, key=lambda factor: wins[factor][fitted].sum())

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


def _sure(gain: Gain) -> bool:
    return gain.mean > 0 and gain.p_value is not None and gain.p_value < 2 * ALPHA
