"""Measures the CPU time that another Python process spends holding the interpreter's lock.

A sampler such as py-spy also counts the time for which the holder is off its core, which is long on a busy machine.
"""

import os
import struct
import subprocess
from pathlib import Path

from rerankd.common.errors import UnavailableError

# As `struct totals`, in lock_clock.c.
_TOTALS = struct.Struct("qq")


class LockClock:
    """For one process, which is to be started with `variables`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        library = folder / "lock_clock.so"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(
            [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True
        )
        self._totals = folder / "totals"
        self._totals.write_bytes(bytes(_TOTALS.size))
        self.variables = {"LD_PRELOAD": str(library), "LOCK_CLOCK_FILE": str(self._totals)}

    def read(self) -> tuple[float, int]:
        """The seconds for which the lock has been held so far, and how many times it has been taken."""
        held_ns, takes = _TOTALS.unpack(self._totals.read_bytes())
        if not takes:
            raise UnavailableError("the interpreter's lock was not found; this needs CPython on Linux, with glibc")
        return held_ns / 1e9, takes
