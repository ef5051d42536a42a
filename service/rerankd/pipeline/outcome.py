"""Everything that happened to one request. The reply, the metrics, the spans and the log are all read from it."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, overload

import msgspec
import numpy as np

from rerankd.index.protocols import NOWHERE, MemoryHits, Passage, Place
from rerankd.pipeline.request import Request, Respelled
from rerankd.ranking.boosts import Boost, boosted
from rerankd.ranking.cut import Calibration
from rerankd.ranking.evidence import Codes, Evidence, Floats, Scale, Scores, scale_of
from rerankd.ranking.experiment import Experiment, Variant
from rerankd.ranking.fusion import INDEX_ARMS, ArmHits, ArmName, Fused, FusedColumns, Fusion, scales_of
from rerankd.ranking.ladder import FIRST_STAGE, Plan
from rerankd.ranking.order import Margins, Ranking, rank
from rerankd.ranking.ranker import Ranker, Stage
from rerankd.ranking.reasons import Degradation
from rerankd.ranking.rules import Ruling, relevance_to_cut
from rerankd.ranking.target import Target
from rerankd.ranking.why import Why
from rerankd.records.fingerprint import Fingerprint
from rerankd.scoring.cache import Scored

_PLAIN = Calibration()
# More than any other signal adds, since no model sees an id.
_NAMED_BONUS = 100.0
# A candidate's share of the fused columns, what it adds once it is read, and Python's objects for a byte of JSON.
_FUSED_BYTES = 150
_CANDIDATE_BYTES = 1000
_BYTES_A_JSON_BYTE = 8


class Candidate(NamedTuple):
    id: str
    title: str
    text: str
    passage: int = 0
    metadata: Mapping[str, Any] = {}
    arm_ranks: Mapping[ArmName, int] = {}
    arm_scores: Mapping[ArmName, float] = {}
    given_score: float | None = None
    place: Place = NOWHERE
    # How many passages its document has.
    passage_count: int = 1

    def at(self, passage: Passage) -> "Candidate":
        return self._replace(text=passage.text, passage=passage.number, place=passage.place)

    @property
    def scored_text(self) -> str:
        return self.place.scored(self.title, self.text)


class Candidates(Sequence[Candidate]):
    """A Search's, which are columns until their passages are read. With no model, only the page's ever are.

    Asking for one that is unread reads all the rest, which blocks. Requests may share them between threads.
    """

    def __init__(self, fused: FusedColumns, fetch: Callable[[Sequence[Fused]], list[Candidate]]) -> None:
        self.fused = fused
        self.size_bytes = len(fused) * _FUSED_BYTES
        self._fetch = fetch
        self._read: dict[int, Candidate] = {}

    def unread(self, positions: Iterable[int]) -> list[int]:
        return [position for position in positions if position not in self._read]

    def read(self, positions: Iterable[int]) -> None:
        if unread := self.unread(positions):
            fetched = self._fetch(self.fused.rows(unread))
            self._read.update(zip(unread, fetched, strict=True))
            texts_bytes = sum(sys.getsizeof(one.title) + sys.getsizeof(one.text) for one in fetched)
            json_bytes = len(msgspec.json.encode([(one.metadata, one.place) for one in fetched]))
            self.size_bytes += len(fetched) * _CANDIDATE_BYTES + texts_bytes + json_bytes * _BYTES_A_JSON_BYTE

    def __len__(self) -> int:
        return len(self.fused)

    @overload
    def __getitem__(self, at: int) -> Candidate: ...
    @overload
    def __getitem__(self, at: slice) -> list[Candidate]: ...

    def __getitem__(self, at: int | slice) -> Candidate | list[Candidate]:
        if not isinstance(at, slice):
            return self._read.get(at) or self._at([range(len(self))[at]])[0]
        return self._at(range(len(self))[at])

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self[:])

    def __add__(self, later: list[Candidate]) -> list[Candidate]:
        return self[:] + later

    def _at(self, positions: Sequence[int]) -> list[Candidate]:
        if self.unread(positions):
            self.read(range(len(self)))
        return [self._read[position] for position in positions]


# By candidate, the passages of it that were read, best first.
Readings = Mapping[int, Sequence[Candidate]]


class Span(NamedTuple):
    """By time.monotonic."""

    start: float
    end: float

    @property
    def duration_s(self) -> float:
        return self.end - self.start


@dataclass(frozen=True, slots=True)
class Retrieved:
    # Any past the target's retrieve_k are for a later page, and are not ranked.
    candidates: list[Candidate] | Candidates
    span: Span
    # For the arms that answered.
    arms: Mapping[ArmName, ArmHits] = field(default_factory=dict)
    arm_spans: Mapping[ArmName, Span] = field(default_factory=dict)
    # For the arms that were asked.
    weights: Mapping[ArmName, float] = field(default_factory=dict)
    degradations: Set[Degradation] = frozenset()
    # A row for each candidate that is ranked, if the ranker uses them and the dense arm could give them.
    vectors: Codes | None = None
    fusion: Fusion = Fusion.RRF
    # The candidates whose id or SKU is what the query asks for.
    named: Set[int] = frozenset()
    # For a Rerank's long documents: their windows, of which `candidates` has the first, and the documents as given.
    windows: Mapping[int, Sequence[Candidate]] = field(default_factory=dict)
    wholes: Sequence[Candidate] = ()
    # Whether these are a Rerank's documents, whose lexical scores are a BM25 over themselves.
    preordered: bool = False
    warnings: Sequence[str] = ()
    # If the candidates are passages, of which a document may have several: the lists that they were fused from.
    passage_arms: Mapping[ArmName, ArmHits] = field(default_factory=dict)
    # Whether an identical Search did the work. `span` is then the wait for it, and no arm has a span.
    reused: bool = False
    # None unless a rule matches the query.
    ruling: Ruling | None = None
    # How many of the last candidates are there only because they are pinned. They are not ranked.
    brought_in: int = 0

    @property
    def found_count(self) -> int:
        """The candidates that the first stage gave."""
        return len(self.candidates) - self.brought_in

    @property
    def ids(self) -> Sequence[str]:
        """The candidates', which takes no reading."""
        candidates = self.candidates
        return candidates.fused.doc_ids if isinstance(candidates, Candidates) else [one.id for one in candidates]

    @property
    def size_bytes(self) -> int:
        """About how much memory a Search of the embedded index keeps."""
        of_arms = sum(hits.size_bytes for hits in (*self.arms.values(), *self.passage_arms.values()))
        of_candidates = self.candidates.size_bytes if isinstance(self.candidates, Candidates) else 0
        return of_arms + of_candidates + (0 if self.vectors is None else self.vectors.nbytes)

    @property
    def memory(self) -> MemoryHits | None:
        hits = self.arms.get(ArmName.MEMORY)
        return hits if isinstance(hits, MemoryHits) else None

    @property
    def has_given_scores(self) -> bool:
        return bool(self._given_scores)

    @property
    def _given_scores(self) -> list[float]:
        if isinstance(self.candidates, Candidates):
            return []
        return [one.given_score for one in self.candidates if one.given_score is not None]

    @property
    def scales(self) -> dict[str, Scale]:
        given = self._given_scores
        of_arms = scales_of(self.passage_arms or self.arms)
        return of_arms | ({"given_score": scale_of(max(given), min(given), len(given))} if given else {})

    def evidence(self, boosts: Sequence[Boost], now_unix_s: float, learned: Mapping[str, Floats] = {}) -> Evidence:
        candidates = self.candidates
        scores: dict[str, Scores]
        if isinstance(candidates, Candidates):
            scores = {str(name): candidates.fused.scores[name] for name in self.arms if name in candidates.fused.scores}
        else:
            scores = {str(name): [one.arm_scores.get(name) for one in candidates] for name in self.arms}
            scores["given_score"] = [one.given_score for one in candidates]
        added = boosted(boosts, [one.metadata for one in candidates], now_unix_s) if boosts else {}
        if self.named:
            added["boost:id"] = np.array([_NAMED_BONUS if one in self.named else 0.0 for one in range(len(candidates))])
        return Evidence.of(len(candidates), scores, self.scales, added, self.vectors, learned=learned)

    def ranked(self, ranker: Ranker, target: Target, learned: Mapping[str, Floats]) -> Ranking:
        """The order that a reply has if no model runs."""
        count = min(target.retrieve_k, self.found_count) if self.brought_in else target.retrieve_k
        return rank(self.evidence(target.boosts, time.time(), learned), ranker, count)

    @property
    def began(self) -> float:
        """When its first work began, which for a Search may follow a wait for a thread."""
        return min((span.start for span in self.arm_spans.values()), default=self.span.start)

    @property
    def failed_arms(self) -> list[ArmName]:
        return [name for name in ArmName if f"{name}-arm-failed" in self.degradations]

    @property
    def arm_overlap(self) -> float | None:
        """The share of one arm's head, as long as the list of candidates, that is in the other's too."""
        if not self.candidates or not all(name in self.arms for name in INDEX_ARMS):
            return None
        first, second = (self.arms[name].doc_ids[: len(self.candidates)] for name in INDEX_ARMS)
        return len(set(first).intersection(second)) / max(len(first), len(second), 1)


