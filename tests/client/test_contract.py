"""What keeps released clients working: `buf breaking`, and the two packages that ship the Python client."""

import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUF = ROOT / "clients/typescript/node_modules/.bin/buf"


@pytest.mark.skipif(not BUF.exists(), reason="buf is not installed; run `make typescript`")
@pytest.mark.parametrize(
    ("changed", "complaint"),
    [("int32 top_n = 3; int32 added = 999;", ""), ("int32 top_k = 3;", 'changed name from "top_n" to "top_k"')],
)
def test_buf_breaking_allows_a_new_field_and_not_a_renamed_one(tmp_path, changed, complaint):
    proto = shutil.copytree(ROOT / "proto", tmp_path / "proto") / "rerankd/v1/search.proto"
    assert "int32 top_n = 3;" in proto.read_text()
    proto.write_text(proto.read_text().replace("int32 top_n = 3;", changed))
    command = [BUF, "breaking", "proto", "--against", "proto/released.binpb"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert complaint in done.stdout and bool(done.returncode) == bool(complaint), done.stdout + done.stderr


def test_the_client_alone_has_the_servers_version_and_floors():
    server, client = (tomllib.loads((ROOT / at / "pyproject.toml").read_text()) for at in (".", "clients/python"))
    for key in ("version", "requires-python"):
        assert client["project"][key] == server["project"][key]
    floors = [one for one in server["project"]["dependencies"] if one.startswith(("grpcio>", "protobuf>"))]
    assert client["project"]["dependencies"] == floors
