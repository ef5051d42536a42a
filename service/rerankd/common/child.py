"""Calls functions in another process, which ends when this one does."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, TypeVar

T = TypeVar("T")
_EXIT_S = 5.0


class ChildStoppedError(Exception):
    """The process ended before it answered. The text says how."""

    def __init__(self, code: int) -> None:
        super().__init__(f"signal {-code}" if code < 0 else f"exit status {code}")
        self.was_killed = code == -signal.SIGKILL


class ChildProcess:
    """It starts when it is first needed, and again if it has stopped. It takes one call at a time.

    Unlike multiprocessing, it neither forks nor imports the caller's script again, and it pickles straight to and from
    the pipe, so nothing here holds the interpreter's lock long.
    """

    def __init__(self, niceness: int = 0) -> None:
        self._niceness = niceness
        self._running: tuple[subprocess.Popen[bytes], BinaryIO] | None = None

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        process = self._process()
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            result: T | Exception = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
            # Its pipe closes first. Killing it now would cut off its traceback, and hide how it ended.
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_S)
            self.close()
            raise ChildStoppedError(process.wait()) from error
        except BaseException:
            self.close()  # or the next call would get this one's answer
            raise
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        running = self._running
        self._running = None
        if running:
            process, lifeline = running
            with suppress(OSError), lifeline, process:
                process.kill()

    def _process(self) -> subprocess.Popen[bytes]:
        running = self._running
        if running is None or running[0].poll() is not None:
            self.close()
            self._running = running = self._start()
        return running[0]

    def _start(self) -> tuple[subprocess.Popen[bytes], BinaryIO]:
        """With the process comes a pipe that is never written to. The child ends when it closes."""
        watched, lifeline = os.pipe()
        try:
            # In a group of its own, so that Ctrl-C leaves it to finish while a server drains. Not in a session of its
            # own, since Linux can share the cores equally between sessions, whatever their niceness.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(self._niceness), str(watched)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[watched],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                process_group=0,
            )
        except BaseException:
            os.close(lifeline)
            raise
        finally:
            os.close(watched)
        return process, open(lifeline, "wb")


def _end_with_parent(watched: int) -> None:
    os.read(watched, 1)
    os._exit(1)


def _answer_one(answers: BinaryIO) -> None:
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        result = function(*arguments)
    except Exception as error:
        result = error
    pickle.dump(result, answers, pickle.HIGHEST_PROTOCOL)
    answers.flush()


def _main(niceness: int, watched: int) -> None:
    os.nice(niceness)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # a terminal can be set to stop a background group that prints
    threading.Thread(target=_end_with_parent, args=[watched], daemon=True).start()
    with suppress(EOFError, BrokenPipeError), open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # what a library prints must not be taken for an answer
        while True:
            _answer_one(answers)


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