@dataclass(frozen=True, slots=True)
class Scoring:
    """What the cascade did. Results are by candidate, for the pairs that count towards a tier."""

    ranking: Ranking
    target: Plan
    plan: Plan
    degradations: set[Degradation]
    workers: int
    cheap_span: Span
    strong_span: Span
    rung: int = 0
    cheap: dict[int, Scored] = field(default_factory=dict)
    strong: dict[int, Scored] = field(default_factory=dict)
    calibrations: Mapping[Stage, Calibration] = field(default_factory=dict)
    # Waiting for a worker to take the first pair.
    wait_s: float = 0.0
    token_cache_hits: int = 0
    # For the candidates of which the strong model read several passages. `strong` has the best one's result.
    readings: Readings = field(default_factory=dict)

    @classmethod
    def unscored(cls, ranking: Ranking, workers: int) -> "Scoring":
        """For a request that asks for no model."""
        now = time.monotonic()
        return cls(ranking, FIRST_STAGE, FIRST_STAGE, set(), workers, Span(now, now), Span(now, now))

    @property
    def reached(self) -> Plan:
        """How many pairs each tier holds, failed ones included."""
        return Plan(len(self.cheap), len(self.strong))

    @property
    def best_first(self) -> list[int]:
        """The candidates that the strong model has scored."""
        return self.ranking.order[: len(self.strong)]

    @property
    def further_count(self) -> int:
        return sum(len(passages) - 1 for passages in self.readings.values())

    @property
    def results(self) -> list[Scored]:
        return [*self.cheap.values(), *self.strong.values()]

    @property
    def cached_count(self) -> int:
        return sum(result.duration_s is None for result in self.results)

    def relevance(self, candidate: int) -> float | None:
        logit = self.ranking.logit(candidate)
        return None if logit is None else self.calibrations.get(self.ranking.stage(candidate), _PLAIN)(logit)

    @property
    def threshold_terms(self) -> tuple[Callable[[int], float | None], int]:
        """What `cut` is to take as each candidate's relevance, and as the target's depth."""
        depth = self.target.depth
        if not (ruled := self.ranking.ruled):
            return self.relevance, depth
        relevance = relevance_to_cut(self.relevance, ruled.pinned, set(self.ranking.strong.order[:depth]))
        return relevance, depth and depth + len(ruled.pinned)

    def truncated(self, candidate: int) -> bool:
        placed_by = {Stage.STRONG: self.strong, Stage.CHEAP: self.cheap}.get(self.ranking.stage(candidate))
        return placed_by[candidate].truncated if placed_by else False


