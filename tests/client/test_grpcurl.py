import json
import os
import shutil
import subprocess

import pytest

from tests.client.manual import example
from tests.client.scripted import KEY
from tests.support.waiting import PATIENCE_S

pytestmark = pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on the PATH; conda-forge has it")


def run(holding, server, folder=None):
    script = example("sh", holding).replace("127.0.0.1:50051", server.address)
    env = {**os.environ, "RERANKD_API_KEY": KEY}
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=env, capture_output=True, timeout=PATIENCE_S)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_plain_example(sample_server):
    expected = sample_server.client.search("how do I get a refund", top_n=3).hits
    assert [hit["id"] for hit in run("grpcurl -plaintext", sample_server)["hits"]] == [hit.id for hit in expected]


def test_the_example_with_mutual_tls_and_a_key(secured, certificates):
    assert [hit["id"] for hit in run("grpcurl -cacert", secured, certificates.ca.parent)["hits"]] == ["b", "a"]
