import itertools
import json

import pytest
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.inputs.trec import write_run
from rerankd.records.record import encode


@pytest.fixture
def command(tmp_path):
    """Runs `rerankd headroom`. A keyword is a flag, and one that holds data is written to a file first."""
    numbers = itertools.count()

    def saved(flag, value):
        path = tmp_path / f"{flag}-{next(numbers)}"
        if flag == "run" and isinstance(value, dict):
            write_run(path, value, "test")
        elif flag == "qrels" and isinstance(value, dict):
            rows = (f"{query}\t{doc}\t{grade}\n" for query, grades in value.items() for doc, grade in grades.items())
            path.write_text("query-id\tcorpus-id\tscore\n" + "".join(rows))
        elif flag in ("corpus", "queries") and isinstance(value, dict):
            path = path.with_suffix(".jsonl")
            path.write_text("".join(json.dumps({"_id": key, "text": text}) + "\n" for key, text in value.items()))
        elif isinstance(value, list | bytes):
            path.write_bytes(value if isinstance(value, bytes) else b"".join(map(encode, value)))
        else:
            return value
        return path

    def run(*words, **flags):
        for flag, given in flags.items():
            for value in given if isinstance(given, tuple) else [given]:
                words += (f"--{flag.replace('_', '-')}", saved(flag, value))
        result = CliRunner().invoke(app, ["headroom", *map(str, words)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def report(command):
    return lambda **flags: json.loads(command("--json", **flags))


@pytest.fixture
def words(command):
    """The whole of the terminal's report, unwrapped."""
    return lambda **flags: " ".join(command("--all", **flags).split())
