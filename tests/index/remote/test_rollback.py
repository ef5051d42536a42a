"""`rerankd index --rollback` on real back ends."""

from contextlib import closing

import pytest

from rerankd.common.errors import BadIndexError, InputError
from rerankd.config.settings import Config
from rerankd.index.generations import list_generations
from rerankd.index.publishing import milvus_backend, publish, published_edition
from rerankd.index.remote.edition import Edition
from tests.index.remote.corpus import Callers, animals
from tests.index.remote.proxies import OpenSearchProxy
from tests.index.remote.test_publishing import held
from tests.index.remote.test_races import INDICES, outcome, stalled
from tests.support import indexing
from tests.support.waiting import wait_until


@pytest.fixture
def index(config_file, tmp_path):
    def run(settings, version):
        rows = "".join(f'{one.id},"{one.text}"\n' for one in animals(version))
        corpus = indexing.saved(tmp_path / "corpus.csv", f"id,text\n{rows}")
        return indexing.command("index", corpus, "--config", config_file(settings), "--allow-removals")

    return run


@pytest.fixture
def roll_back(config_file):
    return lambda settings, *flags: indexing.command("index", "--rollback", "--config", config_file(settings), *flags)


@pytest.fixture
def version(opened):
    def served(settings):
        [found] = {arm.search("otter", 1, ()).doc_ids[0][:2] for arm in opened(settings).arms.values()}
        return found

    return served


def kill():
    raise KeyboardInterrupt


@pytest.mark.parametrize("left_out", [["index"], ["milvus_url"], ["opensearch_urls"], ["index", "milvus_url"], []])
def test_a_server_goes_back_on_every_mix_and_builds_go_on(both, tmp_path, index, roll_back, serve, version, left_out):
    settings = {key: value for key, value in {**both, "index": tmp_path / "index"}.items() if key not in left_out}
    index(settings, "v1")
    with pytest.raises(InputError, match="no earlier build"):
        roll_back(settings)
    index(settings, "v2")
    with Callers(serve({**settings, "reload_interval_s": 0.1})) as callers:
        assert "back from generation 2 to generation 1: 12 documents" in roll_back(settings)
        callers.wait_for(lambda: callers.results and callers.results[-1].hits[0].id.startswith("v1"))
    assert not any(result.report.degradations for result in callers.results)
    with pytest.raises(InputError, match="no earlier build"):
        roll_back(settings)
    if "index" in settings:
        assert "v1-otter" in indexing.held(settings["index"])

    assert index(settings, "v3").splitlines()[0].endswith("generation 3")
    if "index" in settings:
        assert list_generations(settings["index"]) == [4, 3]
    roll_back(settings)
    assert version(settings) == "v1"


def test_writes_are_counted_and_those_that_a_build_discarded_come_back(both, build, writable, roll_back, opened):
    build(animals("v1"), both)
    build(animals("v2"), both)
    client = writable(both).client
    assert [outcome(client, doc_id, "short") for doc_id in ("a", "b")] == ["acknowledged"] * 2
    client.delete(["v2-otter"])
    with pytest.raises(InputError, match=r"lose the writes to 3 documents .* --discard-writes"):
        roll_back(both)
    assert held(both) == [(2, [1, 2])] * 2

    publish(Config(**both), build(animals("v3"), {}, dense=True), discard_writes=True)
    roll_back(both)
    assert "a" in opened(both).store and "v2-otter" not in opened(both).store
    assert outcome(client, "c", "short") == "acknowledged"
    with pytest.raises(InputError, match="discard-writes"):
        build(animals("v4"), both)


def test_a_server_that_took_up_the_bad_build_takes_writes_once_it_is_back(lexical, build, writable, roll_back):
    build(animals("v1"), lexical)
    client = writable(lexical | {"reload_interval_s": 0.1}).client
    assert outcome(client, "a", "short") == "acknowledged"
    publish(Config(**lexical), build(animals("v2"), {}), discard_writes=True)
    wait_until(lambda: client.search("otter").hits[0].id == "v2-otter")
    roll_back(lexical)
    wait_until(lambda: outcome(client, "b", "short") == "acknowledged")
    assert {hit.id for hit in client.search("otter").hits} == {"v1-otter", "a", "b"}


