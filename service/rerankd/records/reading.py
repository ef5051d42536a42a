"""Reads records and feedback from a JSON Lines file, or from a request log's folder."""

import logging
import re
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec

from rerankd.common.errors import InputError
from rerankd.inputs.lines import bad_row, read_lines, shown
from rerankd.ranking.ranker import Weights
from rerankd.records import feedback
from rerankd.records.record import FORMAT_VERSION, Record

log = logging.getLogger(__name__)


class _Versioned(msgspec.Struct):
    format_version: object = None


_RECORD = msgspec.json.Decoder(Record)
_VERSIONED = msgspec.json.Decoder(_Versioned)
_FEEDBACK = msgspec.json.Decoder(feedback.FeedbackRecord)

# logrotate adds a number or a date to the name of its copy.
_LOG_FILE = re.compile(r"[^.].*\.jsonl([._-][0-9]+)*(\.gz)?", re.IGNORECASE)

COLLECTION: ContextVar[str | None] = ContextVar("collection", default=None)

Line = TypeVar("Line", Record, feedback.FeedbackRecord)


def read_records(path: Path) -> Iterator[Record]:
    """A folder's files are read in the order of their names, which for a request log is the order of time.

    Of a request log, it gives only the records of the collection in `COLLECTION`.
    """
    for file in record_files(path):
        if file == path or file.is_file():  # a running server removes the oldest
            for number, record in _read_file(file, _RECORD, FORMAT_VERSION):
                if cause := _inconsistency(record):
                    raise bad_row(file, number, f"not a valid record: {cause}")
                wanted = COLLECTION.get()
                if record.visiting:
                    _note_visitors()
                elif record.sweep or (record.collection == wanted if wanted else record.in_default_collection):
                    yield record
                else:
                    _note_other(record.collection)


@cache
def _note_visitors() -> None:
    log.warning("Rerank calls that named no collection are left out if their key may not use the default one")


@cache
def _note_other(collection: str | None) -> None:
    name, remedy = (
        (f"collection {shown(collection)}", "give it as") if collection else ("default collection", "leave out")
    )
    log.warning("the requests to the %s are left out; to read those instead, %s --collection", name, remedy)


def read_feedback(file: Path) -> Iterator[feedback.FeedbackRecord]:
    return (call for _, call in _read_file(file, _FEEDBACK, feedback.FORMAT_VERSION))


def record_files(path: Path, required: bool = True) -> list[Path]:
    """A replica may have had feedback and no request. Unless records are `required`, such a folder will do."""
    if not path.exists():
        raise InputError(f"{path}: No such file or directory")
    files = _files_in(path) if path.is_dir() else [path]
    if not files and (required or not feedback_files(path)):
        raise InputError(f"{path} holds no .jsonl file of records")
    return files


def feedback_files(log: Path) -> list[Path]:
    folder = log / feedback.FEEDBACK_FOLDER
    return _files_in(folder) if folder.is_dir() else []


def _files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if is_log_file(file))


def is_log_file(file: Path) -> bool:
    return bool(_LOG_FILE.fullmatch(file.name))


def _read_file(path: Path, decoder: msgspec.json.Decoder[Line], version: int) -> Iterator[tuple[int, Line]]:
    # A crash can cut a line inside a character, so the bytes are judged by the JSON decoder.
    for number, text in read_lines(path, errors="surrogateescape"):
        # A power cut can leave zeros at a file's end, and truncating it under its writer at its start.
        line = text.strip("\0").encode(errors="surrogateescape")
        if not line.strip():
            continue
        try:
            record = decoder.decode(line)
        except UnicodeDecodeError:
            raise bad_row(path, number, "not UTF-8 text; save it as UTF-8") from None
        except msgspec.ValidationError as error:
            raise bad_row(path, number, _wrong_version(line, version) or f"not a valid record: {error}") from None
        except msgspec.DecodeError as error:
            if line.endswith(b"\n") or not line.startswith(b"{"):
                raise bad_row(path, number, f"not one JSON object in UTF-8: {error}") from None
            log.warning("%s, line %d: the last record was cut short, and is left out", path, number)
            return
        if record.format_version != version:
            raise bad_row(path, number, _wrong_version(line, version))
        yield number, record


def _wrong_version(line: bytes, known: int) -> str | None:
    try:
        version = _VERSIONED.decode(line).format_version
    except msgspec.ValidationError:
        version = None
    except ValueError:
        return None
    if version is None:
        return "not a record of a request log or a sweep, since it has no format_version"
    if version != known:
        return f"the record has format_version {shown(version)}, and this release reads {known}"
    return None


def _inconsistency(record: Record) -> str | None:
    count = len(record.candidates)
    if not all(1 <= rank <= count for rank in (*record.hits, *record.context)):
        return f"a hit is not one of its {count} candidates"
    if not (0 <= record.tiers.cheap_k <= count and 0 <= record.tiers.strong_k <= count):
        return f"a tier is longer than its {count} candidates"
    if not 0 <= record.brought_in <= count:
        return f"brought_in is not from 0 to its {count} candidates"
    if unknown := {name for tier in (record.weights or {}).values() for name in tier} - set(Weights._fields):
        return f"it weighs the signal {shown(min(unknown))}, which this release does not know"
    if min(record.logit_spreads) <= 0:
        return "a model's spread is not above 0"
    if record.sweep and len({len(one.vector) for one in (*record.candidates, *record.sweep.extras) if one.vector}) > 1:
        return "its vectors differ in length"
    return None
