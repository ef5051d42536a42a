"""The embedded index as a list of segments: a generation, and then the documents that were written since.

Rows are numbered through the segments in order. No segment changes, so a request sees whole batches and needs no lock.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, compress
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from rerankd.index.embedded.metadata import Mask, MetadataIndex
from rerankd.index.embedded.postings import Postings
from rerankd.index.embedded.rows import RowArray, Rows, ScoredRows
from rerankd.index.filter_keys import KINDS
from rerankd.index.filters import Filter
from rerankd.index.protocols import HEAD_SLACK, WIDENING, Passage, rounded, score_column
from rerankd.index.scopes import EVERYTHING, Scope
from rerankd.ranking.columns import Column
from rerankd.ranking.fusion import ArmHits

if TYPE_CHECKING:
    from rerankd.index.embedded.neighbours import Neighbours

_CACHED_VIEWS = 32
_MAX_FIRST_GUESS = 4

Keys = Sequence[tuple[str, int]]
T = TypeVar("T")


class SegmentStore(Protocol):
    def fetch(self, keys: Keys) -> list[Passage]: ...

    def documents(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """In order, whether alive or not."""
        ...


@dataclass(frozen=True, eq=False)
class Segment:
    rows: Rows
    store: SegmentStore
    metadata: MetadataIndex
    postings: Postings
    vectors: "Neighbours | None"
    # The rows that no later write has replaced or deleted.
    alive: Mask

    @cached_property
    def has_text(self) -> Mask:
        """A blank passage's vector means nothing, and yet is nearer to many queries than any other."""
        return Mask.of(~self.postings.blank)

    def holds(self, doc_id: str) -> bool:
        return doc_id in self.rows.positions and bool(self.alive.allowed[self.rows.span(doc_id).start])

    def passing(self, where: Filter) -> Mask:
        return self.alive & self.metadata.mask(where) if where else self.alive

    def without(self, doc_ids: Iterable[str]) -> "Segment":
        alive = self.alive.allowed.copy()
        for doc_id in doc_ids:
            alive[self.rows.span(doc_id)] = False
        return replace(self, alive=Mask.of(alive))


