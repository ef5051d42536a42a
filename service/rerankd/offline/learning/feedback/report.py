"""What feedback taught, in words and tables. Its figures are estimates of clicks, and never nDCG."""

from rerankd.offline.fitting.gate import MIN_CLICKED_QUERIES, MIN_SESSIONS, is_enough_feedback
from rerankd.offline.learning.feedback.learning import TrafficLearning
from rerankd.offline.reports.report import Section, Table
from rerankd.offline.reports.words import counted, interval, share
from rerankd.offline.traffic.fate_table import fate_table
from rerankd.offline.traffic.session_measures import SUCCESS_MEANING
from rerankd.offline.tuning.report import fields_table, weights_table

_OUTAGE_WORTH_A_NOTE = 50
_GROUPS = {"all": "all", "repeated": "asked before", "new": "new"}


def headline(found: TrafficLearning) -> str:
    held = found.estimates["all"]
    before = found.against_incumbent
    kept = "the ranking that you had is kept" if before else "the default order is kept"
    if not found.changes and found.renews_memory:
        return f"No new feedback changes the memory or the weights, so {kept}."
    if not found.changes and not is_enough_feedback(held.session_count, held.query_count):
        return (
            f"There is too little feedback to conclude anything, so {kept}: the latest fifth of "
            f"{counted(found.request_count, 'request')} has {counted(held.session_count, 'session')} with a success, "
            f"on {counted(held.query_count, 'query', 'queries')}, and it takes {MIN_SESSIONS} on {MIN_CLICKED_QUERIES}."
        )
    if not found.changes:
        return f"Nothing in the feedback reliably predicts later clicks better, so {kept}."
    queries = counted(found.remembered_query_count, "query", "queries")
    words = {
        "memory": f"{'renews its' if found.renews_memory else 'adds a'} memory of {queries}",
        "weights": "fits the signals' weights",
    }
    changes = " and ".join(words[name] for name in found.changes)
    if held.gain is None:
        return f"From feedback, this config {changes}. The latest traffic is too narrow to estimate what that wins."
    lead = ""
    if before and before.gain and before.gain.mean:
        lead = f" Against the ranking that you had, it is {before.gain.mean:+.1%} ({interval(before.gain, '+.1%')})."
    return (
        f"From feedback, this config {changes}. On the latest traffic, which was held out, it gets "
        f"{held.gain.mean:+.1%} successes against the default order (95% interval {interval(held.gain, '+.1%')}). "
        f"That is an estimate from clicks and not nDCG.{lead}"
    )


def notes(found: TrafficLearning) -> list[str]:
    notes = []
    textless = found.textless_request_count
    if textless and found.query_count:
        notes.append(f"{textless:,} of the requests have no query text, and add nothing to the memory.")
    elif textless:
        notes.append(
            "The log holds no query text, so it can give weights and no memory. Set request_log_queries to log it."
        )
    if found.outage_request_count >= _OUTAGE_WORTH_A_NOTE:
        notes.append(
            f"{found.outage_request_count:,} requests are left out, since no feedback was arriving at the time."
        )
    if found.tenant_count:
        tenants = counted(found.tenant_count, "tenant")
        notes.append(
            f"The log has {tenants}. A tenant's feedback shapes its own part of the memory, and not the weights."
        )
    if found.waits_for_experiment:
        notes.append("An experiment is running, so the weights stay as they are until it ends.")
    return notes


def sections(found: TrafficLearning) -> list[Section]:
    if found.ranker is None:
        return [_estimate(found), _feedback(found)]
    weights = Section("The weights, from feedback", tables=[weights_table(found.ranker), fields_table(found.fields)])
    return [_estimate(found), weights, _feedback(found)]


def _estimate(found: TrafficLearning) -> Section:
    others = {
        "the default": found.estimates,
        "the ranking that you had": found.incumbent_estimates,
        "counting clicks": found.counting_estimates,
    }
    rows = [
        [
            other,
            _GROUPS[name],
            f"{one.session_count:,}",
            f"{one.gain.mean:+.1%}" if one.gain else "too few",
            interval(one.gain, "+.1%"),
        ]
        for other, estimates in others.items()
        for name, one in estimates.items()
    ]
    note = (
        f"{SUCCESS_MEANING} This reorders the hits that were shown, and cannot see those that the config would bring "
        "in. It is not a measure of relevance. To confirm it, compare the config live with `rerankd experiment`."
    )
    headings = ["against", "queries", "sessions with a success", "change in successes", "95% interval"]
    return Section("Estimated from held-out clicks", tables=[Table("", headings, rows, note, text_columns=2)])


def _feedback(found: TrafficLearning) -> Section:
    model = found.click_model
    requests = counted(found.request_count, "request")
    queries = counted(found.query_count, "text")
    sentences = [
        f"There are {requests}, with {queries} among them, and {found.successful_request_count:,} had a success."
    ]
    if found.successful_request_count and found.query_count:
        sentences.append(
            f"The click model assumes that being seen depends on rank alone. It finds that the tenth hit is seen "
            f"{share(10**-model.decay)} as often as the first, and that a hit which is seen succeeds "
            f"{share(model.useful_appeal)} of the time if it is useful and {share(model.other_appeal)} if not. "
            f"A success counts for half as much after {found.half_life_days:g} days."
        )
    return Section("The feedback", sentences, [fate_table(found.events)])
