import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rerankd.common.errors import InputError
from rerankd.inputs.events.actions import parse_meanings
from rerankd.inputs.events.columns import EVENT_COLUMNS, parse_columns
from rerankd.inputs.events.reading import EventTable, TableEvent
from rerankd.records.feedback import Action

EXPECTED = [("r1", "007", "click"), ("r2", "12", "not-helpful")]


def read_events(path):
    """As they are read beside a request log."""
    events = EventTable(path, beside_log=True).events()
    return [(one.request_id, one.doc_id, one.action) for one in events if one.action]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "request_id,doc_id,action\nr1,007,click\nr2,12,not_helpful\n"),
        (
            "a.csv",
            "\ufeffClicks in May\r\n\r\nRequest ID;Document ID;Event\r\nr1;007;Clicked\r\n;;\r\nr2;12;Not helpful",
        ),
        ("a.tsv.gz", "id\tsearch_id\titem_id\tevent_type\n1\tr1\t007\tACTION_CLICK\n2\tr2\t12\tACTION_NOT_HELPFUL\n"),
        ("a.txt", "query_id,object_id,action_name\nr1,007,click\nr2,12,thumbs down\n"),
        (
            "a.jsonl",
            '{"requestId": "r1", "id": "007"}\n\n{"queryID": "r2", "objectID": 12, "eventType": "notHelpful"}\n',
        ),
        ("a.csv", "request_id,doc_id,clicked,helpful\nr1,007,1.0,\nr1,8,0,\nr2,12,FALSE,no\n"),
    ],
)
def test_tables_as_teams_keep_them(save, name, content):
    assert list(read_events(save(name, content))) == EXPECTED


def test_parquet(tmp_path):
    columns = {"request_id": ["r1", "r1", "r2"], "doc_id": [7, 8, 12], "clicked": [True, False, True]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert list(read_events(tmp_path / "a.parquet")) == [("r1", "7", "click"), ("r2", "12", "click")]


def test_no_action_column_means_clicks_and_no_rows_no_events(save):
    assert list(read_events(save("a.csv", "time,request_id,doc_id\n9,r1,a\n"))) == [("r1", "a", "click")]
    assert list(read_events(save("a.csv", "request_id,doc_id\n"))) == list(read_events(save("b.csv", ""))) == []


@pytest.mark.parametrize("action", Action)
def test_every_action_is_read_by_its_value_and_by_its_name_in_the_proto(save, action):
    path = save("a.csv", f"request_id,doc_id,action\nr,d,{action}\nr,d,ACTION_{action.name}\n")
    assert [action for _, _, action in read_events(path)] == [action.value] * 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "request_id,doc_id,action\nr,d,shown\nr,d,tap\n", "unknown: 'tap'; .* --action tap=click"),
        ("a.csv", "request_id,doc_id,rating\nr,d,1\n", "these actions are unknown: '1'"),
        ("a.csv", "request_id,doc_id,clicked\nr,d,maybe\n", "line 2: 'clicked' must be yes, no or a count"),
        ("a.csv", "asked,doc_id\nrefund,d\n", "line 1: no query or request id column: .* found 'asked', 'doc_id'"),
        ("a.csv", "r1,d1\nr2,d2\n", "line 1: no query or request id column"),
        ("a.csv", "request_id,doc_id\nr,1.2E+15\n", "line 2: .* a spreadsheet rewrote"),
        ("a.jsonl", '{"request_id": "r", "position": 1}\n', "line 1: no document id column"),
        ("a.jsonl", '{"request_id": null, "doc_id": "d"}\n', "line 1: rows with no query or request id"),
    ],
)
def test_a_bad_row_is_named(save, name, content, message):
    with pytest.raises(InputError, match=message):
        list(read_events(save(name, content)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "request_id,doc_id,type\nr1,x,impression\nr1,y,impression\nr1,y,click\nr2,x,impression\n"),
        ("a.csv", "request_id,doc_id,type,helpful\nr1,x,impression,\nr1,y,click,\n"),
        ("a.csv", "request_id,doc_id,clicked,goal\nr1,x,0,purchase\nr1,y,1,purchase\n"),
        ("a.csv", "request_id,doc_id,event_key\nr1,x,impression\nr1,y,click\n"),
        ("a.csv", "Request ID;Doc ID;What;Country\nr1;x;Shown;NL\nr1;y;CLICKED;NL\n"),
        ("a.csv", "request_id,doc_id,event,clicked\nr1,x,impression,0\nr1,y,impression,1\nr2,x,click,no\n"),
        ("a.jsonl", '{"request_id": "r1", "doc_id": "x"}\n{"request_id": "r1", "doc_id": "y", "clicked": true}\n'),
    ],
)
def test_a_hit_that_was_only_shown_is_no_click(save, name, content):
    assert list(read_events(save(name, content))) == [("r1", "y", "click")]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("engaged", ("no", "no", "yes")),
        ("hit", ("0", "0", "0")),
        ("chosen", ("", "", "TRUE")),
        ("kind", ("result_viewed", "result_viewed", "result_opened")),
        ("art", ("anzeige", "klick", "anzeige")),
        ("status", ("2", "3", "2")),
        ("clickedAt", ("", "", "2026-01-05")),
        ("label", ("0", "1", "2")),
        ("grade", ("3", "3", "2")),
        ("score", ("0", "0", "2")),
        ("nutzen", ("0.5", "0.5", "0")),
        ("clicked_by_user", ("true", "false", "true")),
        ("opened_page", ("no", "no", "yes")),
        ("clicked_at", ("NULL", "\\N", "2026-01-05")),
        ("click_position", ("-1", "2", "1")),
        ("dwell_time", ("0", "12.5", "0.0")),
        ("timeOnPage", ("00:00:00", "00:01:10", "00:00:04")),
        ("event_type_id", ("1", "1", "2")),
        ("outcome", ("lost", "lost", "won")),
        ("result", ("ignored", "ignored", "chosen")),
    ],
)
def test_a_column_that_may_say_what_happened_is_refused_by_name(save, column, cells):
    rows = "".join(f"{ids},{cell}\n" for ids, cell in zip(("r1,x", "r1,y", "r2,x"), cells, strict=True))
    with pytest.raises(InputError, match=f"the column '{column}'"):
        list(read_events(save("a.csv", f"request_id,doc_id,{column}\n{rows}")))


