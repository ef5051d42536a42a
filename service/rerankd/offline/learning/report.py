"""A learning's report, from what judgments, history and feedback each gave."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from rerankd.offline.learning.feedback import report as feedback_report
from rerankd.offline.learning.feedback.learning import TrafficLearning
from rerankd.offline.learning.history import report as history_report
from rerankd.offline.learning.history.learning import HistoryLearning
from rerankd.offline.learning.judgments import report as judged_report
from rerankd.offline.learning.judgments.learning import JudgedLearning
from rerankd.offline.reports.report import Report
from rerankd.offline.tuning import report as tuning_report


@dataclass
class Learned:
    judged: JudgedLearning | None = None
    history: HistoryLearning | None = None
    feedback: TrafficLearning | None = None
    notes: list[str] = field(default_factory=list)

    def report(self) -> Report:
        """The first source leads, unless a later one went on to change what it gave."""
        notes = [*self.notes]
        sections = []
        # Each source's headline, and whether it changed anything.
        headlines = []
        if judged := self.judged:
            headlines.append((tuning_report.headline(judged.tuning), True))
            notes += judged.tuning.notes
            sections += judged_report.sections(judged)
        if history := self.history:
            headlines.append((history_report.headline(history), bool(history.changes)))
            notes += history_report.notes(history)
            sections += history_report.sections(history)
        if feedback := self.feedback:
            headlines.append((feedback_report.headline(feedback), bool(feedback.changes)))
            notes += feedback_report.notes(feedback)
            sections += feedback_report.sections(feedback)
        headlines = headlines or [("Nothing was measured, so the weights that you had are kept.", False)]
        leading = max((place for place, (_, changes) in enumerate(headlines) if changes), default=0)
        notes += [f"Before later evidence had its say: {one}" for one, _ in headlines[:leading]]
        notes += [one for one, _ in headlines[leading + 1 :]]
        return Report(title="Learning", headline=headlines[leading][0], notes=notes, sections=sections)

    def figures(self, report: Report) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if self.judged:
            found |= self.judged.tuning.as_json() | msgspec.to_builtins(self.judged.findings)
        for key, learning in (("history", self.history), ("traffic", self.feedback)):
            if learning:
                found[key] = dict(vars(learning))
                ranker = found[key].pop("ranker")
                found[key]["signal_weights"] = ranker and {stage: one.used() for stage, one in ranker.tiers.items()}
        return found | {"headline": report.headline, "notes": report.notes}
