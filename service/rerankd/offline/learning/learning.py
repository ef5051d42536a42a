"""One run of `rerankd learn`: from judgments, click history and feedback, in that order, to a published folder."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rerankd.common.errors import BadMemoryError, InputError
from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.memory.folder import erase_queries, memories_in, read_content
from rerankd.inputs.lines import write_lines
from rerankd.offline.learning.catalogue import Catalogue, corpus_catalogue, served_catalogue
from rerankd.offline.learning.feedback.learning import learn_from_feedback, models_seen
from rerankd.offline.learning.flags import LearnFlags
from rerankd.offline.learning.folder import LEDGER_FILE, REPORT_FILE, LearningFolder
from rerankd.offline.learning.history.learning import learn_from_history
from rerankd.offline.learning.judged import JudgedQueries
from rerankd.offline.learning.judgments.learning import learn_from_judgments
from rerankd.offline.learning.memories import MemoryBuilder
from rerankd.offline.learning.report import Learned
from rerankd.offline.learning.traffic import SHARED, Origin, Traffic
from rerankd.offline.reports.page import page
from rerankd.offline.reports.report import Report
from rerankd.offline.reports.words import counted
from rerankd.offline.traffic.fate_table import skipped_note
from rerankd.offline.traffic.ledger import Ledger, open_ledger
from rerankd.offline.tuning.incumbent import Incumbent
from rerankd.offline.tuning.tuning import FORMAT_VERSION
from rerankd.pipeline.drift import names_models_of
from rerankd.pipeline.rerankers import for_index

# By then evidence has faded to a sixteenth, at the default half-life.
KEPT_S = 365 * 86_400
_NEEDS_DOCUMENTS = "learning from click history needs the documents; give --index DIR or --corpus FILE"


def learn(judged: JudgedQueries | None, folder: LearningFolder, flags: LearnFlags) -> tuple[Report, dict[str, Any]]:
    """Returns the report, and its figures for --json.

    A folder's ledger always counts, so that feedback is never dropped for want of a flag.
    """
    measurable = judged if judged and judged.is_measurable else None
    if folder.sweeps and not measurable:
        raise InputError(
            f"{folder.path} was learned from judgments, which would be lost; give them too, or another --out"
        )
    learned = Learned()
    with ExitStack() as stack:
        ledger = stack.enter_context(_ledger(folder, flags))
        catalogue = None
        if flags.corpus and ledger:
            catalogue = stack.enter_context(corpus_catalogue(flags.corpus, flags.reading, folder.settings, folder.path))
        elif folder.settings.searches and not flags.corpus:
            catalogue = stack.enter_context(served_catalogue(folder.settings))
        if ledger:
            learned.notes += _update(ledger, catalogue, folder, flags)
        builder = MemoryBuilder(folder.path, folder.settings, catalogue, flags.embedding_model, ledger)
        traffic = Traffic(folder.path, ledger, judged, catalogue, builder)

        serving = incumbent = folder.incumbent(keeps_depths=not measurable)
        try:
            if incumbent.memory:
                builder.open(incumbent.memory)
        except BadMemoryError as error:
            learned.notes.append(f"The memory that was served cannot be used, and is left out: {error}.")
            serving = incumbent.changed(memory=None)

        if measurable:
            serving, learned.judged = learn_from_judgments(measurable, traffic, serving, folder, flags)
        if ledger:
            frozen = serving.keys == incumbent.keys and folder.has_learned and ledger.ends_in_experiment()
            serving = _learn_from_ledger(ledger, traffic, serving, folder.settings, flags, frozen, learned)
            if flags.forget and serving.memory == incumbent.memory:
                serving = _with_memory_renamed(serving, folder, builder, ledger)
    if judged and not measurable:
        queries = counted(judged.count, "judged query is", "judged queries are")
        learned.notes += judged.judgments.notes
        learned.notes.append(f"{queries} too few to measure on, and can only add to a memory from feedback.")

    report = learned.report()
    write_lines(folder.path / REPORT_FILE, [page(report)])
    folder.publish({"budget_ms": flags.budget_ms, **serving.keys}, report.headline)
    folder.clear_sweeps(learned.judged.sweep if learned.judged else None)
    if flags.prune:
        folder.prune({serving.config.memory, incumbent.config.memory})
    return report, {"format_version": FORMAT_VERSION, "budget_ms": flags.budget_ms, **learned.figures(report)}


@contextmanager
def _ledger(folder: LearningFolder, flags: LearnFlags) -> Iterator[Ledger | None]:
    """A first learning that refuses its input leaves none behind."""
    path = folder.path / LEDGER_FILE
    is_new = not path.exists()
    if is_new and not (flags.records or flags.events):
        if flags.forget:
            raise InputError(f"{folder.path} has learned from no request log or history, so it has nothing to forget")
        yield None
        return
    try:
        with open_ledger(path) as ledger:
            yield ledger
    except InputError:
        if is_new and not flags.forget:
            path.unlink(missing_ok=True)
        raise


def _update(ledger: Ledger, catalogue: Catalogue | None, folder: LearningFolder, flags: LearnFlags) -> list[str]:
    """Returns notes."""

    def check_ids(path: Path, doc_ids: Sequence[str]) -> None:
        if catalogue:
            catalogue.check_ids(path, doc_ids)
        elif doc_ids and not ledger.request_count():
            raise InputError(f"{path}: {_NEEDS_DOCUMENTS}")

    ledger.read(flags.records, flags.events, check_ids)
    notes = []
    if ledger.history_count() and not catalogue:
        if not ledger.request_count() or _has_weighed_history(ledger, folder):
            raise InputError(f"{folder.path} holds history, and {_NEEDS_DOCUMENTS}")
        notes.append(f"{counted(ledger.history_count(), 'event')} of no logged request: {_NEEDS_DOCUMENTS}.")
    if flags.events and not (flags.records or ledger.request_count() or ledger.history_count()):
        raise InputError(
            f"no row of {flags.events[0]} is a useful event with a query, and {folder.path} has learned from no "
            "request log; if its rows name requests, give --records LOG"
        )
    if flags.forget:
        # The memories go first, since afterwards the ledger could not say what to erase from them.
        text_keys = ledger.clicked_text_keys(flags.forget, flags.key_name)
        for memory in memories_in(folder.path):
            erase_queries(memory, text_keys)
        noun = ("request or row", "requests and rows") if ledger.history_count() else ("request", "")
        notes.append(f"Forgot {counted(ledger.forget(flags.forget, flags.key_name), *noun)}.")
    # From the newest request, so that an old log can be learned from. A clock that ran ahead must not clear the rest.
    ledger.expire(min(ledger.newest_unix_s(), time.time()) - KEPT_S)
    return notes


def _has_weighed_history(ledger: Ledger, folder: LearningFolder) -> bool:
    """Whether the folder's memory may hold some, which a learning without the documents would drop."""
    return not ledger.history_changed and bool(folder.incumbent(keeps_depths=True).memory)


