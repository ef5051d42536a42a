"""A tuning in words, tables and plots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rerankd.offline.fitting.gate import MIN_QUERIES
from rerankd.offline.reports.plots import BLUE, GREY, ORANGE, RED, SKY, Axis, Panel, Plot, Rule, Series
from rerankd.offline.reports.report import Report, Section, Table
from rerankd.offline.reports.words import UNKNOWN, counted, interval, ms, score, share, tested
from rerankd.offline.tuning.calibrating import MIN_EXAMPLES, Check
from rerankd.offline.tuning.tuning import Tuning
from rerankd.offline.tuning.validation import FOLDS
from rerankd.ranking.fusion import INDEX_ARMS
from rerankd.ranking.ladder import Plan
from rerankd.ranking.ranker import Ranker, Weights

_NAMES = {
    "tuned": "tuned",
    "incumbent": "the config that you had",
    "default": "the default",
    "fixed_depth": "one model's logit, at a fixed depth",
    "first_stage": "the first stage's own order",
}


def report(tuning: Tuning) -> Report:
    return Report(title="Tuning", headline=headline(tuning), notes=tuning.notes, sections=sections(tuning))


def headline(tuning: Tuning) -> str:
    """What the config that is written changes, and what that gains."""
    kept = "ranking that you had is kept" if tuning.keeps_incumbent else "defaults are kept"
    if tuning.is_cut_default:
        kept += ", with the ladder cut to the depths measured ({} cheap, {} strong)".format(*tuning.setting.ladder[0])
    if tuning.decision == "too-few-queries":
        queries = counted(tuning.query_count, "judged query", "judged queries")
        if tuning.usable_query_count < tuning.query_count:
            queries += f", or {tuning.usable_query_count} without repeats and those with no relevant candidate"
        return f"Too few to tell plans apart: {queries}, and it takes {MIN_QUERIES}. The {kept}."
    default = score(tuning.held_out["default"].ndcg)
    at = f"{tuning.budget_ms:g} ms"
    if tuning.keeps_incumbent:
        had = score(tuning.held_out["incumbent"].ndcg)
        return (
            f"Nothing is reliably better, so the {kept}: nDCG@10 stays {had} at {at}, and the default's is {default}."
        )
    unscored = all(not (one.cheap_k or one.strong_k) for one in tuning.rungs if one.served_share)
    if unscored and tuning.setting.ladder[0].depth:
        at += ", where no model has time to run"
    replaces = ""
    if lead := tuning.against_incumbent:
        replaces = f" It leads the ranking that you had by {lead.mean:.3f} ({interval(lead, '+.3f')})."
    if tuning.decision == "default-wins" and replaces:
        return f"This config goes back to the defaults, with an nDCG@10 of {default} at {at}.{replaces}"
    if tuning.decision == "default-wins":
        return f"Nothing is reliably better, so the {kept}. nDCG@10 stays {default} at {at}."
    tuned = tuning.held_out["tuned"]
    gain = tuned.against_default
    doubt = "" if gain.significant or round(gain.mean, 3) == 0 else ", which is not significant"
    return (
        f"This config {_changes(tuning)}: at {at}, held-out nDCG@10 goes from the default's {default} to "
        f"{score(tuned.ndcg)}, a gain of {gain.mean:.3f} (95% interval {interval(gain, '+.3f')}){doubt}.{replaces}"
    )


def _changes(tuning: Tuning) -> str:
    target = tuning.setting.ladder[0]
    depths = [f"{k} with the {role} model" for role, k in zip(("cheap", "strong"), target, strict=True) if k]
    words = {
        "memory": "adds a memory of judged queries",
        "fusion": "changes the arms' weights",
        "weights": "fits the signals' weights",
        "ladder": f"reranks {' and '.join(depths)}" if depths else "turns reranking off",
    }
    *others, last = [phrase for name, phrase in words.items() if name in tuning.changes]
    if len(others) > 1:
        return f"{', '.join(others)}, and {last}"
    return " and ".join([*others, last])


def sections(tuning: Tuning) -> list[Section]:
    found = [_quality(tuning), _signals(tuning), _ladder(tuning)]
    return found if tuning.decision == "too-few-queries" else [*found, _calibration(tuning)]


def weights_table(ranker: Ranker) -> Table:
    """Each signal that is used, with its weight in each tier."""
    tiers = [one.used() for one in ranker.tiers.values()]
    names = filter(ranker.uses, Weights._fields)
    rows = [[name, *(f"{tier[name]:g}" if name in tier else UNKNOWN for tier in tiers)] for name in names]
    return Table("", ["signal", "no model", "cheap", "strong"], rows)


def fields_table(terms: Sequence[Mapping[str, Any]]) -> Table:
    """From the config's `fields_signal`."""
    kinds = {"equals": "if true", "log": "ln(1 + value)", "linear": "value", "half_life_days": "recency"}
    rows = [
        [str(term["field"]), next(words for key, words in kinds.items() if term.get(key)), f"{term['weight']:g}"]
        for term in terms
    ]
    return Table("The terms of the fields signal", ["field", "term", "weight"], rows, text_columns=2)


