import gzip
import random
import shutil
import sqlite3
import tracemalloc
from contextlib import closing

import pytest
from pytest import approx

from rerankd.common.errors import InputError
from rerankd.common.text_ids import text_id
from rerankd.offline.traffic import joining
from rerankd.offline.traffic import ledger as module
from rerankd.offline.traffic.impressions import SIGNALS, shown_by
from rerankd.offline.traffic.ledger import open_ledger
from rerankd.records.reading import read_records
from rerankd.records.record import encode
from rerankd.records.replay import replay
from rerankd_client import Document
from tests.offline.made import ids, record, swept
from tests.offline.traffic.logs import event, request, write_log


@pytest.fixture
def ledger():
    with open_ledger() as opened:
        yield opened


def actions(ledger):
    """By query, which is `about` and the request's id unless a test gives one."""
    return {ledger.text(one.query).removeprefix("about "): one.actions for one in ledger.join.impressions()}


def fates(ledger):
    return {str(fate): count for fate, count in ledger.join.fates().items() if count}


def test_an_event_counts_once_wherever_and_whenever_it_arrives(ledger, tmp_path):
    a = write_log(tmp_path / "a", request("r1", replica="a"), event("r1", "d1"), event("r2", "d3", "cited"))
    b = write_log(tmp_path / "b", request("r2", replica="b"), event("r1", "d1", time_unix_s=9000.0))
    only_feedback = write_log(tmp_path / "c", event("r1", "d1", "helpful"), event("r3", "d2"))
    assert ledger.read([only_feedback, a, b]) == 5
    assert actions(ledger) == {"r1": {0: {"click", "helpful"}}, "r2": {2: {"cited"}}}
    assert fates(ledger) == {"counted": 3, "unknown-request": 1}

    ledger.read([write_log(tmp_path / "d", request("r3"))])
    assert (fates(ledger), actions(ledger)["r3"]) == ({"counted": 4}, {1: {"click"}})


def test_a_folder_given_twice_or_copied_adds_nothing(ledger, tmp_path):
    log = write_log(tmp_path / "log", request("r1"), event("r1", "d2"))
    assert ledger.read([log, log, log / ".." / "log"]) == 2
    assert ledger.read([shutil.copytree(log, tmp_path / "copy")]) == 2
    assert (ledger.request_count(), actions(ledger), fates(ledger)) == (1, {"r1": {1: {"click"}}}, {"counted": 1})


def test_only_a_file_that_grew_is_read_again_and_its_torn_line_counts_once_it_is_whole(tmp_path):
    log = write_log(write_log(tmp_path / "log", request("r1")), request("r2"), event("r2", "d1"), name="2.jsonl")
    line = encode(request("r3", query="café"))
    head, tail = line[: line.index("é".encode()) + 1], line[line.index("é".encode()) + 1 :]
    whole, found = (log / "2.jsonl").read_bytes(), []
    for content in (whole + head, None, whole + head + tail):
        if content:
            (log / "2.jsonl").write_bytes(content)
        with open_ledger(tmp_path / "ledger") as ledger:
            found.append((ledger.read([log]), sorted(actions(ledger))))
    assert found == [(3, ["r1", "r2"]), (0, ["r1", "r2"]), (1, ["café", "r1", "r2"])]


def test_torn_feedback_loses_its_last_line_alone(ledger, tmp_path):
    write_log(tmp_path, request("r1"), event("r1", "d1"), event("r1", "d2"))
    (tmp_path / "feedback/1.jsonl").write_bytes((tmp_path / "feedback/1.jsonl").read_bytes()[:-9])
    ledger.read([tmp_path])
    assert actions(ledger) == {"r1": {0: {"click"}}}


def test_a_file_that_the_server_removes_meanwhile_is_passed_over(ledger, tmp_path, monkeypatch):
    write_log(write_log(tmp_path, request("r1"), event("r2", "d1")), request("r2"), name="2.jsonl")

    def rotated(path):
        (tmp_path / "1.jsonl").unlink(missing_ok=True)
        (tmp_path / "feedback/1.jsonl").unlink(missing_ok=True)
        return read_records(path)

    monkeypatch.setattr(module, "read_records", rotated)
    assert (ledger.read([tmp_path]), actions(ledger)) == (1, {"r2": {}})


