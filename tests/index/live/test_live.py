"""A folder's journal, segments and compaction, against a plain dictionary and a fresh build."""

import errno
import gc
import os
import random
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

from rerankd.common.errors import BadIndexError, ExhaustedError, InputError
from rerankd.index.build.build import build_index
from rerankd.index.embedded.opening import open_index, with_journal, with_writes
from rerankd.index.generations import generation_folder
from rerankd.index.journal import JOURNAL_FILE, append, read_journal
from rerankd.index.live.preparing import prepared
from rerankd.index.live.writer import FolderWriter
from rerankd.index.manifest import NewerFormatError, Settings
from rerankd.index.protocols import NOWHERE, Written
from rerankd.index.scopes import EVERYTHING, Scope
from rerankd.index.splitting.passages import chunker_for
from rerankd.inputs.corpus import Document
from rerankd.ranking.fusion import INDEX_ARMS, ArmName
from tests.support.filters import HELD, passes, random_filters

FORMATS = Path(__file__).parents[2] / "formats"
SETTINGS = Settings(chunk_tokens=32)
WORDS = ["pump", "seal", "otter", "kettle", "river", "engine", "bread", "harbour"]


@pytest.fixture(scope="module")
def load(load_embedder):
    return load_embedder


def upsert(writer, index, documents, load_window):
    before = [one for document in documents for one in index.store.passages_of(document.id)]
    chunker = chunker_for(index.manifest.settings, index.embedder, index.manifest.dense, load_window)
    batch, embedded_count = prepared(documents, before, index, chunker, index.embedder.embed)
    return writer.write(index, batch), embedded_count


def results(index):
    found = {(name, word): index.arms[name].search(word, 99, ()) for name in INDEX_ARMS for word in WORDS[:4]}
    return {key: dict(zip(hits.doc_ids, hits.scores, strict=True)) for key, hits in found.items()}


def test_any_run_of_writes_equals_a_fresh_build_and_earlier_views_do_not_change(tmp_path, load, load_window):
    draws, expected, path = random.Random(0), {}, tmp_path / "live"
    build_index((), path, SETTINGS, load, load_window, may_be_empty=True)
    with closing(FolderWriter(path)) as writer:
        index, follower = open_index(path, load), open_index(path, load)
        for step in range(24):
            ids, earlier, seen = draws.sample("abcdefghijkl", 3), index, results(index)
            if step % 3 == 2:
                index = writer.write(index, [Written(one) for one in ids])
                expected = {key: one for key, one in expected.items() if key not in ids}
            else:
                documents = [
                    Document(one, "", " ".join(draws.choices(WORDS, k=draws.choice([0, 5, 60]))), {"n": step})
                    for one in ids
                ]
                index, expected = (
                    upsert(writer, index, documents, load_window)[0],
                    expected | {one.id: one for one in documents},
                )
            assert results(earlier) == seen and index.document_count == len(expected)
            assert sorted(index.store.documents()) == sorted((key, one.metadata) for key, one in expected.items())
            if step % 8 == 7:
                build_index(expected.values(), tmp_path / f"fresh-{step}", SETTINGS, load, load_window)
                fresh, follower = open_index(tmp_path / f"fresh-{step}", load), with_journal(follower, path)
                assert results(follower) == results(index)
                for key, scores in results(fresh).items():
                    assert results(index)[key] == scores
                in_order = [list(scores) for scores in results(index).values()]
                with writer.compacted(index) as draft:
                    later = writer.write(index, [Written("absent")])
                    index, follower = writer.publish(draft, index, later), open_index(path, load)
                assert (index.write_count, index.manifest.has_writes) == (1, True)
                assert results(index.base) == results(fresh)
                assert [list(scores) for scores in results(index).values()] == in_order
                assert all(index.store.passages_of(one) == fresh.store.passages_of(one) for one in "abcdefghijkl")


def test_written_words_and_keys_give_the_garbage_collector_nothing_more_to_visit(tmp_path, load, load_window):
    build_index((), tmp_path, Settings(dense=False, chunking=False), load, load_window, may_be_empty=True)
    index, codes = open_index(tmp_path, load), [f"zq{number}" for number in range(20_000)]
    batch = [Written("a", metadata={"codes": codes}, texts=[(" ".join(codes), NOWHERE)])]
    gc.collect()
    before = len(gc.get_objects())
    index = with_writes(index, batch, 0)
    gc.collect()
    assert len(gc.get_objects()) - before < len(codes) / 4
    assert index.arms[ArmName.LEXICAL].search("zq19999", 5, ()).doc_ids == ["a"]


def test_filters_mean_the_same_for_written_documents(tmp_path, load, load_window):
    documents = [Document(f"d{number}", "", "pump", {"f": value}) for number, value in enumerate(HELD)]
    build_index(
        [Document(one.id, "", "pump", {"f": "stale"}) for one in documents[:6]], tmp_path, SETTINGS, load, load_window
    )
    with closing(FolderWriter(tmp_path)) as writer:
        index, embedded_count = upsert(writer, open_index(tmp_path, load), documents, load_window)
    assert embedded_count == 0
    reopened, ids = open_index(tmp_path, load), [one.id for one in documents]

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(random_filters(["f"], ids))
    def check(where):
        wanted = {one.id for one in documents if passes(one, where)}
        assert (
            {*index.arms[ArmName.LEXICAL].search("pump", 999, where).doc_ids}
            == wanted
            == reopened.store.passing(ids, where)
        )

    check()


