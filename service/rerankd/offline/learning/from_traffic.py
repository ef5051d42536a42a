"""One learning from logged requests and their feedback."""

import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from rerankd.common.cores import usable_cores
from rerankd.index.scopes import unscoped
from rerankd.index.vectors import for_similarity
from rerankd.offline.learning.click_model import ClickModel, fit_click_model
from rerankd.offline.learning.click_steps import UNCHANGED, ClickGain, ClickTrial
from rerankd.offline.learning.remembering import Rememberer, Useful
from rerankd.offline.learning.shown_pages import ShownPages
from rerankd.offline.learning.tallies import PERIODS, KeptRequest, tally
from rerankd.offline.traffic.impressions import SIGNALS, Shown
from rerankd.offline.traffic.ledger import Fate, Ledger
from rerankd.ranking.fusion import INDEX_ARMS, ArmName
from rerankd.ranking.ranker import Ranker, Spreads, Weights

# A weaker entry would only take a place among a query's nearest from one that has something to say.
_LEAST_STRENGTH = 0.05


@dataclass(frozen=True)
class TrafficLearning:
    request_count: int
    textless_request_count: int
    # Different texts, and those of them with a useful document.
    query_count: int
    remembered_query_count: int
    successful_request_count: int
    events: Mapping[Fate, int]
    click_model: ClickModel
    # "memory" and "weights", as far as the feedback supports them.
    changes: Sequence[str]
    # By "all", "repeated" and "new".
    estimates: Mapping[str, ClickGain]
    # None if nothing changes.
    ranker: Ranker | None = None
    fingerprint_parts: Mapping[str, str] = field(default_factory=dict)


class ClickedTraffic:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._tallies = ledger, tally(ledger)
        self.model = fit_click_model(self._tallies.patterns)
        self.useful = self._useful(PERIODS - 1)

    def learn(self, rememberer: Rememberer, scratch: Path, judged: Ranker | None = None) -> TrafficLearning:
        """`judged` is what judgments gave. If that has a memory it is only measured, and otherwise it is the start."""
        tallies, samples = self._tallies, [one for period in self._tallies.samples for one in period]
        found = partial(
            TrafficLearning,
            request_count=tallies.request_count,
            textless_request_count=tallies.textless_count,
            query_count=tallies.query_count,
            remembered_query_count=len(self.useful),
            successful_request_count=sum(tallies.successful),
            events=self._ledger.fates(),
            click_model=self.model,
        )
        if not samples:
            return found(changes=[], estimates={"all": ClickGain(0, None)})
        votes = [one for period in range(PERIODS) for one in self._votes(period, rememberer, scratch)]
        pages, periods = ShownPages(samples, votes), np.arange(PERIODS).repeat([*map(len, tallies.samples)])
        trial, parts = ClickTrial(pages, periods, self.model), pages.parts(partial(_starting_ranker, judged))
        settled = judged is not None and judged.uses("memory")
        factors = UNCHANGED | {"memory": 1.0} if settled else trial.factors(parts, remembers=bool(self.useful))

        default = trial.expected(pages.parts(partial(_starting_ranker, None)), UNCHANGED)
        gain: Callable[..., ClickGain] = partial(trial.gain, trial.expected(parts, factors), default)
        repeated, estimates = np.array([one.repeated for one in samples]), {"all": gain(periods == PERIODS - 1)}
        if tallies.query_count:
            estimates |= {"repeated": gain(repeated), "new": gain(~repeated)}
        differs = {"memory": factors["memory"] > 0, "weights": any(factors[name] != 1 for name in SIGNALS)}
        if settled or not any(differs.values()):
            return found(changes=[], estimates=estimates)
        usual = _usual(tallies.samples[-1])
        return found(
            changes=[name for name, changed in differs.items() if changed],
            estimates=estimates,
            ranker=_scaled(_starting_ranker(judged, usual), factors),
            fingerprint_parts=self._ledger.fingerprint_parts(usual.fingerprint),
        )

    def _useful(self, period: int) -> Useful:
        """From the traffic up to the end of this period."""
        queries, found = self._tallies.by_period[period], dict[str, dict[str, float]]()
        strengths = iter(self.model.strengths([one for row in queries.values() for one in row.values()]).tolist())
        for query, documents in queries.items():
            pairs = zip(documents, strengths, strict=False)
            if kept := {doc_id: round(strength, 3) for doc_id, strength in pairs if strength >= _LEAST_STRENGTH}:
                found[self._ledger.text(query)] = kept
        return found

    def _votes(self, period: int, rememberer: Rememberer, scratch: Path) -> list[Mapping[str, float]]:
        """For each of a period's samples, from a memory of the periods before it."""
        impressions = [one.impression for one in self._tallies.samples[period]]
        queries = [None if one.shown.positional_ids else one.query for one in impressions]
        asked = [query for query in dict.fromkeys(queries) if query is not None]
        found: dict[int | None, Mapping[str, float]] = {}
        if period and asked and (useful := self._useful(period - 1)):
            with tempfile.TemporaryDirectory(dir=scratch, prefix=".") as folder:
                memory = rememberer.remember(Path(folder), useful)
                texts = [memory.spec.query_prefix + self._ledger.text(query) for query in asked]
                vectors = for_similarity(rememberer.embed(texts, usable_cores()), "cosine")
                for query, vector in zip(asked, vectors, strict=True):
                    hits = memory.votes(vector[None], set, scope=unscoped(self._ledger.text(query))[0])
                    found[query] = dict(zip(hits.doc_ids, hits.scores, strict=True))
        return [found.get(query, {}) for query in queries]


def _starting_ranker(judged: Ranker | None, shown: Shown) -> Ranker:
    """For this request, with the memory at its default weight unless judgments gave it another."""
    arms = {arm: shown.arms.get(arm, 0.0) if shown.call == "search" else 1.0 for arm in INDEX_ARMS}
    ranker = Ranker.default(arms | {ArmName.MEMORY: 1.0}, Spreads(*shown.logit_spreads))
    if judged and judged.uses("memory"):
        ranker = judged
    elif judged:
        tiers = judged.tiers.items()
        ranker = ranker.with_tiers({stage: one._replace(memory=ranker.tiers[stage].memory) for stage, one in tiers})
    scored = any(hit.signals[SIGNALS.index("given_score")] for hit in shown.hits)
    return ranker if shown.call == "search" else ranker.for_documents(shown.ranked, scored)


def _usual(samples: Sequence[KeptRequest]) -> Shown:
    """A request of the commonest kind. Searches come first, since their weights also suit a Rerank."""
    shown = [one.impression.shown for one in samples]
    kinds = [(one.call == "search", one.ranked, one.fingerprint, repr(one.arms), one.logit_spreads) for one in shown]
    counts = Counter(kinds)
    return shown[kinds.index(max(counts, key=lambda kind: (kind[0], counts[kind])))]


def _scaled(ranker: Ranker, factors: Mapping[str, float]) -> Ranker:
    def tier(weights: Weights) -> Weights:
        return Weights(**{name: float(f"{weight * factors[name]:.3g}") for name, weight in weights.used().items()})

    return ranker.with_tiers({stage: tier(weights) for stage, weights in ranker.tiers.items()})
