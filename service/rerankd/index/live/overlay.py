"""A generation and its later writes, searched as one index. The generation's replaced documents are masked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from rerankd.index.embedded.dense import DenseArm
from rerankd.index.embedded.lexical import LexicalArm, best_matches
from rerankd.index.embedded.metadata import Mask, MetadataIndex, Passing
from rerankd.index.embedded.opening import Index
from rerankd.index.embedded.store import SqliteStore
from rerankd.index.filters import Filter
from rerankd.index.live.journal import read_journal
from rerankd.index.live.recent import Recent
from rerankd.index.protocols import Arm, Passage, Written
from rerankd.index.vectors import Vectors
from rerankd.index.words import Words
from rerankd.ranking.fusion import ArmHits, ArmName

_SAMPLE = 400


@dataclass(frozen=True)
class Overlay:
    """A `PassageStore`, and what the two arms share."""

    base: Index
    recent: Recent
    # By document, those of the generation that no write has touched.
    kept: Passing
    # Of the generation's passages, in terms.
    mean_length: float

    @property
    def stored(self) -> SqliteStore:
        return cast(SqliteStore, self.base.store)

    @cached_property
    def mask(self) -> Mask:
        rows = self.stored.rows
        return Mask.of(self.kept if len(rows) == len(self.kept) else self.kept.repeat(rows.passage_counts))

    def masked(self, where: Filter) -> Mask:
        passing = cast(MetadataIndex, self.base.metadata).mask(where)
        return Mask.of(passing.allowed & self.mask.allowed) if passing else self.mask

    def fetch(self, keys: Sequence[tuple[str, int]]) -> list[Passage]:
        if gone := [key for key in keys if key[0] not in self]:
            raise KeyError(gone[0])
        written = {doc_id: one.passages() for doc_id, _ in keys if (one := self.recent.get(doc_id))}
        older = iter(self.stored.fetch([key for key in keys if key[0] not in written]))
        return [written[doc_id][number] if doc_id in written else next(older) for doc_id, number in keys]

    def passages_of(self, doc_id: str) -> list[Passage]:
        if written := self.recent.get(doc_id):
            return written.passages()
        return self.stored.passages_of(doc_id) if doc_id in self else []

    def __contains__(self, doc_id: str) -> bool:
        position = self.stored.rows.positions.get(doc_id)
        return (position is not None and bool(self.kept[position])) or self.recent.get(doc_id) is not None


class _Lexical:
    """Each term's rarity is that of a fresh build. Only the generation's rows use an old mean length."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay, self._base = overlay, cast(LexicalArm, overlay.base.arms[ArmName.LEXICAL])

    def search(self, query: str, depth: int, where: Filter) -> ArmHits:
        overlay, recent, spec = self._overlay, self._overlay.recent, self._overlay.base.manifest.lexical
        old, new = np.zeros(len(overlay.mask.allowed), np.float32), np.zeros(len(recent.rows), np.float32)
        count = overlay.mask.count + int(np.count_nonzero(recent.alive_rows))
        length = overlay.mask.count * overlay.mean_length + recent.lengths.sum(where=recent.alive_rows)
        mean_length = length / max(count, 1)
        for term in self._base.words.of_query(query):
            (old_rows, scores), (rows, counts) = self._base.postings(term), recent.postings(term)
            rarity = _rarity(count, int(np.count_nonzero(overlay.mask.allowed.take(old_rows))) + len(rows))
            np.add.at(old, old_rows, scores * np.float32(rarity / _rarity(len(old), len(old_rows))))
            new[rows] += (
                rarity * counts / (counts + spec.k1 * (1 - spec.b + spec.b * recent.lengths[rows] / (mean_length or 1)))
            )
        older = best_matches(overlay.stored.rows, old, overlay.masked(where).allowed, depth)
        allowed = recent.allowed(where) & (new >= _least(older, depth))
        return _merged(older, best_matches(recent.rows, new, allowed, depth), recent, depth)

    def passing(self, doc_ids: Sequence[str], where: Filter) -> set[str]:
        recent, present = self._overlay.recent, [doc_id for doc_id in doc_ids if doc_id in self._overlay]
        allowed, written = recent.allowed(where), {doc_id for doc_id in present if recent.get(doc_id)}
        older = self._base.passing([doc_id for doc_id in present if doc_id not in written], where)
        return older | {doc_id for doc_id in written if allowed[recent.rows.of([(doc_id, 0)])[0]]}


