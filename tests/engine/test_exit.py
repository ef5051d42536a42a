import os
import subprocess
import sys
from contextlib import closing

from rerankd.records.reading import read_records
from tests.support.waiting import PATIENCE_S
from tests.telemetry.collector import Collector

SCRIPT = """
import sys
from rerankd import Engine

Engine(request_log=sys.argv[1]).rerank("water", ["Boils water."], request_id="last")
"""


def test_a_program_that_never_closes_its_engine_keeps_its_last_record_and_spans(cheap_model, strong_model, tmp_path):
    with closing(Collector("grpc")) as collector:
        command, env = [sys.executable, "-c", SCRIPT, tmp_path], os.environ | collector.environment
        ran = subprocess.run(command, env=env, capture_output=True, text=True, timeout=2 * PATIENCE_S)
        assert ran.returncode == 0, ran.stderr
        assert [record.request_id for record in read_records(tmp_path)] == ["last"]
        assert collector.trace("last")
