"""How good the first stage's order is, and how good a perfect reranker could make it."""

from rerankd.offline.evaluation.statistics import estimate, proportion
from rerankd.offline.headroom.trials import Trials
from rerankd.offline.reports.plots import BLUE, Axis, Bars, Panel, Plot
from rerankd.offline.reports.report import Section, Table
from rerankd.offline.reports.words import interval

_AT_HIT_RATE = 0.02


def summary_plot(trials: Trials) -> Plot:
    reranked = {"after reranking": trials.headline[1].ndcg} if trials.headline else {}
    scores = {"before reranking": trials.now, **reranked, "in a perfect order": trials.oracle}
    bars = Bars("", [float(one.mean()) for one in scores.values()], BLUE)
    panel = Panel(Axis("score of the top 10 (nDCG@10)", 0, 1), Axis(rows=list(scores)), bars=[bars])
    return Plot(f"A perfect order of the first {trials.depth:,} results is the most that reranking could do.", [panel])


def section(trials: Trials, plot: Plot) -> Section:
    estimates = {
        "ndcg_now": estimate(trials.now),
        "ndcg_oracle": estimate(trials.oracle),
        "headroom": estimate(trials.headroom),
        "presence_loss": estimate(trials.presence_loss),
        "recall": estimate(trials.recall),
        "hit_rate": proportion(trials.hit_rate),
        "precision_now": estimate(trials.precision),
    }
    labels = {
        "ndcg_now": ("nDCG@10 now", "the first stage's own order, before reranking"),
        "ndcg_oracle": ("oracle nDCG@10", "the same candidates in the best order"),
        "headroom": ("headroom", "the most that any reranker could add"),
        "recall": (f"recall@{trials.depth}", "share of the relevant documents found"),
        "hit_rate": (f"hit rate@{trials.depth}", "share of the queries with any found"),
    }
    rows = [(*label, f"{estimates[key].mean:.4f}", interval(estimates[key])) for key, label in labels.items()]
    table = Table("", ("", "", "mean", "95% interval"), rows, text_columns=2)

    hit_rate = estimates["hit_rate"].mean
    at_hit_rate = abs(hit_rate - estimates["ndcg_oracle"].mean) <= _AT_HIT_RATE
    sentences = []
    if at_hit_rate and hit_rate < 1:
        sentences.append(
            "The oracle sits at the hit rate, so presence sets the ceiling: it rises only if more queries get a"
            " relevant candidate at all."
        )
    figures = {"depth": trials.depth, **estimates, "oracle_at_hit_rate": at_hit_rate}
    return Section("Ceiling", sentences, [table], plots=[plot], figures=figures)
