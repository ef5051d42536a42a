import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from rerankd.common.child import ChildProcess, ChildStoppedError
from tests.support.waiting import PATIENCE_S


@pytest.fixture
def child():
    with closing(ChildProcess()) as process:
        yield process


def test_one_process_answers_every_call_whatever_it_prints_or_raises(child):
    pid = child.call(os.getpid)
    assert child.call(os.write, 1, b"noise") == 5
    with pytest.raises(ValueError, match="invalid literal"):
        child.call(int, "otter")
    assert child.call(os.getpid) == pid != os.getpid()


def test_it_is_spared_ctrl_c_and_stays_in_the_session_where_its_niceness_counts():
    with closing(ChildProcess(niceness=3)) as child:
        assert child.call(os.nice, 0) == min(os.nice(0) + 3, 19)
        assert child.call(os.getpgrp) != os.getpgrp()
        assert child.call(os.getsid, 0) == os.getsid(0)


@pytest.mark.parametrize(
    ("end", "number", "cause"), [(os._exit, 3, "exit status 3"), (signal.raise_signal, signal.SIGTERM, "signal 15")]
)
def test_it_says_how_it_stopped_and_starts_again(child, end, number, cause):
    with pytest.raises(ChildStoppedError, match=cause):
        child.call(end, number)
    assert child.call(abs, -1) == 1


def test_a_failure_outside_the_function_is_shown_whole(child, capfd):
    with pytest.raises(ChildStoppedError, match="exit status 1"):
        child.call(memoryview, b"a result that cannot be sent back")
    assert "cannot pickle" in capfd.readouterr().err


def test_it_ends_in_the_middle_of_a_call_when_its_parent_is_killed():
    job = f"import time; print('busy', flush=True); time.sleep({2 * PATIENCE_S})"
    script = f"from rerankd.common.child import ChildProcess; ChildProcess().call(exec, {job!r})"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as parent:
        assert parent.stderr.readline() == b"busy\n"
        parent.kill()
        # The pipe ends only when both have closed it.
        parent.communicate(timeout=PATIENCE_S)
