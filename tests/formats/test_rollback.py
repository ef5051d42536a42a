"""What the two rollbacks store. version-1/revised is a config that a `tune` and then a `learn` changed."""

import shutil
from pathlib import Path

import pytest

from rerankd.common.errors import InputError
from rerankd.config.loading import read_settings
from rerankd.index.lineage import Lineage, read_lineage
from rerankd.index.manifest import NewerFormatError
from rerankd.offline.learning.rollback import roll_back

FOLDER = Path(__file__).parent / "version-1"


@pytest.fixture
def revised(tmp_path):
    return shutil.copytree(FOLDER / "revised", tmp_path / "revised")


def test_a_lineage_says_which_build_came_before():
    lineage = read_lineage(FOLDER)
    assert (lineage, lineage.earlier(4)) == (Lineage(2, 1798761600.0, 5), 1)


def test_a_newer_lineage_is_refused(tmp_path):
    (tmp_path / "lineage.json").write_text('{"format_version": 2}')
    with pytest.raises(NewerFormatError, match="upgrade rerankd"):
        read_lineage(tmp_path)


def test_the_revisions_undo_the_last_change(revised):
    done = roll_back(revised)
    assert (done.command, done.earlier_count) == ("learn", 1)
    settings = read_settings(revised / "rerankd.toml")
    assert settings == {"format_version": 1, "budget_ms": 200, "strong_k": 20, "top_n": 7}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"format_version": 2, "revisions": 7}', "upgrade rerankd"),
        (b'{"format_version": 1, "revisions": [{"command": "\xff"', "is damaged"),
        (b"{}", "is damaged"),
        (b"", "is damaged"),
    ],
)
def test_newer_or_damaged_revisions_change_nothing(revised, content, message):
    (file := revised / "rerankd.toml.revisions.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        roll_back(revised)
    assert file.read_bytes() == content
    assert (revised / "rerankd.toml").read_bytes() == (FOLDER / "revised/rerankd.toml").read_bytes()
