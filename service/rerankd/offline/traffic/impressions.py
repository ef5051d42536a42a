"""A logged request, cut down to the page that it showed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import msgspec
from msgspec import Struct

from rerankd.ranking.evidence import Scale
from rerankd.ranking.ranker import Stage
from rerankd.records.feedback import Action
from rerankd.records.record import CandidateRecord, PairRecord, Record

# Hardly anyone looks further, and a caller may ask for thousands of hits.
MAX_HITS = 100
# A ledger stores them in this order, so add only at the end. Those that are learned from traffic are left out, since
# a learning works them out again from earlier requests.
SIGNALS = ("logit", "rank", "lexical", "dense", "given_score", "agreement", "spelling")
_SUCCESSES = frozenset(Action) - {Action.NOT_HELPFUL}


class ShownHit(Struct, frozen=True, array_like=True, gc=False):
    id: str
    stage: Stage
    # In the order of SIGNALS. One that the request did not have is 0.
    signals: tuple[float, ...]
    boost: float
    passage: int = 0
    # The candidate's place in the request, from 0. None in a ledger of an earlier release.
    position: int | None = None

    def __post_init__(self) -> None:
        """An earlier release stored fewer signals."""
        if missing := len(SIGNALS) - len(self.signals):
            msgspec.structs.force_setattr(self, "signals", self.signals + (0.0,) * missing)


class Shown(Struct, frozen=True, array_like=True):
    """A ledger stores this, so fields may only be added, at the end and with defaults."""

    call: str
    ranked: bool
    fingerprint: str
    arms: dict[str, float]
    logit_spreads: tuple[float, float]
    cheap_count: int
    strong_count: int
    latency_ms: float
    degradations: list[str]
    experiment: str | None
    variant: str | None
    hits: list[ShownHit]
    # Such ids mean nothing beyond their request, so no memory can hold them.
    positional_ids: bool = False
    # The hits on the pages before.
    offset: int = 0
    # An event may name any hit by its position, and not only one that came with no id.
    feedback_by_position: bool = False
    # Only for such a page: its caller and its time, by which an event that could name two hits is understood.
    origin: tuple[str, float] = ("", 0.0)
    # How many of the first hits a rule put there.
    pinned: int = 0


@dataclass(frozen=True, slots=True)
class Impression:
    time_unix_s: float
    # A number for the session. A request with no session id has one to itself.
    session: int
    # By `text_key`. None if the log holds no text.
    query: int | None
    shown: Shown
    # By rank from 0, for the hits that have any.
    actions: Mapping[int, frozenset[str]]
    # Its place in the ledger, until that is next changed.
    row: int = 0
    # By rank, for the conversions that have one.
    values: Mapping[int, float] = field(default_factory=dict)

    def without_pins(self) -> "Impression":
        """The hits that the ranker placed. The pins count as an earlier page, so each hit keeps its rank."""
        if not (pins := self.shown.pinned):
            return self
        shown = self.shown
        return replace(
            self,
            shown=msgspec.structs.replace(shown, hits=shown.hits[pins:], offset=shown.offset + pins, pinned=0),
            actions={rank - pins: done for rank, done in self.actions.items() if rank >= pins},
            values={rank - pins: value for rank, value in self.values.items() if rank >= pins},
        )

    @property
    def clicks(self) -> list[int]:
        """The ranks, from 0 and in order, that were clicked."""
        return sorted(rank for rank, actions in self.actions.items() if Action.CLICK in actions)

    @property
    def successes(self) -> list[int]:
        """The ranks that were clicked, helpful, converted or cited, and not marked as not helpful."""
        return sorted(
            rank for rank, done in self.actions.items() if done & _SUCCESSES and Action.NOT_HELPFUL not in done
        )


def _last_scored(hit: CandidateRecord) -> tuple[Stage, PairRecord | None]:
    for stage, pair in ((Stage.STRONG, hit.strong), (Stage.CHEAP, hit.cheap)):
        if pair and pair.logit is not None:
            return stage, pair
    return Stage.FIRST_STAGE, None


def shown_by(record: Record) -> Shown:
    hits = [record.candidates[rank - 1] for rank in record.hits[:MAX_HITS]]
    scaled = {
        name: Scale(*record.scales.get(name, (0, 1))).of([getattr(hit, score) for hit in hits]).tolist()
        for name, score in (("lexical", "lexical_score"), ("dense", "dense_score"), ("given_score", "given_score"))
    }

    def shown(number: int, hit: CandidateRecord) -> ShownHit:
        stage, pair = _last_scored(hit)
        values = {name: of_hits[number] for name, of_hits in scaled.items()}
        values |= {"logit": pair and pair.logit, "rank": math.log(record.hits[number])}
        values["agreement"] = (pair or hit).agreement
        values["spelling"] = (hit.signals or {}).get("spelling")
        signals = tuple(round(values[name] or 0.0, 4) for name in SIGNALS)
        return ShownHit(hit.id, stage, signals, sum((hit.boosts or {}).values()), hit.passage, record.hits[number] - 1)

    return Shown(
        call=record.call,
        ranked=record.ranked,
        fingerprint=record.fingerprint,
        arms=msgspec.to_builtins(record.arm_weights),
        logit_spreads=record.logit_spreads,
        cheap_count=record.tiers.cheap_k,
        strong_count=record.tiers.strong_k,
        latency_ms=record.timings_ms.get("total", 0.0),
        degradations=record.degradations,
        experiment=record.experiment,
        variant=record.variant,
        hits=[shown(*numbered) for numbered in enumerate(hits)],
        positional_ids=record.positional_ids,
        offset=record.offset,
        feedback_by_position=record.feedback_by_position,
        origin=(record.caller or "", record.time_unix_s) if record.feedback_by_position else ("", 0.0),
        pinned=len({hit.id for hit in hits}.intersection(record.pinned)),
    )
