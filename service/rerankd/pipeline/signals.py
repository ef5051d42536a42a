"""The signals that only a learning gives a weight, worked out from a request's candidates."""

import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rerankd.index.memory.entries import SIGNAL_PLACES
from rerankd.index.vectors import Vectors
from rerankd.pipeline.outcome import Candidate, Retrieved
from rerankd.ranking.boosts import boosted
from rerankd.ranking.evidence import Floats, unit_rows
from rerankd.ranking.spelling import spelling
from rerankd.ranking.target import Target


def learned_signals(
    retrieved: Retrieved, query: str, target: Target, wanted: Callable[[str], bool]
) -> dict[str, Floats]:
    """Those that are wanted and that exist. They are rounded as the record holds them, so that a replay is exact."""
    candidates = retrieved.wholes or retrieved.candidates
    found: dict[str, Floats] = {}
    if memory := retrieved.memory:
        doc_ids = [memory.aliases.get(doc_id, doc_id) for doc_id in retrieved.ids]
        for name, values in (("repeat", memory.repeats), ("popularity", memory.popularity)):
            if values and wanted(name):
                found[name] = _looked_up(values, doc_ids)
        if memory.shift is not None and retrieved.vectors is not None and wanted("adapter"):
            found["adapter"] = _adapted(memory.shift, unit_rows(retrieved.vectors), len(candidates))
    if candidates and wanted("spelling"):
        found["spelling"] = spelling_of(query, candidates)
    if target.fields and wanted("fields"):
        now_unix_s = target.fields_unix_s or time.time()
        terms = boosted(target.fields, [one.metadata for one in candidates], now_unix_s)
        found["fields"] = sum(terms.values(), np.zeros(len(candidates)))
    return {name: values.round(SIGNAL_PLACES) for name, values in found.items()}


def spelling_of(query: str, candidates: Sequence[Candidate]) -> Floats:
    return spelling(query, [one.title or _unread_title(one) or one.text for one in candidates]).round(SIGNAL_PLACES)


def _unread_title(candidate: Candidate) -> str:
    """On Cohere's routes a title comes as metadata, since the models must not read it unless they are told to."""
    title = candidate.metadata.get("title")
    return title if isinstance(title, str) else ""


def _looked_up(values: Mapping[str, float], doc_ids: Sequence[str]) -> Floats:
    return np.array([values.get(doc_id, 0.0) for doc_id in doc_ids], np.float64)


def _adapted(shift: Vectors, directions: Vectors, count: int) -> Floats:
    """The candidates for a later page have no vectors. A memory from another model's index may not fit these."""
    values = np.zeros(count)
    if len(shift) == directions.shape[1]:
        values[: len(directions)] = directions @ shift
    return values
