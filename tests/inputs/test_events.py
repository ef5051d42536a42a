import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rerankd.common.errors import InputError
from rerankd.inputs.events.reading import EventTable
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
        ("n_clicks", ("0", "0", "4")),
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
