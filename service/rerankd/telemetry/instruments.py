"""Every metric, with its buckets and the values that its labels can take. docs/reference/metrics.md lists the same."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter

from rerankd.common.errors import Refusal
from rerankd.ranking.experiment import Variant
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.reasons import Degradation
from rerankd.records.feedback import Action
from rerankd.telemetry.buffered_histogram import BufferedHistogram

Metric = TypeVar("Metric", Counter, BufferedHistogram)

_METHODS = ("search", "rerank")
_CODES = (
    *("OK", "CANCELLED", "DEADLINE_EXCEEDED", "FAILED_PRECONDITION", "INTERNAL", "INVALID_ARGUMENT"),
    *("NOT_FOUND", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "UNAUTHENTICATED", "UNAVAILABLE"),
)
_FEEDBACK_CODES = tuple(code for code in _CODES if code not in ("CANCELLED", "DEADLINE_EXCEEDED", "NOT_FOUND"))
_MODELS = ("cheap", "strong")
_DEPTH_STAGES = ("first_stage", *_MODELS)
_RANK_STAGES = ("first_stage", "cheap")

_STAGE_S = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 1, 2.5, 10)
# From a GPU's share of a batch to a large model on one core.
_PAIR_S = (*(float(f"{step}e{power}") for power in range(-5, 0) for step in (1, 1.5, 2, 3, 5, 7)), 1, 2, 5)[3:]
_TOKEN_S = tuple(float(f"{step}e{power}") for power in range(-7, -2) for step in (1, 2, 3, 5, 7))
_TOKENS = (16, 32, 48, 64, 96, 128, 192, 256, 320, 384, 448, 511, 512, 1024, 2048, 8192)
_DEPTHS = (0, 2, 4, 6, 8, 10, 13, 16, 20, 25, 30, 40, 50, 60, 70, 80, 90, 100, 150, 200, 300, 500, 1000, 2000, 5000)
_RANKS = (1, 2, 3, 5, 10, 15, 20, 30, 50, 75, 100, 200, 500, 1000)
_HITS = (0, 1, 2, 3, 5, 10, 20, 50, 100, 1000)
_TENTHS = tuple(tenth / 10 for tenth in range(11))
_MARGINS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16)
_COST_RATIOS = (0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 1, 1.05, 1.1, 1.25, 1.5, 2, 3, 5)
# Replies gather just under the budget, so that is where a quantile needs the finest buckets.
_BUDGET_SHARES = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.2, 1.5, 2)
_REQUEST_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 1, 2.5, 10)


class Instruments:
    """Each attribute maps label values to a series. All exist from the start, so no rate misses a first event."""

    def __init__(self, registry: CollectorRegistry, budget_s: float) -> None:
        self._histograms: list[BufferedHistogram] = []

        def counter(name: str, help_: str, **labels: Iterable[str]) -> dict[Any, Counter]:
            return _series(lambda: Counter(f"rerankd_{name}", help_, list(labels), registry=registry), labels)

        def histogram(
            name: str, help_: str, edges: Sequence[float], **labels: Iterable[str]
        ) -> dict[Any, BufferedHistogram]:
            make = partial(BufferedHistogram, f"rerankd_{name}", help_, list(labels), registry=registry, buckets=edges)
            series = _series(make, labels)
            self._histograms += series.values()
            return series

        request_s = sorted({*_REQUEST_S, *(round(budget_s * share, 9) for share in _BUDGET_SHARES)})
        self.requests = counter("requests", "Calls, by how they ended.", method=_METHODS, code=_CODES)
        self.late = counter("late_requests", "Answers that took longer than their own budget.", method=_METHODS)
        self.degraded = counter("degraded_requests", "Answers with any degradation.", method=_METHODS)
        self.empty = counter("empty_replies", "Answers with no hits on their first page.", method=_METHODS)
        self.degradations = counter("degradations", "Answers with this degradation.", reason=_labels(Degradation))
        self.unknown_fields = counter("unknown_filter_fields", "Fields that filters test and no document has.")[()]
        self.respellings = counter(
            "respellings", "Queries that were respelled, or that there was no time for.", result=("changed", "skipped")
        )
        self.curated = counter(
            "curated_requests", "Answers that a rule or a synonym had a say in.", by=("pin", "hide", "synonym")
        )
        self.refusals = counter("refusals", "Calls refused with RESOURCE_EXHAUSTED.", reason=_labels(Refusal))
        self.request_duration = histogram(
            "request_duration_seconds", "From an answered call's arrival to its reply.", request_s, method=_METHODS
        )
        self.stage_duration = histogram(
            "stage_duration_seconds",
            "Time in each stage that ran, and in the queue.",
            _STAGE_S,
            stage=("queue", "respelling", *_DEPTH_STAGES, *_labels(ArmName)),
        )

        self.target_depth = histogram("target_depth", "Candidates asked of each stage.", _DEPTHS, stage=_DEPTH_STAGES)
        self.depth = histogram("depth", "Candidates that each stage reached.", _DEPTHS, stage=_DEPTH_STAGES)
        self.rung = histogram("rung", "Steps down the ladder; 0 is the target.", (*range(11), 13, 16, 19, 25))[()]
        self.further = counter("further_passages", "Passages beyond a candidate's first that were scored.")[()]
        self.hits = histogram("returned_hits", "Hits in an answer.", _HITS)[()]

        self.pair_duration = histogram("pair_duration_seconds", "Worker time for a pair.", _PAIR_S, model=_MODELS)
        self.token_duration = histogram(
            "token_duration_seconds", "A pair's worker time over its tokens.", _TOKEN_S, model=_MODELS
        )
        self.pair_tokens = histogram("pair_tokens", "Tokens in a pair, after truncation.", _TOKENS, model=_MODELS)
        self.pair_cost_ratio = histogram(
            "pair_cost_ratio", "A pair's actual time over its predicted time.", _COST_RATIOS, model=_MODELS
        )
        self.truncated_pairs = counter("truncated_pairs", "Pairs cut to the model's window.", model=_MODELS)
        self.cache_hits = counter(
            "cache_hits",
            "Pair scores, first stages, or passages' tokens from the tokenizers library, that were reused.",
            cache=("score", "token", "first_stage"),
        )

        self.score_margin = histogram(
            "score_margin",
            "Gaps between neighbouring keys, in logits.",
            _MARGINS,
            margin=("top", "cut", "shortlist"),
            model=_MODELS,
        )
        self.hit_rank = histogram("hit_rank", "A reranked hit's rank at an earlier stage.", _RANKS, stage=_RANK_STAGES)
        self.hit_rank_ratio = histogram(
            "hit_rank_ratio",
            "A reranked hit's rank at an earlier stage, over the depth reranked from that stage.",
            _TENTHS[1:],
            stage=_RANK_STAGES,
        )
        self.arm_overlap = histogram("arm_overlap_ratio", "The share of their heads that the arms share.", _TENTHS)[()]
        self.memory_similarity = histogram("memory_similarity", "How like the nearest past query one is.", _TENTHS)[()]
        self.memory_hits = counter("memory_hits", "Returned hits that the memory voted for.")[()]

        self.suggest_calls = counter("suggest_calls", "Suggest calls, by how they ended.", code=_CODES)
        self.suggest_duration = histogram("suggest_duration_seconds", "An answered Suggest's time.", _STAGE_S)[()]
        self.suggested_ids = histogram("suggested_ids", "Ids in the answer to a Suggest.", _HITS)[()]

        self.feedback_calls = counter("feedback_calls", "Feedback calls, by how they ended.", code=_FEEDBACK_CODES)
        self.feedback_events = counter("feedback_events", "Events that were accepted.", action=_labels(Action))
        self.successes = counter("successes", "Requests whose feedback had a useful hit.")[()]
        variants = _labels(Variant)
        self.variant_duration = histogram(
            "variant_duration_seconds", "An answer's time, in an experiment.", request_s, variant=variants
        )
        self.variant_depth = histogram(
            "variant_depth",
            "Candidates that a model scored, in an experiment.",
            _DEPTHS,
            variant=variants,
            model=_MODELS,
        )

    def flush(self) -> None:
        for histogram in self._histograms:
            histogram.flush()


def label(member: str) -> str:
    return member.replace("-", "_")


def _labels(members: Iterable[str]) -> list[str]:
    return [label(member) for member in members]


def _series(make: Callable[[], Metric], labels: dict[str, Iterable[str]]) -> dict[Any, Metric]:
    """Keyed by the label's value if there is one label, and otherwise by a tuple."""
    metric = make()
    return {
        values[0] if len(values) == 1 else values: metric.labels(*values) if values else metric
        for values in itertools.product(*labels.values())
    }
