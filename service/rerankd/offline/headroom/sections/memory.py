"""What the memory did for the judged queries: its votes, and the candidates that it brought in."""

from collections import Counter
from dataclasses import replace
from itertools import takewhile

from rerankd.inputs.queries import plain
from rerankd.offline.evaluation.answers import Judgments
from rerankd.offline.evaluation.cases import Case, Cases, under_weights
from rerankd.offline.evaluation.statistics import paired
from rerankd.offline.headroom.trials import Trials
from rerankd.offline.reports.report import Section
from rerankd.offline.reports.words import change, counted
from rerankd.ranking.fusion import ArmName

# A query's similarity to its own stored vector is a little under 1.
_SAME_QUERY = 0.99


def has_memory(cases: Cases) -> bool:
    return any(case.record and ArmName.MEMORY in case.record.arm_weights for case in cases.rows)


def cases_without(cases: Cases) -> Cases | None:
    """As they would have been with no memory, or None if they had none."""
    if not has_memory(cases):
        return None
    return Cases([_without(case) for case in cases.rows], cases.min_grade, cases.page_size)


def _without(case: Case) -> Case:
    assert case.record
    if case.record.sweep:
        return under_weights(case, {**case.record.arm_weights, ArmName.MEMORY: 0.0})
    # A log has no arms' lists. The memory's documents take the last places, and what they pushed out is unknown.
    last = reversed(case.candidates) if case.record.call == "search" else ()
    full = len(case.candidates) == case.record.retrieve_k
    added = list(takewhile(lambda one: one.memory_rank and (full or not (one.lexical_rank or one.dense_rank)), last))
    kept = case.candidates[: len(case.candidates) - len(added)]
    return replace(case, ranked=[one.id for one in kept], candidates=kept)


def section(trials: Trials, without: Cases) -> Section:
    """Over all the recorded candidates, since the memory's come last."""
    cases = trials.cases
    depth = max(trials.candidate_count, 1)
    total = len(cases.query_ids)
    voted = {case.query_id for case in cases.rows if any(one.memory_rank for one in case.candidates)}
    brought_in = {
        (case.query_id, doc_id)
        for case, other in zip(cases.rows, without.rows, strict=True)
        for doc_id in set(case.relevant(cases.min_grade)).intersection(case.ranked[:depth]).difference(other.ranked)
    }
    oracle = cases.ndcg(cases.oracle(depth))
    oracle_without = without.ndcg(without.oracle(depth))
    gain = paired(oracle, oracle_without)
    own_count = own_entry_count(cases)
    figures = {
        "query_count": total,
        "voted_count": len(voted),
        "brought_in_count": len(brought_in),
        "ndcg_oracle": float(oracle.mean()),
        "ndcg_oracle_without": float(oracle_without.mean()),
        "ceiling_gain": gain,
        "own_entry_count": own_count,
    }
    summary = (
        f"The memory voted on {len(voted):,} of the {total:,} queries, and brought in"
        f" {counted(len(brought_in), 'relevant document')} that the other arms had left out. The oracle scores"
        f" {oracle_without.mean():.3f} without it and {oracle.mean():.3f} with it: {change(gain)}."
    )
    leak = (
        "A logged query may be in the memory itself, which then gives away its judgments and makes every figure too"
        f" high. Of the {total:,} judged queries, {own_count or 'none'} had an all but identical query there."
        " `rerankd sweep` gives a query's own entry no vote."
    )
    return Section("Memory", [summary], warnings=[] if own_count is None else [leak], figures=figures)


def own_entry_count(cases: Cases) -> int | None:
    """The queries that seem to be in the memory themselves. None for a sweep, where those entries have no vote."""
    logged = [(case.query_id, case.record) for case in cases.rows if case.record and not case.record.sweep]
    own = {query_id for query_id, record in logged if (record.memory_similarity or 0) >= _SAME_QUERY}
    return len(own) if logged else None


def sharing_count(judgments: Judgments, cases: Cases) -> int:
    """How many judged queries share a relevant document with a query of another text. A memory can help only those."""
    texts = {case.query_id: case.query for case in cases.rows if case.query} | dict(judgments.texts)
    relevant = {
        name: [doc_id for doc_id, grade in grades.items() if grade >= judgments.min_grade]
        for name, grades in judgments.grades.items()
    }
    pairs = {(plain(texts.get(name, name)), doc_id) for name, doc_ids in relevant.items() for doc_id in doc_ids}
    askers = Counter(doc_id for _, doc_id in pairs)
    return sum(any(askers[doc_id] > 1 for doc_id in doc_ids) for doc_ids in relevant.values())
