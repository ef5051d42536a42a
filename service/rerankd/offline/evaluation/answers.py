"""Reads a run, a sweep or a request log, and joins it to the judgments."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from rerankd.common.errors import InputError
from rerankd.inputs.grades import plainly
from rerankd.inputs.lines import shown
from rerankd.inputs.qrels import read_grading
from rerankd.inputs.queries import plain
from rerankd.inputs.trec import read_run
from rerankd.offline.evaluation.cases import Case, case_of
from rerankd.offline.reports.words import counted
from rerankd.ranking.target import STRONG_K
from rerankd.records.queries import logged_id
from rerankd.records.reading import read_records
from rerankd.records.record import Record

# A log can be far larger than memory, so only its newest requests are kept, in all and for each judged query.
RECENT_REQUESTS = 10_000
REQUESTS_A_QUERY = 20


class Kind(StrEnum):
    RUN = "run"
    SWEEP = "sweep"
    LOG = "request-log"


@dataclass(frozen=True, slots=True)
class Judgments:
    path: Path
    grades: Mapping[str, Mapping[str, float]]
    # By query id, as far as they are known.
    texts: Mapping[str, str]
    # Such as that they are model-labelled. Whatever is joined to the judgments carries these first.
    notes: Sequence[str] = ()
    # The lowest grade that is relevant.
    min_grade: float = 1


@dataclass(frozen=True, slots=True)
class Answers:
    path: Path
    kind: Kind
    # Empty without judgments.
    cases: Sequence[Case]
    # The newest, judged or not.
    records: Sequence[Record]
    notes: Sequence[str]
    # The lowest grade that is relevant.
    min_grade: float = 1
    # How many of each thing a log spans, by its name in the plural, if that is more than one.
    versions: Mapping[str, int] = field(default_factory=dict)


def read_judgments(path: Path, texts: Mapping[str, str] | None = None, min_grade: float | None = None) -> Judgments:
    grading = read_grading(path)
    return Judgments(path, grading.grades, texts or {}, grading.notes, plainly(min_grade or grading.min_grade))


def queries_in(texts: Mapping[str, str], place: str, ids: Collection[str], ids_path: Path) -> dict[str, str]:
    """The texts from `place` that have one of these query ids, of which there must be some."""
    kept = {query_id: text for query_id, text in texts.items() if query_id in ids}
    if not kept:
        examples = f"{shown(next(iter(texts)))} in the first and {shown(next(iter(ids)))} in the second"
        raise InputError(f"{place} and {ids_path} share no query id; there is {examples}")
    return kept


def load_run(path: Path, judgments: Judgments, depth: int, own_documents: bool = True) -> Answers:
    """Every judged query counts, as with `trec_eval -c`."""
    run = read_run(path, depth, own_documents)
    qrels = judgments.grades
    if qrels.keys().isdisjoint(run):
        raise _no_common_query(path, shown(next(iter(run))), judgments)
    cases = [Case(name, judgments.texts.get(name), grades, run.get(name, [])) for name, grades in qrels.items()]
    notes = [*judgments.notes]
    if unanswered := len(qrels.keys() - run.keys()):
        notes.append(
            f"{path.name} has no results for {unanswered:,} of the {len(qrels):,} judged queries. They score 0."
        )
    if unjudged := len(run.keys() - qrels.keys()):
        notes.append(f"Left out for lack of judgments: {unjudged:,} of the {len(run):,} queries in {path.name}.")
    return Answers(path, Kind.RUN, cases, (), notes, judgments.min_grade)


def load_records(path: Path, judgments: Judgments | None, join_hint: str = "") -> Answers:
    """Only the queries that were asked count. One that found nothing still has a record, and scores 0.

    `join_hint` ends the error when no query is judged, for a command that has another way to join.
    """
    recent: deque[Record] = deque(maxlen=RECENT_REQUESTS)
    joined: dict[tuple[str, str], deque[Record]] = defaultdict(lambda: deque(maxlen=REQUESTS_A_QUERY))
    join = _Join(judgments)
    count = 0
    fingerprints = set()
    kinds = set()
    digests = set()
    seen: dict[str, set[object]] = defaultdict(set)
    for record in read_records(path):
        count += 1
        recent.append(record)
        fingerprints.add(record.fingerprint)
        digests.add(record.config_digest)
        for what, version in _versions(record).items():
            if version is not None:
                seen[what].add(version)
        kinds.add(Kind.SWEEP if record.sweep else Kind.LOG)
        if (query_id := join.query_id(record)) is not None:
            joined[record.fingerprint, query_id].append(record)
    if not count:
        raise InputError(f"{path} holds no records")
    if len(kinds) > 1:
        raise InputError(f"{path} mixes a sweep with a request log; give one, and compare them with --sweep")
    kind = kinds.pop()
    notes = []
    if kind is Kind.SWEEP and len(fingerprints) > 1:
        raise InputError(f"{path} mixes sweeps with the fingerprints {', '.join(map(shown, sorted(fingerprints)))}")
    if judgments and not joined:
        example = f"the request id {shown(recent[0].request_id)}"
        raise _no_common_query(path, example, judgments, join_hint)

    # Scores under different fingerprints do not compare.
    newest = max([rows[-1] for rows in joined.values()] or recent, key=lambda one: one.time_unix_s).fingerprint
    if len(fingerprints) > 1:
        notes.append("The models or the kind of index changed during the log. Only requests with the newest count.")
    if count > len(recent):
        notes.append(f"Figures that need no judgments are from the last {len(recent):,} of {count:,} records.")
    records = [record for record in recent if record.fingerprint == newest]
    versions = {what: len(found) for what, found in seen.items() if len(found) > 1}
    if None not in digests:
        versions = _by_digest(versions, len(digests))
    if judgments is None:
        return Answers(path, kind, (), records, notes, versions=versions)
    cases = [
        case_of(record, name, grades)
        for name, grades in judgments.grades.items()
        for record in joined.get((newest, name), ())
    ]
    notes = [*judgments.notes, *_join_notes(path, kind, cases, count, judgments), *notes]
    return Answers(path, kind, cases, records, notes, judgments.min_grade, versions)


def _versions(record: Record) -> dict[str, object]:
    return {
        "generations of the index": record.generation,
        f"configs or sets of options for {record.call.capitalize()}": _config(record),
        "versions of what was learned": record.memory_version,
    }


def _by_digest(versions: Mapping[str, int], config_count: int) -> dict[str, int]:
    """With one config, what differs is the callers' options. With several, the options follow the configs."""
    if config_count == 1:
        return {what.removeprefix("configs or "): count for what, count in versions.items()}
    return {what: count for what, count in versions.items() if "configs or " not in what} | {"configs": config_count}


