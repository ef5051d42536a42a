"""One learning from logged requests and their feedback."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rerankd.offline.learning.feedback.click_model import ClickModel, fit_click_model
from rerankd.offline.learning.feedback.shown_pages import ClickGain, click_gain
from rerankd.offline.learning.feedback.trial import ScopeVerdict, judge, with_memory_weight
from rerankd.offline.learning.traffic import SHARED, Origin, Traffic
from rerankd.offline.learning.usage import DAY_S
from rerankd.offline.learning.weighing import field_keys
from rerankd.offline.traffic.joining import Fate
from rerankd.offline.traffic.ledger import Ledger
from rerankd.offline.tuning.incumbent import Incumbent, weight_keys
from rerankd.ranking.ranker import Ranker, Spreads


@dataclass(frozen=True)
class TrafficLearning:
    request_count: int
    textless_request_count: int
    # Those that were left out since no feedback was arriving at the time.
    outage_request_count: int
    # Different texts, and those of them that the feedback put in the memory.
    query_count: int
    remembered_query_count: int
    successful_request_count: int
    tenant_count: int
    events: Mapping[Fate, int]
    # Those of the scope with the most requests.
    click_model: ClickModel
    half_life_days: float
    # "memory" and "weights", as far as they now differ from the incumbent's.
    changes: Sequence[str]
    # By "all", "repeated" and "new": against the default order, counting clicks, and the incumbent if that differs.
    estimates: Mapping[str, ClickGain]
    counting_estimates: Mapping[str, ClickGain]
    incumbent_estimates: Mapping[str, ClickGain]
    # None if the incumbent has the default order.
    against_incumbent: ClickGain | None
    # Whether the incumbent's memory was this ledger's already.
    renews_memory: bool
    waits_for_experiment: bool
    # None if the weights stay.
    ranker: Ranker | None
    fields: Sequence[Mapping[str, object]]
    fingerprint_parts: Mapping[str, str]


def models_seen(traffic: Traffic, ledger: Ledger, scope: str = SHARED) -> Mapping[str, str]:
    """The fingerprint's parts, of the scope's usual request."""
    usual = traffic.logged[scope].usual if scope in traffic.logged else None
    return ledger.fingerprint_parts(usual.fingerprint) if usual else {}


def learn_from_feedback(
    traffic: Traffic, ledger: Ledger, incumbent: Incumbent, frozen: bool, keeps_weights: bool
) -> tuple[Incumbent, TrafficLearning]:
    """Returns what to serve. If the incumbent is `frozen`, only its memory's content may change."""
    origins = traffic.origins(incumbent)
    successor = incumbent
    verdicts: dict[str, ScopeVerdict] = {}
    parts: Mapping[str, str] = {}
    # The shared scope comes first, so that each tenant's memory is tested under the weights that will serve it.
    for scope, logged in traffic.logged.items():
        seen = models_seen(traffic, ledger, scope)
        may_weigh = scope == SHARED and not (frozen or keeps_weights) and origins[scope] is not Origin.JUDGMENTS
        verdict = verdicts[scope] = judge(logged, traffic, successor.under(seen), origins[scope], may_weigh)
        if verdict.ranker:
            parts = seen
            successor = successor.under(parts)
            if verdict.fits_weights:
                successor = successor.without_weights().changed(**field_keys(verdict.terms, logged.tallies.newest_s))
            successor = successor.changed(**weight_keys(verdict.ranker, parts), tuned_fingerprint=dict(parts))

    shared = verdicts.get(SHARED, ScopeVerdict())
    may_remember = not frozen or incumbent.memory
    renewed = {scope for scope, verdict in verdicts.items() if verdict.remembers and may_remember}
    ranker = shared.ranker
    # Only now is it known whether any scope has a memory to weigh.
    if ranker and not (renewed or incumbent.memory):
        ranker = ranker.with_tiers({stage: one._replace(memory=0.0) for stage, one in ranker.tiers.items()})
        successor = successor.changed(**weight_keys(ranker, parts))
    if renewed:
        usual = traffic.logged[min(renewed)].usual
        if not incumbent.memory:
            successor = with_memory_weight(successor, Spreads(*usual.logit_spreads) if usual else Spreads())
        successor = successor.changed(memory=traffic.renew(incumbent, renewed, origins))

    tallies = [one.tallies for one in traffic.logged.values()]
    differs = {"memory": successor.memory != incumbent.memory, "weights": shared.fits_weights}
    query_count = sum(one.query_count for one in tallies)

    def gains(other: str) -> dict[str, ClickGain]:
        compared = [one.compared[other] for one in verdicts.values() if one.compared]
        groups = ("all", "repeated", "new") if query_count else ("all",)
        return {group: click_gain([one[group] for one in compared]) for group in groups}

    largest = max(traffic.logged.values(), key=lambda one: one.tallies.request_count, default=None)
    incumbent_estimates = gains("incumbent") if incumbent.sets_order else {}
    return successor, TrafficLearning(
        request_count=sum(one.request_count for one in tallies),
        textless_request_count=sum(one.textless_count for one in tallies),
        outage_request_count=sum(one.outage_count for one in tallies),
        query_count=query_count,
        remembered_query_count=sum(len(traffic.logged[one].tallies.by_period[-1]) for one in renewed or traffic.logged),
        successful_request_count=sum(one.successful_count for one in tallies),
        tenant_count=len(traffic.logged.keys() - {SHARED}),
        events=ledger.join.fates(),
        click_model=largest.model if largest else fit_click_model({}),
        half_life_days=traffic.usage(largest.scope if largest else SHARED).half_life_s / DAY_S,
        changes=[name for name, changed in differs.items() if changed],
        estimates=gains("default"),
        counting_estimates=gains("counting") if query_count else {},
        incumbent_estimates=incumbent_estimates,
        against_incumbent=incumbent_estimates.get("all"),
        renews_memory=bool(renewed) and all(origins[scope] is Origin.THIS_LEDGER for scope in renewed),
        waits_for_experiment=frozen,
        ranker=ranker,
        fields=successor.keys.get("fields_signal", ()) if ranker else (),
        fingerprint_parts=parts,
    )