def test_events_that_do_not_count(ledger, tmp_path):
    requests = [request("mine", caller="k1"), request("twice"), request("twice", time_unix_s=5.0)]
    requests += [request("shared", caller=key, query=key) for key in ("k1", "k2")]
    events = [event("mine", "d1", caller="k2"), event("mine", "d1"), event("twice", "d1"), event("never", "d1")]
    events += [event("mine", doc_id, caller="k1") for doc_id in ("d11", "D1", "d1\0", '"]')]
    events += [event("mine", "d1", "hover", caller="k1"), event("shared", "d4", caller="k2")]
    ledger.read([write_log(tmp_path, *requests, *events)])
    assert actions(ledger) == {"mine": {}, "k1": {}, "k2": {3: {"click"}}}
    assert fates(ledger) == {
        "counted": 1,
        "unknown-request": 1,
        "other-key": 2,
        "ambiguous-request": 1,
        "not-served": 4,
        "unknown-action": 1,
    }


def test_a_tables_event_needs_no_key_but_an_id_that_only_one_request_has(ledger, tmp_path):
    requests = [request("r1", caller="k1"), *(request("shared", caller=key, query=key) for key in ("k1", "k2"))]
    (table := tmp_path / "clicks.csv").write_text("request_id,doc_id\nr1,d2\nr1,d2\nr1,x\nshared,d1\nnever,d1\n")
    ledger.read([write_log(tmp_path / "log", *requests)], [table])
    assert actions(ledger) == {"r1": {1: {"click"}}, "k1": {}, "k2": {}}
    assert fates(ledger) == {"counted": 1, "unknown-request": 1, "ambiguous-request": 1, "not-served": 1}


def test_ranks_are_those_of_the_page_and_a_bad_vote_undoes_a_click(ledger, tmp_path):
    events = [event("r", "d9"), event("r", "d9", "not-helpful"), event("r", "d1", "conversion"), event("r", "d5")]
    ledger.read([write_log(tmp_path, request("r", hits=[9, 5, 1]), *events)])
    (one,) = ledger.join.impressions()
    assert (one.clicks, one.successes) == ([0, 1], [1, 2])


def test_a_document_that_had_no_id_is_named_by_its_place_in_the_request(ledger, tmp_path):
    ranked = [text_id("first"), text_id("second"), "9", "sku"]
    events = [event("r", doc_id) for doc_id in ("1", "9", "3")]
    ledger.read([write_log(tmp_path, record("r", ranked, hits=[2, 4, 3, 1]), *events)])
    assert (actions(ledger), fates(ledger)) == ({"r": {0: {"click"}, 2: {"click"}}}, {"counted": 2, "not-served": 1})
    assert sorted(next(ledger.join.outlines(""))[3]) == ["3", "9", text_id("second")]


def test_a_conversion_that_is_sent_several_ways_has_one_value(ledger, tmp_path):
    events = [event("r", "d1", "conversion", value=value) for value in (None, 7.0, 5.0, None)]
    (table := tmp_path / "a.csv").write_text("request_id,doc_id,action,value\nr,d1,purchase,7\nr,d2,click,3\n")
    ledger.read([write_log(tmp_path / "log", request("r"), *events)])
    assert [one.values for one in ledger.join.impressions()] == [{0: 7.0}]
    ledger.read([], [table])
    assert [one.values for one in ledger.join.impressions()] == [{0: 7.0}]


def test_a_querys_requests_come_together_from_the_earliest(ledger, tmp_path):
    asked = [("Refund", "s", 4.0), ("other", "s", 3.0), (" refund ", None, 2.0), (None, None, 1.0)]
    requests = [request(str(at), query=text, session_id=session, time_unix_s=at) for text, session, at in asked]
    ledger.read([write_log(tmp_path, *requests)])
    found = list(ledger.join.impressions())
    assert [one.time_unix_s for one in found] in ([1, 2, 4, 3], [1, 3, 2, 4]) and found[0].query is None
    sessions = [one.session for one in sorted(found, key=lambda one: one.time_unix_s)]
    assert len(set(sessions)) == 3 and sessions[2] == sessions[3]
    assert ledger.newest_unix_s() == 4


