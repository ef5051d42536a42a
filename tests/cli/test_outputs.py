import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("with_errors", [False, True])
@pytest.mark.parametrize("flag", ["--all", "--json"])
def test_a_report_whose_reader_has_left_still_writes_its_files(tmp_path, flag, with_errors):
    (tmp_path / "run.trec").write_text("q1 Q0 a 1 2.0 mine\nq1 Q0 b 2 1.0 mine\n")
    (tmp_path / "qrels.txt").write_text("q1 0 b 1\n")
    command = [sys.executable, "-m", "rerankd", "headroom", "--run=run.trec", "--qrels=qrels.txt", "--html=page.html"]
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        errors = pipe if with_errors else subprocess.PIPE
        done = subprocess.run([*command, flag], cwd=tmp_path, stdout=pipe, stderr=errors, text=True)
    assert (done.returncode, done.stderr) == (0, None if with_errors else "Wrote page.html\n")
    assert "nDCG@10" in (tmp_path / "page.html").read_text()