def test_columns_that_describe_the_search_or_the_hit_leave_a_table_one_of_clicks(save):
    rows = "r1,x,click,1,9:00,NL\nr1,y,click,0,9:01,NL\nr2,x,open hours,1,9:05,BE\n"
    path = save("a.csv", "request_id,doc_id,query,position,clicked_at,country\n" + rows)
    assert list(read_events(path)) == [("r1", "x", "click"), ("r1", "y", "click"), ("r2", "x", "click")]


TEN_AM = 1_768_471_200  # 2026-01-15 10:00 UTC
UBI_EVENT = {
    "action_name": "click",
    "query_id": "q1",
    "session_id": "s1",
    "user_id": "",
    "client_id": "c1",
    "timestamp": "2026-01-15T10:00:00Z",
    "user_query": "desk",
    "event_attributes": {
        "object": {"object_id": 7, "object_id_field": "sku", "object_detail": {"count": 40, "value": 9}},
        "position": {"ordinal": 3, "xy": {"x": 0, "y": 90}},
    },
}
UBI_HEADER = "action_name,query_id,session_id,client_id,timestamp,user_query"
UBI_CELLS = "click,q1,s1,c1,1768471200000,desk"


def history(path):
    return list(EventTable(path).events())


def times(save, *cells):
    rows = "".join(f'"{cell}",desk,a\n' for cell in cells)
    return [one.time_unix_s for one in history(save("a.csv", "time,query,sku\n" + rows))]


@pytest.mark.parametrize(
    "content",
    [
        "time,session,query,clicked_id\n2026-01-15 10:00:00,s1,desk,a\n",
        "id,Date,Time,Visit ID,Search Term,URL\n9,15/01/2026,10:00,s1,desk,a\n",
        "ts;sid;q;item;category;device;is_mobile;user_agent\n1768471200;s1;desk;a;Open box;tv;true;Showcase/1.0\n",
        '{"timestamp": 1768471200.0, "sessionId": "s1", "properties": {"query": "desk", "product": {"id": "a"}}}\n',
    ],
)
def test_history_as_teams_keep_it(save, content):
    assert history(save("a.txt", content)) == [TableEvent(None, "desk", "a", "click", TEN_AM, "s1")]