class _Dense:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay, self._base = overlay, cast(DenseArm, overlay.base.arms[ArmName.DENSE])

    def search(self, query: str, depth: int, where: Filter) -> ArmHits:
        vector, recent = self._base.vector(query), self._overlay.recent
        older = self._base.near(vector, depth, self._overlay.masked(where))
        return _merged(older, recent.near(vector, depth, where, _least(older, depth)), recent, depth)

    def vectors(self, keys: Sequence[tuple[str, int]]) -> Vectors:
        recent = self._overlay.recent
        is_new = np.array([recent.get(doc_id) is not None for doc_id, _ in keys], np.bool_)
        new = recent.vectors([key for key, written in zip(keys, is_new, strict=True) if written])
        vectors = np.empty((len(keys), new.shape[1]), np.float32)
        vectors[is_new] = new
        vectors[~is_new] = self._base.vectors([key for key, written in zip(keys, is_new, strict=True) if not written])
        return vectors


@dataclass(frozen=True, kw_only=True)
class LiveIndex(Index):
    """It never changes. Each batch of writes makes another."""

    overlay: Overlay

    @property
    def base(self) -> Index:
        return self.overlay.base

    @property
    def document_count(self) -> int:
        return int(np.count_nonzero(self.overlay.kept) + np.count_nonzero(self.overlay.recent.alive))

    @property
    def passage_count(self) -> int:
        return self.overlay.mask.count + int(np.count_nonzero(self.overlay.recent.alive_rows))


def followed(index: Index, folder: Path) -> Index:
    """With whatever its generation's journal has gained."""
    batch, end = read_journal(folder, index.journal_bytes)
    return with_writes(index, batch, end) if batch else index


def with_writes(index: Index, batch: Sequence[Written], journal_bytes: int) -> LiveIndex:
    before, base = index.overlay if isinstance(index, LiveIndex) else _untouched(index), index.base
    positions, kept = before.stored.rows.positions, before.kept.copy()
    kept[[positions[one.id] for one in batch if one.id in positions]] = False
    overlay = Overlay(base, before.recent.plus(batch), kept, before.mean_length)
    arms: dict[ArmName, Arm] = {name: (_Dense if name is ArmName.DENSE else _Lexical)(overlay) for name in base.arms}
    return LiveIndex(
        base.generation,
        base.manifest,
        arms,
        overlay,
        base.embedder,
        base._resources,
        None if base.fields is None else base.fields | overlay.recent.fields,
        journal_bytes=journal_bytes,
        write_count=index.write_count + len(batch),
        overlay=overlay,
    )


def _untouched(base: Index) -> Overlay:
    """No generation records its mean length, so that is taken from a sample."""
    store, manifest, words = cast(SqliteStore, base.store), base.manifest, Words(base.manifest.lexical)
    sample = store.rows.doc_ids[:: max(len(store.rows.doc_ids) // _SAMPLE, 1)]
    lengths = [len(words.of_passage(passage)) for doc_id in sample for passage in store.passages_of(doc_id)]
    recent = Recent(words, manifest.dense.dimension if manifest.dense else 0)
    return Overlay(base, recent, np.ones(len(store.rows.doc_ids), np.bool_), sum(lengths) / max(len(lengths), 1))


def _rarity(rows: int, having: int) -> float:
    return math.log1p((rows - having + 0.5) / (having + 0.5))


def _least(hits: ArmHits, depth: int) -> float:
    """The score that it takes to be among these."""
    return hits.scores[-1] if len(hits.scores) >= max(depth, 1) else -math.inf


def _merged(older: ArmHits, newer: ArmHits, recent: Recent, depth: int) -> ArmHits:
    if not newer.doc_ids:
        return older
    scores = np.array([*older.scores, *newer.scores])
    best = np.argsort(-scores, kind="stable")[:depth].tolist()
    doc_ids, passages = [*older.doc_ids, *newer.doc_ids], [*older.passages, *newer.passages]

    def others(doc_id: str) -> Sequence[int]:
        hits = newer if recent.get(doc_id) else older
        return hits.others(doc_id) if hits.others else ()

    return ArmHits(
        [doc_ids[one] for one in best], [passages[one] for one in best], scores[best].tolist(), others=others
    )
