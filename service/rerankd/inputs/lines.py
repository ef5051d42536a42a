"""Text files as numbered lines, and the errors that point into them."""

import gzip
import io
import logging
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from pathlib import Path
from typing import cast

from rerankd.common.errors import InputError

log = logging.getLogger(__name__)

MAX_LINE_CHARS = 64_000_000
# What --encoding says.
ENCODING: ContextVar[str | None] = ContextVar("encoding", default=None)
_SAMPLE_BYTES = 2**22


def read_lines(path: Path, errors: str | None = None) -> Iterator[tuple[int, str]]:
    """Each line of a text file, gzipped if its name says so, with its number from 1.

    With `errors` it is one of our own files, which are UTF-8.
    """
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    encoding = "utf-8"
    try:
        with opener(path, "rb") as raw, io.BufferedReader(cast(io.RawIOBase, raw), _SAMPLE_BYTES) as data:
            encoding = encoding if errors else ENCODING.get() or _encoding(path, data.peek())
            file = io.TextIOWrapper(data, encoding, errors)
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARS:
                    raise bad_row(path, number, f"longer than the limit of {MAX_LINE_CHARS:,} characters")
                yield number, line.removeprefix("\ufeff") if number == 1 else line
    except UnicodeError:
        remedy = "save it as UTF-8, or name its encoding with --encoding"
        raise InputError(f"{path}: not {encoding.upper()} text throughout; {remedy}") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path}: not a whole gzip file ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def read_text(path: Path, max_chars: int) -> str:
    lines, size = [], 0
    for _, line in read_lines(path):
        if (size := size + len(line)) > max_chars:
            raise InputError(f"{path}: longer than the limit of {max_chars:,} characters")
        lines.append(line)
    return "".join(lines)


def _encoding(path: Path, sample: bytes) -> str:
    from bs4 import UnicodeDammit

    # The sample of a long file may end inside a character.
    end = len(sample) if len(sample) < io.DEFAULT_BUFFER_SIZE // 2 else len(sample) // 4 * 4
    while len(sample) >= io.DEFAULT_BUFFER_SIZE // 2 and end and not sample[end - 4 : end].isascii():
        end -= 4
    found = UnicodeDammit(sample[:end], user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"
    if not found.startswith("utf"):
        _warn_once(f"{path} is not UTF-8, so it is read as {found}; if that is wrong, give --encoding")
    return found


@lru_cache(maxsize=64)
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write UTF-8 text, gzipped if the name says so. A write that fails leaves an earlier file as it was."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    draft = path.parent / f".{path.name}.{os.getpid()}.part"
    try:
        if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout: not ours to replace
            with opener(path, "wt", encoding="utf-8", newline="\n") as file:
                return file.writelines(lines)
        with opener(draft, "wt", encoding="utf-8", newline="\n") as file:
            if path.exists():
                shutil.copymode(path, draft)  # a config may hold secrets
            file.writelines(lines)
        draft.replace(path)
    except (OSError, UnicodeEncodeError) as error:
        with suppress(OSError):
            draft.unlink()
        raise InputError(f"{path}: cannot be written: {getattr(error, 'strerror', error)}") from None


def format_of(path: Path) -> str:
    """The extension that names the format: ".csv" for both `a.CSV` and `a.csv.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def place(path: Path, number: int) -> str:
    return f"{'row' if format_of(path) == '.parquet' else 'line'} {number}"


def bad_row(path: Path, number: int, cause: object) -> InputError:
    return InputError(f"{path}, {place(path, number)}: {cause}")


def shown(value: object) -> str:
    """A user's value, short and escaped, for a one-line message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
