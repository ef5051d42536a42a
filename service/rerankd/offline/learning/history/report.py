"""What click history taught, in words and tables."""

from rerankd.offline.fitting.gate import MIN_CLICKED_QUERIES, MIN_SESSIONS
from rerankd.offline.learning.history.learning import HistoryLearning
from rerankd.offline.learning.history.searching import ENGINE_DEPTH
from rerankd.offline.reports.report import Section, Table
from rerankd.offline.reports.words import counted, interval, score
from rerankd.offline.tuning.report import fields_table, weights_table

_GROUPS = {"all": "all", "repeated": "asked before", "new": "new"}
_ORDERS = {
    "default": "the default",
    "incumbent": "the ranking that you had",
    "counting": "counting clicks",
    "learned": "learned",
    "no_model": "learned, with no model",
}


def headline(found: HistoryLearning) -> str:
    before = "incumbent" if found.has_incumbent else "default"
    kept = "the ranking that you had is kept" if found.has_incumbent else "the default order is kept"
    if not found.held_out:
        return (
            f"There is too little history to conclude anything, so {kept}: the latest fifth of "
            f"{counted(found.event_count, 'event')} has {counted(found.held_session_count, 'session')}, on "
            f"{counted(found.held_query_count, 'query', 'queries')}, and it takes {MIN_SESSIONS} on "
            f"{MIN_CLICKED_QUERIES}."
        )
    mrr = found.held_out["all"].mrr
    before = before if before in mrr else "default"
    when = "later" if found.has_times else "held-out"
    others = f"{score(mrr[before])} for {_ORDERS[before]} and {score(mrr['counting'])} for counting clicks"
    if "weights" in found.changes:
        return f"On {when} events, this config has an MRR@10 of {score(mrr['learned'])}, against {others}."
    measured = f"On {when} events, new weights have an MRR@10 of {score(mrr['learned'])}, against {others}."
    cause = "An experiment is running" if found.waits_for_experiment else "That does not pass the test"
    return f"{measured} {cause}, so {kept}{', and its memory is brought up to date' if found.changes else ''}."


def notes(found: HistoryLearning) -> list[str]:
    notes = [*found.notes]
    if found.held_out and not found.has_times:
        notes.append("The history has no times, so nothing fades, and a random fifth is held out, which is optimistic.")
    if found.held_out and found.stands_in:
        notes.append(
            f"BM25's top {ENGINE_DEPTH} stood in for your engine. The learned order's figures take it that you add "
            "the documents from Suggest."
        )
    if found.held_out and (gain := found.held_out["all"].gains["counting"]).significant and gain.mean < 0:
        notes.append("Counting each query's clicks did better than the learned order.")
    return notes


def sections(found: HistoryLearning) -> list[Section]:
    if not (found.held_out and found.plan):
        return []
    groups = found.held_out.values()
    rows = [
        [title, *(score(one.mrr[name]) for one in groups)]
        for name, title in _ORDERS.items()
        if name in found.held_out["all"].mrr
    ]
    rows.append(["events", *(f"{one.event_count:,}" for one in groups)])
    rows.append(["different queries", *(f"{one.query_count:,}" for one in groups)])
    headings = ["", *(_GROUPS[name] for name in found.held_out)]
    note = (
        "MRR@10 is the mean of 1 / the rank of the document that the user chose, or 0 below rank 10. Counting clicks "
        f"puts the most clicked for the same text first, and then the default order. The models read {found.plan[0]} "
        f"and {found.plan[1]} candidates. People choose among what they were shown, which favours the old order."
    )
    leads = [
        [_ORDERS[name], _GROUPS[group], f"{gain.mean:+.3f}", interval(gain, "+.3f")]
        for name in found.held_out["all"].gains
        for group, one in found.held_out.items()
        for gain in [one.gains[name]]
    ]
    tables = [
        Table("MRR@10, by queries", headings, rows, note),
        Table("The learned order's lead", ["over", "queries", "lead", "95% interval"], leads, text_columns=2),
    ]
    sentences = [
        f"The history has {counted(found.event_count, 'useful event')} on {counted(found.query_count, 'text')}. These "
        "figures are from a sample of its latest fifth, with a memory of the rest."
    ]
    if found.half_life_days:
        sentences.append(f"An event counts for half as much after {found.half_life_days:g} days.")
    sections = [Section("On held-out history", sentences, tables)]
    if found.ranker:
        tables = [weights_table(found.ranker), fields_table(found.fields)]
        sections.append(Section("The weights, from history", tables=tables))
    return sections
