"""`rerankd index --rollback` on a folder."""

import os
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from rerankd import Engine
from rerankd.common.errors import BadIndexError, InputError
from rerankd.config.backends import BackendSettings
from rerankd.index import rollback
from rerankd.index.backup import back_up
from rerankd.index.embedded.opening import open_index
from rerankd.index.generations import current_generation, generation_folder, list_generations, writing
from rerankd.index.journal import JOURNAL_FILE
from rerankd.index.live.writer import FolderWriter
from rerankd.index.protocols import NOWHERE, Written
from rerankd.records.reading import read_records
from rerankd_client import RerankdError
from tests.index import killed_rollbacks
from tests.support.indexing import build as index_words
from tests.support.indexing import command, held, kept_settings, saved
from tests.support.waiting import wait_until

FORMATS = Path(__file__).parents[1] / "formats"


def roll_back(path, *flags):
    return command("index", "--rollback", "--out", path, *flags)


def write(path, *ids, compacts=False):
    with closing(FolderWriter(path)) as writer:
        index = writer.write(open_index(path, None), [Written(one, texts=[("pump", NOWHERE)]) for one in ids])
        if compacts:
            with writer.compacted(index) as draft:
                writer.publish(draft, index, index).close()
        index.close()


@pytest.fixture
def make(build):
    return lambda path, *ids: build(path, dict.fromkeys(ids, "pump"), dense=False, chunking=False)


@pytest.fixture
def path(tmp_path, make):
    make(tmp_path / "index", "good")
    make(tmp_path / "index", "bad")
    return tmp_path / "index"


def test_a_running_engine_takes_it_up_and_its_log_shows_the_change(path, tmp_path):
    settings = {"request_log": tmp_path / "log", "reload_interval_s": 0.05, "mode": "first-stage", "budget_ms": 9000}
    with Engine(path, **settings) as engine:
        assert engine.search("pump").hits[0].id == "bad"
        assert "from generation 2 to generation 1, now published as generation 3: 1 document." in roll_back(path)
        wait_until(lambda: engine.search("pump").hits[0].id == "good")
    logged = [record.generation for record in read_records(tmp_path / "log")]
    assert (logged[0], logged[-1]) == (2, 3)


def test_an_engine_rolls_back_too(path):
    write(path, "new")
    with pytest.raises(RerankdError, match=r"lose 1 write .* discard_writes=True"):
        Engine.rollback(path)
    with Engine.rollback(path, discard_writes=True, budget_ms=9000) as engine:
        assert [hit.id for hit in engine.search("pump").hits] == ["good"]


def test_with_nothing_to_go_back_to_it_changes_nothing(tmp_path, make):
    with pytest.raises(BadIndexError, match="does not exist"):
        roll_back(path := tmp_path / "index")
    assert not path.exists()
    make(path, "only")
    with pytest.raises(InputError, match="no earlier build"):
        roll_back(path)


def test_it_does_not_go_back_to_the_empty_start_of_a_writable_server(tmp_path, make):
    with Engine(tmp_path / "index", writable=True):
        pass
    make(tmp_path / "index", "first")
    with pytest.raises(BadIndexError, match="no documents"):
        roll_back(tmp_path / "index")


@pytest.mark.parametrize("words", [["corpus.csv"], ["--no-dense"], ["--models", "english"], ["--language", "de"]])
def test_it_takes_no_corpus_and_no_option_of_a_build(path, words):
    with pytest.raises(InputError, match="leave out"):
        roll_back(path, *words)
    with pytest.raises(InputError, match="give the corpus"):
        command("index", "--out", path)


def test_a_second_rollback_never_brings_the_bad_build_back(path, make):
    roll_back(path)
    with pytest.raises(InputError, match="rolled back already"):
        roll_back(path)
    make(path, "also bad")
    assert list_generations(path) == [4, 3]
    roll_back(path)
    assert [*held(path)] == ["good"]


