"""The whole of what headroom finds: its sections in their order, and the JSON that they make."""

from dataclasses import dataclass, replace

from rerankd.offline.evaluation.answers import Kind
from rerankd.offline.evaluation.cases import Cases
from rerankd.offline.headroom.advice import Advice
from rerankd.offline.headroom.sections import (
    baseline,
    cascade,
    ceiling,
    clicks,
    configurations,
    degraded,
    misses,
    negatives,
    quality,
    recall,
    reranking,
    signals,
    top_n,
    traffic,
    trust,
)
from rerankd.offline.headroom.study import Study, changes_note
from rerankd.offline.headroom.trials import Trials
from rerankd.offline.headroom.verdict import decide
from rerankd.offline.reports.report import Report, Section
from rerankd.offline.reports.words import counted

# Keys may be added; any other change needs a new version.
FORMAT_VERSION = 1
_NO_JUDGMENTS = (
    "There is no verdict without judgments. Give --qrels FILE, or get your first judgments with `rerankd judge`. If"
    " your users send feedback, `rerankd learn --records LOG` needs none."
)
_SUBTITLES = {
    "baseline": "what changed since the earlier report",
    "ceiling": "how good reranking could be",
    "reranking": "what each model wins",
    "signals": "what each kind of evidence adds",
    "configurations": "the ways of searching, compared",
    "recall_by_depth": "what keeping more results finds",
    "quality_by_depth": "what reranking more results wins",
    "hard_negatives": "wrong results that reranking lifted",
    "cascade": "a small model before a large one",
    "misses": "queries with no answer among their results",
    "trust": "how far to believe these figures",
    "clicks": "what users did",
    "traffic": "what requests cost, and what they got",
    "against_full_depth": "what replies lost by being cut short",
    "top_n": "how many results to return",
}


@dataclass(frozen=True, slots=True)
class HeadroomResult:
    report: Report
    # Whatever the input does not allow is None.
    figures: dict[str, object]
    # What fell since the baseline, in a sentence.
    loss: str | None


def analyse(study: Study, earlier: baseline.Earlier | None, examples: int) -> HeadroomResult:
    """`examples` is how many of each list to show."""
    source = study.source
    options = study.options
    main = study.judged
    record = source.cases[0].record if source.cases else source.records[0]
    parts = record.fingerprint_parts if record else {}
    per_query = _per_query(main) if main else {}
    changes = baseline.measure(earlier, per_query, study, parts) if earlier else None
    missed = misses.measure(study, main) if main else None
    shows_traffic = source.records and (source.kind is Kind.LOG or not main)
    sections = {
        "baseline": baseline.section(changes) if changes else None,
        "ceiling": ceiling.section(main, configurations.plot(study.first_stages)) if main else None,
        "reranking": reranking.section(main) if main else None,
        "signals": signals.section(main) if main else None,
        "configurations": configurations.section(study.first_stages) if main else None,
        "recall_by_depth": recall.section(main, options.pair_ms) if main else None,
        "quality_by_depth": quality.section(main) if main else None,
        "hard_negatives": negatives.section(main, study.texts, examples) if main else None,
        "cascade": cascade.section(main, examples) if main else None,
        "misses": misses.section(missed, examples) if missed else None,
        "trust": trust.section(main) if main else None,
        "clicks": clicks.section(study.feedback) if study.feedback else None,
        "traffic": traffic.section(source.records) if shows_traffic else None,
        "against_full_depth": degraded.section(source, study.full_depth) if study.full_depth else None,
        "top_n": top_n.section(study),
    }
    no_verdict = _nothing_relevant(main.cases) if main else _NO_JUDGMENTS
    verdict = decide(study, main, missed) if main and missed and not no_verdict else None

    # What a flag asked for is shown, and the rest is there for those who want the evidence.
    asked = {"baseline", "against_full_depth", *(["clicks"] if options.events else [])}
    details = [
        replace(one, title=f"{one.title}: {_SUBTITLES[key]}", folded=key not in asked)
        for key, one in sections.items()
        if one
    ]
    details = sorted((one for one in details if one.sentences or one.tables), key=lambda one: one.folded)
    loss = baseline.conclusion(changes) if changes and changes.lost else None
    advice = [verdict, *verdict.also] if verdict else []
    lead = None if loss else verdict
    spans = changes_note(source)
    notes = [*filter(None, [spans]), *study.notes]
    # With no verdict, that the log spans a change is the largest news.
    headline, *sentences = filter(None, [loss, lead.headline if lead else None, None if verdict else spans, no_verdict])
    if lead:
        sentences += lead.reasons
    elif source.kind is Kind.LOG:
        sentences += traffic.summary(source.records)
    queries = f", {counted(len(per_query), 'judged query', 'judged queries')}" if main else ""
    report = Report(
        title="Where search loses quality",
        subject=f"{source.path} (a {source.kind.replace('-', ' ')}){queries}",
        headline=headline,
        passed=False if loss else None,
        sentences=sentences,
        commands=lead.commands if lead else (),
        plots=[ceiling.summary_plot(main)] if main and verdict else (),
        notes=[note for note in (*notes, *(verdict.cautions if verdict else ())) if note != headline],
        sections=[*(_also(one) for one in advice if one is not lead), *details],
    )
    figures = {
        "format_version": FORMAT_VERSION,
        **_headline_figures(main),
        "depth": study.depth,
        "verdict": verdict,
        "no_verdict": no_verdict,
        "input": {
            "kind": source.kind,
            "path": str(source.path),
            "qrels": str(options.qrels) if options.qrels else None,
            "query_count": len(per_query),
            "min_grade": source.min_grade,
            "fingerprint": record.fingerprint if record else None,
            "fingerprint_parts": parts,
        },
        "notes": notes,
        **{key: section.figures if section else None for key, section in sections.items()},
        "per_query": per_query or None,
    }
    return HeadroomResult(report, figures, loss)


def _headline_figures(main: Trials | None) -> dict[str, float | None]:
    reranked = reranking.headline(main) if main else None
    return {
        "ndcg_now": float(main.now.mean()) if main else None,
        "ndcg_oracle": float(main.oracle.mean()) if main else None,
        "headroom": float(main.headroom.mean()) if main else None,
        "recall": float(main.recall.mean()) if main else None,
        "hit_rate": float(main.hit_rate.mean()) if main else None,
        "ndcg_reranked": reranked.ndcg if reranked else None,
        "conversion": reranked.share_won.mean if reranked and reranked.share_won else None,
    }


def _per_query(main: Trials) -> dict[str, dict[str, float]]:
    columns = {
        "ndcg_now": main.now,
        "ndcg_oracle": main.oracle,
        "precision_now": main.precision,
        "recall": main.recall,
        "hit_rate": main.hit_rate,
    }
    if main.no_model:
        columns["ndcg_no_model"] = main.no_model.ndcg
    if main.headline:
        columns["ndcg_reranked"] = main.headline[1].ndcg
    if main.swept_cascade:
        columns["ndcg_cascade"] = main.swept_cascade.ndcg
    return {
        query_id: {name: float(values[number]) for name, values in columns.items()}
        for number, query_id in enumerate(main.cases.query_ids)
    }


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


def _also(advice: Advice) -> Section:
    return Section("Also", [advice.headline, *advice.reasons], commands=advice.commands)
