"""For each term, the rows that hold it and how often. They are written by a merge on disk, and mapped from there.

While it writes, memory holds the vocabulary, each passage's length, and one block of postings.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from numpy.typing import NDArray

from rerankd.index.embedded.arrays import save_array
from rerankd.index.protocols import Passage
from rerankd.index.respelling.edits import PREFIX_LETTERS
from rerankd.index.words import Words

LEXICAL_FOLDER = "lexical"
VOCABULARY_FILE = "vocabulary.json"

_POSTING = np.dtype([("term", np.int32), ("row", np.int32), ("count", np.int32)])
_BLOCK_POSTINGS = 1_000_000
# Up to 2,000 of the vocabulary's entries, each a JSON string and its number.
_ENTRIES = re.compile(rb'(?:"(?:[^"\\]++|\\.)*+":\d+,?){1,2000}')

Numbers = NDArray[np.int32]


@dataclass(frozen=True)
class Postings:
    # Gives the rows that hold a term, in order, and how often each does.
    of: Callable[[str], tuple[Numbers, Numbers]]
    # How many terms each row has.
    lengths: Numbers
    # For each row, whether its passage is blank.
    blank: NDArray[np.bool_]
    # These two are for respelling, and may have terms that no row holds.
    terms: Container[str] = ()
    terms_by_prefix: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def empty(cls, row_count: int) -> "Postings":
        nothing = np.zeros(0, np.int32)
        return cls(lambda term: (nothing, nothing), np.zeros(row_count, np.int32), np.zeros(row_count, np.bool_))


def read_postings(folder: Path) -> Postings:
    vocabulary = _read_vocabulary(folder / VOCABULARY_FILE)
    starts, rows, counts, lengths, blank = (
        np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
        for name in ("starts", "rows", "counts", "lengths", "blank")
    )

    def of(term: str) -> tuple[Numbers, Numbers]:
        number = vocabulary.get(term)
        span = slice(0) if number is None else slice(starts.item(number), starts.item(number + 1))
        return rows[span], counts[span]

    by_prefix: dict[str, list[str]] = {}
    group_by_prefix(vocabulary, by_prefix)
    # The garbage collector stops visiting a tuple of strings, and never a list.
    return Postings(of, lengths, blank, vocabulary, {prefix: tuple(terms) for prefix, terms in by_prefix.items()})


def _read_vocabulary(path: Path) -> dict[str, int]:
    """In pieces, since decoding two million terms at once holds the interpreter's lock for a second."""
    vocabulary: dict[str, int] = {}
    for entries in _ENTRIES.finditer(path.read_bytes()):
        vocabulary.update(msgspec.json.decode(b"{%s}" % entries[0].removesuffix(b",")))
    return vocabulary


def group_by_prefix(terms: Iterable[str], by_prefix: dict[str, list[str]]) -> None:
    """Adds those that are words."""
    for term in filter(str.isalpha, terms):
        by_prefix.setdefault(term[:PREFIX_LETTERS], []).append(term)


def write_postings(
    folder: Path, scratch: Path, words: Words, passages: Iterable[Passage], block_postings: int = _BLOCK_POSTINGS
) -> None:
    """Term n of the vocabulary has the rows and counts from `starts[n]` to `starts[n + 1]`."""
    folder.mkdir()
    vocabulary: defaultdict[str, int] = defaultdict(count().__next__)
    lengths = array("i")
    blank = bytearray()
    run_ends = [0]
    doc_freqs = np.zeros(0, np.int64)

    def each_rows_terms() -> Iterator[list[str]]:
        for passage in passages:
            blank.append(passage.is_blank)
            yield words.of_passage(passage)

    with (scratch / "postings").open("w+b") as runs:
        for run in _sorted_runs(each_rows_terms(), vocabulary, lengths, block_postings):
            runs.write(run.tobytes())
            run_ends.append(run_ends[-1] + len(run))
            doc_freqs = np.pad(doc_freqs, (0, len(vocabulary) - len(doc_freqs)))
            np.add.at(doc_freqs, run["term"], 1)

        starts = np.append(0, doc_freqs.cumsum())
        with (
            _array_file(folder / "counts.npy", run_ends[-1]) as counts,
            _array_file(folder / "rows.npy", run_ends[-1]) as rows,
        ):
            for block in _merged(runs, run_ends, starts, block_postings):
                counts.write(block["count"].tobytes())
                rows.write(block["row"].tobytes())
    (scratch / "postings").unlink()
    save_array(folder / "starts.npy", starts)
    save_array(folder / "lengths.npy", np.asarray(lengths))
    save_array(folder / "blank.npy", np.array(blank, np.bool_))
    (folder / VOCABULARY_FILE).write_bytes(msgspec.json.encode(vocabulary))


def _sorted_runs(
    passages: Iterable[list[str]], vocabulary: defaultdict[str, int], lengths: "array[int]", block_postings: int
) -> Iterator[NDArray[Any]]:
    """The postings of consecutive rows, by term and then row. Fills `vocabulary` and `lengths` as it reads."""
    term_ids: list[int] = []
    first_row = 0
    for terms in passages:
        term_ids += map(vocabulary.__getitem__, terms)
        lengths.append(len(terms))
        if len(term_ids) >= block_postings:
            yield _run(term_ids, first_row, lengths)
            term_ids = []
            first_row = len(lengths)
    yield _run(term_ids, first_row, lengths)


def _run(term_ids: list[int], first_row: int, lengths: "array[int]") -> NDArray[Any]:
    rows = np.arange(first_row, len(lengths)).repeat(np.asarray(lengths[first_row:]))
    keys, counts = np.unique(np.array(term_ids, np.int64) << 32 | rows, return_counts=True)
    run = np.empty(len(keys), _POSTING)
    run["term"] = keys >> 32
    run["row"] = keys & 0xFFFFFFFF
    run["count"] = counts
    return run


def _merged(
    runs: BinaryIO, run_ends: list[int], starts: NDArray[np.int64], block_postings: int
) -> Iterator[NDArray[Any]]:
    """All the postings by term and then row, in blocks of whole terms."""

    def read(start: int, stop: int) -> NDArray[Any]:
        runs.seek(start * _POSTING.itemsize)
        return np.frombuffer(runs.read((stop - start) * _POSTING.itemsize), _POSTING)

    first_terms = np.unique(np.searchsorted(starts, np.arange(0, starts[-1], block_postings)))
    bounds = np.append(first_terms, len(starts))
    cuts = [start + np.searchsorted(read(start, stop)["term"], bounds) for start, stop in pairwise(run_ends)]
    for number in range(len(first_terms)):
        block = np.concatenate([read(cut[number], cut[number + 1]) for cut in cuts])
        yield block.take(np.argsort(block["term"], kind="stable"))


def _array_file(path: Path, length: int) -> BinaryIO:
    """A .npy file that awaits its values. Not a memory map, which a full disk would turn into a crash."""
    file = path.open("wb")
    header = {"descr": np.dtype(np.int32).str, "fortran_order": False, "shape": (length,)}
    np.lib.format.write_array_header_1_0(file, header)
    return file
