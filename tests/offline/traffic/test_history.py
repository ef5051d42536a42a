import json
import math
from collections import Counter
from contextlib import contextmanager

import pytest

from rerankd.common.errors import InputError
from rerankd.inputs.events.actions import ACTION_MEANINGS, parse_meanings
from rerankd.inputs.events.columns import EVENT_COLUMNS
from rerankd.inputs.queries import text_key
from rerankd.offline.traffic.history import history_notes, read_history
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


def totals(ledger):
    history = read_history(ledger)
    found = Counter()
    for document, count in zip(history.documents, history.counts.tolist(), strict=True):
        found[history.doc_ids[document]] += count
    return found


def daily(*days):
    """From 5 January, each day's clicks by document."""
    rows = (f"2026-01-{5 + n:02},desk,{sku},{clicks}\n" for n, day in enumerate(days) for sku, clicks in day.items())
    return "date,query,sku,clicks\n" + "".join(rows)


def fates(ledger):
    return {str(fate): count for fate, count in ledger.join.fates().items() if count}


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
    assert history_notes(ledger) == [
        "The columns of a.csv: query='query', document='sku', action='action', time='time', position='position', "
        "value='revenue', count='count', user='user'.",
        "In a.csv, rows with no query or request id are left out: 1, from line 7.",
    ]
    assert ledger.has_new_history() and ledger.newest_unix_s() == MONDAY + 60


def test_exports_that_overlap_count_an_event_once_and_true_repeats_each(ledger, save):
    first, twice, last = "2026-01-05,s,desk,a\n", "2026-01-06,s,desk,b\n" * 2, "2026-01-07,s,desk,c\n"
    ledger.read([], [save("a.csv", HEADER + first + twice), save("b.csv", HEADER + twice)])
    assert pairs(ledger) == ["desk>a", "desk>b", "desk>b"]
    ledger.note_history_learned()
    assert ledger.read([], [save("copy.csv", HEADER + first)]) == 1 and not ledger.has_new_history()
    ledger.read([], [save("b.csv", HEADER + last)])
    assert pairs(ledger) == ["desk>a", "desk>b", "desk>b", "desk>c"] and ledger.has_new_history()


def test_a_days_total_that_has_grown_replaces_the_earlier_one(ledger, save):
    for name, clicks in (("noon.csv", 3), ("night.csv", 8)):
        ledger.read([], [save(name, f"date,query,url,clicks,impressions\n2026-01-05,desk,/a,{clicks},90\n")])
    assert read_history(ledger).counts.tolist() == [8]


def test_a_file_with_no_times_replaces_its_own_rows_alone(ledger, save, tmp_path):
    ledger.read([], [save("b.csv", "query,sku\nlamp,c\n"), save("a.csv", "query,sku\nlamp,c\nstale,a\n")])
    assert sorted(pairs(ledger)) == ["lamp>c", "lamp>c", "stale>a"]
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
    assert [one.actions for one in ledger.join.impressions()] == [{1: {"conversion"}}]


def test_a_row_is_history_until_its_request_is_logged_and_goes_when_that_expires(ledger, save, tmp_path):
    ledger.read([], [save("a.ndjson", [ubi_event(name, "d2", user_query=name) for name in ("r1", "r2")])])
    assert (pairs(ledger), fates(ledger)) == (["r1>d2", "r2>d2"], {"history": 2})
    ledger.read([write_log(tmp_path / "log", request("r1", time_unix_s=5.0))])
    assert (pairs(ledger), fates(ledger)) == (["r2>d2"], {"counted": 1, "history": 1})
    ledger.expire(10.0)
    assert (pairs(ledger), history_notes(ledger)[1:]) == (["r2>d2"], [])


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
    assert (pairs(ledger), read_history(ledger).skipped, ledger.has_new_history()) == ([], {}, False)
    assert b"secret" not in (tmp_path / "ledger").read_bytes()
    assert (ledger.read([], [table]), ledger.history_count()) == (1, 3)


@pytest.mark.parametrize("name", ["visit-1", "user-1"])
def test_a_forgotten_session_or_user_leaves_no_history_and_does_not_come_back(ledger, save, tmp_path, name):
    rows = "".join(f"visit-{n % 2},user-{n % 2},{'secret' if n % 2 else 'public'} {n},d{n}\n" for n in range(600))
    tenant = write_log(tmp_path / "log", request("r1", scope="acme", caller="acme", session_id="other"))
    ledger.read([tenant], [save("a.csv", "session,user,query,sku\n" + rows)])
    assert ledger.clicked_text_keys([name]) == {text_key(f"secret {n}") for n in range(1, 600, 2)}
    assert ledger.forget([name]) == 300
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
    assert history_notes(ledger)[1:] == ["1 row of history expired, being too much older than the newest traffic."]


@pytest.mark.parametrize("as_totals", [True, False])
def test_files_with_no_times_add_up_unless_one_is_a_copy(ledger, save, as_totals):
    def table(name, **clicks):
        rows = (f"desk,{sku},{count}\n" if as_totals else f"desk,{sku},1\n" * count for sku, count in clicks.items())
        return save(name, "query,sku,clicks\n" + "".join(rows))

    ledger.read([], [table("jan.csv", A=100, B=60), table("feb.csv", A=10, B=60)])
    assert totals(ledger) == {"A": 110, "B": 120}
    assert len(set(read_history(ledger).sessions)) == ledger.history_count()
    ledger.read([], [table("jan.csv", A=100, B=60), table("copy.csv", A=100, B=60), table("sorted.csv", B=60, A=10)])
    with meanings("tap=click"):
        ledger.read([], [table("feb.csv", A=10, B=60)])
    assert totals(ledger) == {"A": 110, "B": 120}
    assert history_notes(ledger)[0].startswith("The columns of copy.csv and 3 other files: ")


