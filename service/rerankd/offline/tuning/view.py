"""A tuning in words and tables."""

from rerankd.offline.reports.pages import Table
from rerankd.offline.reports.words import Section, counted, interval, ms, score, share, tested
from rerankd.offline.tuning.calibrating import MIN_EXAMPLES
from rerankd.offline.tuning.tuning import MIN_QUERIES, Tuning
from rerankd.offline.tuning.validation import FOLDS

_NAMES = {
    "tuned": "tuned",
    "default": "the default",
    "fixed_depth": "best single model at a fixed depth, no prior",
    "first_stage": "no reranking",
}


def headline(tuning: Tuning) -> str:
    kept = "defaults are kept"
    if tuning.is_cut_default:
        kept += ", with the ladder cut to the depths measured ({} cheap, {} strong)".format(*tuning.setting.ladder[0])
    if tuning.decision == "too-few-queries":
        queries = counted(tuning.query_count, "judged query", "judged queries")
        if tuning.usable_query_count < tuning.query_count:
            queries += f", or {tuning.usable_query_count} without repeats and those with no relevant candidate"
        return f"Too few to tell plans apart: {queries}, and it takes {MIN_QUERIES}. The {kept}."
    tuned, default = (score(tuning.held_out[name].ndcg) for name in ("tuned", "default"))
    if tuning.decision == "default-wins":
        return f"Cross-validation favours no other plan, so the {kept}: nDCG@10 {default}."
    doubt = "" if tuning.held_out["tuned"].against_default.significant else " The difference is not significant."
    return f"Held-out nDCG@10 is {tuned} at {tuning.budget_ms:g} ms, against {default} for the default.{doubt}"


def sections(tuning: Tuning, has_two_arms: bool) -> dict[str, Section]:
    found = {"quality": _quality(tuning), "ladder": _ladder(tuning, has_two_arms)}
    return found if tuning.decision == "too-few-queries" else {**found, "calibration": _calibration(tuning)}


def _quality(tuning: Tuning) -> Section:
    rows = []
    for name, result in tuning.held_out.items():
        gain = None if name == "default" else result.against_default
        rows.append([_NAMES[name], score(result.ndcg), tested(gain), interval(gain, "+.3f"), ms(result.cost_ms)])
    note = f"Whatever is chosen is measured on queries that had no part in choosing it, in {FOLDS} folds."
    headings = ["", "nDCG@10", "against the default", "95% interval", "scoring ms"]
    return Section(f"Held-out quality at {tuning.budget_ms:g} ms", tables=[Table("", headings, rows, note)])


def _ladder(tuning: Tuning, has_two_arms: bool) -> Section:
    setting = tuning.setting
    weights = [f"{arm} weight {weight:g}" for arm, weight in setting.weights.items() if has_two_arms]
    rows = [[str(one.cheap_k), str(one.strong_k), ms(one.cost_ms), share(one.served_share)] for one in tuning.rungs]
    headings = ["cheap depth", "strong depth", "scoring ms, median", "queries when idle"]
    note = "A query gets the highest rung that fits. Those that an idle server never needs are for a busy one."
    return Section(
        "The ladder" if tuning.decision == "tuned" else "The default ladder, as deep as was swept",
        [", ".join([*weights, f"prior weight {setting.prior_weight:g}."]).capitalize()],
        [Table("", headings, rows, note, text_columns=0)],
    )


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
    )
