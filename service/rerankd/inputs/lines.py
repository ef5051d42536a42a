"""Text files as numbered lines, and the errors that point into them."""

import gzip
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from rerankd.common.errors import InputError

MAX_LINE_CHARS = 64_000_000


def read_lines(path: Path, errors: str = "strict") -> Iterator[tuple[int, str]]:
    """Each line of a UTF-8 file, gzipped if its name says so, with its number from 1."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors=errors) as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARS:
                    raise bad_row(path, number, f"longer than the limit of {MAX_LINE_CHARS:,} characters")
                yield number, line
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path}: not a whole gzip file ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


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
