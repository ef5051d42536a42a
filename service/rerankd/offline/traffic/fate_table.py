"""What became of the events, for a report."""

from collections.abc import Mapping

from rerankd.offline.reports.report import Table
from rerankd.offline.traffic.impressions import MAX_HITS
from rerankd.offline.traffic.joining import Fate

_MEANINGS = {
    Fate.COUNTED: "It names a hit that was served.",
    Fate.UNKNOWN_REQUEST: "Its request was not sampled, has been rotated out, or is in another replica's log.",
    Fate.HISTORY: "Its request is not in the log, but its query is known, so `learn` takes it as history.",
    Fate.OTHER_KEY: "Its request was made with another API key.",
    Fate.AMBIGUOUS_REQUEST: "Several requests have its request id.",
    Fate.AMBIGUOUS_HIT: "It is one hit's id and another's index, and its sender's other events do not say which.",
    Fate.NOT_SERVED: f"Its document is not among the reply's first {MAX_HITS} hits.",
    Fate.UNKNOWN_ACTION: "Its action is one that this release does not know.",
}


def skipped_note(skipped: Mapping[str, int]) -> list[str]:
    """A sentence, if any of the tables' rows were not feedback."""
    if not skipped:
        return []
    listed = ", ".join(f"{word} ({count:,})" for word, count in skipped.items())
    return [f"Rows that are not feedback were skipped: {listed}. To count one, add --action WORD=MEANING."]


def fate_table(fates: Mapping[Fate, int]) -> Table:
    rows = [
        (str(fate), _MEANINGS[fate], f"{count:,}") for fate, count in fates.items() if count or fate is Fate.COUNTED
    ]
    return Table("What became of the events", (), rows, "An event that was sent twice is one event.", text_columns=2)
