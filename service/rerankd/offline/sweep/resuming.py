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
from rerankd.ranking.fusion import INDEX_ARMS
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
    old_parts = record.fingerprint_parts
    parts = sweeper.fingerprint.parts
    source = sweeper.source
    weights = source.weights(sweeper.target)
    settings = {
        "--depth": (record.sweep.depth, sweeper.depth),
        **{name: (old_parts.get(name), parts.get(name)) for name in {**parts, **old_parts}},
        "--strong-depth": (record.sweep.strong_depth, sweeper.strong_depth),
        "read_fields": (", ".join(record.read_fields), ", ".join(sweeper.target.read_fields)),
        "respell": (str(record.respell).lower(), str(sweeper.target.respell).lower()),
        "fusion": (str(record.fusion), str(sweeper.config.fusion if source.index else record.fusion)),
        **{f"{arm}_weight": (record.arm_weights.get(arm, 0.0), weights.get(arm, 0.0)) for arm in INDEX_ARMS},
        f"query {shown(record.request_id)}": (record.query, queries.get(record.request_id, record.query)),
    }
    for name, (then, now) in settings.items():
        if then != now:
            return f"its {name} was {shown(then)} and is now {shown(now)}"
    if record.memory_version != (version := source.memory.version if source.memory else None):
        return f"it was made with {_memory(record.memory_version)}, and this sweep has {_memory(version)}"
    tiers = sweeper.ranker.tiers
    for stage, tier in ranker_of(record).tiers.items():
        for signal, was, weight in zip(tier._fields, tier, tiers[stage], strict=True):
            if was != weight:
                return f"its {stage} tier's weight for {signal} was {was:g} and is now {weight:g}"
    return (
        None if record.sweep.source == sweeper.digest else "the index, the run, the synonyms or the boosts have changed"
    )


def _memory(version: str | None) -> str:
    return "no memory" if version is None else f"the memory {shown(version)}"