def test_history_in_parquet(tmp_path):
    columns = {"event_time": [datetime(2026, 1, 15, 10)], "query": ["null"], "sku": [7.0], "user": [12]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert history(tmp_path / "a.parquet") == [TableEvent(None, "null", "7", "click", TEN_AM, user="12")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.ndjson", json.dumps(UBI_EVENT) + '\n{"action_name": "page_exit", "client_id": "c1"}'),
        ("a.ndjson", '{"index": {"_index": "ubi_events", "_id": "1"}}\n' + json.dumps(UBI_EVENT)),
        ("a.ndjson", json.dumps({"_id": "1", "_source": UBI_EVENT})),
        ("a.json", json.dumps({"took": 1, "hits": {"hits": [{"_id": "1", "_source": UBI_EVENT}]}}, indent=1)),
        (
            "a.csv",
            f"_id,{UBI_HEADER},event_attributes.object.object_id,event_attributes.position.ordinal\n1,{UBI_CELLS},7,3",
        ),
        (
            "a.csv",
            f'{UBI_HEADER},event_attributes\n{UBI_CELLS},"'
            + json.dumps({"object": {"object_id": "7"}, "position": {"ordinal": {"index": 3}}}).replace('"', '""')
            + '"',
        ),
    ],
    ids=["events", "bulk", "hits", "a reply", "dotted columns", "JSON in a cell"],
)
def test_ubi_however_it_was_exported(save, name, content):
    assert history(save(name, content)) == [TableEvent("q1", "desk", "7", "click", TEN_AM, "s1", "c1", 3)]


def test_ubis_queries_name_no_document(save):
    path = save("a.csv", '_id,query_id,user_query,query,query_response_hit_ids\n9,q1,desk,"{""size"": 1}","[7]"\n')
    assert history(path) == [TableEvent("q1", "desk", None, None)]


def test_an_aggregated_export_has_counts_and_its_value_is_the_purchases(save):
    rows = "desk;/a;1.200;9.000;2;1.249,50 €;1,5\ndesk;/b;0;70;0;0;8\nlamp;/c;1.000.000;2.000.000;0;;2\n"
    table = EventTable(save("a.csv", "query;url;clicks;impressions;orders;revenue;position\n" + rows))
    assert [(one.doc_id, one.action, one.event_count, one.value, one.position) for one in table.events()] == [
        ("/a", "click", 1200, None, 1.5),
        ("/a", "conversion", 2, 1249.5, 1.5),
        ("/c", "click", 1_000_000, None, 2),
    ]
    assert table.skipped == {"impression": 1}


def test_actions_that_are_not_feedback_are_counted_and_skipped(save):
    table = EventTable(
        save("a.csv", "query,sku,type\nq,a,Impression\nq,a,click\nq,a,add_to_cart\nq,,\nq,b,impression\n")
    )
    assert [(one.doc_id, one.action) for one in table.events()] == [("a", "click")]
    assert (table.skipped, table.notes) == ({"impression": 2, "add_to_cart": 1, "(empty)": 1}, [])


@pytest.mark.parametrize(
    "cell",
    [
        *("2026-01-15T10:00:00", "2026-01-15T12:00:00+02:00", "2026-01-15 10:00:00.000000 UTC", "20260115T100000Z"),
        *("1768471200", "1768471200000", "1768471200000000", "15.01.2026 10:00", "1/15/2026 10:00:00 AM"),
        *("Jan 15, 2026 @ 10:00:00.000", "15 January 2026 5:00 -0500", "1/15/26 10:00 PM +12:00"),
    ],
)
def test_times(save, cell):
    assert times(save, cell) == [TEN_AM]


