"""A fine-tuning's report, as a table and a verdict."""

from pathlib import Path

from rich.console import Console

from rerankd.offline.reports.pages import Table
from rerankd.offline.reports.terminal import grid, text
from rerankd.offline.reports.words import change, counted, interval, rate, score, tested
from rerankd.offline.training.finetune import FinetuneReport
from rerankd.offline.training.held_out import Comparison

_HEADINGS = ("depth", "oracle", "before", "after", "change", "conversion")


def show(report: FinetuneReport, out: Path) -> None:
    console, deepest = Console(), report.depths[-1]
    held_out = counted(len(report.held_out_query_ids), "held-out query", "held-out queries")
    lines = [
        *report.notes,
        f"Trained {report.base_model} on {counted(report.trained_rows, 'row')}.",
        f"Withheld {counted(report.withheld_rows, 'row')}, for the {held_out}.",
        f"nDCG@10 on those queries, with this model alone and a prior weight of {report.prior_weight:g}:",
    ]
    for line in lines:
        console.print(text(line), soft_wrap=True)
    console.print("", grid(Table("", _HEADINGS, [_cells(one) for one in report.depths], text_columns=0)), "")
    for line in [*verdict(deepest), f"Wrote {out}, which `rerankd serve` takes as --cheap-model or --strong-model."]:
        console.print(text(line), soft_wrap=True)


def verdict(result: Comparison) -> list[str]:
    lines = [
        f"At depth {result.depth:,} the trained model scores {score(result.ndcg_after)}.",
        f"Against the base model's {score(result.ndcg_before)}: {change(result.gain)}.",
        f"Against the first stage's {score(result.ndcg_now)}: {change(result.gain_over_now)}.",
    ]
    if (conversion := result.conversion_after) is None:
        lines.append("These queries have no headroom, so there is no conversion.")
    elif conversion.low is not None:
        lines.append(f"Its conversion is {rate(conversion)} (95% interval: {interval(conversion, '.2f')}).")
    if not (result.gain.significant and result.gain.mean > 0):
        lines.append("This does not show that the trained model is better than the base model. Try `rerankd learn`.")
    return lines


def _cells(one: Comparison) -> list[str]:
    scores = map(score, (one.ndcg_oracle, one.ndcg_before, one.ndcg_after))
    conversions = f"{rate(one.conversion_before)} -> {rate(one.conversion_after)}"
    return [f"{one.depth:,}", *scores, tested(one.gain), conversions]
