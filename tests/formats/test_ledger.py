"""The same made-up requests of two tenants and an open caller, in a ledger of each format version."""

import shutil
from pathlib import Path

import pytest

from rerankd.offline.traffic.ledger import open_ledger
from tests.offline.traffic.logs import request, write_log


@pytest.mark.parametrize("version", [1, 2])
def test_a_ledger_opens_with_each_request_in_its_scope(tmp_path, version):
    path = Path(shutil.copy(Path(__file__).parent / f"version-{version}/tenants-ledger.sqlite", tmp_path))
    (tmp_path / "memory-0123456789ab").mkdir()
    for _ in range(2):
        with open_ledger(path) as ledger:
            clicks = {scope: [one.clicks for one in ledger.join.impressions(scope)] for scope in ledger.join.scopes()}
            assert clicks == {"": [[]], "acme-scope": [[], [0]], "bolt-scope": [[1]]}
            assert ledger.is_source_of("memory-0123456789ab", "acme-scope")
            assert not ledger.is_source_of("memory-ba9876543210", "acme-scope")
    with open_ledger(path) as ledger:
        ledger.read([write_log(tmp_path / "log", request("g2", session_id="gone", scope="bolt-scope", caller="bolt"))])
        assert (ledger.forget(["s"], "bolt"), ledger.join.scopes()) == (1, ["", "acme-scope"])
