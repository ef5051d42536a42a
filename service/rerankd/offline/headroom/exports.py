"""Files for other tools: each order as a TREC run, and the pairs to judge next as CSV."""

import re
from collections.abc import Iterator
from pathlib import Path

from rerankd.inputs.sheet import TO_GRADE, write_sheet
from rerankd.inputs.trec import write_run
from rerankd.offline.evaluation.cases import Case
from rerankd.offline.evaluation.measures import CUTOFF
from rerankd.offline.evaluation.replayer import Replayed
from rerankd.offline.headroom.study import Study


def run_paths(study: Study, folder: Path) -> list[Path]:
    return [folder / f"{tag}.trec" for tag, _, _ in _orders(study)]


def export_runs(study: Study, folder: Path) -> int:
    """Returns how many. A query that was asked several times gets its last answer."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = run_paths(study, folder)
    for path, (tag, cases, point) in zip(paths, _orders(study), strict=True):
        write_run(path, {case.query_id: _order(case, point)[: _depth(study, point)] for case in cases}, tag)
    return len(paths)


def export_unjudged(study: Study, path: Path) -> int:
    """Each unjudged document that reaches a page, the highest placed first. Returns how many."""
    best: dict[tuple[str, str], tuple[int, str, Case]] = {}
    for tag, cases, point in _orders(study):
        for case in cases:
            for rank, doc_id in enumerate(_order(case, point)[: min(CUTOFF, _depth(study, point))], 1):
                key = case.query_id, doc_id
                if doc_id not in case.grades and (key not in best or rank < best[key][0]):
                    best[key] = rank, tag, case
    rows = []
    for (query_id, doc_id), (rank, tag, case) in sorted(best.items(), key=lambda item: item[1][0]):
        passage = next((one.passage for one in case.candidates if one.id == doc_id), 0)
        text = study.texts.passage(doc_id, passage) if study.texts else None
        rows.append(dict(zip(TO_GRADE, (query_id, doc_id, None, rank, tag, case.query, text), strict=True)))
    write_sheet(path, TO_GRADE, rows, bom=False)  # scripts that read this file expect none
    return len(best)


def _orders(study: Study) -> Iterator[tuple[str, list[Case], Replayed | None]]:
    tags: set[str] = set()
    for number, trials in enumerate(study.first_stages, 1):
        stage = _slug(trials.name.removesuffix(".trec"))
        stage = f"{stage}-{number}" if stage in tags else stage
        tags.add(stage)
        yield f"{stage}.first-stage", list(trials.cases.rows), None
        for name, point in trials.orders.items():
            yield f"{stage}.{_slug(name)}", list(trials.cases.rows), point


def _order(case: Case, point: Replayed | None) -> list[str]:
    head = [case.ranked[position] for position in point.ranking(case).order] if point else []
    # A Rerank call may list a document twice.
    return list(dict.fromkeys([*head, *case.ranked[len(head) :]]))


def _depth(study: Study, point: Replayed | None) -> int:
    return max(study.depth, point.depth if point else 0)


def _slug(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name).strip("-.") or "run"
