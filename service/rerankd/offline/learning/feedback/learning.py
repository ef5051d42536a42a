"""One learning from logged requests and their feedback."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rerankd.index.memory.folder import read_content
from rerankd.index.scopes import unscoped
from rerankd.offline.learning.feedback.click_model import ClickModel, fit_click_model
from rerankd.offline.learning.feedback.scope_traffic import Origin, ScopeTraffic, ScopeVerdict
from rerankd.offline.learning.feedback.shown_pages import ClickGain, click_gain
from rerankd.offline.learning.judged import JudgedQueries
from rerankd.offline.learning.memories import MemoryBuilder
from rerankd.offline.reports.progress import progress
from rerankd.offline.traffic.ledger import Fate, Ledger
from rerankd.offline.tuning.incumbent import WEIGHT_KEYS, Incumbent, weight_keys
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ranker import Ranker, Spreads

# The scope of keys with no filter, and of a server with no keys. Only its traffic may change what all scopes share.
_SHARED = ""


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
    # That of the scope with the most requests.
    click_model: ClickModel
    # "memory" and "weights", as far as they now differ from the incumbent's.
    changes: Sequence[str]
    # By "all", "repeated" and "new".
    estimates: Mapping[str, ClickGain]
    # None if the incumbent has the default order.
    against_incumbent: ClickGain | None
    # Whether the incumbent's memory was this ledger's already.
    renews_memory: bool
    waits_for_experiment: bool
    # None if the weights stay.
    ranker: Ranker | None
    fingerprint_parts: Mapping[str, str]


class ClickedTraffic:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._scopes: dict[str, ScopeTraffic] = {}
        with progress("Counting feedback", ledger.request_count()) as advance:
            for scope in ledger.scopes():
                self._scopes[scope] = ScopeTraffic(ledger, scope)
                advance(self._scopes[scope].tallies.request_count)
        self.useful = {text: one for traffic in self._scopes.values() for text, one in traffic.useful.items()}

    def models_seen(self, scope: str = _SHARED) -> Mapping[str, str]:
        """The fingerprint's parts, of the scope's usual request."""
        usual = self._scopes[scope].usual if scope in self._scopes else None
        return self._ledger.fingerprint_parts(usual.fingerprint) if usual else {}

    def learn(
        self,
        incumbent: Incumbent,
        judged: JudgedQueries | None,
        builder: MemoryBuilder,
        folder: Path,
        frozen: bool,
        keeps_weights: bool,
    ) -> tuple[Incumbent, TrafficLearning]:
        """Returns what to serve. If the incumbent is `frozen`, only its memory's content may change."""
        origins = self._origins(incumbent, judged, builder, folder)
        successor = incumbent
        verdicts: dict[str, ScopeVerdict] = {}
        parts: Mapping[str, str] = {}
        # The shared scope comes first, so that each tenant's memory is tested under the weights that will serve it.
        for scope, traffic in self._scopes.items():
            seen = self.models_seen(scope)
            may_weigh = scope == _SHARED and not (frozen or keeps_weights) and origins[scope] is not Origin.JUDGMENTS
            verdict = traffic.judge(successor.under(seen), origins[scope], builder, folder, may_weigh)
            verdicts[scope] = verdict
            if verdict.ranker:
                parts = seen
                successor = successor.under(parts)
                if verdict.fits_weights:
                    successor = successor.without_weights()
                successor = successor.changed(**weight_keys(verdict.ranker, parts), tuned_fingerprint=dict(parts))

        shared = verdicts.get(_SHARED, ScopeVerdict())
        may_remember = not frozen or incumbent.memory
        renewed = {scope for scope, verdict in verdicts.items() if verdict.remembers and may_remember}
        ranker = shared.ranker
        # Only now is it known whether any scope has a memory to weigh.
        if ranker and not (renewed or incumbent.memory):
            ranker = ranker.with_tiers({stage: one._replace(memory=0.0) for stage, one in ranker.tiers.items()})
            successor = successor.changed(**weight_keys(ranker, parts))
        if renewed:
            memory = self._remember(incumbent.memory, renewed, origins, judged, builder, folder)
            successor = successor.changed(memory=str(memory.resolve()))
            if not (incumbent.memory or shared.ranker):
                usual = self._scopes[min(renewed)].usual
                spreads = Spreads(*usual.logit_spreads) if usual else Spreads()
                successor = _with_default_memory_weight(successor, spreads)

        tallies = [one.tallies for one in self._scopes.values()]
        differs = {
            "memory": successor.memory != incumbent.memory,
            "weights": shared.fits_weights or bool(shared.ranker and origins[_SHARED] is not Origin.NOWHERE),
        }
        query_count = sum(one.query_count for one in tallies)

        def gain(name: str) -> ClickGain:
            return click_gain([one.compared[name] for one in verdicts.values() if one.compared])

        largest = max(self._scopes.values(), key=lambda one: one.tallies.request_count, default=None)
        return successor, TrafficLearning(
            request_count=sum(one.request_count for one in tallies),
            textless_request_count=sum(one.textless_count for one in tallies),
            outage_request_count=sum(one.outage_count for one in tallies),
            query_count=query_count,
            remembered_query_count=sum(len(self._scopes[scope].useful) for scope in renewed or self._scopes),
            successful_request_count=sum(one.successful_count for one in tallies),
            tenant_count=len(self._scopes.keys() - {_SHARED}),
            events=self._ledger.fates(),
            click_model=largest.model if largest else fit_click_model({}),
            changes=[name for name, changed in differs.items() if changed],
            estimates={name: gain(name) for name in (("all", "repeated", "new") if query_count else ("all",))},
            against_incumbent=gain("incumbent") if incumbent.sets_order else None,
            renews_memory=bool(renewed) and all(origins[scope] is Origin.THIS_LEDGER for scope in renewed),
            waits_for_experiment=frozen,
            ranker=ranker,
            fingerprint_parts=parts,
        )

    def _origins(
        self, incumbent: Incumbent, judged: JudgedQueries | None, builder: MemoryBuilder, folder: Path
    ) -> dict[str, Origin]:
        if (memory := incumbent.memory) is None:
            return dict.fromkeys(self._scopes, Origin.NOWHERE)
        held = builder.open(memory).scopes
        is_here = memory.parent.samefile(folder)
        ours = {scope for scope in held if is_here and self._ledger.is_source_of(memory.name, scope)}
        if judged and judged.is_measurable and not ours:
            return dict.fromkeys(self._scopes, Origin.JUDGMENTS)
        origins = dict.fromkeys(self._scopes, Origin.NOWHERE) | dict.fromkeys(held, Origin.ELSEWHERE)
        return origins | dict.fromkeys(ours, Origin.THIS_LEDGER)

    def _remember(
        self,
        before: Path | None,
        renewed: set[str],
        origins: Mapping[str, Origin],
        judged: JudgedQueries | None,
        builder: MemoryBuilder,
        folder: Path,
    ) -> Path:
        """The other scopes keep the entries that they had."""
        useful = {text: one for text, one in self.useful.items() if unscoped(text)[0] in renewed}
        if judged and not judged.is_measurable and _SHARED in renewed:
            useful = dict(judged.useful(useful))
        inherited = read_content(before, lambda scope, key: scope not in renewed) if before else None
        memory = builder.build(folder, useful, inherited).folder
        ours = {scope for scope, origin in origins.items() if origin is Origin.THIS_LEDGER}
        self._ledger.note_source_of(memory.name, renewed | ours)
        return memory


def _with_default_memory_weight(incumbent: Incumbent, spreads: Spreads) -> Incumbent:
    """That is all that a tenant's traffic can ask for. A tier with the default weights has it already."""
    default = Ranker.default(dict.fromkeys(ArmName, 1.0), spreads)
    keys = {
        WEIGHT_KEYS[stage]: weights._replace(memory=default.tiers[stage].memory).used()
        for stage, weights in incumbent.config.options.weights.items()
    }
    return incumbent.changed(**keys)