def test_a_write_that_races_with_the_switch_stops_it_unless_told(both, build, writable, roll_back):
    build(animals("v1"), both)
    build(animals("v2"), both)
    client = writable(both).client
    with (
        stalled([f"{INDICES}.update_aliases"], 0, lambda: outcome(client, "new", "short")) as results,
        pytest.raises(InputError, match="lose the writes to 1 document of"),
    ):
        roll_back(both)
    assert (results, held(both)) == (["acknowledged"], [(2, [1, 2])] * 2)
    roll_back(both, "--discard-writes")
    assert (outcome(client, "late", "short"), held(both)) == ("failed", [(1, [1, 2])] * 2)


def test_killed_between_the_aliases_it_is_finished_by_the_next(both, tmp_path, index, roll_back, version):
    settings = {**both, "index": tmp_path / "index"}
    index(settings, "v1")
    index(settings, "v2")
    with stalled([f"{INDICES}.update_aliases"], 0, kill):
        roll_back(settings)
    assert version(settings) == "v2"
    roll_back(settings)
    assert (version(settings), held(both), list_generations(settings["index"])[0]) == ("v1", [(1, [1, 2])] * 2, 3)


def test_a_fence_that_a_killed_build_left_does_not_stop_writes(lexical, build, writable, roll_back):
    build(animals("v1"), lexical)
    with stalled([f"{INDICES}.delete_alias"], 0, kill), pytest.raises(KeyboardInterrupt):
        build(animals("v2"), lexical)
    roll_back(lexical)
    assert outcome(writable(lexical).client, "new", "short") == "acknowledged"


def test_a_build_that_was_running_does_not_undo_it(both, build, roll_back):
    build(animals("v1"), both)
    build(animals("v2"), both)
    with stalled([f"{INDICES}.refresh"], 0, lambda: roll_back(both)), pytest.raises(BadIndexError, match="rolled back"):
        build(animals("v3"), both)
    assert held(both) == [(1, [1, 2])] * 2


def test_it_gives_way_to_a_build_that_publishes_first(lexical, build, roll_back, version):
    build(animals("v1"), lexical)
    build(animals("v2"), lexical)
    with (
        stalled([f"{INDICES}.update_aliases"], 0, lambda: build(animals("v3"), lexical)),
        pytest.raises(BadIndexError, match="same moment"),
    ):
        roll_back(lexical)
    assert version(lexical) == "v3"


def test_a_load_that_was_never_published_is_passed_over(lexical, build, roll_back, version, monkeypatch):
    monkeypatch.setattr("rerankd.index.publishing._remove_old", lambda *_: None)
    build(animals("v1"), lexical)
    with stalled([f"{INDICES}.update_aliases"], 0, kill), pytest.raises(KeyboardInterrupt):
        build(animals("v2"), lexical)
    build(animals("v3"), lexical)
    roll_back(lexical)
    assert version(lexical) == "v1"


def test_failed_loads_leave_the_build_to_go_back_to_in_the_folder(lexical, tmp_path, index, roll_back, version):
    with closing(OpenSearchProxy(lexical["opensearch_urls"][0])) as proxy:
        mixed = lexical | {"opensearch_urls": [proxy.url], "index": tmp_path / "index"}
        index(mixed, "v1")
        index(mixed, "v2")
        for name in ("v3", "v4"):
            proxy.bulk_statuses = [400]
            with pytest.raises(BadIndexError, match="refused a passage"):
                index(mixed, name)
        roll_back(mixed)
        assert version(mixed) == "v1"


def test_what_an_earlier_release_loaded_is_rolled_back(both, build, roll_back, version, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("rerankd.index.publishing.Edition", lambda *fields: Edition(*fields[:4]))
        build(animals("v1"), both)
        build(animals("v2"), both)
    with closing(milvus_backend(Config(**both))) as milvus:
        milvus._client.release_collection(f"{both['index_alias']}_000001")
    roll_back(both)
    assert version(both) == "v1"


def test_a_generation_that_one_back_end_has_lost_is_not_restored(both, build, roll_back):
    build(animals("v1"), both)
    build(animals("v2"), both)
    with closing(milvus_backend(Config(**both))) as milvus:
        milvus.drop(1)
    with pytest.raises(BadIndexError, match="nothing was changed: Milvus does not hold it"):
        roll_back(both)
    assert published_edition(Config(**both)).generation == 2
