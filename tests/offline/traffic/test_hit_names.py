"""Feedback on the Cohere and TEI routes, where the documents have the ids 1 to 4 and the positions 0 to 3."""

import pytest

from rerankd.common.text_ids import text_id
from rerankd.offline.traffic.ledger import open_ledger
from tests.offline.made import record
from tests.offline.traffic.logs import event, write_log

DAY = 86_400
IDS = ["1", "2", "3", "4"]


def clicks(names, caller=None, day=0, ids=IDS):
    """A request for each name, with one click."""
    lines = []
    for number, name in enumerate(names):
        request_id = f"{caller}-{day}-{number}"
        fields = {"query": "q", "caller": caller, "time_unix_s": float(day * DAY + number)}
        lines += [record(request_id, ids, feedback_by_position=True, **fields), event(request_id, name, caller=caller)]
    return lines


def credited(folder, *lines):
    """The ids that were clicked, from the earliest, and the events' fates."""
    with open_ledger() as ledger:
        ledger.read([write_log(folder, *lines)])
        found = [one.shown.hits[rank].id for one in ledger.join.impressions() for rank in one.clicks]
        fates = {str(fate): count for fate, count in ledger.join.fates().items() if count}
        if "ambiguous-hit" not in fates:
            assert [doc_id for *_, doc_ids in ledger.join.outlines("") for doc_id in doc_ids] == found
        return "".join(found), fates


@pytest.mark.parametrize(
    ("sent", "expected", "fates"),
    [
        ("00012", "11123", {"counted": 5}),
        ("44412", "44412", {"counted": 5}),
        ("0012", "11", {"counted": 2, "ambiguous-hit": 2}),
        ("000412", "1114", {"counted": 4, "ambiguous-hit": 2}),
        ("29", "", {"ambiguous-hit": 1, "not-served": 1}),
    ],
    ids=["positions", "ids", "too few to tell", "both", "nothing to tell by"],
)
def test_a_senders_other_events_say_which_hit_is_meant(tmp_path, sent, expected, fates):
    assert credited(tmp_path, *clicks(sent)) == (expected, fates)


def test_each_key_has_its_own_way(tmp_path):
    lines = [*clicks("0002", "old"), *clicks("4442", "new", day=1)]
    assert credited(tmp_path, *lines) == ("1113" + "4442", {"counted": 8})


def test_a_sender_may_change_from_positions_to_ids(tmp_path):
    lines = [*clicks("0002"), *clicks("2", day=5), *clicks("4442", day=10)]
    assert credited(tmp_path, *lines) == ("1113" + "4442", {"counted": 8, "ambiguous-hit": 1})


def test_a_sender_of_ids_may_still_mean_the_place_of_a_document_with_none(tmp_path):
    lines = [*clicks("444"), *clicks("1", day=1, ids=["1", text_id("no id")])]
    assert credited(tmp_path, *lines) == ("444", {"counted": 3, "ambiguous-hit": 1})


def test_sql_knows_a_hit_by_its_position_too(tmp_path):
    with open_ledger() as ledger:
        ledger.read([write_log(tmp_path, *clicks("0002", "old"), *clicks("4442", "new", day=1))])
        named = "SELECT hit_id(shown, doc_id) FROM requests r JOIN events USING (request_id) ORDER BY r.time_unix_s"
        assert "".join(doc_id for (doc_id,) in ledger.database.execute(named)) == "1113" + "4442"


def test_on_other_routes_an_id_is_only_an_id(tmp_path):
    assert credited(tmp_path, record("r", IDS), event("r", "2")) == ("2", {"counted": 1})
