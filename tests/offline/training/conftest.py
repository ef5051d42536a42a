"""The sample's first-stage sweep."""

import pytest

from rerankd import sample
from tests.offline.training.commands import QRELS, rerankd


@pytest.fixture(scope="session")
def records(sample_index_path, tmp_path_factory):
    out = tmp_path_factory.mktemp("training") / "sweep.jsonl"
    flags = ["--queries", sample.FOLDER, "--mode", "first-stage", "--depth", 20]
    rerankd("sweep", "--index", sample_index_path, *flags, "--out", out)
    return out


@pytest.fixture(scope="session")
def inputs(records, sample_index_path):
    return ["--records", records, "--qrels", QRELS, "--index", sample_index_path]
