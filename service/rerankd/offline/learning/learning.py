"""One run of `rerankd learn`: from judgments, feedback or both, to a published folder."""

import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

from rerankd.common.errors import BadMemoryError, InputError
from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.memory.folder import erase_queries, memories_in, read_content
from rerankd.index.opening import open_first_stage
from rerankd.inputs.lines import write_lines
from rerankd.offline.learning.feedback.learning import ClickedTraffic
from rerankd.offline.learning.flags import LearnFlags
from rerankd.offline.learning.folder import LEDGER_FILE, REPORT_FILE, LearningFolder
from rerankd.offline.learning.judged import JudgedQueries
from rerankd.offline.learning.judgments.learning import learn_from_judgments
from rerankd.offline.learning.memories import MemoryBuilder
from rerankd.offline.learning.report import figures_of, report_of
from rerankd.offline.reports.page import page
from rerankd.offline.reports.report import Report
from rerankd.offline.reports.words import counted
from rerankd.offline.traffic.ledger import Ledger, open_ledger
from rerankd.offline.tuning.incumbent import Incumbent
from rerankd.offline.tuning.tuning import FORMAT_VERSION
from rerankd.pipeline.drift import names_models_of
from rerankd.pipeline.embedders import embedder_loader
from rerankd.pipeline.rerankers import for_index

# By then evidence has faded to a sixteenth.
KEPT_S = 365 * 86_400


def learn(judged: JudgedQueries | None, folder: LearningFolder, flags: LearnFlags) -> tuple[Report, dict[str, Any]]:
    """Returns the report, and its figures for --json.

    A folder's ledger always counts, so that feedback is never dropped for want of a flag.
    """
    settings = folder.settings
    ledger_path = folder.path / LEDGER_FILE
    measurable = judged if judged and judged.is_measurable else None
    if folder.sweeps and not measurable:
        raise InputError(
            f"{folder.path} was learned from judgments, which would be lost; give them too, or another --out"
        )
    if (flags.forget or flags.events) and not (flags.records or ledger_path.exists()):
        raise InputError(f"{folder.path} has learned from no request log; give --records LOG")
    with ExitStack() as stack:
        ledger = stack.enter_context(open_ledger(ledger_path)) if flags.records or ledger_path.exists() else None
        notes = _update(ledger, folder, flags) if ledger else []
        index = None
        if settings.searches and not flags.run:
            index = stack.enter_context(closing(open_first_stage(settings, embedder_loader(settings))))
        builder = MemoryBuilder(settings, index, flags.embedding_model, ledger)
        traffic = ClickedTraffic(ledger) if ledger else None

        serving = incumbent = folder.incumbent(keeps_depths=not measurable)
        try:
            if incumbent.memory:
                builder.open(incumbent.memory)
        except BadMemoryError as error:
            notes.append(f"The memory that was served cannot be used, and is left out: {error}.")
            serving = incumbent.changed(memory=None)

        by_judgments = by_traffic = None
        if measurable:
            clicked = traffic.useful if traffic else {}
            serving, by_judgments = learn_from_judgments(measurable, clicked, serving, folder, index, builder, flags)
        if ledger and traffic:
            frozen = serving.keys == incumbent.keys and folder.has_learned and ledger.ends_in_experiment()
            is_older = _is_older_than(serving, traffic.models_seen(), settings, index)
            if is_older:
                notes.append(
                    "The log is from other models than those in the settings, so it cannot change the weights. If "
                    "the server runs the log's models, name them in --config."
                )
            serving, by_traffic = traffic.learn(serving, judged, builder, folder.path, frozen, keeps_weights=is_older)
        if ledger and flags.forget and serving.memory == incumbent.memory:
            serving = _with_memory_renamed(serving, folder, builder, ledger)
    if judged and not measurable:
        queries = counted(judged.count, "judged query is", "judged queries are")
        notes += judged.judgments.notes
        notes.append(f"{queries} too few to measure on, and can only add to a memory from feedback.")

    report = report_of(by_judgments, by_traffic, notes)
    write_lines(folder.path / REPORT_FILE, [page(report)])
    folder.publish({"budget_ms": flags.budget_ms, **serving.keys}, report.headline)
    folder.clear_sweeps(by_judgments.sweep if by_judgments else None)
    if flags.prune:
        folder.prune({serving.config.memory, incumbent.config.memory})
    figures = figures_of(by_judgments, by_traffic, report)
    return report, {"format_version": FORMAT_VERSION, "budget_ms": flags.budget_ms, **figures}


def _is_older_than(incumbent: Incumbent, logged: Mapping[str, str], settings: Config, index: Index | None) -> bool:
    """Whether the incumbent was fitted to today's models, and the log to others."""
    if incumbent.under(logged) is incumbent:
        return False
    settings = for_index(settings, index)
    is_current = names_models_of(settings, index, incumbent.config.tuned_fingerprint)
    return is_current and not names_models_of(settings, index, logged)


def _update(ledger: Ledger, folder: LearningFolder, flags: LearnFlags) -> list[str]:
    """Returns notes."""
    ledger.read(flags.records, flags.events)
    notes = []
    if flags.forget:
        # The memories go first, since afterwards the ledger could not say what to erase from them.
        text_keys = ledger.clicked_text_keys(flags.forget, flags.key_name)
        for memory in memories_in(folder.path):
            erase_queries(memory, text_keys)
        notes.append(f"Forgot {counted(ledger.forget(flags.forget, flags.key_name), 'request')}.")
    # From the newest request, so that an old log can be learned from. A clock that ran ahead must not clear the rest.
    ledger.expire(min(ledger.newest_unix_s(), time.time()) - KEPT_S)
    return notes


def _with_memory_renamed(
    serving: Incumbent, folder: LearningFolder, builder: MemoryBuilder, ledger: Ledger
) -> Incumbent:
    """A running server would go on with what was erased, since it opens a memory again only under another name."""
    if not (serving.memory and serving.memory.parent.samefile(folder.path)):
        return serving
    if not (left := read_content(serving.memory)).inherited:
        return serving.changed(memory=None)
    memory = builder.build(folder.path, {}, left)
    ours = {scope for scope in memory.scopes if ledger.is_source_of(serving.memory.name, scope)}
    ledger.note_source_of(memory.folder.name, ours)
    return serving.changed(memory=str(memory.folder.resolve()))
