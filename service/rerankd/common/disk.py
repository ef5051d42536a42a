"""Makes what was written outlast a loss of power."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path


def flush(descriptor: int) -> None:
    os.fsync(descriptor)
    # On macOS, that leaves the data in the drive's own cache.
    if hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):  # some file systems, such as those of a network, can do no more
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync(path: Path) -> None:
    """A file, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)
