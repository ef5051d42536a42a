import json
import math
from contextlib import contextmanager

import pytest

from rerankd.common.errors import InputError
from rerankd.inputs.events.actions import ACTION_MEANINGS, parse_meanings
from rerankd.inputs.queries import text_key
from rerankd.offline.traffic.history import read_history
from rerankd.offline.traffic.ledger import open_ledger
from rerankd.records.feedback import Action
from tests.offline.traffic.logs import request, write_log

HEADER = "time,session,query,sku\n"
MONDAY = 1_767_571_200  # 2026-01-05


@pytest.fixture
def ledger(tmp_path):
    with open_ledger(tmp_path / "ledger") as opened:
        yield opened


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        text = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@contextmanager
def meanings(*flags):
    token = ACTION_MEANINGS.set(parse_meanings(flags))
    yield
    ACTION_MEANINGS.reset(token)


def pairs(ledger):
    history = read_history(ledger)
    assert len(history) == ledger.history_count()
    rows = zip(history.queries.tolist(), history.documents, strict=True)
    return [f"{ledger.text(query)}>{history.doc_ids[document]}" for query, document in rows]


def fates(ledger):
    return {str(fate): count for fate, count in ledger.fates().items() if count}


def ubi_event(query_id, doc_id, action="click", **fields):
    attributes = {"object": {"object_id": doc_id}, "position": {"ordinal": 2}}
    return {"action_name": action, "query_id": query_id, "event_attributes": attributes, **fields}


def test_each_column_is_read_back_from_the_earliest(ledger, save):
    table = save(
        "a.csv",
        "time,user,query,sku,action,position,revenue,count\n"
        ",,lamp,c,helpful,,,\n"
        "2026-01-05 00:01,u1,DESK,b,purchase,2,19.5,1\n"
        "2026-01-05 00:00,u1,desk,a,click,1,,3\n"
        "2026-01-05 00:00,u1,desk,z,impression,0,,1\n"
        ",,lamp,c,helpful,,,\n"
        "2026-01-05 00:00,u2,,a,click,1,,1\n",
    )
    ledger.read([], [table])
    history = read_history(ledger)
    assert pairs(ledger) == ["DESK>a", "DESK>b", "lamp>c", "lamp>c"]
    assert history.times_unix_s == pytest.approx([MONDAY, MONDAY + 60, math.nan, math.nan], abs=0, nan_ok=True)
    assert [list(Action)[place] for place in history.actions] == ["click", "conversion", "helpful", "helpful"]
    assert history.positions == pytest.approx([2, 3, math.nan, math.nan], nan_ok=True)
    assert history.values == pytest.approx([math.nan, 19.5, math.nan, math.nan], nan_ok=True)
    assert history.counts.tolist() == [3, 1, 1, 1]
    assert history.sessions[0] == history.sessions[1] and len(set(history.sessions)) == 3
    assert history.skipped == {"impression": 1}
    assert history.notes == ["In a.csv, rows with no query or request id are left out: 1, from line 7."]
    assert ledger.history_changed and ledger.newest_unix_s() == MONDAY + 60


def test_exports_that_overlap_count_an_event_once_and_true_repeats_each(ledger, save):
    first, twice, last = "2026-01-05,s,desk,a\n", "2026-01-06,s,desk,b\n" * 2, "2026-01-07,s,desk,c\n"
    ledger.read([], [save("a.csv", HEADER + first + twice), save("b.csv", HEADER + twice)])
    assert pairs(ledger) == ["desk>a", "desk>b", "desk>b"]
    ledger.history_changed = False
    assert ledger.read([], [save("copy.csv", HEADER + first)]) == 1 and not ledger.history_changed
    ledger.read([], [save("b.csv", HEADER + last)])
    assert pairs(ledger) == ["desk>a", "desk>b", "desk>b", "desk>c"] and ledger.history_changed


def test_a_days_total_that_has_grown_replaces_the_earlier_one(ledger, save):
    for name, clicks in (("noon.csv", 3), ("night.csv", 8)):
        ledger.read([], [save(name, f"date,query,url,clicks,impressions\n2026-01-05,desk,/a,{clicks},90\n")])
    assert read_history(ledger).counts.tolist() == [8]


def test_a_file_with_no_times_replaces_its_own_rows_alone(ledger, save, tmp_path):
    ledger.read([], [save("b.csv", "query,sku\nlamp,c\n"), save("a.csv", "query,sku\nlamp,c\nstale,a\n")])
    assert sorted(pairs(ledger)) == ["lamp>c", "stale>a"]
    ledger.read([], [save("a.csv", "query,sku\ndesk,b\n")])
    assert sorted(pairs(ledger)) == ["desk>b", "lamp>c"]
    assert b"stale" not in (tmp_path / "ledger").read_bytes()


def test_other_meanings_replace_a_files_history_and_its_events(ledger, save, tmp_path):
    log = write_log(tmp_path / "log", request("r1"))
    rows = "".join(f"2026-01-05,{name},desk,d1,click\n2026-01-05,{name},desk,d2,cart\n" for name in ("r1", "r2"))
    table = save("a.csv", "time,query_id,query,sku,action\n" + rows)
    ledger.read([log], [table])
    assert (pairs(ledger), read_history(ledger).skipped) == (["desk>d1"], {"cart": 2})
    with meanings("cart=conversion", "click=ignore"):
        assert (ledger.read([log], [table]), ledger.read([log], [table])) == (1, 0)
    assert (pairs(ledger), read_history(ledger).skipped) == (["desk>d2"], {"click": 2})
    assert [one.actions for one in ledger.impressions()] == [{1: {"conversion"}}]


