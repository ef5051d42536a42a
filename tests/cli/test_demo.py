import os
import re
import subprocess
import sys

from tests.support.servers import LONG_BUDGET_MS


def test_it_indexes_serves_queries_and_cleans_up(tmp_path, sample_documents):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    env = {**os.environ, "TMPDIR": str(scratch), "RERANKD_BUDGET_MS": str(LONG_BUDGET_MS)}
    command = [sys.executable, "-m", "rerankd", "demo"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert "Indexed 150 documents" in done.stdout and "Serving on 127.0.0.1:" in done.stdout
    assert "100 retrieved, 100 cheap-scored, 30 strong-scored" in done.stdout
    searches, report = done.stdout.split("Swept 50 of 50 queries")
    winners = re.findall(r"^ +1  (\S+)", searches, re.MULTILINE)
    assert len(winners) == done.stdout.count("Query: ") > 0
    assert set(winners) <= set(sample_documents)
    assert "50 judged queries" in report and "Verdict: " in report and "Quality against depth" in report
    assert list(tmp_path.iterdir()) == [scratch] and not list(scratch.glob("rerankd-*"))
