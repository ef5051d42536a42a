"""Gathers everything that the sections draw on. All of the report's reading is done here."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rerankd.common.errors import InputError
from rerankd.index.embedded.opening import Index
from rerankd.inputs.queries import read_queries
from rerankd.inputs.table import find_table
from rerankd.offline.evaluation.answers import (
    Answers,
    Judgments,
    Kind,
    load_records,
    load_run,
    read_judgments,
    unlike_ids,
)
from rerankd.offline.evaluation.cases import Case, Cases, under_weights
from rerankd.offline.evaluation.measures import CUTOFF
from rerankd.offline.evaluation.passages import KnownPassages, from_corpus, from_index
from rerankd.offline.headroom.trials import Trials, ranker_under
from rerankd.offline.headroom.unjudged import unjudged_run, with_cases
from rerankd.offline.traffic.joining import Fate
from rerankd.offline.traffic.ledger import open_ledger
from rerankd.offline.traffic.session_measures import SessionRequests, Tally
from rerankd.ranking.fusion import INDEX_ARMS, ArmName
from rerankd.ranking.ranker import Ranker
from rerankd.ranking.target import RETRIEVE_K
from rerankd.records.reading import feedback_files

DEEPEST = 1000


@dataclass(frozen=True, kw_only=True)
class StudyFlags:
    """The command's flags. The first of the runs or records is the subject, and the others are compared with it."""

    runs: Sequence[Path]
    records: Sequence[Path]
    qrels: Path | None
    events: Sequence[Path]
    queries: Path | None
    index: Index | None
    # Where it was opened from, for the commands that the report gives.
    index_path: Path | None
    config: Path | None
    corpus: Path | None
    sweep: Path | None
    depth: int | None
    # In place of the recorded one.
    ranker: Ranker | None
    min_grade: float | None
    pair_ms: float | None
    context_tokens: int
    window_tokens: int | None
    to_judge: bool
    own_documents: bool


@dataclass(frozen=True, slots=True)
class LoggedFeedback:
    """Of all the logs together, since an event may reach any replica."""

    requests: SessionRequests
    ambiguous_request_count: int
    fates: Mapping[Fate, int]
    # By their action, the tables' rows that were not feedback.
    skipped: Mapping[str, int]
    table_notes: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Study:
    options: StudyFlags
    source: Answers
    depth: int
    notes: Sequence[str]
    judgments: Judgments | None = None
    # A sweep to compare a request log with.
    full_depth: Answers | None = None
    feedback: LoggedFeedback | None = None
    # These need judgments, or else --to-judge, for which every pair is then unjudged.
    main: Trials | None = None
    arms: Sequence[Trials] = ()
    others: Sequence[Trials] = ()
    texts: KnownPassages | None = None

    @property
    def judged(self) -> Trials | None:
        return self.main if self.options.qrels else None

    @property
    def first_stages(self) -> list[Trials]:
        return [self.main, *self.arms, *self.others] if self.main else []


def gather(options: StudyFlags) -> Study:
    if bool(options.runs) == bool(options.records):
        raise InputError("give either --run RUN or --records RECORDS")
    if options.queries is None and options.corpus and options.corpus.is_dir():
        options = replace(options, queries=find_table(options.corpus, "queries"))
    judgments = None
    if options.qrels:
        texts = read_queries(options.queries) if options.queries else {}
        judgments = read_judgments(options.qrels, texts, options.min_grade)
    source, *others = _joined(options, judgments) if judgments else _without_judgments(options)
    full_depth = load_records(options.sweep, None) if options.sweep else None
    if full_depth and (source.kind, full_depth.kind) != (Kind.LOG, Kind.SWEEP):
        raise InputError("--sweep compares a request log, given as --records, with a sweep of the same queries")
    depth, notes = _depth(source, others, options.depth)
    notes = [*source.notes, *notes, *(note for other in others for note in other.notes)]
    notes = [*filter(None, map(unlike_ids, (source, *others))), *dict.fromkeys(notes)]
    notes += _own_documents(source, options)
    feedback = _feedback(options, [one.path for one in (source, *others) if one.kind is not Kind.LOG])
    if len(options.records) > 1 and not options.qrels:
        notes.append(f"Only the clicks are from all {len(options.records)} logs. The other figures are from the first.")
    study = Study(options=options, source=source, depth=depth, notes=notes, full_depth=full_depth, feedback=feedback)
    if not source.cases:
        return study

    def trials(name: str, cases: Sequence[Case], ranker: Ranker | None = None) -> Trials:
        return Trials(name, Cases(cases, source.min_grade, min(depth, CUTOFF)), depth, options.ranker or ranker)

    arms = [trials(f"{arm} arm", cases, ranker) for arm, cases, ranker in _arms(source, depth)]
    name, *names = _names([one.path for one in (source, *others)])
    main = trials("fusion" if arms and not others else name, source.cases)
    study = replace(
        study,
        notes=[*notes, *(_beyond_depth(main) if options.qrels else ())],
        judgments=judgments,
        main=main,
        arms=arms,
        others=[
            trials(name, _aligned(other, source) if options.qrels else other.cases)
            for name, other in zip(names, others, strict=True)
        ],
    )
    if options.index:
        return replace(study, texts=from_index(options.index, _wanted(study)))
    return replace(study, texts=from_corpus(options.corpus, _wanted(study))) if options.corpus else study


