"""What events count for, and what is remembered of them."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from rerankd.offline.learning.history.events import events_of
from rerankd.offline.learning.history.samples import sample
from rerankd.offline.learning.traffic import Traffic
from rerankd.offline.learning.usage import DAY_S, Events, Usage
from rerankd.offline.traffic.history import read_history
from rerankd.offline.traffic.ledger import open_ledger
from tests.offline.learning.clicks import NOW, Log
from tests.offline.learning.histories import write_history

EVERYTHING = SimpleNamespace(present=set, name="the index")


@pytest.fixture
def read(tmp_path):
    def read(rows, *header, catalogue=EVERYTHING, judged=None):
        with open_ledger() as ledger:
            ledger.read([], [write_history(tmp_path / "clicks.csv", rows, header)])
            history = events_of(read_history(ledger), catalogue, NOW)
            by_query = {query: judged for query in history.events.queries.tolist() if judged}
            usage = Usage(history.events, Events(), (), by_query, {})
            votes = {text: {vote.doc_id: vote for vote in one} for text, one in usage.votes(ledger.text).items()}
        return SimpleNamespace(history=history, usage=usage, votes=votes)

    return read


def events(found, query="q"):
    return {doc_id: vote.events for doc_id, vote in found.votes[query].items()}


@pytest.mark.parametrize(("drifts", "days"), [(True, (2, 7)), (False, (90, 90))])
def test_the_half_life_is_short_only_if_tastes_change(read, drifts, days):
    rng = random.Random(0)
    rows = []
    for number in range(4000):
        day, query = number / 40, rng.randrange(10)
        best = int(day + query * 2) // 20 if drifts else 0
        rows.append(
            (int(NOW + day * DAY_S), f"q{query}", f"d{query}-{best if rng.random() < 0.6 else rng.randrange(6)}")
        )
    assert days[0] <= read(rows, "time", "query", "doc_id").usage.half_life_s / DAY_S <= days[1]


def test_an_event_fades_by_half_in_a_half_life(read):
    found = read([(NOW, "q", "new"), (NOW - 90 * DAY_S, "q", "old")], "time", "query", "doc_id")
    assert events(found) == pytest.approx({"new": 1, "old": 0.5}, abs=0.001)


def test_conversions_values_and_low_positions_count_for_more(read):
    rows = [
        ("q", "a", "click", ""),
        ("q", "b", "purchase", 10),
        ("q", "c", "purchase", 20),
        ("q", "d", "purchase", 900),
    ]
    rows += [("q", "e", "click", ""), ("q", "e", "not-helpful", "")]
    assert events(read(rows, "query", "doc_id", "action", "value")) == {"a": 1, "b": 1.5, "c": 3, "d": 6}
    placed = events(read([("q", "top", 1), ("q", "low", 9)], "query", "doc_id", "position"))
    assert placed == {"top": 0.5, "low": 1.5}


def test_one_session_s_thousand_clicks_count_as_two(read):
    rows = [(NOW + number, "bot", "q", "spam") for number in range(1000)] + [(NOW, one, "q", "good") for one in "abc"]
    assert events(read(rows, "time", "session", "query", "doc_id")) == pytest.approx({"spam": 2, "good": 3}, abs=0.01)


def test_totals_with_no_time_are_seen_both_earlier_and_later(read):
    found = read([("q", "a", 500), ("q", "b", 100)], "query", "doc_id", "clicks")
    assert events(found) == pytest.approx({"a": 500, "b": 100}, abs=0.01)
    held = sample(found.history, 4, 30)
    [earlier] = found.usage.counts(held.asked, held.start_s).values()
    assert set(held.doc_ids) == earlier.keys() == {"a", "b"} and held.counts.sum() + sum(earlier.values()) == 600


def test_a_judgment_overrules_the_clicks_on_its_pair(read):
    found = read([("q", "bait")] * 5 + [("q", "fine")], "query", "doc_id", judged={"bait": 0.0, "best": 1.0})
    assert {doc_id: vote.is_judged for doc_id, vote in found.votes["q"].items()} == {"fine": False, "best": True}


def test_documents_that_are_gone_are_left_out_and_counted(read):
    catalogue = SimpleNamespace(present=lambda doc_ids: {"a"}, name="the index")
    found = read([("q", "a"), ("q", "gone")], "query", "doc_id", catalogue=catalogue)
    assert events(found) == {"a": 1} and "1 row of history, of 2," in found.history.notes[0]


def test_a_sample_of_queries_gives_the_mean_of_all_the_events(read):
    """The few common queries are always answered, and the rare ones never."""
    rng = np.random.default_rng(0)
    rows = [(NOW + number, f"q{rng.integers(5) if number % 2 else number + 5}", "a") for number in range(10_000)]
    held = sample(read(rows, "time", "query", "doc_id").history, 4, 200)
    pages = {query: ["a"] if np.sum(held.queries == query) > 1 else [] for query in held.asked}
    assert len(pages) == 200 and held.measured(pages).quality.mean() == pytest.approx(0.5, abs=0.05)


def test_the_years_between_a_history_and_a_log_neither_expire_it_nor_fade_it(tmp_path):
    (log := Log(tmp_path / "log")).add("new", ["a", "b"], ["a"])
    old = write_history(tmp_path / "old.csv", [(NOW - 5000 * DAY_S, "q", "a")], ("time", "query", "doc_id"))
    with open_ledger() as ledger:
        ledger.read([log.path], [old])
        ledger.expire(NOW - 365 * DAY_S)
        traffic = Traffic(None, ledger, None, None, None)
        assert traffic.usage("").votes(traffic.text)["q"][0].events == pytest.approx(1, abs=0.001)
