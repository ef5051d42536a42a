"""Logged pages as lists for the fitter, and as measurements for the gate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.evaluation.statistics import Gain
from rerankd.offline.fitting.fitter import fit
from rerankd.offline.fitting.gate import gain_over, is_enough_feedback, scaled, without_top_document
from rerankd.offline.fitting.lists import Clusters, Lists, Mask, Measured, joined
from rerankd.offline.learning.catalogue import Catalogue
from rerankd.offline.learning.feedback.click_model import ClickModel
from rerankd.offline.learning.feedback.recalling import Recalled
from rerankd.offline.learning.feedback.tallies import SampledRequest
from rerankd.offline.learning.weighing import field_columns
from rerankd.offline.traffic.impressions import SIGNALS, Shown
from rerankd.offline.tuning.incumbent import Incumbent
from rerankd.ranking.boosts import Boost
from rerankd.ranking.fusion import INDEX_ARMS, ArmName
from rerankd.ranking.ranker import Ranker, Spreads, Stage

# One success far down a page must not outweigh dozens at its top.
_LEAST_SEEN = 0.05

# By signal, what it adds to each hit's key.
Parts = dict[str, Values]


def of_search(config: Incumbent, shown: Shown) -> Ranker:
    """A config's weights for a Search with a request's arms and models, and a memory."""
    searches = shown.call == "search"
    arms = {arm: shown.arms.get(arm, 0.0) if searches else 1.0 for arm in INDEX_ARMS}
    return config.ranker(arms | {ArmName.MEMORY: 1.0}, Spreads(*shown.logit_spreads), searches)


def as_called(ranker: Ranker, shown: Shown) -> Ranker:
    if shown.call == "search":
        return ranker
    scored = any(hit.signals[SIGNALS.index("given_score")] for hit in shown.hits)
    return ranker.for_documents(shown.ranked, scored)


class ShownPages:
    """Requests that had a success. Its public arrays have a value for each page, and the others one for each hit."""

    def __init__(
        self,
        by_period: Sequence[Sequence[SampledRequest]],
        starts_s: Sequence[float],
        model: ClickModel,
        catalogue: Catalogue | None,
    ) -> None:
        self.samples = [one for period in by_period for one in period]
        self._model = model
        self.periods = np.arange(len(by_period)).repeat([len(period) for period in by_period])
        impressions = [one.impression for one in self.samples]
        self.sessions = np.array([one.session for one in impressions], np.int64)
        self.queries = np.array([one.session if one.query is None else one.query for one in impressions], np.int64)
        self.documents = np.array([one.shown.hits[one.successes[0]].id for one in impressions])

        self._hits = [hit for one in impressions for hit in one.shown.hits]
        self._pages = np.arange(len(impressions)).repeat([len(one.shown.hits) for one in impressions])
        self.hit_count = len(self._hits)
        self._doc_ids = [hit.id for hit in self._hits]
        self._starts_s = np.array(starts_s)[self.periods[self._pages]]
        # By document id, as it is now. The log holds none.
        self.metadata = catalogue.metadata(self._doc_ids) if catalogue else {}
        firsts = np.searchsorted(self._pages, np.arange(len(impressions)))
        places = np.arange(len(self._hits)) - firsts[self._pages]
        self._ranks = places + np.array([one.shown.offset + 1.0 for one in impressions])[self._pages]
        self._signals = np.array([hit.signals for hit in self._hits])
        self._boosts = np.array([hit.boost for hit in self._hits])
        self._gains = np.zeros(len(self._hits))
        for first, sample in zip(firsts, self.samples, strict=True):
            self._gains[first + np.array(sample.impression.successes)] = sample.weight
        self._stages = stages = np.array([hit.stage for hit in self._hits])
        opens_list = (places == 0) | (stages != np.roll(stages, 1))
        self._lists = np.cumsum(opens_list) - 1
        self._list_pages = self._pages[opens_list]

    def are_enough(self, pages: Mask) -> bool:
        return is_enough_feedback(len(set(self.sessions[pages])), len(set(self.queries[pages])))

    def counts(self, by_query: Mapping[int, Mapping[str, float]], aliases: Mapping[str, str]) -> Values:
        """For each hit."""
        hits = zip(self.queries[self._pages].tolist(), self._doc_ids, strict=True)
        return np.array([by_query.get(query, {}).get(aliases.get(one, one), 0.0) for query, one in hits])

    def field_columns(self, terms: Sequence[Boost]) -> dict[str, Values]:
        return field_columns(terms, self.metadata, self._doc_ids, self._starts_s)

    def fields(self, terms: Sequence[Boost]) -> Values:
        """The signal of that name."""
        return sum((term.weight * self.field_columns([term])[term.name] for term in terms), np.zeros(self.hit_count))

    def parts(self, config: Incumbent, recalled: Recalled) -> Parts:
        options = config.config.options
        repeats = any(one.repeat for one in options.weights.values())
        learned = recalled.with_repeat if repeats else recalled.without_repeat
        return self.weighted(partial(of_search, config), learned | {"fields": self.fields(options.fields)})

    def weighted(self, ranker_of: Callable[[Shown], Ranker], learned: Mapping[str, Values]) -> Parts:
        """`ranker_of` gives a request's weights as if it were a Search. `learned` has the signals that no log holds."""
        names = (*SIGNALS, *learned)
        rankers = (as_called(ranker_of(one.impression.shown), one.impression.shown) for one in self.samples)
        in_order = attrgetter(*names)
        tiers = [{stage: in_order(one) for stage, one in ranker.tiers.items()} for ranker in rankers]
        weights = [tiers[page][hit.stage] for page, hit in zip(self._pages.tolist(), self._hits, strict=True)]
        columns = np.column_stack([self._signals, *learned.values()]) * np.array(weights)
        parts = dict(zip(names, columns.T, strict=True)) | {"boosts": self._boosts}
        # What one model's hits show says nothing about the other model.
        logits = parts.pop("logit")
        return parts | {f"{stage}_logit": logits * (self._stages == stage) for stage in (Stage.CHEAP, Stage.STRONG)}

    def successes(self, parts: Parts) -> Measured:
        """Each page's, if its hits had been sorted by these keys. It is an estimate, by inverse propensity."""
        ranks = np.empty(len(self._ranks))
        ranks[np.lexsort((self._ranks, -np.sum([*parts.values()], axis=0), self._lists))] = self._ranks
        then, now = (np.maximum(self._model.seen(one), _LEAST_SEEN) for one in (self._ranks, ranks))
        return self.measured(np.asarray(np.bincount(self._pages, self._gains * now / then), np.float64))

    def lists(self, signals: Parts) -> Lists:
        """One for each tier of each page. A page counts by its weight, however many of its hits succeeded."""
        gains = self._gains / np.bincount(self._pages, self._gains > 0)[self._pages]
        return Lists(np.bincount(self._lists), signals, gains, self._ranks)

    def of_lists(self, by_page: Clusters) -> Clusters:
        return np.asarray(by_page[self._list_pages])

    def likelihoods(self, signals: Parts, start: Mapping[str, float], seen: Mask) -> Values:
        """Every page's log-likelihood, under the weights that fit the pages in `seen`."""
        found = fit(self.lists(signals), start, self.of_lists(seen))
        return np.asarray(np.bincount(self._list_pages, found.log_likelihoods), np.float64)

    def measured(self, quality: Values) -> Measured:
        return Measured(quality, np.zeros(len(quality)), self.queries, self.sessions, self.documents)