def test_the_next_build_has_the_restored_schema_and_vectors(tmp_path):
    corpus = saved(tmp_path / "corpus.csv", "id,text,notes,size\na,Pumps leak.,Otters sleep.,4\n")
    command("index", corpus, "--out", path := tmp_path / "index")
    before = kept_settings(path)
    index_words(corpus, path, "--text-column", "notes", "--column-type", "size=text", "--language", "de")
    said = roll_back(path)
    assert "schema came back" in said and "differs in" in said and "dense" in said
    assert "(0 embedded, 1 reused)" in command("index", corpus, "--out", path)
    assert (kept_settings(path), held(path)["a"]["size"], current_generation(path)) == (before, 4, 4)


def test_writes_are_counted_through_compactions_which_keep_the_earlier_build(path):
    write(path, "a", "b")
    with pytest.raises(InputError, match=r"lose 2 writes .* --discard-writes"):
        roll_back(path)
    write(path, "c", compacts=True)
    write(path, "d", compacts=True)
    write(path, "e")
    with closing(FolderWriter(path)), pytest.raises(InputError, match="lose 5 writes"):
        roll_back(path)
    assert list_generations(path) == [4, 3, 1]
    roll_back(path, "--discard-writes")
    assert [*held(path)] == ["good"]


def test_compactions_let_the_earlier_build_go_after_a_while(path, monkeypatch):
    write(path, "a", compacts=True)
    monkeypatch.setattr("rerankd.index.lineage._KEPT_S", 0)
    write(path, "b", compacts=True)
    with pytest.raises(InputError, match=r"no earlier build .* compaction"):
        roll_back(path, "--discard-writes")


def test_a_compaction_by_an_earlier_release_is_not_taken_for_a_build(tmp_path, make):
    make(path := tmp_path / "index", "built")
    write(path, "a", compacts=True)
    (generation_folder(path, 2) / "lineage.json").unlink()
    with pytest.raises(InputError, match="no earlier build"):
        roll_back(path, "--discard-writes")


def test_writes_that_the_bad_build_discarded_come_back_and_are_still_guarded(tmp_path):
    corpus = saved(tmp_path / "corpus.csv", "id,text\nbuilt,pump\n")
    index_words(corpus, path := tmp_path / "index")
    write(path, "compacted", compacts=True)
    write(path, "journalled")
    index_words(corpus, path, "--discard-writes")
    assert "2 documents and 1 later write" in roll_back(path)
    write(path, "later")
    assert sorted(held(path)) == ["built", "compacted", "journalled", "later"]
    with pytest.raises(InputError, match="discard-writes"):
        index_words(corpus, path)


def test_a_write_just_before_it_takes_the_lock_is_seen(path, monkeypatch):
    monkeypatch.setattr(rollback, "writing", lambda path: write(path, "racing") or writing(path))
    with pytest.raises(InputError, match="lose 1 write to"):
        roll_back(path)
    assert sorted(held(path)) == ["bad", "racing"]


def test_a_build_or_a_writable_server_holds_it_off(path):
    with writing(path), pytest.raises(BadIndexError, match="wait for it, or stop it"):
        roll_back(path)


@pytest.mark.parametrize("name", ["manifest.json", "passages.sqlite"])
def test_a_damaged_build_can_be_left_and_is_never_restored(path, tmp_path, name):
    other = shutil.copytree(path, tmp_path / "other")
    (generation_folder(path, 2) / name).write_text("!")
    roll_back(path)
    (generation_folder(other, 1) / name).write_text("!")
    with pytest.raises(BadIndexError, match=f"nothing was changed.*{name}"):
        roll_back(other)
    assert ([*held(path)], [*held(other)]) == (["good"], ["bad"])


def test_a_damaged_journal_may_hold_writes(path):
    (generation_folder(path, 2) / JOURNAL_FILE).write_text("!" * 99)
    with pytest.raises(InputError, match="damaged journal"):
        roll_back(path)


