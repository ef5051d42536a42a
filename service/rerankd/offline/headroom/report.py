"""The whole report: its figures, which are the JSON, and its sections in words."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from rerankd.offline.evaluation.answers import Kind
from rerankd.offline.evaluation.cases import Cases
from rerankd.offline.headroom.sections import (
    baseline,
    cascade,
    ceiling,
    choice,
    clicks,
    configurations,
    degraded,
    memory,
    misses,
    negatives,
    quality,
    recall,
    reranking,
    signals,
    top_n,
    traffic,
    trust,
    verdict,
)
from rerankd.offline.headroom.sections.baseline import Baseline
from rerankd.offline.headroom.sections.cascade import CascadeCosts
from rerankd.offline.headroom.sections.ceiling import Ceiling
from rerankd.offline.headroom.sections.clicks import ClicksByDepth
from rerankd.offline.headroom.sections.configurations import Configuration
from rerankd.offline.headroom.sections.degraded import Degraded
from rerankd.offline.headroom.sections.misses import Misses
from rerankd.offline.headroom.sections.recall import RecallByDepth
from rerankd.offline.headroom.sections.reranking import Reranking
from rerankd.offline.headroom.sections.signals import Signals
from rerankd.offline.headroom.sections.top_n import TopN
from rerankd.offline.headroom.sections.traffic import Traffic
from rerankd.offline.headroom.sections.trust import Trust
from rerankd.offline.headroom.sections.verdict import Verdict
from rerankd.offline.headroom.study import Study
from rerankd.offline.headroom.trials import Trials
from rerankd.offline.reports.words import Section, counted

FORMAT_VERSION = 1
_NO_JUDGMENTS = (
    "There is no verdict without judgments. Give --qrels FILE, or get your first judgments with `rerankd judge`. If"
    " your users send feedback, `rerankd learn --records LOG` needs none."
)


@dataclass(frozen=True, slots=True)
class Input:
    kind: Kind
    path: str
    qrels: str | None
    query_count: int
    min_grade: int
    fingerprint: str | None
    fingerprint_parts: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Report:
    """Whatever the input does not allow is None. Fields may be added; any other change needs a new version."""

    format_version: int = FORMAT_VERSION
    depth: int
    ndcg_now: float | None = None
    ndcg_oracle: float | None = None
    headroom: float | None = None
    recall: float | None = None
    hit_rate: float | None = None
    ndcg_reranked: float | None = None
    conversion: float | None = None
    verdict: Verdict | None = None
    # Why there is none.
    no_verdict: str | None = None
    input: Input
    notes: Sequence[str]
    ceiling: Ceiling | None = None
    reranking: Reranking | None = None
    signals: Signals | None = None
    configurations: Sequence[Configuration] | None = None
    recall_by_depth: RecallByDepth | None = None
    quality_by_depth: quality.QualityByDepth | None = None
    hard_negatives: negatives.HardNegatives | None = None
    cascade: CascadeCosts | None = None
    misses: Misses | None = None
    trust: Trust | None = None
    top_n: TopN
    traffic: Traffic | None = None
    clicks: ClicksByDepth | None = None
    against_full_depth: Degraded | None = None
    baseline: Baseline | None = None
    per_query: Mapping[str, Mapping[str, float]] | None = None

    @property
    def subject(self) -> str:
        judged = f", {counted(self.input.query_count, 'judged query', 'judged queries')}" * bool(self.input.qrels)
        return f"{self.input.path} (a {self.input.kind.replace('-', ' ')}){judged}, depth {self.depth:,}"


def build(study: Study) -> Report:
    source, options, main = study.source, study.options, study.judged
    record = source.cases[0].record if source.cases else source.records[0]
    report = Report(
        depth=study.depth,
        input=Input(
            kind=source.kind,
            path=str(source.path),
            qrels=str(options.qrels) if options.qrels else None,
            query_count=len(main.cases.query_ids) if main else 0,
            min_grade=options.min_grade,
            fingerprint=record.fingerprint if record else None,
            fingerprint_parts=record.fingerprint_parts if record else {},
        ),
        notes=study.notes,
        top_n=top_n.measure(study),
        traffic=traffic.measure(source.records) if source.records and (source.kind is Kind.LOG or not main) else None,
        clicks=clicks.measure(study.feedback) if study.feedback else None,
        against_full_depth=degraded.measure(source, study.full_depth) if study.full_depth else None,
    )
    return _judged(report, study, main) if main else replace(report, no_verdict=_NO_JUDGMENTS)


def _judged(report: Report, study: Study, main: Trials) -> Report:
    chosen = choice.choose(main)
    found = verdict.Grounds(
        ceiling=ceiling.measure(main),
        reranking=reranking.measure(main),
        signals=signals.measure(main),
        returning_count=memory.returning_count(main.cases),
        recall=recall.measure(main, study.options.pair_ms),
        quality=quality.measure(main),
        misses=misses.measure(study, main),
        trust=trust.measure(main),
        choice=chosen,
        better_arm=choice.better_arm(main, study.arms, chosen),
    )
    headline, no_verdict = found.reranking.headline, _nothing_relevant(main.cases)
    return replace(
        report,
        ndcg_now=found.ceiling.ndcg_now.mean,
        ndcg_oracle=found.ceiling.ndcg_oracle.mean,
        headroom=found.ceiling.headroom.mean,
        recall=found.ceiling.recall.mean,
        hit_rate=found.ceiling.hit_rate.mean,
        ndcg_reranked=headline.ndcg if headline else None,
        conversion=headline.conversion.mean if headline and headline.conversion else None,
        verdict=None if no_verdict else verdict.decide(found),
        no_verdict=no_verdict,
        ceiling=found.ceiling,
        reranking=found.reranking,
        signals=found.signals,
        configurations=configurations.measure(study.first_stages),
        recall_by_depth=found.recall,
        quality_by_depth=found.quality,
        hard_negatives=negatives.measure(main, study.texts),
        cascade=cascade.measure(main),
        misses=found.misses,
        trust=found.trust,
        per_query=_per_query(main),
    )


def _nothing_relevant(cases: Cases) -> str | None:
    """Every order then scores the same, which says nothing about reranking."""
    if any(case.relevant(cases.min_grade) for case in cases.rows):
        return None
    highest = max((grade for case in cases.rows for grade in case.grades.values()), default=0)
    remedy = (
        f"The highest is {highest}, so lower --min-grade." if highest > 0 else "`rerankd judge` gets more judgments."
    )
    return (
        f"There is no verdict, since nothing is relevant: no document has a grade of {cases.min_grade} or more for"
        f" these queries. {remedy}"
    )


def against(report: Report, earlier: baseline.Earlier) -> Report:
    settings = report.input.kind, report.depth, report.input.min_grade, report.input.fingerprint_parts
    return replace(report, baseline=baseline.measure(earlier, report.per_query or {}, *settings))


def _per_query(main: Trials) -> dict[str, dict[str, float]]:
    cases, candidates = main.cases, main.cases.top(main.depth)
    columns = {
        "ndcg_now": main.now,
        "ndcg_oracle": main.oracle,
        "precision_now": cases.precision(candidates),
        "recall": cases.recall(candidates),
        "hit_rate": cases.hit_rate(candidates),
        **({"ndcg_no_model": main.no_model.ndcg} if main.no_model else {}),
        **({"ndcg_reranked": main.headline[1].ndcg} if main.headline else {}),
        **({"ndcg_cascade": main.swept_cascade.ndcg} if main.swept_cascade else {}),
    }
    return {
        query_id: {name: float(values[number]) for name, values in columns.items()}
        for number, query_id in enumerate(cases.query_ids)
    }


def as_json(report: Report) -> str:
    return json.dumps(msgspec.to_builtins(report), indent=2, allow_nan=False)


def sections(report: Report, examples: int) -> dict[str, Section]:
    """By JSON key. `examples` is how many of each list to show."""
    return {key: section for key, section in _described(report, examples) if section}


def _described(report: Report, examples: int) -> Iterator[tuple[str, Section | None]]:
    yield "baseline", baseline.describe(report.baseline) if report.baseline else None
    yield "ceiling", ceiling.describe(report.ceiling) if report.ceiling else None
    yield "reranking", reranking.describe(report.reranking) if report.reranking else None
    yield "signals", signals.describe(report.signals) if report.signals else None
    yield "configurations", configurations.describe(report.configurations or ())
    yield "recall_by_depth", recall.describe(report.recall_by_depth) if report.recall_by_depth else None
    yield "quality_by_depth", quality.describe(report.quality_by_depth) if report.quality_by_depth else None
    yield "hard_negatives", negatives.describe(report.hard_negatives, examples) if report.hard_negatives else None
    yield "cascade", cascade.describe(report.cascade, examples) if report.cascade else None
    yield "misses", misses.describe(report.misses, examples) if report.misses else None
    yield "trust", trust.describe(report.trust) if report.trust else None
    yield "clicks", clicks.describe(report.clicks) if report.clicks else None
    yield "traffic", traffic.describe(report.traffic) if report.traffic else None
    yield "against_full_depth", degraded.describe(report.against_full_depth) if report.against_full_depth else None
    yield "top_n", top_n.describe(report.top_n)
