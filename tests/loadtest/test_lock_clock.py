import platform
import shutil

import pytest

from rerankd_loadtest.bench.ceiling import known_and_measured_s


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc" or not shutil.which("cc"), reason="needs glibc and a compiler")
def test_it_counts_python_and_not_hashing(tmp_path):
    known_s, measured_s = known_and_measured_s(tmp_path, 100)
    # The hashing takes about ten times as long as the Python.
    assert 0.7 * known_s < measured_s < 1.5 * known_s
