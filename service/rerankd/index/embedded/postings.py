"""Writes the arrays that bm25s searches, by a merge on disk, since bm25s's own build holds the corpus in memory.

Memory holds the vocabulary, each passage's length, and one block of postings.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from rerankd.index.embedded.arrays import save_array

# Named here, so that the format does not follow the library's defaults.
ARRAYS = {"data_name": "data.npy", "indices_name": "indices.npy", "indptr_name": "indptr.npy"}
VOCABULARY_FILE = "vocabulary.json"
PARAMS_FILE = "params.json"

_POSTING = np.dtype([("term", np.int32), ("row", np.int32), ("count", np.int32)])
_BLOCK_POSTINGS = 1_000_000


def write_postings(
    folder: Path,
    scratch: Path,
    passages: Iterable[list[str]],
    k1: float,
    b: float,
    block_postings: int = _BLOCK_POSTINGS,
) -> None:
    """`passages` gives each row's terms. The scores are those of bm25s's "lucene" method."""
    folder.mkdir()
    vocabulary: defaultdict[str, int] = defaultdict(count(1).__next__, {"": 0})  # bm25s needs one term at least
    row_lengths, run_ends, frequencies = array("i"), [0], np.zeros(1, np.int64)
    with (scratch / "postings").open("w+b") as runs:
        for run in _sorted_runs(passages, vocabulary, row_lengths, block_postings):
            runs.write(run.tobytes())
            run_ends.append(run_ends[-1] + len(run))
            frequencies = np.pad(frequencies, (0, len(vocabulary) - len(frequencies)))
            np.add.at(frequencies, run["term"], 1)

        lengths, starts = np.asarray(row_lengths), np.append(0, frequencies.cumsum())
        idf = np.log(1 + (len(lengths) - frequencies + 0.5) / (frequencies + 0.5)).astype(np.float32)
        damping = k1 * ((1 - b) + b * lengths / (lengths.mean() if lengths.any() else 1))
        with (
            _array_file(folder / ARRAYS["data_name"], np.float32, run_ends[-1]) as scores,
            _array_file(folder / ARRAYS["indices_name"], np.int32, run_ends[-1]) as rows,
        ):
            for block in _merged(runs, run_ends, starts, block_postings):
                saturated = block["count"] / (damping[block["row"]] + block["count"])
                scores.write((idf[block["term"]] * saturated).astype(np.float32).tobytes())
                rows.write(block["row"].tobytes())
    (scratch / "postings").unlink()
    save_array(folder / ARRAYS["indptr_name"], starts)
    (folder / VOCABULARY_FILE).write_bytes(msgspec.json.encode(vocabulary))
    (folder / PARAMS_FILE).write_bytes(
        msgspec.json.encode({"k1": k1, "b": b, "method": "lucene", "num_docs": len(lengths)})
    )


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
            term_ids, first_row = [], len(lengths)
    yield _run(term_ids, first_row, lengths)


def _run(term_ids: list[int], first_row: int, lengths: "array[int]") -> NDArray[Any]:
    rows = np.arange(first_row, len(lengths)).repeat(np.asarray(lengths[first_row:]))
    keys, counts = np.unique(np.array(term_ids, np.int64) << 32 | rows, return_counts=True)
    run = np.empty(len(keys), _POSTING)
    run["term"], run["row"], run["count"] = keys >> 32, keys & 0xFFFFFFFF, counts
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


def _array_file(path: Path, dtype: DTypeLike, length: int) -> BinaryIO:
    """A .npy file that awaits its values. Not a memory map, which a full disk would turn into a crash."""
    file = path.open("wb")
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (length,)}
    np.lib.format.write_array_header_1_0(file, header)
    return file