def _quality(tuning: Tuning) -> Section:
    names = _NAMES if tuning.decision == "tuned" else _NAMES | {"tuned": "the best that tuning found, not kept"}
    rows = []
    for name, result in tuning.held_out.items():
        gain = None if name == "default" else result.against_default
        rows.append([names[name], score(result.ndcg), tested(gain), interval(gain, "+.3f"), ms(result.cost_ms)])
    note = f"Whatever is chosen is measured on queries that had no part in choosing it, in {FOLDS} folds."
    headings = ["", "nDCG@10", "against the default", "95% interval", "scoring ms"]
    return Section(f"Held-out quality at {tuning.budget_ms:g} ms", tables=[Table("", headings, rows, note)])


def _signals(tuning: Tuning) -> Section:
    weights = weights_table(tuning.setting.ranker)
    rows = []
    for row in weights.rows:
        gain = tuning.signals.get(row[0])
        rows.append([*row, tested(gain), interval(gain, "+.3f")])
    headings = [*weights.headings, "held-out gain", "95% interval"]
    note = (
        "Each tier's weights, and the nDCG@10 that would be lost without the signal. Without the logit no model runs. "
        "Signals overlap, so the gains do not add up."
    )
    return Section("What each signal adds", tables=[Table("", headings, rows, note)])


def _ladder(tuning: Tuning) -> Section:
    lexical, dense = (tuning.setting.weights[arm] for arm in INDEX_ARMS)
    rows = [[str(one.cheap_k), str(one.strong_k), ms(one.cost_ms), share(one.served_share)] for one in tuning.rungs]
    headings = ["cheap depth", "strong depth", "scoring ms, median", "queries when idle"]
    note = "A query gets the highest rung that fits. Those that an idle server never needs are for a busy one."
    fusion = f"Fusion gives the lexical arm a weight of {lexical:g}, and the dense arm {dense:g}."
    return Section(
        "The ladder" if "ladder" in tuning.changes else "The default ladder, as deep as was swept",
        [fusion] if tuning.grid.swept.other_fusions or lexical != dense else [],
        [Table("", headings, rows, note, text_columns=0)],
        plots=[_frontier(tuning)],
    )


