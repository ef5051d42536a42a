import os
import re
import subprocess
import sys
from pathlib import Path


def test_it_tells_its_story_on_one_screen_and_leaves_the_report(tmp_path, sample_documents):
    command, variables = [sys.executable, "-m", "rerankd", "demo"], {**os.environ, "TMPDIR": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    *lines, report, _ = done.stdout.splitlines()
    assert len(lines) <= 22 and max(map(len, lines)) <= 100
    assert "The cheap model scored 100 and the strong one 30" in done.stdout
    assert len(set(re.findall(r"^   \d\. (\S+)", done.stdout, re.MULTILINE)) & set(sample_documents)) == 3
    (before, after), _ = re.findall(r"(0\.\d+) → (0\.\d+)", done.stdout)
    assert after > before and "Simulated" in done.stdout
    assert "Quality against depth" in Path(report.rpartition(" ")[2]).read_text()
