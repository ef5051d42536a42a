"""One run of `rerankd learn`: from judgments, click history and feedback, in that order, to a published folder."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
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
from rerankd.offline.learning.folder import LEDGER_FILE, REPORT_FILE, LearningFolder, utc_minute
from rerankd.offline.learning.history.learning import learn_from_history
from rerankd.offline.learning.judged import JudgedQueries
from rerankd.offline.learning.judgments.learning import learn_from_judgments
from rerankd.offline.learning.memories import MemoryBuilder
from rerankd.offline.learning.report import Learned
from rerankd.offline.learning.traffic import SHARED, Origin, Traffic, is_stray
from rerankd.offline.reports.page import page
from rerankd.offline.reports.report import Report
from rerankd.offline.reports.words import counted
from rerankd.offline.traffic.fate_table import skipped_note
from rerankd.offline.traffic.history import history_notes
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
    if folder.paused_unix_s and not flags.resume:
        return _collect(folder, flags, folder.paused_unix_s)
    measurable = judged if judged and judged.is_measurable else None
    if folder.has_judgments and not measurable:
        raise InputError(
            f"{folder.path} was learned from judgments, which would be lost; give them too, or another --out"
        )
    learned = Learned()
    with ExitStack() as stack:
        ledger = stack.enter_context(_ledger(folder, flags))
        open_catalogue = cache(partial(_open_catalogue, stack, folder, flags, ledger))
        # Before the documents are opened, so that nothing about them can stop a session from being forgotten.
        has_new_history = _update(ledger, open_catalogue, folder, flags, learned.notes) if ledger else False
        serving = incumbent = folder.incumbent(keeps_depths=not measurable)
        builder = MemoryBuilder(
            folder.path, folder.settings, open_catalogue(), flags.embedding_model, ledger, incumbent.memory
        )
        aliases: Mapping[str, str] = {}
        try:
            aliases = builder.open(incumbent.memory).aliases if incumbent.memory else {}
        except BadMemoryError as error:
            learned.notes.append(f"The memory that was served cannot be used, and is left out: {error}.")
            serving = incumbent.without_memory()
        traffic = Traffic(folder.path, ledger, judged, open_catalogue(), builder, aliases)

        if measurable and ledger and _rests_on_traffic(serving, traffic):
            if catalogue := traffic.catalogue:
                catalogue.check_ids(measurable.judgments.path, measurable.relevant())
            folder.note_judgments()
            learned.notes.append(
                "The weights were fitted to traffic, with signals that judged queries do not have, so the judgments "
                "only join the memory. To fit to them afresh, give a new --out."
            )
        elif measurable:
            serving, learned.judged = learn_from_judgments(measurable, traffic, serving, folder, flags)
        if ledger:
            frozen = serving.keys == incumbent.keys and folder.has_learned and ledger.ends_in_experiment()
            if ledger.history_count():
                serving = _with_history(traffic, serving, folder.settings, flags, frozen, has_new_history, learned)
            if ledger.request_count() or not ledger.history_count():
                serving = _with_feedback(traffic, ledger, serving, folder.settings, frozen, learned)
            if flags.forget and serving.memory == incumbent.memory:
                serving = _with_memory_renamed(serving, folder, builder, ledger)
            ledger.note_history_learned()
    if judged and not measurable:
        queries = counted(judged.count, "judged query is", "judged queries are")
        learned.notes += judged.judgments.notes
        learned.notes.append(f"{queries} too few to measure on, and can only add to a memory from clicks.")

    report = learned.report()
    write_lines(folder.path / REPORT_FILE, [page(report)])
    folder.publish({"budget_ms": flags.budget_ms, **serving.keys}, report.headline)
    folder.resume()
    if learned.judged:
        folder.clear_sweeps(learned.judged.sweep)
    if flags.prune:
        folder.prune({serving.config.memory, incumbent.config.memory})
    return report, {"format_version": FORMAT_VERSION, "budget_ms": flags.budget_ms, **learned.figures(report)}


def _collect(folder: LearningFolder, flags: LearnFlags, paused_unix_s: float) -> tuple[Report, dict[str, Any]]:
    """After a rollback, the same evidence would bring back what was undone. So it only reads more, and forgets."""
    notes = list[str]()
    serving = Incumbent.read(folder.config)
    with ExitStack() as stack:
        ledger = stack.enter_context(_ledger(folder, flags))
        open_catalogue = cache(partial(_open_catalogue, stack, folder, flags, ledger))
        if ledger:
            _update(ledger, open_catalogue, folder, flags, notes)
        if ledger and flags.forget:
            builder = MemoryBuilder(folder.path, folder.settings, None, None, ledger, serving.memory)
            serving = _with_memory_renamed(serving, folder, builder, ledger)
    headline = (
        f"Learning has been paused since the rollback of {utc_minute(paused_unix_s)}, so the ranking stays. New "
        "evidence is kept. Once you have dealt with the cause, give --resume."
    )
    folder.keep_ranking(serving.keys)
    figures = {"format_version": FORMAT_VERSION, "budget_ms": flags.budget_ms, "paused": True}
    report = Report(title="Learning", headline=headline, notes=notes, sections=[])
    return report, figures | {"headline": headline, "notes": notes}


def _open_catalogue(
    stack: ExitStack, folder: LearningFolder, flags: LearnFlags, ledger: Ledger | None
) -> Catalogue | None:
    if flags.corpus and ledger:
        return stack.enter_context(corpus_catalogue(flags.corpus, flags.reading, folder.settings, folder.path))
    searches = folder.settings.searches and not flags.corpus
    return stack.enter_context(served_catalogue(folder.settings)) if searches else None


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


def _update(
    ledger: Ledger,
    open_catalogue: Callable[[], Catalogue | None],
    folder: LearningFolder,
    flags: LearnFlags,
    notes: list[str],
) -> bool:
    """Returns whether it read any new history. It adds to `notes`."""

    def check_ids(path: Path, doc_ids: Sequence[str]) -> None:
        if is_stray(ledger, doc_ids):
            return
        if catalogue := open_catalogue():
            catalogue.check_ids(path, doc_ids)
        elif not ledger.request_count():
            raise InputError(f"{path}: {_NEEDS_DOCUMENTS}")

    ledger.read(flags.records, flags.events, check_ids)
    has_new_history = ledger.has_new_history()
    if flags.forget:
        # The memories go first, since afterwards the ledger could not say what to erase from them.
        text_keys = ledger.clicked_text_keys(flags.forget, flags.key_name)
        for memory in memories_in(folder.path):
            erase_queries(memory, text_keys)
        noun = ("request or row", "requests and rows") if ledger.history_count() else ("request", "")
        notes.append(f"Forgot {counted(ledger.forget(flags.forget, flags.key_name), *noun)}.")
    elif flags.events and not (flags.records or ledger.request_count() or ledger.history_count()):
        raise InputError(
            f"no row of {flags.events[0]} is a useful event with a query, and {folder.path} has learned from no "
            "request log; if its rows name requests, give --records LOG"
        )
    elif ledger.history_count() and not (ledger.request_count() or open_catalogue()):
        raise InputError(f"{folder.path} holds history, and {_NEEDS_DOCUMENTS}")
    # From the newest request, so that an old log can be learned from. A clock that ran ahead must not clear the rest.
    ledger.expire(min(ledger.newest_unix_s(), time.time()) - KEPT_S)
    notes += [*history_notes(ledger), *skipped_note(ledger.tables.skipped())]
    return has_new_history


def _rests_on_traffic(incumbent: Incumbent, traffic: Traffic) -> bool:
    """Whether a sweep would replay it without some of its signals, and so unfairly."""
    weights = incumbent.config.options.weights.values()
    has_them = any(one.repeat or one.popularity or one.fields for one in weights)
    return has_them and traffic.origins(incumbent)[SHARED] is Origin.THIS_LEDGER


def _with_history(
    traffic: Traffic,
    serving: Incumbent,
    settings: Config,
    flags: LearnFlags,
    frozen: bool,
    is_new: bool,
    learned: Learned,
) -> Incumbent:
    """Once a history has had its say and a log has begun, the log takes over. The history stays in the memory."""
    origins = traffic.origins(serving)
    is_remembered = origins[SHARED] is Origin.THIS_LEDGER
    is_settled = is_remembered and SHARED in traffic.logged and (traffic.log_is_later or not is_new)
    if traffic.catalogue and not is_settled:
        serving, learned.history = learn_from_history(traffic, serving, settings, traffic.catalogue, flags, frozen)
        return serving
    learned.notes += traffic.history.notes
    if is_remembered:
        learned.notes.append("The history is not measured again, and the memory still holds it.")
    else:
        learned.notes.append(f"Some events name no logged request, and {_NEEDS_DOCUMENTS}.")
    if is_remembered and (is_new or flags.forget or traffic.has_judgments) and traffic.usage(SHARED).has_votes:
        return serving.changed(memory=traffic.renew(serving, {SHARED}, origins))
    return serving


def _with_feedback(
    traffic: Traffic, ledger: Ledger, serving: Incumbent, settings: Config, frozen: bool, learned: Learned
) -> Incumbent:
    index = traffic.catalogue.index if traffic.catalogue and not traffic.catalogue.corpus else None
    is_older = _is_older_than(serving, models_seen(traffic, ledger), settings, index)
    if is_older:
        learned.notes.append(
            "The log is from other models than those in the settings, so it cannot change the weights. If "
            "the server runs the log's models, name them in --config."
        )
    needed = {"fields": not traffic.catalogue, "adapter": not (traffic.catalogue and traffic.catalogue.has_vectors)}
    tiers = serving.config.options.weights.values()
    if unseen := [name for name, lacks in needed.items() if lacks and any(getattr(one, name) for one in tiers)]:
        learned.notes.append(
            f"The weights stay, since {' and '.join(unseen)} cannot be measured without the documents."
        )
    serving, learned.feedback = learn_from_feedback(traffic, ledger, serving, frozen, is_older or bool(unseen))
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
        return serving.without_memory()
    memory = builder.build({}, left)
    ours = {scope for scope in memory.scopes if ledger.is_source_of(serving.memory.name, scope)}
    ledger.note_source_of(memory.folder.name, ours)
    return serving.changed(memory=str(memory.folder.resolve()))