def test_a_forgotten_session_leaves_nothing_in_the_file_and_does_not_come_back(tmp_path):
    draw, path, lines = random.Random(0), tmp_path / "kept" / "ledger", []
    for number in range(3000):
        owner = "secret" if number % 3 else "public"
        name, text = f"{owner}-{number}", f"{owner} {number} {'x' * draw.randrange(300)}"
        lines += [request(name, query=text, session_id=owner), event(name, "d1")]
    log, table = write_log(tmp_path / "log", *lines), tmp_path / "clicks.csv"
    table.write_text("request_id,doc_id\nsecret-1,d2\nsecret-late,d2\n")
    path.parent.mkdir()
    with open_ledger(path) as ledger:
        ledger.read([log], [table])
        assert b"secret" in path.read_bytes() and path.stat().st_mode & 0o077 == 0
        table.write_text("request_id,doc_id\nsecret-1,d2\nsecret-late,d2\nsecret-1,d3\n")
        assert (ledger.forget(["secret", "unknown"]), ledger.forget(["secret"])) == (2000, 0)
    assert path.read_bytes().count(b"secret") == path.read_bytes().count(b"secret-late") > 0

    write_log(log, request("secret-late", session_id="secret"), event("secret-late", "d1"))
    with open_ledger(path) as ledger:
        assert ledger.read([log], [table]) == 3
        assert (ledger.request_count(), fates(ledger)) == (1000, {"counted": 1000})
    assert b"secret" not in path.read_bytes() and list(path.parent.iterdir()) == [path]


def test_forgetting_neither_takes_another_keys_events_nor_hands_over_its_own(ledger, tmp_path):
    gone = [request("1", caller="k1", session_id="gone", query="shared"), event("1", "d1", caller="k1")]
    same_id = request("1", caller="k1", time_unix_s=7.0, query="same key")
    write_log(tmp_path, *gone, same_id, request("1", caller="k2", query="shared"), event("1", "d2", caller="k2"))
    ledger.read([tmp_path])
    ledger.forget(["gone"])
    ledger.read([write_log(tmp_path, event("later", "d1"))])
    assert actions(ledger) == {"same key": {}, "shared": {1: {"click"}}}


def test_expiry_takes_old_requests_with_their_texts_and_events(tmp_path):
    old = [request("stale", time_unix_s=10.0), event("stale", "d1", time_unix_s=30.0), event("orphan", "d1")]
    new = [request("fresh", time_unix_s=20.0), event("fresh", "d1", time_unix_s=21.0)]
    with open_ledger(tmp_path / "ledger") as ledger:
        ledger.read([write_log(tmp_path / "log", *old, *new)])
        assert fates(ledger) == {"counted": 2, "unknown-request": 1}
        ledger.expire(20.0)
        assert (fates(ledger), list(actions(ledger))) == ({"counted": 1}, ["fresh"])
    assert b"stale" not in (tmp_path / "ledger").read_bytes()


