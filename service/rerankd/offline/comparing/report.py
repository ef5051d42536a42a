"""A comparison of models, in words and as a table."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from rerankd.offline.comparing.comparing import ModelComparison, ModelTrial
from rerankd.offline.evaluation.answers import Judgments
from rerankd.offline.reports.report import Report, Section, Table
from rerankd.offline.reports.words import bracketed, change, counted, ms, score
from rerankd.ranking.target import Mode


def report(comparison: ModelComparison, budget_ms: float, judgments: Judgments) -> Report:
    trials = comparison.trials
    best = max(trials, key=lambda trial: trial.ndcg)
    within = f"Within {budget_ms:g} ms, on {counted(comparison.query_count, 'judged query', 'judged queries')},"
    if best.gain is None:
        headline = f"{within} no model beats the first stage, which scores {score(best.ndcg)} (nDCG@10)."
    else:
        headline = f"{within} {_name(best)} does best, with {score(best.ndcg)} (nDCG@10): {change(best.gain)}."
    rows = [
        (
            _name(trial),
            score(trial.ndcg),
            bracketed(trial.gain, "{:+.3f}".format),
            f"{trial.cheap_depth:.0f} → {trial.strong_depth:.0f}",
            ms(trial.pair_ms),
            ms(trial.p95_ms),
        )
        for trial in trials
    ]
    note = (
        "A gain is over the first stage, which is search without reranking, and has its 95% interval. The depths are"
        " how many results the cheap model and this one had time for. The best of close rows may be so by chance."
    )
    table = Table("", ("model", "nDCG@10", "gain", "depths", "ms a pair", "p95 ms"), rows, note)
    warnings = sorted({warning for trial in trials for warning in trial.warnings})
    section = Section("The models", (), [table], warnings)
    return Report(
        title="Reranking models compared",
        headline=headline,
        sentences=_change(best, trials),
        notes=[*_gaps(comparison, len(judgments.texts)), *judgments.notes],
        sections=[section],
    )


def _change(best: ModelTrial, trials: Sequence[ModelTrial]) -> list[str]:
    if not any(trial.strong_depth for trial in trials):
        return ["That says nothing about the models, since most queries left them no time to read. Raise --budget-ms."]
    if best.gain and not best.strong_depth:
        return [
            "That is not the model's doing, since most queries left it no time to read anything. Raise --budget-ms."
        ]
    if best.gain is None or not best.gain.significant:
        return []
    model = json.dumps(best.model, ensure_ascii=False)
    return [f'To serve it, set `strong_model = {model}` and `mode = "{best.mode}"`.']


def _gaps(comparison: ModelComparison, asked: int) -> Iterator[str]:
    if left_out := asked - comparison.query_count:
        yield (
            f"Left out of every row, so that all are measured on the same queries: {left_out:,} of the {asked:,}, for"
            " which some row got no reply. A server would have failed those requests."
        )
    for trial in comparison.trials:
        if trial.unanswered:
            [(cause, _)] = Counter(trial.unanswered.values()).most_common(1)
            yield f"With {_name(trial)}, {len(trial.unanswered):,} got no reply: {cause}."
        if trial.impaired:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in trial.impaired.items())
            yield f"With {_name(trial)}, some replies lacked a step, which may lower its score: {counts}."


def _name(trial: ModelTrial) -> str:
    if trial.model is None:
        return "the first stage"
    return f"{PurePath(trial.model).name} {'in the cascade' if trial.mode is Mode.CASCADE else 'alone'}"