def test_the_whole_column_says_whether_the_day_or_the_month_is_first(save):
    assert times(save, "02/01/2026 10:00", "15/01/2026 10:00") == [TEN_AM - 13 * 86_400, TEN_AM]
    assert times(save, "02/01/2026 10:00", "01/15/2026 10:00") == [TEN_AM + 17 * 86_400, TEN_AM]
    for others in ([], ["15/01/2026", "01/15/2026"]):
        with pytest.raises(InputError, match="line 2: '02/01/2026' may mean 2026-01-02 or 2026-02-01; write dates"):
            times(save, "02/01/2026", *others)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("last Tuesday", "is not a time such as"),
        ("46027.5", "is not a time such as"),
        ("2026-02-30", "is not a time such as"),
        ("1970-01-01", "is not between 1990 and 2100"),
    ],
)
def test_times_that_cannot_be_read_are_an_error_unless_they_are_few(save, cell, cause):
    with pytest.raises(InputError, match=f"line 3: in the column 'time', '{cell}' {cause}.* 1 of 2 times"):
        times(save, TEN_AM, cell)
    table = EventTable(save("a.csv", "time,query,sku\n" + f"{TEN_AM},desk,a\n" * 99 + f"{cell},desk,a\n"))
    assert len(list(table.events())) == 99
    assert table.notes == ["In a.csv, rows whose time cannot be read are left out: 1, from line 101."]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("query,sku,engaged\nq,a,no\nq,b,yes\n", "'engaged' holds yes and no.* --event-column ignore=engaged"),
        ("query,sku,step\nq,a,viewed\nq,b,opened\n", "'step' holds 'opened'"),
        ("query,artikel\nq,a\n", "no document id column.* --event-column document=NAME"),
        ("query,sku,impressions,ctr\nq,a,90,0\nq,b,50,0.1\n", "'impressions' suggests .* --event-column count=NAME"),
        ("query,sku,label\nq,a,0\nq,b,1\nq,c,2\n", "'label' holds numbers that may be grades.* --event-column"),
        ("query,sku,anzahl\nq,a,7\n", "'anzahl' may say how many.* --event-column count=anzahl"),
        ("session,query,sku,total\ns,q,a,7\n", "'total' may say how many.* --event-column count=total"),
        ("query,sku,action,total_clicks\nq,a,impression,7\n", "--event-column count=total_clicks"),
        ("query,sku,n_clicks,unique_clicks\nq,a,7,5\n", "either 'n_clicks' or 'unique_clicks' could be the count"),
        ("query,sku,zeit\nq,a,2026-01-05\n", "'zeit' may say when.* --event-column time=zeit"),
        ("query,sku,client_ts,server_ts\nq,a,1768471200,1768471201\n", "--event-column time=client_ts"),
        ("id,query,video_id,post_id\n1,q,a,b\n", "either 'video_id' or 'post_id' could be the document"),
        ("user,query,sku\n1.23457E+11,q,a\n", "a number that a spreadsheet rewrote"),
        ("query,sku\nq,\n", "line 2: rows with no document id are left out, and no event remains"),
    ],
)
def test_history_that_cannot_be_read_safely_is_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        history(save("a.csv", content))


def test_columns_can_be_named_or_left_out(save):
    flags = ["query=Suchwort", "document=artikel", "ignore=engaged", "ignore=time", "session=absent"]
    token = EVENT_COLUMNS.set(parse_columns(flags))
    table = EventTable(save("a.csv", "Export\nsuchwort,sku,artikel,engaged,time\ndesk,other,a,no,late\n"))
    events = list(table.events())
    EVENT_COLUMNS.reset(token)
    assert events == [TableEvent(None, "desk", "a", "click")]
    assert table.notes == ["a.csv has no column 'absent', which --event-column names."]


@pytest.mark.parametrize(
    ("parse", "flags", "message"),
    [
        (parse_meanings, ["tap"], "--action 'tap' must be WORD=MEANING, with one of click, "),
        (parse_meanings, ["tap=good"], "must be WORD=MEANING"),
        (parse_meanings, ["tap=click", "Tap=ignore"], "gives 'Tap' two meanings"),
        (parse_columns, ["phrase=query"], "must be ROLE=NAME, with one of request, query, "),
    ],
)
def test_a_bad_flag_is_named(parse, flags, message):
    with pytest.raises(InputError, match=message):
        parse(flags)


