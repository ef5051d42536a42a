"""Reads records from a JSON Lines file, or from a request log's folder."""

import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rerankd.errors import InputError
from rerankd.files.lines import bad_row, format_of, read_lines
from rerankd.records.record import FORMAT_VERSION, Record

log = logging.getLogger(__name__)


class _Versioned(msgspec.Struct):
    format_version: int | None = None


_RECORD, _VERSIONED = msgspec.json.Decoder(Record), msgspec.json.Decoder(_Versioned)


def read_records(path: Path) -> Iterator[Record]:
    """A folder's files are read in the order of their names, which for a request log is the order of time."""
    if not path.is_dir():
        yield from _read_file(path)
        return
    files = sorted(file for file in path.iterdir() if format_of(file) == ".jsonl" and not file.name.startswith("."))
    if not files:
        raise InputError(f"{path} holds no .jsonl file of records")
    for file in files:
        if file.exists():  # a running server removes the oldest
            yield from _read_file(file)


def _read_file(path: Path) -> Iterator[Record]:
    # A crash can cut a line inside a character, which must spoil no more than any other cut does.
    for number, line in read_lines(path, errors="replace"):
        if not line.strip():
            continue
        try:
            record = _RECORD.decode(line)
        except msgspec.ValidationError as error:
            raise bad_row(path, number, _wrong_version(line) or f"not a valid record: {error}") from None
        except msgspec.DecodeError as error:
            if line.endswith("\n") or not line.startswith("{"):
                raise bad_row(path, number, f"not a record in JSON Lines: {error}") from None
            log.warning("%s, line %d: the last record was cut short, and is left out", path, number)
            return
        if record.format_version != FORMAT_VERSION:
            raise bad_row(path, number, _wrong_version(line))
        if cause := _inconsistency(record):
            raise bad_row(path, number, f"not a valid record: {cause}")
        yield record


def _wrong_version(line: str) -> str | None:
    try:
        version = _VERSIONED.decode(line).format_version
    except msgspec.DecodeError:
        version = None
    if version is None:
        return "not a record of a request log or a sweep, since it has no format_version"
    if version != FORMAT_VERSION:
        return f"the record has format_version {version}, and this release reads up to {FORMAT_VERSION}"
    return None


def _inconsistency(record: Record) -> str | None:
    count = len(record.candidates)
    if not all(1 <= rank <= count for rank in record.hits):
        return f"a hit is not one of its {count} candidates"
    if not (0 <= record.tiers.cheap_k <= count and 0 <= record.tiers.strong_k <= count):
        return f"a tier is longer than its {count} candidates"
    return None