def _learn_from_ledger(
    ledger: Ledger,
    traffic: Traffic,
    serving: Incumbent,
    settings: Config,
    flags: LearnFlags,
    frozen: bool,
    learned: Learned,
) -> Incumbent:
    catalogue = traffic.catalogue
    has_log = bool(ledger.request_count())
    if catalogue and ledger.history_count():
        # Once a history has had its say, the log takes over, and the history stays in the memory as it fades.
        is_settled = has_log and not (ledger.history_changed or learned.judged or flags.forget)
        if is_settled and traffic.origins(serving)[SHARED] is Origin.THIS_LEDGER:
            learned.notes.append("The history has not changed, so it is not measured again. The memory still holds it.")
        else:
            serving, learned.history = learn_from_history(traffic, serving, settings, catalogue, flags, frozen)
    if has_log or not learned.history:
        if not learned.history:
            learned.notes += [*ledger.tables.notes(), *skipped_note(ledger.tables.skipped())]
        index = catalogue.index if catalogue and not catalogue.corpus else None
        is_older = _is_older_than(serving, models_seen(traffic, ledger), settings, index)
        if is_older:
            learned.notes.append(
                "The log is from other models than those in the settings, so it cannot change the weights. If "
                "the server runs the log's models, name them in --config."
            )
        serving, learned.feedback = learn_from_feedback(traffic, ledger, serving, frozen, keeps_weights=is_older)
    return serving


def _is_older_than(incumbent: Incumbent, logged: Mapping[str, str], settings: Config, index: Index | None) -> bool:
    """Whether the incumbent was fitted to today's models, and the log to others."""
    if incumbent.under(logged) is incumbent:
        return False
    settings = for_index(settings, index)
    is_current = names_models_of(settings, index, incumbent.config.tuned_fingerprint)
    return is_current and not names_models_of(settings, index, logged)


def _with_memory_renamed(
    serving: Incumbent, folder: LearningFolder, builder: MemoryBuilder, ledger: Ledger
) -> Incumbent:
    """A running server would go on with what was erased, since it opens a memory again only under another name."""
    if not (serving.memory and serving.memory.parent.samefile(folder.path)):
        return serving
    if not (left := read_content(serving.memory)).inherited:
        return serving.changed(memory=None)
    memory = builder.build({}, left)
    ours = {scope for scope in memory.scopes if ledger.is_source_of(serving.memory.name, scope)}
    ledger.note_source_of(memory.folder.name, ours)
    return serving.changed(memory=str(memory.folder.resolve()))