def test_a_field_s_kinds_are_those_of_the_living_documents_in_the_scope(tmp_path, load, load_window):
    built = [Document("a", "", "pump", {"tenant": "a", "f": 1}), Document("b", "", "pump", {"tenant": "b", "f": True})]
    build_index(built, tmp_path, SETTINGS, load, load_window)
    index, scope = open_index(tmp_path, load), Scope({"tenant": ("a",)})
    assert (index.store.field_kinds("f", scope), index.store.field_kinds("g", scope)) == ({"present", "number"}, set())
    with closing(FolderWriter(tmp_path)) as writer:
        index = upsert(writer, index, [Document("a", "", "pump", {"tenant": "a", "f": "x"})], load_window)[0]
    assert index.store.field_kinds("f", scope) == {"present", "string"}
    assert index.store.field_kinds("f", EVERYTHING) == {"present", "string", "boolean"}


def test_a_journal_cut_anywhere_keeps_whole_batches_and_damage_is_never_skipped(tmp_path):
    ends, path = [0], tmp_path / JOURNAL_FILE
    for name in "abc":
        ends.append(append(tmp_path, ends[-1], [Written(name), Written(name * 2)]))
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        batch, end = read_journal(tmp_path)
        assert len(batch) == 2 * sum(one <= size for one in ends[1:])
        append(tmp_path, end, [Written("z")])
        assert read_journal(tmp_path)[0] == [*batch, Written("z")]
        path.write_bytes(whole[:size] + bytes([whole[size] ^ 0x40]) + whole[size + 1 :])
        with pytest.raises(BadIndexError):
            read_journal(tmp_path)
    path.write_bytes(whole + bytes(100))
    assert read_journal(tmp_path)[1] == len(whole)
    path.write_bytes(whole.replace(b"0000001", b"0000002"))
    with pytest.raises(NewerFormatError):
        read_journal(tmp_path)


def test_a_full_disk_refuses_the_write_and_leaves_none_of_it(tmp_path, load, load_window, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    build_index([Document("a", "", "pump", {})], tmp_path, SETTINGS, load, load_window)
    with closing(FolderWriter(tmp_path)) as writer, monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(ExhaustedError, match="disk is full"):
            writer.write(open_index(tmp_path, load), [Written("a")])
    assert "a" in open_index(tmp_path, load).store


def test_a_released_index_becomes_writable_and_a_build_never_drops_writes_unasked(tmp_path, load, load_window):
    path, new = (
        shutil.copytree(FORMATS / "version-1/index", tmp_path / "index"),
        Document("new", "", "Zeppelins fly.", {}),
    )
    with closing(FolderWriter(path)) as writer:
        before = open_index(path, load)
        for second in (lambda: FolderWriter(path), lambda: build_index([new], path, SETTINGS, load, load_window)):
            with pytest.raises(BadIndexError, match="a writable server has it"):
                second()
        index = upsert(writer, before, [new], load_window)[0]
        shutil.copytree(path, tmp_path / "backup")
        with writer.compacted(index) as draft:
            index = writer.publish(draft, index, index)
    assert index.fingerprint_parts() == before.fingerprint_parts()
    for folder in (path, tmp_path / "backup"):
        opened = open_index(folder, load)
        assert opened.document_count == before.document_count + 1
        assert [opened.arms[name].search("zeppelin", 1, ()).doc_ids for name in INDEX_ARMS] == [["new"]] * 2
        with pytest.raises(InputError, match="add --discard-writes"):
            build_index([new], folder, SETTINGS, load, load_window)
        (generation_folder(folder, opened.generation) / "manifest.json").write_text("torn")
        with pytest.raises(InputError, match="add --discard-writes"):
            build_index([new], folder, SETTINGS, load, load_window)
        assert build_index([new], folder, SETTINGS, load, load_window, discard_writes=True).manifest.document_count == 1


def test_the_journal_of_format_1_opens(tmp_path, load):
    path = shutil.copytree(FORMATS / "version-2/index", tmp_path / "index")
    shutil.copy(FORMATS / "version-1" / JOURNAL_FILE, generation_folder(path, 1))
    index = open_index(path, load)
    [passage] = index.store.passages_of("otters")
    assert (passage.title, passage.text, passage.metadata) == ("Otters", "They hold hands.", {"year": 2025})
    assert "cats.html" not in index.store and index.arms[ArmName.DENSE].search("river mammals", 1, ()).doc_ids == [
        "otters"
    ]
    assert np.linalg.norm(index.arms[ArmName.DENSE].vectors([("otters", 0)])) == pytest.approx(1, abs=0.01)