def test_a_build_whose_embedder_has_changed_is_not_restored(tmp_path, build, make, load_embedder):
    build(path := tmp_path / "index", {"good": "pump"})
    make(path, "bad")
    with pytest.raises(BadIndexError, match="other weights"):
        rollback.roll_back(
            BackendSettings(index=path), lambda _: load_embedder("sentence-transformers/all-MiniLM-L6-v2")
        )
    assert current_generation(path) == 2


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_generation_of_any_release_comes_back(tmp_path, make, load_embedder, version):
    path = shutil.copytree(FORMATS / f"version-{version}/index", tmp_path / "index")
    before = held(path)
    index_words(saved(tmp_path / "bad.csv", "id,text\nbad,pump\n"), tmp_path / "bad")
    back_up(tmp_path / "bad", path, overwrite=True)
    roll_back(path)
    with closing(open_index(path, load_embedder)) as index:
        assert (index.manifest.format_version, dict(index.store.documents())) == (version, before)


def test_backups_follow_it_and_a_restore_can_be_undone(path, tmp_path, make):
    write(path, "a", "b", compacts=True)
    back_up(path, backup := tmp_path / "backup")
    make(other := tmp_path / "other", "other")
    back_up(backup, other, overwrite=True)
    with pytest.raises(InputError, match="lose 2 writes"):
        roll_back(other)
    roll_back(other, "--discard-writes")
    roll_back(path, "--discard-writes")
    back_up(path, backup)
    assert ([*held(other)], [*held(backup)]) == (["other"], ["good"])


def test_where_there_are_no_hard_links_it_copies(path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    roll_back(path)
    assert [*held(path)] == ["good"]


def test_killed_at_any_step_it_leaves_a_whole_index_and_can_be_run_again(path, tmp_path):
    subprocess.run([sys.executable, "-P", killed_rollbacks.__file__, path, tmp_path / "copies"], check=True)
    outcomes = set()
    for copy in sorted((tmp_path / "copies").iterdir(), key=lambda one: int(one.name))[:-1]:
        outcomes.update(held(copy))
        with suppress(InputError):
            roll_back(copy)
        assert ([*held(copy)], current_generation(copy)) == (["good"], 3)
    assert outcomes == {"good", "bad"}


@pytest.mark.parametrize("damage", [lambda text: text[:20], lambda _: "{}", lambda text: text.replace("true", "false")])
def test_a_damaged_lineage_never_brings_the_bad_build_back(path, damage):
    roll_back(path)
    file = generation_folder(path, 3) / "lineage.json"
    file.write_text(damage(file.read_text()))
    with pytest.raises(InputError, match=r"lineage\.json.* damaged"):
        roll_back(path)
    assert [*held(path)] == ["good"]


def test_a_damaged_lineage_stops_no_write_compaction_or_backup(path, tmp_path):
    write(path, "a", compacts=True)
    (generation_folder(path, 3) / "lineage.json").write_text("!")
    back_up(path, tmp_path / "backup")
    write(path, "b", compacts=True)
    with pytest.raises(InputError, match=r"lineage\.json.* damaged"):
        roll_back(path, "--discard-writes")
    assert (sorted(held(path)), sorted(held(tmp_path / "backup"))) == (["a", "b", "bad"], ["a", "bad"])


def test_two_builds_and_two_backups_erase_a_document(tmp_path, make):
    path, backup = tmp_path / "index", tmp_path / "backup"

    def copies():
        return [file for file in tmp_path.glob("*/generations/**/*.*") if b"zzyzx" in file.read_bytes()]

    make(path, "kept", "zzyzx")
    back_up(path, backup)
    make(path, "kept")
    assert copies()
    make(path, "kept")
    for _ in range(2):
        back_up(path, backup)
    assert not copies()
    roll_back(path)
    assert [*held(path)] == ["kept"]
