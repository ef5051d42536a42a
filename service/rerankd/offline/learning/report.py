"""A learning's report, from what judgments and feedback each gave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from rerankd.offline.learning import judged_view, traffic_view
from rerankd.offline.learning.from_judgments import JudgedLearning
from rerankd.offline.learning.from_traffic import TrafficLearning
from rerankd.offline.reports.pages import sections_page
from rerankd.offline.reports.words import Section
from rerankd.offline.tuning.tuning import FORMAT_VERSION
from rerankd.offline.tuning.view import headline


@dataclass(frozen=True)
class LearningReport:
    budget_ms: float
    judged: JudgedLearning | None
    traffic: TrafficLearning | None
    other_notes: Sequence[str]

    @property
    def headline(self) -> str:
        """Judgments measure relevance itself, so they lead, unless feedback went on to change what they gave."""
        if self.traffic and (self.traffic.changes or not self.judged):
            return traffic_view.headline(self.traffic)
        assert self.judged
        return headline(self.judged.tuning)

    @property
    def notes(self) -> list[str]:
        notes = [*self.other_notes, *(traffic_view.notes(self.traffic) if self.traffic else ())]
        if self.judged and self.traffic and self.traffic.changes:
            notes.append(f"The figures in nDCG@10 are from before feedback had its say. {headline(self.judged.tuning)}")
        return [*notes, *(self.judged.tuning.notes if self.judged else ())]

    def sections(self) -> dict[str, Section]:
        judged = judged_view.sections(self.judged) if self.judged else {}
        return judged | (traffic_view.sections(self.traffic) if self.traffic else {})

    def page(self) -> str:
        images = judged_view.images(self.judged) if self.judged else {}
        return sections_page("Learning", "learn", self.headline, self.notes, self.sections(), images)

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {"format_version": FORMAT_VERSION, "budget_ms": self.budget_ms}
        if self.judged:
            found |= self.judged.tuning.as_json() | msgspec.to_builtins(self.judged.findings)
        if self.traffic:
            found["traffic"] = msgspec.to_builtins(replace(self.traffic, ranker=None))
            del found["traffic"]["ranker"]
            ranker = self.traffic.ranker
            found["traffic"]["signal_weights"] = ranker and {stage: one.used() for stage, one in ranker.tiers.items()}
        return found | {"headline": self.headline, "notes": self.notes}