@dataclass(frozen=True, slots=True)
class ClickGain:
    """On some held-out requests that had a success. The gain is a share of the successes under the other order."""

    session_count: int
    query_count: int
    gain: Gain | None


def click_gain(scopes: Sequence[tuple[Measured, Measured]]) -> ClickGain:
    """From each scope's successes under a new order and an old one.

    Its interval also covers the gain without the document that moves it most, which may be one caller's doing.
    """
    if not scopes:
        return ClickGain(0, 0, None)
    new, old = map(joined, zip(*scopes, strict=True))
    assert new.sessions is not None
    found = ClickGain(len(set(new.sessions)), len(set(new.queries)), None)
    if not is_enough_feedback(found.session_count, found.query_count):
        return found
    others = without_top_document(new, old, either_way=True)
    if min(len(set(new.sessions[others])), len(set(new.queries[others]))) < 2:
        return found
    whole = _relative(new, old)
    rest = _relative(new.among(others), old.among(others))
    ends = [end for gain in (whole, rest) for end in (gain.low, gain.high) if end is not None]
    return replace(found, gain=replace(whole, low=min(ends), high=max(ends)))


def _relative(new: Measured, old: Measured) -> Gain:
    return scaled(gain_over(new, old), 1 / float(old.quality.mean()))
