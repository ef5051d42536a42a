"""What users did with the replies, by the depth that was served."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rerankd.offline.evaluation.statistics import Estimate
from rerankd.offline.headroom.study import LoggedFeedback
from rerankd.offline.reports.plots import Axis, Plot, intervals
from rerankd.offline.reports.report import Section, Table
from rerankd.offline.reports.words import bracketed, counted, share
from rerankd.offline.traffic.fate_table import fate_table, skipped_note
from rerankd.offline.traffic.joining import Fate
from rerankd.offline.traffic.session_measures import SUCCESS_MEANING, SessionRequests
from rerankd.records.feedback import Action

# A deadline can stop a tier anywhere, so depths are grouped. Each band ends at one of these.
_BAND_ENDS = (0, 5, 10, 20, 50, 100)


@dataclass(frozen=True, slots=True, kw_only=True)
class ClickGroup:
    name: str
    request_count: int
    session_count: int
    # The least and the most that were served.
    cheap_depths: tuple[int, int]
    strong_depths: tuple[int, int]
    click_rate: Estimate | None
    # From 1, among the requests that have a click.
    first_click_rank: Estimate | None
    success_rate: Estimate | None


def _group(requests: SessionRequests, name: str | None = None) -> ClickGroup:
    depths = {
        role: (int(requests.column(role).min()), int(requests.column(role).max())) for role in ("cheap", "strong")
    }
    tiers = [f"{role} {most if least == most else f'{least}-{most}'}" for role, (least, most) in depths.items() if most]
    return ClickGroup(
        name=name or ", ".join(tiers) or "no model",
        request_count=len(requests),
        session_count=len(requests.session_sizes),
        cheap_depths=depths["cheap"],
        strong_depths=depths["strong"],
        click_rate=requests.rate(Action.CLICK),
        first_click_rank=requests.where(requests.column(Action.CLICK) > 0).mean("first_click", least=1),
        success_rate=requests.rate("success"),
    )


def section(feedback: LoggedFeedback) -> Section:
    requests = feedback.requests
    cheap, strong = (np.searchsorted(_BAND_ENDS, requests.column(role)) for role in ("cheap", "strong"))
    bands = strong * (len(_BAND_ENDS) + 1) + cheap
    by_depth = [_group(requests.where(bands == band)) for band in np.unique(bands)[::-1]]
    degraded = requests.column("degraded") > 0
    replies = {"undegraded": ~degraded, "degraded": degraded}
    by_reply = [_group(requests.where(kept), name) for name, kept in replies.items() if kept.any()]
    figures = {
        "request_count": len(requests),
        "ambiguous_request_count": feedback.ambiguous_request_count,
        "by_depth": by_depth,
        "by_reply": by_reply,
        "fates": feedback.fates,
        "skipped": feedback.skipped,
    }

    source = f"From {counted(len(requests), 'request')}."
    if ambiguous := feedback.ambiguous_request_count:
        source += f" Another {ambiguous:,} are left out, since their request ids are not unique."
    sentences = [source, *skipped_note(feedback.skipped), *feedback.table_notes]
    fates = fate_table(feedback.fates)
    if not feedback.fates[Fate.COUNTED]:
        return Section("Clicks", [*sentences, "No event could be joined to a hit."], [fates], figures=figures)
    note = (
        "The click rate is the share of requests with a click, and the first click's rank is a mean over those. Every"
        " session has the same weight. The 95% intervals are in brackets."
    )
    groups = by_depth + by_reply if len(by_reply) > 1 else by_depth
    rows = [
        (
            one.name,
            f"{one.request_count:,}",
            f"{one.session_count:,}",
            bracketed(one.click_rate, share),
            bracketed(one.first_click_rank, "{:.2f}".format),
        )
        for one in groups
    ]
    tables = [Table("", ("served", "requests", "sessions", "click rate", "first click's rank"), rows, note)]
    if any(one.success_rate != one.click_rate for one in groups):
        successes = [(one.name, bracketed(one.success_rate, share)) for one in groups]
        tables.append(Table("", ("served", "requests with a success"), successes, SUCCESS_MEANING))
    caution = (
        "This is a description, not an experiment. Depth is not assigned at random: it falls at busy times and for long"
        " passages, when the users and the queries may differ too. `rerankd experiment` compares two configs fairly."
    )
    return Section("Clicks", sentences, [*tables, fates], [caution], _plots(by_depth), figures=figures)


def _plots(groups: Sequence[ClickGroup]) -> list[Plot]:
    if len(groups) < 2 or not any(one.first_click_rank for one in groups):
        return []
    rates = intervals(Axis("click rate", percent=True), {one.name: one.click_rate for one in groups})
    ranks = intervals(Axis("rank of the first click"), {one.name: one.first_click_rank for one in groups})
    return [Plot("Clicks at each depth that was served, from the deepest, with 95% intervals.", [rates, ranks])]
