"""A sweep's file, which a later run with the same settings carries on."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rerankd.common.errors import InputError
from rerankd.inputs.lines import shown
from rerankd.offline.sweep.sweeper import Sweeper
from rerankd.records.reading import read_records
from rerankd.records.record import Record
from rerankd.records.replay import ranker_of

_REMEDY = "give another --out, or --overwrite to start again"


@contextmanager
def appending(path: Path) -> Iterator[BinaryIO]:
    if path.suffix.lower() == ".gz":
        raise InputError(f"{path}: a sweep cannot resume a gzipped file; write a .jsonl, and gzip it afterwards")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{path} is being written by another sweep") from None
        yield file


def finished_queries(path: Path, file: BinaryIO, queries: Mapping[str, str], sweeper: Sweeper) -> set[str]:
    """The queries that the file holds. It is changed only once every record in it has proved to be this sweep's."""
    done = set()
    for record in read_records(path):
        if difference := _difference(record, queries, sweeper):
            raise InputError(f"{path} cannot be resumed, since {difference}; {_REMEDY}")
        done.add(record.request_id)
    file.seek(0)
    lines = [(len(line), line.endswith(b"\n")) for line in file if line.strip()]
    if len(lines) > len(done) and not lines[-1][1]:
        if not done and not _begins_as_a_record(file):
            raise InputError(f"{path} is not a sweep's file; {_REMEDY}")
        file.truncate(file.seek(0, os.SEEK_END) - lines[-1][0])
    elif lines and not lines[-1][1]:
        file.write(b"\n")
    return done


def _begins_as_a_record(file: BinaryIO) -> bool:
    start = b'{"format_version":'
    file.seek(0)
    return start.startswith(file.read(len(start)))


def _difference(record: Record, queries: Mapping[str, str], sweeper: Sweeper) -> str | None:
    if record.sweep is None:
        return "it is a request log"
    parts, source = sweeper.fingerprint.parts, sweeper.source
    settings = {
        "--depth": (record.sweep.depth, sweeper.depth),
        **{
            name: (record.fingerprint_parts.get(name), parts.get(name))
            for name in {**parts, **record.fingerprint_parts}
        },
        "--strong-depth": (record.sweep.strong_depth, sweeper.strong_depth),
        "prior_weight": (ranker_of(record).prior_weight, sweeper.ranker.prior_weight),
        "ranker": (ranker_of(record), sweeper.ranker),
        "memory": (record.memory_version, source.memory and source.memory.version),
        "fusion": (str(record.fusion), str(sweeper.config.fusion if source.index else record.fusion)),
        "arm weights": (record.arm_weights, source.weights(sweeper.target)),
        f"query {shown(record.request_id)}": (record.query, queries.get(record.request_id, record.query)),
    }
    for name, (then, now) in settings.items():
        if then != now:
            return f"its {name} was {shown(then)} and is now {shown(now)}"
    return None if record.sweep.source == source.digest else "the index or the run has changed"
