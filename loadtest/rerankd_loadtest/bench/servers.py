"""Starts `rerankd serve` on loopback for a benchmark."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rerankd.errors import UnavailableError


@dataclass(frozen=True)
class Running:
    address: str
    process: subprocess.Popen[bytes]
    start_s: float

    def status(self, field: str) -> int:
        """A figure from the kernel, such as VmRSS in kB or Threads."""
        return int(Path(f"/proc/{self.process.pid}/status").read_text().partition(f"{field}:")[2].split()[0])


@contextmanager
def running_server(**settings: object) -> Iterator[Running]:
    """Each keyword is a config key. The caches are off."""
    values = {"port": 0, "score_cache_size": 0, **settings}
    environment = {**os.environ, **{f"RERANKD_{key.upper()}": str(value) for key, value in values.items()}}
    with tempfile.NamedTemporaryFile() as log:
        began = time.monotonic()
        with subprocess.Popen([sys.executable, "-m", "rerankd", "serve"], env=environment, stderr=log) as process:
            try:
                while not (found := re.search(r"serving on ([\d.]+:\d+)", Path(log.name).read_text())):
                    if process.poll() is not None:
                        raise UnavailableError(f"the server did not start: {Path(log.name).read_text()}")
                    time.sleep(0.02)
                yield Running(found[1], process, time.monotonic() - began)
            finally:
                process.terminate()