class RowNumbering:
    """Finds rows in their segments. Hits refer to this and not to a view, so that cached ones keep no scope's masks."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self.segments = segments
        self.starts = list(accumulate((len(segment.rows) for segment in segments), initial=0))

    def labels(self, rows: RowArray) -> NDArray[Any]:
        """The id of each row's document."""
        return self._at(rows, [segment.rows.row_ids for segment in self.segments])

    def passage_numbers(self, rows: RowArray) -> NDArray[np.int32]:
        return self._at(rows, [segment.rows.numbers for segment in self.segments])

    def passages_among(self, first_rows: RowArray, numbers: NDArray[np.int32], doc_id: str) -> list[int]:
        """Of passages that are given by their documents' first rows and their numbers, those of one document."""
        for start, segment in zip(self.starts, self.segments, strict=False):
            if segment.holds(doc_id):
                found: list[int] = numbers[first_rows == start + segment.rows.span(doc_id).start].tolist()
                return found
        return []

    def _at(self, rows: RowArray, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """The values for these rows, given an array for each segment."""
        if len(arrays) == 1:
            return arrays[0].take(rows)
        values = np.empty(len(rows), arrays[0].dtype)
        for start, array in zip(self.starts, arrays, strict=False):
            within = (rows >= start) & (rows < start + len(array))
            values[within] = array[rows[within] - start]
        return values


class ScopeView:
    """The rows that one scope can see. The arms take every statistic from here, so the other rows have no say."""

    def __init__(self, numbering: RowNumbering, scope: Scope) -> None:
        self._numbering = numbering
        self.segments = segments = numbering.segments
        self.starts = numbering.starts
        self.scope = scope
        self.visible = [segment.passing(scope.where) for segment in segments]
        self.row_count = self.document_count = total_length = 0
        for segment, visible in zip(segments, self.visible, strict=True):
            self.row_count += visible.count
            self.document_count += int(np.count_nonzero(visible.allowed & (segment.rows.numbers == 0)))
            total_length += int(segment.postings.lengths.sum(where=visible.allowed))
        self.mean_length = total_length / self.row_count if total_length else 1.0

    def passing(self, where: Filter) -> list[Mask]:
        """A mask for each segment."""
        if not where:
            return self.visible
        return [mask & segment.metadata.mask(where) for segment, mask in zip(self.segments, self.visible, strict=True)]

    def best_documents(self, best_rows: Callable[[int], ScoredRows], depth: int) -> ArmHits:
        """The best `depth` documents, each at its best passage.

        `best_rows(k)` gives the best k rows in order, and fewer only if no more match.
        """
        if depth <= 0 or not self.row_count:
            return ArmHits([], [])
        numbering = self._numbering
        if self.row_count == self.document_count:
            rows, scores = best_rows(depth)
            return ArmHits(Column(rows, numbering), Column(np.zeros(len(rows), np.int32)), score_column(scores))
        per_document = self.row_count / self.document_count
        k = math.ceil(depth * min(1 + (per_document - 1) * HEAD_SLACK, _MAX_FIRST_GUESS))
        while True:
            rows, scores = best_rows(k)
            numbers = numbering.passage_numbers(rows)
            first_rows = rows - numbers
            firsts = np.unique(first_rows, return_index=True)[1]
            if len(firsts) >= depth or len(rows) < k:
                break
            k *= WIDENING
        best = np.sort(firsts)[:depth]
        others = partial(numbering.passages_among, first_rows, numbers)

        def by_passage(count: int) -> ArmHits:
            return ArmHits(numbering.labels(rows[:count]).tolist(), numbers[:count].tolist(), rounded(scores[:count]))

        return ArmHits(
            Column(first_rows[best], numbering),
            Column(numbers[best]),
            score_column(scores[best]),
            others=others,
            by_passage=by_passage,
            passages_bytes=rows.nbytes + scores.nbytes + numbers.nbytes + first_rows.nbytes,
        )


class Segments:
    """A `PassageStore`. Each document is alive in one segment."""

    def __init__(self, *segments: Segment) -> None:
        self.segments = segments
        self.view: Callable[[Scope], ScopeView] = cached(
            LRUCache(_CACHED_VIEWS), key=lambda scope: scope.id, lock=threading.Lock()
        )(partial(ScopeView, RowNumbering(segments)))

    @property
    def document_count(self) -> int:
        return self.view(EVERYTHING).document_count

    @property
    def passage_count(self) -> int:
        return self.view(EVERYTHING).row_count

    def field_kinds(self, field: str, scope: Scope) -> frozenset[str]:
        return frozenset(
            kind
            for segment, visible in zip(self.segments, self.view(scope).visible, strict=True)
            for kind in KINDS
            if (segment.metadata.holding(field, kind) & visible).count
        )

    def read(self, keys: Keys, read: Callable[[Segment, Keys], Iterable[T]]) -> list[T]:
        """For each key in order, what `read` gives from the segment that holds its document."""
        if len(self.segments) == 1:
            return list(read(self.segments[0], keys))
        holders = [self._holder(doc_id) for doc_id, _ in keys]
        found = {}
        for segment in set(holders):
            held = [key for key, holder in zip(keys, holders, strict=True) if holder is segment]
            found[segment] = iter(read(segment, held))
        return [next(found[holder]) for holder in holders]

    def fetch(self, keys: Keys, where: Filter = ()) -> list[Passage]:
        """The filter is not tested again, since nothing here can have changed since an arm tested it."""
        return self.read(keys, lambda segment, held: segment.store.fetch(held))

    def passages_of(self, doc_id: str) -> list[Passage]:
        if doc_id not in self:
            return []
        segment = self._holder(doc_id)
        return segment.store.fetch(
            [(doc_id, number) for number in segment.rows.numbers[segment.rows.span(doc_id)].tolist()]
        )

    def documents(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """The written ones come first."""
        for segment in reversed(self.segments):
            yield from compress(segment.store.documents(), segment.alive.allowed[segment.rows.first_rows])

    def passing(self, doc_ids: Sequence[str], where: Filter) -> set[str]:
        found = set[str]()
        for segment in self.segments:
            present = [doc_id for doc_id in doc_ids if doc_id in segment.rows.positions]
            allowed = segment.passing(where).allowed[segment.rows.of([(doc_id, 0) for doc_id in present])]
            found.update(compress(present, allowed))
        return found

    def __contains__(self, doc_id: str) -> bool:
        return any(segment.holds(doc_id) for segment in self.segments)

    def _holder(self, doc_id: str) -> Segment:
        for segment in self.segments:
            if segment.holds(doc_id):
                return segment
        raise KeyError(doc_id)