def test_times_in_the_future_are_left_out_and_refused_if_they_are_most(save, monkeypatch):
    monkeypatch.setattr("time.time", lambda: TEN_AM)
    table = EventTable(save("a.csv", f"time,query,sku\n{TEN_AM},q,a\n2026-01-16 00:00,q,b\n2026-01-17,q,c\n"))
    assert [one.doc_id for one in table.events()] == ["a", "b"]
    assert table.notes == ["In a.csv, rows whose time is in the future are left out: 1, from line 4."]
    rows = "2026010510,q,a,impression\n" * 9 + "2026010510,q,a,click\n"
    with pytest.raises(InputError, match=r"counted from 1970, is on 2034-03-15, which is in the future. 1 of 1 times"):
        history(save("a.csv", "dateHour,query,sku,action\n" + rows))


@pytest.mark.parametrize(
    "name", ["total_clicks", "n_clicks", "Url Clicks", "SUM(clicks)", "cnt", "COUNT(*)", "numEvents"]
)
def test_a_count_is_known_by_its_words(save, name):
    events = history(save("a.csv", f"query,sku,{name}\nq,a,40\nq,b,0\nq,c,1\n"))
    assert [(one.doc_id, one.event_count) for one in events] == [("a", 40), ("c", 1)]


@pytest.mark.parametrize("name", ["event_ts", "Timestamp (UTC)", "clickDateTime", "logged_at", "search_date"])
def test_a_time_is_known_by_its_words(save, name):
    events = history(save("a.csv", f"query,sku,{name}\nq,a,2026-01-15 10:00\n"))
    assert [one.time_unix_s for one in events] == [TEN_AM]


def test_numbers_and_dates_that_describe_the_search_or_the_document_are_not_read(save):
    table = EventTable(save("a.csv", "query,sku,result_count,price,hour,release_date\nq,a,40,12,0,2020-01-05\n"))
    assert list(table.events()) == [TableEvent(None, "q", "a", "click")]
    assert (
        table.column_roles == "query='query', document='sku'; not read: 'result_count', 'price', 'hour', 'release_date'"
    )


@pytest.mark.parametrize(
    "header", ["id,search_id,query,product", "id,session,query,clicked_product", "id,session,query,page_id"]
)
def test_a_better_named_column_than_id_is_the_document(save, header):
    events = history(save("a.csv", f"{header}\n1,s,q,a\n2,s,q,b\n3,s,q,a\n"))
    assert [one.doc_id for one in events] == ["a", "b", "a"]


@pytest.mark.parametrize("ids", [[1, 2, 3], [12, 10, 11], range(900, 800, -7)], ids=["in order", "sorted", "filtered"])
def test_an_id_that_numbers_the_rows_is_refused_unless_it_is_named(save, ids):
    rows = "".join(f"{number},q\n" for number in ids)
    with pytest.raises(InputError, match=r"seems to number the rows.* --event-column document=NAME"):
        history(save("a.csv", f"id,query\n{rows}"))
    assert len(history(save("b.csv", f"id,query\n{rows}{ids[0]},q\n"))) == len(ids) + 1
    token = EVENT_COLUMNS.set(parse_columns(["document=id"]))
    events = history(save("a.csv", f"id,query\n{rows}"))
    EVENT_COLUMNS.reset(token)
    assert [one.doc_id for one in events] == [str(number) for number in ids]


def test_a_count_that_is_named_settles_the_other_totals(save):
    token = EVENT_COLUMNS.set(parse_columns(["count=n_clicks"]))
    events = history(save("a.csv", "query,sku,n_clicks,unique_clicks,ctr\nq,a,7,5,0.1\nq,b,0,0,0\n"))
    EVENT_COLUMNS.reset(token)
    assert [(one.doc_id, one.event_count) for one in events] == [("a", 7)]


@pytest.mark.parametrize(
    ("name", "cells", "counts"),
    [
        ("clicks", ("1", "5"), [1, 5]),
        ("clicks", ("1", "1"), [1, 1]),
        ("clicked", ("1", "5"), [1, 5]),
        ("clicked", ("1", "0"), [500]),
        ("clicks", ("yes", "yes"), [500, 20]),
    ],
)
def test_a_count_multiplies_only_a_column_of_yes_and_no(save, name, cells, counts):
    events = history(save("a.csv", f"query,sku,{name},count\nq,a,{cells[0]},500\nq,b,{cells[1]},20\n"))
    assert [one.event_count for one in events] == counts