def test_a_file_with_no_times_that_has_grown_under_another_name_counts_once(ledger, save):
    rows = [f"desk,d{number}\n" for number in range(70)]
    ledger.read([], [save(f"{size}.csv", "query,sku\n" + "".join(rows[:size])) for size in (60, 70)])
    assert ledger.history_count() == 70


@pytest.mark.parametrize(
    ("first", "second", "expected", "note"),
    [
        ([{"A": 100}], [{"A": 3}], {"A": 100}, "taken as overlap: 1."),
        ([{"A": 100, "B": 2}], [{"A": 3, "B": 5}], {"A": 103, "B": 7}, "added up"),
        ([{"A": 100}] * 3, [{"A": 3}] * 3, {"A": 309}, "added up"),
        ([{"A": 9}, {"A": 9}, {"A": 2}], [{"A": 4}, {"A": 9}, {"A": 9}, {"A": 9}], {"A": 36}, "taken as overlap: 3."),
        ([{"A": 9, "B": 5}], [{"B": 5, "C": 7}], {"A": 9, "B": 5, "C": 7}, "taken as overlap: 1."),
    ],
    ids=["cannot tell", "each has more", "a whole day differs", "a window that moved", "parts of one export"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_daily_totals_add_up_if_they_cannot_be_from_one_source(ledger, save, first, second, expected, note, order):
    ledger.read([], [save("web.csv", daily(*first)), save("app.csv", daily(*second))][::order])
    assert totals(ledger) == expected and note in history_notes(ledger)[-1]


def test_each_later_export_joins_its_own_source(ledger, save):
    web = {"A": 100, "B": 2}
    app = {"A": 3, "B": 5}
    ledger.read([], [save("web.csv", daily(web)), save("app.csv", daily(app))])
    ledger.read([], [save("app-2.csv", daily(app, app)), save("web.csv", daily({"A": 40}, web))])
    assert totals(ledger) == {"A": 206, "B": 14}


@pytest.mark.parametrize("name", ["c1", "42", "42.0", "v1"])
def test_a_row_is_forgotten_by_any_of_its_ids(ledger, save, tmp_path, name):
    header = "session_id,visit_id,user_id,client_id,query,sku\n"
    rows = "s1,v1,42.0,c1,secret,a\ns2,v2,,c2,public,b\n"
    tenant = write_log(tmp_path / "log", request("r1", scope="acme", caller="acme"))
    ledger.read([tenant], [save("a.csv", header + rows)])
    assert (ledger.clicked_text_keys([name]), ledger.forget([name])) == ({text_key("secret")}, 1)
    ledger.read([], [save("b.csv", header + rows)])
    assert pairs(ledger) == ["public>b"] and b"secret" not in (tmp_path / "ledger").read_bytes()


def test_a_search_is_forgotten_by_its_second_id(ledger, save):
    queries = save("queries.ndjson", [{"query_id": "q", "user_query": "secret", "user_id": "u", "client_id": "c"}])
    ledger.read([], [queries, save("events.ndjson", [ubi_event("q", "a")])])
    assert (ledger.forget(["c"]), pairs(ledger)) == (1, [])


def test_other_flags_leave_the_rows_that_a_file_no_longer_has(ledger, save):
    header = "time,query,sku,action\n"
    ledger.read([], [save("a.csv", header + "2026-01-05,desk,monday,click\n")])
    table = save("a.csv", header + "2026-01-04,desk,late,click\n2026-01-06,desk,b,click\n2026-01-07,desk,c,cart\n")
    ledger.read([], [table])
    with meanings("cart=conversion", "click=ignore"):
        ledger.read([], [table])
    assert pairs(ledger) == ["desk>monday", "desk>c"]


def test_another_time_column_does_not_count_a_files_rows_twice(ledger, save):
    table = save("a.csv", "time,seen,query,sku\n2026-01-06,2026-01-05,desk,a\n")
    ledger.read([], [table])
    token = EVENT_COLUMNS.set([("time", "seen")])
    ledger.read([], [table])
    EVENT_COLUMNS.reset(token)
    assert read_history(ledger).times_unix_s.tolist() == [MONDAY]


def test_a_file_that_now_needs_its_flags_keeps_its_earlier_nights(ledger, save):
    ledger.read([], [save("a.csv", "time,query,sku\n2026-01-05,desk,a\n2026-01-06,desk,b\n")])
    table = save("a.csv", "time,query,sku,action\n2026-01-06,desk,b,tap\n")
    with meanings("tap=helpful"):
        ledger.read([], [table])
    assert [list(Action)[place] for place in read_history(ledger).actions] == ["click", "helpful"]


def test_a_logged_request_in_the_future_waits_for_the_clock(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: MONDAY)
    ahead = request("ahead", time_unix_s=MONDAY + 200_000.0)
    log = write_log(tmp_path / "log", request("now", time_unix_s=float(MONDAY)), ahead)
    ledger.read([log])
    assert ledger.newest_unix_s() == MONDAY
    assert ledger.tables.notes() == ["In 1.jsonl, requests whose time is in the future are left out: 1."]
    with pytest.raises(InputError, match="1 of 1 requests are more than a day ahead of this machine's clock"):
        ledger.read([write_log(tmp_path / "other", ahead)])
    monkeypatch.setattr("time.time", lambda: MONDAY + 200_000)
    ledger.read([log])
    assert (ledger.request_count(), ledger.tables.notes()) == (2, [])