@dataclass(frozen=True, slots=True)
class Outcome:
    request: Request
    target: Target
    budget_s: float
    fingerprint: Fingerprint
    retrieved: Retrieved
    scoring: Scoring
    # The hits, as positions in `retrieved.candidates`.
    page: list[int]
    margins: Margins
    degradations: list[Degradation]
    span: Span
    generation: int | None = None
    config_digest: str | None = None
    experiment: Experiment | None = None
    variant: Variant | None = None
    unknown_filter_fields: Sequence[str] = ()
    # By hit.
    other_passages: Mapping[int, Sequence[Candidate]] = field(default_factory=dict)
    # For a Search with max_context_tokens, every text that is sent, best first, by the best candidate in it.
    context: Mapping[int, Candidate] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    # Its name, even if it is the default one.
    collection: str | None = None
    why: Why | None = None
    # For each hit, if they are not those of its own ranking.
    contributions: Sequence[Mapping[str, float]] = ()

    def hit(self, candidate: int) -> Candidate:
        """At its best passage, with any neighbours that were joined to that."""
        if candidate in self.context:
            return self.context[candidate]
        return self.scoring.readings.get(candidate, [self.retrieved.candidates[candidate]])[0]

    def truncated(self, candidate: int) -> bool:
        """Whether the model that placed it saw only part of the query, the passage or a Rerank's document."""
        if self.scoring.truncated(candidate):
            return True
        if not (windows := self.retrieved.windows.get(candidate)) or self.scoring.ranking.logit(candidate) is None:
            return False
        all_read = len(self.scoring.readings.get(candidate, windows[:1])) == len(windows)
        return not all_read or max(one.place.end or 0 for one in windows) < len(self.retrieved.wholes[candidate].text)

    def ids_of(self, candidates: Sequence[int]) -> list[str]:
        """Each once."""
        return list(dict.fromkeys(self.retrieved.candidates[one].id for one in candidates))

    @property
    def _own_respelling(self) -> Respelled | None:
        return None if self.retrieved.reused else self.request.respelled

    @property
    def queue_s(self) -> float:
        waited_s = self.retrieved.began - self.request.arrived + self.scoring.wait_s
        respelled = self._own_respelling
        is_within = respelled and respelled.end <= self.retrieved.began
        return waited_s - (respelled.end - respelled.start) if respelled and is_within else waited_s

    @property
    def stages(self) -> dict[str, Span]:
        """The stages that ran, in order. The arms lie within the first stage, which a Rerank has only with a memory."""
        retrieved = self.retrieved
        scoring = self.scoring
        respelled = self._own_respelling
        stages = {"respelling": Span(respelled.start, respelled.end)} if respelled else {}
        stages |= {"first_stage": retrieved.span} if retrieved.arms else {}
        stages |= {str(name): span for name, span in retrieved.arm_spans.items()}
        stages |= {"cheap": scoring.cheap_span} if scoring.plan.cheap_k else {}
        stages |= {"strong": scoring.strong_span} if scoring.plan.strong_k else {}
        return stages

    @property
    def depths(self) -> dict[str, tuple[int, int]]:
        """Each stage's target, and what it reached."""
        scoring = self.scoring
        return {
            "first_stage": (self.target.retrieve_k, self.retrieved.found_count),
            "cheap": (scoring.target.cheap_k, len(scoring.ranking.cheap.logits)),
            "strong": (scoring.target.strong_k, len(scoring.ranking.strong.logits)),
        }

    @property
    def margins_by_model(self) -> dict[str, tuple[Stage, float]]:
        """The margins that exist, each with the model in whose tier it lies."""
        stage = self.scoring.ranking.stage
        margins = self.margins
        found = {} if margins.top is None else {"top": (stage(self.page[0]), margins.top)}
        found |= {} if margins.cut is None else {"cut": (stage(self.page[-1]), margins.cut)}
        return found | ({} if margins.shortlist is None else {"shortlist": (Stage.CHEAP, margins.shortlist)})
