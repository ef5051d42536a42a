"""A tuning as one self-contained HTML page."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from rerankd.offline.reports.pages import Image, sections_page
from rerankd.offline.reports.plots import BLUE, GREY, ORANGE, RED, SKY, plot
from rerankd.offline.tuning.calibrating import Check
from rerankd.offline.tuning.grid import Grid
from rerankd.offline.tuning.tuning import Tuning
from rerankd.offline.tuning.view import headline, sections
from rerankd.ranking.ladder import Plan


def page(tuning: Tuning, grid: Grid) -> str:
    parts = sections(tuning, grid.swept.has_two_arms)
    return sections_page("Tuning", "tune", headline(tuning), tuning.notes, parts, images(tuning, grid))


def images(tuning: Tuning, grid: Grid) -> dict[str, Image]:
    """By the section that each belongs to."""
    caption = (
        "Each plan under the chosen weights. These are the queries that the ladder was chosen on, so the picture shows"
        " the frontier's shape, and the table above the quality to expect. The choice evens out luck between"
        " neighbouring plans, and may pass a lone high one by."
    )
    found = {"ladder": plot(partial(_frontier, tuning, grid), caption, 3.8)}
    if check := tuning.calibration_check:
        caption = (
            "Reliability: on the diagonal, relevance is the probability that it claims. Larger dots hold more hits."
        )
        found["calibration"] = plot(partial(_reliability, check), caption, 3.8)
    return found


def _frontier(tuning: Tuning, grid: Grid, figure: Figure) -> None:
    axes, setting = figure.subplots(), tuning.setting
    each, each_ms = grid.plans(setting, grid.everything)
    cost_ms, ndcg = np.median(each_ms, axis=-1), each.mean(axis=-1)
    axes.plot(cost_ms.ravel(), ndcg.ravel(), ".", color=SKY, alpha=0.7, label="plans tried")
    quality = [grid.alone(setting, Plan(one.cheap_k, one.strong_k)).ndcg.mean() for one in tuning.rungs]
    axes.plot([one.cost_ms for one in tuning.rungs], quality, "o-", color=BLUE, ms=4, label="ladder")
    target = tuning.rungs[0]
    label = f"target: {target.cheap_k} cheap, {target.strong_k} strong"
    axes.plot(target.cost_ms, quality[0], "D", color=RED, label=label)
    scoring_ms = grid.scoring_ms(tuning.budget_ms)
    widest_ms = min(np.nanmax(cost_ms), max(2 * scoring_ms, target.cost_ms))
    # A budget far beyond every plan would squeeze them into a corner.
    if scoring_ms <= 2 * widest_ms:
        axes.axvline(scoring_ms, color=ORANGE, linewidth=1, label="time left for scoring")
        widest_ms = max(widest_ms, scoring_ms)
    axes.set(xlabel="ms of scoring for the median query", ylabel="nDCG@10, as fitted")
    axes.set_xlim(-0.02 * widest_ms - 1, 1.05 * widest_ms + 1)
    figure.legend(loc="outside upper right", ncols=4)


def _reliability(check: Check, figure: Figure) -> None:
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    for one, colour, label in ((check.sigmoid, ORANGE, "plain sigmoid"), (check.calibrated, BLUE, "calibrated")):
        claimed, found = [each.relevance for each in one.bins], [each.relevant_share for each in one.bins]
        axes.plot(claimed, found, color=colour, label=label)
        axes.scatter(claimed, found, [8 + 400 * each.hits / check.hits for each in one.bins], colour, alpha=0.6)
    axes.set(xlabel="relevance", ylabel="share of hits judged relevant", xlim=(-0.03, 1.03), ylim=(-0.05, 1.05))
    figure.legend(loc="outside upper right", ncols=2)