def _config(record: Record) -> object:
    """None if the request does not show it: lacking an arm changes the weights, and few candidates cut the target."""
    count = len(record.candidates)
    is_cut = record.target.strong_k == count < (record.retrieve_k or STRONG_K)
    if is_cut or not count or any("-arm-" in reason for reason in record.degradations):
        return None
    weights = tuple(tuple(tier.items()) for tier in (record.weights or {}).values())
    # A depth that covers every candidate says only how many there were.
    depths = (None if depth == count else depth for depth in (record.target.cheap_k, record.target.strong_k))
    return record.fingerprint, record.variant, weights, tuple(record.arm_weights.items()), record.retrieve_k, *depths


def unlike_ids(source: Answers) -> str | None:
    """A note, if no result is judged for any query. A spreadsheet that saves 007 as 7 does that."""
    cases = [case for case in source.cases if case.ranked and case.grades]
    if not cases or any(not case.grades.keys().isdisjoint(case.ranked) for case in cases):
        return None
    return (
        f"No document in {source.path.name} is judged. Check first that its ids are written as in the judgments: it has"
        f" {shown(cases[0].ranked[0])}, and they have {shown(next(iter(cases[0].grades)))}."
    )


class _Join:
    """By request id, or else by text. Judgments may also name a query by its text, or by `logged_id`."""

    def __init__(self, judgments: Judgments | None) -> None:
        self._judged = judgments.grades if judgments else {}
        self._texts = judgments.texts if judgments else {}
        self._ids = {plain(self._texts[name]): name for name in self._judged if name in self._texts}

    def query_id(self, record: Record) -> str | None:
        name = record.request_id
        text = plain(record.query or "")
        # A caller's request ids may be a counter that happens to collide with the judged ids.
        if name in self._judged and (not text or text == plain(self._texts.get(name, text))):
            return name
        # A filter changes what is relevant, so judgments of the bare query do not hold for it.
        if record.filtered:
            return None
        if record.query in self._judged:
            return record.query
        logged = logged_id(text)
        return self._ids.get(text) or (logged if logged in self._judged else None)


def _join_notes(path: Path, kind: Kind, cases: Sequence[Case], count: int, judgments: Judgments) -> list[str]:
    asked = len({case.query_id for case in cases})
    judged = len(judgments.grades)
    if kind is Kind.SWEEP:
        left_out = f"{path.name} holds only {asked:,} of the {judged:,} judged queries. The others are left out."
        return [left_out] if asked < judged else []
    notes = [
        f"A request log is a sample. {len(cases):,} of its {counted(count, 'request')} were joined to {asked:,} of the"
        f" {judged:,} judged queries, and only those queries count. Repeats of a query are averaged."
    ]
    if any(case.record and not case.record.ranked for case in cases):
        notes.append("Some Rerank calls gave their documents in no order, so the score before reranking means little.")
    return notes


def _no_common_query(path: Path, example: str, judgments: Judgments, remedy: str = "") -> InputError:
    examples = f"{example} in the first and {shown(next(iter(judgments.grades)))} in the second"
    return InputError(f"{path} and {judgments.path} share no query; there is {examples}{remedy}")
