"""One run of `rerankd learn`: from judgments, feedback or both, to a published folder."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from rerankd.common.errors import InputError
from rerankd.index.opening import open_first_stage
from rerankd.inputs.lines import write_lines
from rerankd.offline.learning.flags import LearnFlags
from rerankd.offline.learning.folder import LEDGER_FILE, REPORT_FILE, LearningFolder
from rerankd.offline.learning.from_judgments import JudgedLearning, learn_from_judgments
from rerankd.offline.learning.from_traffic import ClickedTraffic, TrafficLearning
from rerankd.offline.learning.judged import JudgedQueries
from rerankd.offline.learning.remembering import Rememberer, embedder_loader
from rerankd.offline.learning.report import LearningReport
from rerankd.offline.reports.words import counted
from rerankd.offline.traffic.ledger import Ledger, open_ledger
from rerankd.offline.tuning.config_file import Topics, config_text, fingerprint_topics, order_topics, tuned_topics
from rerankd.offline.tuning.tuning import MIN_QUERIES
from rerankd.ranking.fusion import ArmName

# By then evidence has faded to a sixteenth.
KEPT_S = 365 * 86_400


def learn(judged: JudgedQueries | None, folder: LearningFolder, flags: LearnFlags) -> LearningReport:
    """A folder's ledger always counts, so that feedback is never dropped for want of a flag."""
    settings, ledger_path, notes = folder.settings, folder.path / LEDGER_FILE, list[str]()
    measurable = judged if judged and judged.count >= MIN_QUERIES else None
    if folder.sweeps and not measurable:
        raise InputError(
            f"{folder.path} was learned from judgments, which would be lost; give them too, or another --out"
        )
    if (flags.forget or flags.events) and not (flags.records or ledger_path.exists()):
        raise InputError(f"{folder.path} has learned from no request log; give --records LOG")
    with ExitStack() as stack:
        ledger = stack.enter_context(open_ledger(ledger_path)) if flags.records or ledger_path.exists() else None
        notes += _update(ledger, flags) if ledger else []
        searches = settings.searches and not flags.run
        index = (
            stack.enter_context(closing(open_first_stage(settings, embedder_loader(settings)))) if searches else None
        )
        rememberer, traffic = (
            Rememberer(settings, index, flags.embedding_model, ledger),
            ledger and ClickedTraffic(ledger),
        )
        clicked = traffic.useful if traffic else {}

        by_judgments = (
            learn_from_judgments(measurable, clicked, folder, index, rememberer, flags) if measurable else None
        )
        start = by_judgments.tuning.setting.ranker if by_judgments else None
        by_traffic = traffic.learn(rememberer, folder.path, start) if traffic else None
        in_use = [by_judgments.memory.folder, by_judgments.sweep] if by_judgments else []
        if by_traffic and "memory" in by_traffic.changes and not by_judgments:
            in_use = [rememberer.remember(folder.path, judged.useful(clicked) if judged else clicked).folder]
    if judged and not measurable:
        queries = counted(judged.count, "judged query is", "judged queries are")
        notes += [*judged.notes, f"{queries} too few to measure on, and can only add to a memory from feedback."]

    report = LearningReport(flags.budget_ms, by_judgments, by_traffic, notes)
    write_lines(folder.path / REPORT_FILE, [report.page()])
    topics = _topics(by_judgments, by_traffic, in_use, folder, flags.budget_ms)
    folder.publish(config_text(topics, "learn", report.headline, folder.kept), in_use, bool(flags.forget))
    return report


def _update(ledger: Ledger, flags: LearnFlags) -> list[str]:
    """Returns notes."""
    ledger.read(flags.records, flags.events)
    forgotten = ledger.forget(flags.forget) if flags.forget else None
    # From the newest request, so that an old log can be learned from. A clock that ran ahead must not clear the rest.
    ledger.expire(min(ledger.time_at(1), time.time()) - KEPT_S)
    return [] if forgotten is None else [f"Forgot {counted(forgotten, 'request')}."]


def _topics(
    judged: JudgedLearning | None,
    traffic: TrafficLearning | None,
    in_use: Sequence[Path],
    folder: LearningFolder,
    budget_ms: float,
) -> Topics:
    ranker = traffic.ranker if traffic else None
    if judged:
        tuning, setting = judged.tuning, judged.tuning.setting
        if ranker:
            arms = {**setting.weights, ArmName.MEMORY: float(ranker.uses("memory"))}
            tuning = replace(tuning, setting=replace(setting, weights=arms, ranker=ranker))
        yield from tuned_topics(tuning, judged.grid.swept, folder.kept, folder.path)
        return
    yield "", {"budget_ms": budget_ms}
    if traffic and ranker:
        yield from order_topics(ranker, next(iter(in_use), None), traffic.fingerprint_parts, folder.path)
        yield from fingerprint_topics(traffic.fingerprint_parts)
