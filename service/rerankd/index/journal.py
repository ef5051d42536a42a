"""The writes that followed a generation: a file in its folder, with a checksummed frame for each batch."""

import os
import struct
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from rerankd.common.disk import flush, sync
from rerankd.common.errors import BadIndexError, InputError
from rerankd.index.manifest import NewerFormatError
from rerankd.index.protocols import Written

JOURNAL_FILE = "journal.log"
FORMAT_VERSION = 1
_MAGIC = b"rerankd journal "
_OPENING = _MAGIC + b"%07d\n" % FORMAT_VERSION
# A frame's length and checksum, and then a checksum of those, so that a damaged length is not taken for a torn end.
_HEAD = struct.Struct("<QI")
_CHECK = struct.Struct("<I")
_HEAD_BYTES = _HEAD.size + _CHECK.size
_BATCH = msgspec.msgpack.Decoder(list[Written])


class WritesError(InputError):
    """Publishing was refused, since it would lose what Upsert or Delete has changed."""


def journal_size(folder: Path) -> int:
    try:
        return (folder / JOURNAL_FILE).stat().st_size
    except FileNotFoundError:
        return 0


def read_journal(folder: Path, start: int = 0, stop: int | None = None) -> tuple[list[Written], int]:
    """The writes in the whole frames from `start` on, and where those end. A torn last frame was never acknowledged."""
    path = folder / JOURNAL_FILE
    written = list[Written]()
    if journal_size(folder) < len(_OPENING):
        return written, 0
    with path.open("rb") as file:
        if (opening := file.read(len(_OPENING))) != _OPENING:
            if opening.startswith(_MAGIC) and opening[len(_MAGIC) : -1].isdigit():
                raise NewerFormatError(f"{path} has a format that is newer than this release reads; upgrade rerankd")
            raise _damaged(path, 0)
        end = file.seek(max(start, len(_OPENING)))
        while (stop is None or end < stop) and len(head := file.read(_HEAD_BYTES)) == _HEAD_BYTES:
            size, checksum = _HEAD.unpack_from(head)
            if head != _head(size, checksum):
                if (head + file.read()).strip(b"\0"):  # after a power cut, a file can end in zeros
                    raise _damaged(path, end)
                break
            if len(body := file.read(size)) < size:
                break
            if zlib.crc32(body) != checksum:
                if file.read(1) or body.rstrip(b"\0") == body:
                    raise _damaged(path, end)
                break
            written += _BATCH.decode(body)
            end = file.tell()
    return written, end


def last_writes(writes: Iterable[Written]) -> dict[str, Written]:
    """Each id's last write, in the order in which those were made."""
    latest: dict[str, Written] = {}
    for one in writes:
        latest.pop(one.id, None)
        latest[one.id] = one
    return latest


def acknowledged_writes(folder: Path, start: int, stop: int) -> list[Written]:
    """The writes between two places that `append` returned. It is an error if any has gone."""
    written, end = read_journal(folder, start, stop)
    if stop and (end != stop or journal_size(folder) < stop):
        raise _changed(folder)
    return written


def append(folder: Path, end: int, batch: Sequence[Written]) -> int:
    """For the one writer. Returns the new end once the batch is on the disk, and leaves none of it if it fails."""
    size = journal_size(folder)
    # Past the end there may be a torn frame, which is dropped, but a whole one is not this writer's to drop.
    if size < end or (size > end and read_journal(folder, end)[0]):
        raise _changed(folder)
    body = msgspec.msgpack.encode(batch)
    frame = _head(len(body), zlib.crc32(body)) + body
    data = frame if end else _OPENING + frame
    with open(os.open(folder / JOURNAL_FILE, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:
        try:
            file.truncate(file.seek(end))
            done = 0
            while done < len(data):
                done += file.write(data[done:])
            flush(file.fileno())
            if not end:
                sync(folder)
        except OSError:
            file.truncate(end)
            raise
    return end + len(data)


def writes_would_be_lost(place: str) -> WritesError:
    return WritesError(
        f"{place} has been changed by Upsert or Delete, and a build would replace those changes; "
        "if the corpus has them too, add --discard-writes"
    )


def _head(size: int, checksum: int) -> bytes:
    head = _HEAD.pack(size, checksum)
    return head + _CHECK.pack(zlib.crc32(head))


def _changed(folder: Path) -> BadIndexError:
    return BadIndexError(
        f"{folder / JOURNAL_FILE} was shortened or replaced while this server was writing to it; "
        "restore it from a backup, or restart the server to go on from what it now holds"
    )


def _damaged(path: Path, place: int) -> BadIndexError:
    return BadIndexError(
        f"{path} is damaged at byte {place}; restore it from a backup, or give up the writes from there on with "
        f"`truncate -s {place}`"
    )
