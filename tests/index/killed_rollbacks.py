"""Rolls back copies of an index in forks, and kills each one line later than the last. pytest's threads make it unsafe
to fork there.

python killed_rollbacks.py INDEX OUT leaves the copies below OUT. The last was not killed.
"""

import os
import shutil
import sys
from itertools import count
from pathlib import Path

from rerankd.config.backends import BackendSettings
from rerankd.index import generations, rollback

KILLED = 9


def roll_back(path, last_line):
    lines = count()

    def trace(frame, event, argument):
        if frame.f_code.co_filename not in (rollback.__file__, generations.__file__):
            return None
        is_step = event == "line" and frame.f_code.co_name in ("_republish", "_link", "make_current")
        if is_step and next(lines) == last_line:
            os._exit(KILLED)
        return trace

    sys.settrace(trace)
    rollback.roll_back(BackendSettings(index=path), None)


def main(index, out):
    for step in count():
        copy = shutil.copytree(index, out / str(step))
        if not (child := os.fork()):
            return roll_back(copy, step)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != KILLED:
            sys.exit(code)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