def test_a_row_is_history_until_its_request_is_logged_and_goes_when_that_expires(ledger, save, tmp_path):
    ledger.read([], [save("a.ndjson", [ubi_event(name, "d2", user_query=name) for name in ("r1", "r2")])])
    assert (pairs(ledger), fates(ledger)) == (["r1>d2", "r2>d2"], {"history": 2})
    ledger.read([write_log(tmp_path / "log", request("r1", time_unix_s=5.0))])
    assert (pairs(ledger), fates(ledger)) == (["r2>d2"], {"counted": 1, "history": 1})
    ledger.expire(10.0)
    assert (pairs(ledger), read_history(ledger).notes) == (["r2>d2"], [])


@pytest.mark.parametrize("order", [1, -1])
def test_ubis_queries_lend_their_text_time_and_user_in_either_order(ledger, save, tmp_path, order):
    queries = [
        {"query_id": name, "user_query": f"{name} text", "query": '{"size": 9}', "client_id": name, "timestamp": at}
        for name, at in (("secret", MONDAY * 1000), ("q2", MONDAY * 1000 + 5000))
    ]
    events = [ubi_event("secret", "a"), ubi_event("q2", "b"), ubi_event("never", "c")]
    tables = [save("queries.ndjson", queries), save("events.ndjson", events)][::order]
    checked = []
    for table in tables:
        ledger.read([], [table], lambda path, ids: checked.append((path, ids)))
    assert checked == [(tables[1], ["a", "b"])]
    assert (pairs(ledger), fates(ledger)) == (["secret text>a", "q2 text>b"], {"history": 2, "unknown-request": 1})
    assert read_history(ledger).times_unix_s.tolist() == [MONDAY, MONDAY + 5]

    assert (ledger.clicked_text_keys(["secret"]), ledger.forget(["secret"])) == ({text_key("secret text")}, 1)
    ledger.read([], [save("queries.ndjson", queries * 2), save("events.ndjson", events[::-1])][::order])
    assert pairs(ledger) == ["q2 text>b"] and b"secret" not in (tmp_path / "ledger").read_bytes()


def test_a_file_whose_ids_are_refused_leaves_nothing_and_can_be_read_again(ledger, save, tmp_path):
    def refuse(path, ids):
        raise InputError(f"{path.name} has {ids}")

    table = save("a.csv", "query,sku,action\nsecret,b,click\nsecret,a,click\nsecret,b,click\nsecret,c,hover\n")
    with pytest.raises(InputError, match=r"a.csv has \['a', 'b'\]"):
        ledger.read([], [table], refuse)
    assert (pairs(ledger), read_history(ledger).skipped, ledger.history_changed) == ([], {}, False)
    assert b"secret" not in (tmp_path / "ledger").read_bytes()
    assert (ledger.read([], [table]), ledger.history_count()) == (1, 3)


@pytest.mark.parametrize("name", ["visit-1", "user-1"])
def test_a_forgotten_session_or_user_leaves_no_history_and_does_not_come_back(ledger, save, tmp_path, name):
    rows = "".join(f"visit-{n % 2},user-{n % 2},{'secret' if n % 2 else 'public'} {n},d{n}\n" for n in range(600))
    tenant = write_log(tmp_path / "log", request("r1", scope="acme", caller="acme", session_id="other"))
    ledger.read([tenant], [save("a.csv", "session,user,query,sku\n" + rows)])
    assert ledger.clicked_text_keys([name]) == {text_key(f"secret {n}") for n in range(1, 600, 2)}
    ledger.history_changed = False
    assert ledger.forget([name]) == 300 and ledger.history_changed
    assert b"secret" not in (tmp_path / "ledger").read_bytes()
    ledger.read([], [save("b.csv", "session,user,query,sku\n" + rows + "visit-1,user-1,secret too,a\n")])
    assert ledger.history_count() == 300 and b"secret" not in (tmp_path / "ledger").read_bytes()


def test_forgetting_a_logged_request_does_not_turn_its_rows_into_history(ledger, save, tmp_path):
    log = write_log(tmp_path / "log", request("r1", session_id="gone", query="secret"))
    ledger.read([log], [save("a.csv", "request_id,query,sku\nr1,secret,d1\n")])
    assert (ledger.forget(["gone"]), pairs(ledger)) == (1, [])
    assert b"secret" not in (tmp_path / "ledger").read_bytes()


def test_history_that_expires_is_counted_in_a_note_and_rows_with_no_time_stay(ledger, save, tmp_path):
    ledger.read([], [save("a.csv", HEADER + "2011-08-11,s,stale,a\n2026-01-05,s,fresh,b\n,s,timeless,c\n")])
    ledger.expire(MONDAY)
    assert pairs(ledger) == ["fresh>b", "timeless>c"] and b"stale" not in (tmp_path / "ledger").read_bytes()
    assert read_history(ledger).notes == ["1 row of history expired, being too much older than the newest traffic."]