def _joined(options: StudyFlags, judgments: Judgments) -> list[Answers]:
    runs = [load_run(path, judgments, max(DEEPEST, options.depth or 0), options.own_documents) for path in options.runs]
    hint = "" if options.queries else "; to join by the queries' texts, give --queries FILE"
    return runs or [load_records(path, judgments, hint) for path in options.records]


def _without_judgments(options: StudyFlags) -> list[Answers]:
    if options.runs and options.to_judge:
        texts = read_queries(options.queries) if options.queries else {}
        return [unjudged_run(path, texts, max(DEEPEST, options.depth or 0)) for path in options.runs]
    source = load_records(options.records[0], None) if options.records else None
    if source is None or (source.kind is Kind.SWEEP and len(options.records) > 1):
        raise InputError("a run, or a comparison, needs judgments: give --qrels FILE")
    return [with_cases(source) if options.to_judge else source]


def _feedback(options: StudyFlags, not_logs: Sequence[Path]) -> LoggedFeedback | None:
    logs = [path for path in options.records if path not in not_logs]
    if options.events and not logs:
        raise InputError("--events needs a request log, given as --records")
    if not options.events and not any(map(feedback_files, logs)):
        return None
    tally = Tally()
    with open_ledger() as ledger:
        ledger.read(logs, options.events, takes_history=False)
        for one in ledger.join.impressions():
            tally.add(one)
        requests = tally.requests()
        ambiguous_count = ledger.request_count() - len(requests)
        return LoggedFeedback(
            requests, ambiguous_count, ledger.join.fates(), ledger.tables.skipped(), ledger.tables.notes()
        )


def _depth(source: Answers, others: Sequence[Answers], asked: int | None) -> tuple[int, list[str]]:
    records = [case.record for case in source.cases if case.record] or source.records
    lengths = [len(case.ranked) for one in (source, *others) for case in one.cases]
    known = max(lengths or [len(record.candidates) for record in records])
    if asked is None:
        recorded = max((len(record.candidates) for record in records), default=known)
        return max(min(RETRIEVE_K, recorded), 1), []
    if asked > known:
        return asked, [f"--depth is {asked:,}, but no query has more than {known:,} results."]
    return asked, []


def changes_note(source: Answers) -> str | None:
    if source.kind is Kind.LOG and source.versions:
        spans = " and ".join(f"{count:,} {what}" for what, count in source.versions.items())
        return (
            f"This log spans {spans}, and this report does not compare them. To see what changed and when, run"
            f" `rerankd traffic --records {shlex.quote(str(source.path))}`."
        )
    return None


def _own_documents(source: Answers, options: StudyFlags) -> list[str]:
    """In some collections, such as ArguAna and Quora, the queries are documents too."""
    count = sum(case.query_id in case.ranked[:1] and case.query_id not in case.gainful() for case in source.cases)
    remedy = "sweep again with" if options.records else "add"
    if options.records and not options.own_documents and any(case.query_id in case.ranked for case in source.cases):
        raise InputError(f"{source.path} was scored with the queries' own documents; {remedy} --ignore-identical-ids")
    if count * 10 <= len(source.cases):
        return []
    return [
        f"The first result has the query's own id, and counts as wrong, for {count:,} of {len(source.cases):,} queries."
        f" To leave it out as BEIR does, {remedy} --ignore-identical-ids."
    ]


def _beyond_depth(main: Trials) -> Iterator[str]:
    if main.no_model and main.depth < main.candidate_count:
        yield (
            f"Reranking draws on all {main.candidate_count:,} recorded results, so it can score above a perfect order"
            f" of the first {main.depth:,}."
        )


def _arms(source: Answers, depth: int) -> Iterator[tuple[ArmName, list[Case], Ranker]]:
    """Each arm alone, without the memory."""
    sweeps = [case.record.sweep for case in source.cases if case.record and case.record.sweep]
    if not sweeps or not all(sweep.arms.keys() >= set(INDEX_ARMS) for sweep in sweeps):
        return
    for arm in INDEX_ARMS:
        cases = [
            replace(
                case,
                ranked=sweep.arms[arm].ids[: max(depth, sweep.depth)],
                candidates=under_weights(case, {arm: 1.0}).candidates if sweep.other_fusions else (),
            )
            for case, sweep in zip(source.cases, sweeps, strict=True)
        ]
        yield arm, cases, ranker_under(source.records[0], {arm: 1.0})


def _aligned(other: Answers, source: Answers) -> list[Case]:
    """A paired test needs the same queries on both sides."""
    asked = dict.fromkeys(case.query_id for case in source.cases)
    if missing := len(asked.keys() - {case.query_id for case in other.cases}):
        raise InputError(f"{other.path} lacks {missing:,} of the judged queries in {source.path}; give it first")
    return [case for case in other.cases if case.query_id in asked]


def _names(paths: Sequence[Path]) -> list[str]:
    names = [path.name or str(path) for path in paths]
    return names if len(set(names)) == len(names) else [f"{number}: {name}" for number, name in enumerate(names, 1)]


def _wanted(study: Study) -> set[str]:
    """The relevant documents, and those that reach any page."""
    wanted = {doc_id for case in study.source.cases for doc_id in case.relevant(study.source.min_grade)}
    for trials in study.first_stages:
        for row, case in enumerate(trials.cases.rows):
            positions = {*range(CUTOFF), *(one for point in trials.orders.values() for one in point.positions[row])}
            wanted.update(case.ranked[position] for position in positions if position < len(case.ranked))
    return wanted
