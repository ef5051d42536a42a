"""The judged queries to learn from, checked before any model loads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rerankd.common.errors import InputError
from rerankd.index.memory.memory import text_key
from rerankd.inputs.lines import shown
from rerankd.inputs.queries import read_queries
from rerankd.inputs.trec import read_qrels
from rerankd.offline.evaluation.answers import Judgments
from rerankd.offline.reports.words import counted
from rerankd.offline.tuning.tuning import MIN_QUERIES

_IDS_AT_ONCE = 1000


@dataclass(frozen=True)
class JudgedQueries:
    # Only the queries that have a text and a relevant document, in an order that is random and always the same.
    judgments: Judgments
    notes: Sequence[str]

    def useful(self) -> dict[str, dict[str, float]]:
        """By text, each relevant document's grade as a share of the highest. Repeats of a text are merged."""
        grades, texts = self.judgments.grades, self.judgments.texts
        top = max(grade for one in grades.values() for grade in one.values())
        first_texts: dict[int, str] = {}
        found: dict[str, dict[str, float]] = {}
        for name, text in texts.items():
            strengths = found.setdefault(first_texts.setdefault(text_key(text), text), {})
            for doc_id, grade in grades[name].items():
                if grade > 0:
                    strengths[doc_id] = max(grade / top, strengths.get(doc_id, 0.0))
        return found

    def known_documents(self, present: Callable[[Sequence[str]], set[str]], place: str, example: str) -> set[str]:
        """The relevant documents that `place` holds. It is an error if there are none."""
        ids = iter(wanted := dict.fromkeys(doc_id for one in self.useful().values() for doc_id in one))
        found = {doc_id for batch in iter(lambda: [*islice(ids, _IDS_AT_ONCE)], []) for doc_id in present(batch)}
        if not found:
            theirs = f" and {shown(example)} in the second" if example else ""
            raise InputError(
                f"no relevant document in {self.judgments.path} is in {place}; there is the document id "
                f"{shown(next(iter(wanted)))} in the first{theirs}"
            )
        return found


def read_judged(queries: Path, qrels: Path) -> JudgedQueries:
    texts, grades = read_queries(queries), read_qrels(qrels)
    if texts.keys().isdisjoint(grades):
        examples = f"{shown(next(iter(texts)))} in the first and {shown(next(iter(grades)))} in the second"
        raise InputError(f"{queries} and {qrels} share no query id; there is {examples}")
    names = [name for name in texts if any(grade > 0 for grade in grades.get(name, {}).values())]
    names.sort(key=lambda name: text_key(texts[name]))
    if (count := len({text_key(texts[name]) for name in names})) < MIN_QUERIES:
        raise InputError(
            f"too few queries to learn from: {counted(count, 'different query', 'different queries')} in {queries} "
            f"with a relevant document in {qrels}, and it takes {MIN_QUERIES}"
        )
    kept: Mapping[str, str] = {name: texts[name] for name in names}
    left_out = {
        f"no text in {queries.name or queries}": len(grades.keys() - texts.keys()),
        "no relevant document": len(grades.keys() & texts.keys()) - len(kept),
    }
    notes = [
        f"Left out for having {cause}: {count:,} of the {len(grades):,} judged queries."
        for cause, count in left_out.items()
        if count
    ]
    return JudgedQueries(Judgments(qrels, {name: grades[name] for name in names}, kept), notes)