def test_a_bad_file_is_named_and_none_of_it_is_kept(ledger, tmp_path):
    log = write_log(tmp_path / "log", request("r1"), event("r1", "d1"))
    with (log / "feedback/1.jsonl").open("a") as file:
        file.write('{"format_version": 2}\n')
    with pytest.raises(InputError, match=r"1\.jsonl, line 2: the record has format_version 2"):
        ledger.read([log])
    assert actions(ledger) == {"r1": {}}
    (tmp_path / "empty").mkdir()
    for logs, tables, message in [
        ([write_log(tmp_path / "sweep", swept("q", ids(3)))], [], "is a sweep"),
        ([tmp_path / "empty"], [], "holds no .jsonl file"),
        ([tmp_path / "absent"], [], "No such file"),
        ([], [tmp_path / "absent.csv"], "absent.csv does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            ledger.read(logs, tables)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("PRAGMA user_version = 3", "format version 3, and this release reads up to 2"),
        ("PRAGMA user_version = 0", "a database, but not one of rerankd's"),
        ("UPDATE requests SET shown = x'c1'", "cannot be used"),
        (lambda data: data[: len(data) // 2], "cannot be used"),
        (lambda data: b"some notes\n" * 99, "cannot be used: file is not a database"),
    ],
)
def test_a_newer_or_damaged_ledger_is_refused_and_left_as_it_is(tmp_path, damage, message):
    with open_ledger(path := tmp_path / "ledger") as ledger:
        ledger.read([write_log(tmp_path / "log", request("r1"))])
    if callable(damage):
        path.write_bytes(damage(path.read_bytes()))
    else:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(damage)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message), open_ledger(path) as ledger:
        actions(ledger)
    assert path.read_bytes() == before


@pytest.mark.parametrize("one_id", [False, True])
def test_the_work_is_linear_and_the_memory_flat_even_if_every_request_has_one_id(tmp_path, one_id):
    def cost(count):
        lines, steps = [], [0]
        for number in range(count):
            name, fields = "r" if one_id else f"r{number}", {"query": f"q{number}", "session_id": f"s{number % 2}"}
            lines += [request(name, time_unix_s=float(number), caller="k1", **fields)]
            lines += [event(name, f"d{number}", time_unix_s=1e9, caller=key) for key in ("k1", "k2")]
        log = write_log(tmp_path / str(count), *lines)
        with open_ledger() as ledger:
            ledger.database.set_progress_handler(lambda: steps.__setitem__(0, steps[0] + 1), 100)
            tracemalloc.start()
            ledger.read([log])
            ledger.join.fates()
            ledger.newest_unix_s()
            ledger.forget(["s0"])
            ledger.expire(count / 2)
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return steps[0], peak_bytes

    (few_steps, few_bytes), (steps, peak_bytes) = cost(200), cost(1600)
    assert steps < 8 * few_steps * 1.2 and peak_bytes < few_bytes + 250_000


def test_the_join_scans_each_table_once_and_sorts_nothing(ledger):
    for query in (joining._IMPRESSIONS, joining._EVENT_USES):
        plan = [row[3] for row in ledger.database.execute(f"EXPLAIN QUERY PLAN {query}")]
        assert [step.split()[1] for step in plan if step.startswith("SCAN") and "subquery" not in step] == ["x"]
        assert not any("TEMP B-TREE" in step or "AUTOMATIC" in step for step in plan)


def test_a_shown_hit_has_the_signals_that_placed_it(start_faulty_server, tmp_path):
    boosts = [
        {"field": "plan", "equals": "Free", "weight": -1},
        {"field": "updated", "half_life_days": 999, "weight": 3},
    ]
    server, faults = start_faulty_server(request_log=tmp_path, retrieve_k=12, top_n=12, boosts=boosts)
    query, texts = "how long does a refund take", ["Otters sleep.", "A refund takes five days.", "Refunds are slow."]
    for cheap_k, strong_k in [(8, 3), (0, 2), (0, 0)]:
        server.client.search(query, cheap_k=cheap_k, strong_k=strong_k)
    server.client.rerank(query, [Document(f"d{n}", text, score=n * 7 % 5) for n, text in enumerate(texts)])
    faults.strong.fail("five")
    server.client.rerank(query, texts, cheap_k=3, strong_k=2)
    server.close()

    records, seen = list(read_records(tmp_path)), set()
    for one in records:
        ranking, page = replay(one), [rank - 1 for rank in one.hits]
        for hit, number in zip(shown_by(one).hits, page, strict=True):
            tier = ranking.tier(ranking.stage(number))
            assert (hit.id, hit.stage) == (one.candidates[number].id, ranking.stage(number))
            assert hit.signals == approx([tier.signal(name).get(number, 0) for name in SIGNALS], abs=1e-4)
            weights = ranking.ranker.tiers[hit.stage]
            key = sum(getattr(weights, name) * value for name, value in zip(SIGNALS, hit.signals, strict=True))
            assert key + hit.boost == approx(tier.keys[number], abs=0.01)
            seen |= {hit.stage, *(name for name, value in zip(SIGNALS, hit.signals, strict=True) if value)}
            seen |= {"boost"} if hit.boost else set()
    assert seen == {*SIGNALS, "boost", "first-stage", "cheap", "strong"} and "pair-failed" in records[-1].degradations


@pytest.mark.parametrize("suffix", [".1", "-20261225", ".2.gz"])
def test_a_log_that_logrotate_copied_and_truncated_is_read_whole(ledger, tmp_path, suffix):
    write_log(tmp_path, request("r1"), event("r1", "d1"))
    for path in (tmp_path / "1.jsonl", tmp_path / "feedback/1.jsonl"):
        data = path.read_bytes()
        path.with_name(path.name + suffix).write_bytes(gzip.compress(data) if suffix.endswith(".gz") else data)
        path.write_bytes(bytes(len(data)))  # the hole that a writer leaves if it does not append
    ledger.read([write_log(tmp_path, request("r2"), event("r2", "d2"))])
    assert actions(ledger) == {"r1": {0: {"click"}}, "r2": {1: {"click"}}}