def _frontier(tuning: Tuning) -> Plot:
    grid = tuning.grid
    each, each_ms = grid.plans(tuning.setting, grid.everything)
    tried = each.mean(axis=-1).ravel().tolist()
    tried_ms = np.median(each_ms, axis=-1).ravel().tolist()
    ladder = [grid.alone(tuning.setting, Plan(one.cheap_k, one.strong_k)).quality.mean() for one in tuning.rungs]
    target = tuning.rungs[0]
    label = f"target: {target.cheap_k} cheap, {target.strong_k} strong"
    series = [
        Series("plans tried", tried_ms, tried, SKY, line="none"),
        Series("ladder", [one.cost_ms for one in tuning.rungs], ladder, marker="dot"),
        Series(label, [target.cost_ms], ladder[:1], RED, line="none", marker="diamond"),
    ]
    scoring_ms = grid.scoring_ms(tuning.budget_ms)
    widest_ms = min(float(np.nanmax(tried_ms)), max(2 * scoring_ms, target.cost_ms))
    rules = []
    # A budget far beyond every plan would squeeze them into a corner.
    if scoring_ms <= 2 * widest_ms:
        rules.append(Rule("time left for scoring", scoring_ms, ORANGE))
        widest_ms = max(widest_ms, scoring_ms)
    x = Axis("ms of scoring for the median query", -0.02 * widest_ms - 1, 1.05 * widest_ms + 1, rules=rules)
    caption = (
        "Each plan under the chosen weights. These are the queries that the ladder was chosen on, so the picture shows"
        " the frontier's shape, and the first table the quality to expect. The choice evens out luck between"
        " neighbouring plans, and may pass a lone high one by."
    )
    return Plot(caption, [Panel(x, Axis("nDCG@10, as fitted"), series)])


def _calibration(tuning: Tuning) -> Section:
    warnings = [
        f"The {model} model's relevance stays a plain sigmoid: "
        f"a fit takes {MIN_EXAMPLES} relevant hits and as many others."
        for model in ("cheap", "strong")
        if f"{model}_model" in tuning.fingerprint_parts and model not in tuning.calibrations
    ]
    if (check := tuning.calibration_check) is None:
        return Section("Calibration", ["No calibrated model places a hit within this budget."], warnings=warnings)
    errors = [
        ["calibrated", score(check.calibrated.error), score(check.calibrated.brier)],
        ["plain sigmoid", score(check.sigmoid.error), score(check.sigmoid.brier)],
        ["always the base rate", "-", score(check.base_rate_brier)],
    ]
    thresholds = [
        [
            f"{one.min_relevance:g}",
            f"{one.hits_a_query:.1f}",
            *map(share, (one.empty_share, one.text_saved_share, one.relevant_lost_share, one.precision)),
        ]
        for one in check.thresholds
    ]
    headings = ["min_relevance", "hits a query", "no hits", "text saved", "relevant hits lost", "precision"]
    sentences = [
        f"On {check.hits:,} scored top-10 hits, each held out of its fit. An unjudged hit counts as not relevant."
    ]
    if not tuning.setting.ladder[0].depth:
        sentences.append("The ladder reranks nothing, so this is for a request that sets mode to cascade.")
    note = "Against a page of 10 with no threshold. A hit from below the page can take a dropped one's place."
    return Section(
        "Calibration",
        sentences,
        [
            Table("", ["relevance", "calibration error", "Brier score"], errors, "Lower is better."),
            Table("What each threshold saves and costs", headings, thresholds, note, text_columns=0),
        ],
        warnings,
        plots=[_reliability(check)],
    )


def _reliability(check: Check) -> Plot:
    series = [Series("", [0, 1], [0, 1], GREY, line="dashed", marker="none")]
    for label, one, colour in (("plain sigmoid", check.sigmoid, ORANGE), ("calibrated", check.calibrated, BLUE)):
        claimed = [each.relevance for each in one.bins]
        found = [each.relevant_share for each in one.bins]
        series.append(Series(label, claimed, found, colour, shares=[each.hits / check.hits for each in one.bins]))
    caption = "Reliability: on the diagonal, relevance is the probability that it claims. Larger dots hold more hits."
    axes = Axis("relevance", -0.03, 1.03), Axis("share of hits judged relevant", -0.05, 1.05)
    return Plot(caption, [Panel(*axes, series)])
