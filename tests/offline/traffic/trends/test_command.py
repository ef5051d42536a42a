"""`rerankd traffic` on made-up logs, in which requests come at even times and six in ten succeed."""

import gzip
import json
import random
from datetime import UTC, datetime
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.common.errors import InputError
from tests.offline.made import ids, record
from tests.offline.traffic.logs import event, write_log

TESTS = Path(__file__).parents[3]
MONDAY_UNIX_S = datetime(2026, 1, 5, tzinfo=UTC).timestamp()
DAY_S = 86_400


class MadeLog:
    def __init__(self, folder, gap_s=DAY_S / 200):
        self.folder, self.gap_s, self.count, self.rng = folder, gap_s, 0, random.Random(0)

    def serve(self, count=200, success=0.6, hits="d", delay_s=1.0, **fields):
        """A field may be a function of the request's number."""
        lines = []
        for number in range(self.count, self.count + count):
            time_unix_s = MONDAY_UNIX_S + number * self.gap_s
            own = {"query": f"query {number % 20}", "generation": 1, "time_unix_s": time_unix_s}
            own |= {name: value(number) if callable(value) else value for name, value in fields.items()}
            ranked = ids(3, prefix) if (prefix := hits(number) if callable(hits) else hits) else []
            lines.append(record(f"r{number}", ranked, **own))
            if ranked and self.rng.random() < (success(number) if callable(success) else success):
                lines.append(event(f"r{number}", ranked[0], time_unix_s=time_unix_s + delay_s))
        self.count += count
        write_log(self.folder, *lines)
        return self

    def run(self, *flags):
        return run(self.folder, *flags)


def invoke(log, *flags):
    return CliRunner().invoke(app, ["traffic", "--records", str(log), *map(str, flags)], catch_exceptions=False)


def run(log, *flags):
    done = invoke(log, "--json", *flags)
    result = json.loads(done.stdout)
    assert done.exit_code == (3 if result["is_worse"] else 0)
    return result


def marks_of(result):
    return [one["description"] for one in result["marks"]]


@pytest.fixture
def log(tmp_path):
    return MadeLog(tmp_path / "log")


def test_a_bad_generation_is_named_until_it_is_rolled_back(log):
    assert not log.serve(700).run()["is_worse"]
    result = log.serve(200, success=0.25, generation=2).run()
    assert result["is_worse"] and result["headline"].startswith("Success fell from ")
    assert result["headline"].endswith("at 2026-01-08 12:00 UTC, and the likely cause is generation 2.")
    assert "rerankd index --rollback" in result["sentences"][-1]
    assert [(one["day"], one["request_count"]) for one in result["days"]][-2:] == [
        ("2026-01-08", 200),
        ("2026-01-09", 100),
    ]

    result = log.serve(150).run()
    assert not result["is_worse"] and "it recovered at 2026-01-09 12:00 UTC, with generation 1" in result["headline"]
    assert "generation 3." in log.serve(200).serve(200, success=0.25, generation=3).run()["headline"]


def test_a_fall_that_is_half_mended_still_fails(log):
    log.serve(800, success=0.7).serve(400, success=0.2, generation=2).serve(600, success=0.45, generation=3)
    result = log.run()
    assert result["is_worse"] and "Since 2026-01-11 00:00 UTC it has been 4" in " ".join(result["sentences"])
    assert "--rollback" not in " ".join(result["sentences"])


def test_old_feedback_that_came_late_does_not_hide_a_new_fall(log):
    assert log.serve(400, delay_s=2 * DAY_S).serve(200, success=0.2, generation=2).run()["is_worse"]


def test_since_and_until_choose_the_days_in_a_zone(log):
    log.serve(600).serve(400, success=0.25, generation=2)
    assert not log.run("--until", "7 Jan 2026")["is_worse"]
    assert log.run("--since", "2026-01-08")["request_count"] == 400
    result = log.run("--since", "2026-01-06", "--timezone", "Asia/Tokyo")
    assert result["first_time"] == "2026-01-06T00:00:00+09:00" and "2026-01-08 09:00 JST" in result["headline"]
    with pytest.raises(InputError, match="the log runs from 2026-01-05 00:00 UTC to 2026-01-09"):
        log.run("--since", "2026-02-01")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"memory_version": "m1"}, "memory m1"),
        ({"prior_weight": 2.0}, "a new config (weights changed)"),
        ({"min_relevance": 0.5}, "a new config (min_relevance from 0 to 0.5)"),
        ({"experiment": "e1", "variant": "control"}, "experiment e1"),
    ],
)
def test_a_log_of_a_minute_has_its_fall_found_at_a_mark(tmp_path, change, cause):
    result = MadeLog(tmp_path, gap_s=0.3).serve(100).serve(100, success=0.2, delay_s=0.01, **change).run()
    assert result["headline"].endswith(f"the likely cause is {cause}.") and marks_of(result) == [cause]


@pytest.mark.parametrize(
    ("change", "start"),
    [
        ({"hits": lambda number: "d" * (number % 4 > 0), "plan": (0, 0)}, "Empty replies rose from 0% to 25.0%"),
        ({"timings_ms": {"total": 300.0}}, "Median latency rose from 100 ms to 300 ms"),
        ({"degradations": ["dense-arm-failed"]}, "Degraded replies rose from 0% to 100%"),
        ({"plan": (3, 1)}, "The strong model's depth fell from 3.0 to 1.0"),
    ],
)
def test_a_log_with_no_feedback_still_shows_a_fall(log, change, start):
    log.serve(400, success=0, plan=(3, 3))
    assert log.run()["headline"].endswith("and there is no feedback.")
    result = log.serve(100, success=0, generation=2, **{"plan": (3, 3)} | change).run()
    assert result["is_worse"] and result["headline"].startswith(start) and result["days"][0]["success"] is None


@pytest.mark.parametrize(("latency_ms", "is_worse"), [(180.0, False), (400.0, True)])
def test_in_a_minute_latency_must_rise_by_more_than_a_busy_machine_explains(tmp_path, latency_ms, is_worse):
    log = MadeLog(tmp_path, gap_s=0.3).serve(100).serve(100, generation=2, timings_ms={"total": latency_ms})
    assert log.run()["is_worse"] == is_worse


def test_feedback_that_stops_is_no_fall_even_at_a_mark(log):
    result = log.serve(600).serve(200, success=0, generation=2).run()
    assert not result["is_worse"] and result["headline"].startswith("Feedback stopped arriving at 2026-01-07 23:")
    result = log.serve(200, generation=2).run()
    assert not result["changes"] and result["days"][3]["success"] is None


@pytest.mark.parametrize("fields", [{}, {"query": None}])
def test_no_clicks_on_new_hits_is_a_fall(log, fields):
    result = log.serve(300, **fields).serve(50, success=0, hits="other", generation=2, **fields).run()
    assert "to 0% at 2026-01-06 12:00 UTC, and the likely cause is generation 2" in result["headline"]


def test_feedback_that_has_not_come_yet_is_no_fall(tmp_path):
    log = MadeLog(tmp_path, gap_s=1).serve(1000)
    late = [event(f"r{number}", "d1", time_unix_s=MONDAY_UNIX_S + number + 300) for number in range(1000, 1700, 2)]
    log.serve(1000, success=0.1)
    result = run(write_log(tmp_path, *late))
    assert not result["is_worse"] and result["feedback_gaps"][-1]["kind"] == "pending"


def test_a_bot_or_a_new_hard_query_is_no_fall(log, tmp_path):
    def is_odd(number):
        return number % 2

    bot = {"session_id": lambda number: "bot" if is_odd(number) else None}
    result = log.serve(600).serve(400, success=lambda number: 0.6 * (not is_odd(number)), **bot).run()
    assert not result["is_worse"] and "200 requests came from 1 session" in result["warnings"][-1]

    hard = {"query": lambda number: "hard" if is_odd(number) else f"query {number % 20}"}
    other = MadeLog(tmp_path / "other").serve(600)
    result = other.serve(400, success=lambda number: 0.6 * (not is_odd(number)), **hard).run()
    assert not result["is_worse"] and "people asked other things" in result["sentences"][0]
    assert result["queries"]["no_success"][0]["query"] == "hard"


def test_replicas_that_switch_at_different_moments_make_one_mark(log):
    def generation(number):
        return 2 if number >= 600 + 15 * (number % 3) else 1

    fields = {"replica": lambda number: f"host{number % 3}", "generation": generation}
    fields["top_n"] = lambda number: 5 * generation(number)
    result = log.serve(900, success=lambda number: 0.6 / generation(number) ** 2, **fields).run()
    assert sorted(marks_of(result)) == ["a new config (top_n from 5 to 10)", "generation 2"]
    assert {one["complete_time"][:16] for one in result["marks"]} == {"2026-01-08T03:36"}


def test_callers_options_and_an_experiments_candidate_are_no_new_config(log):
    mixed = {"top_n": lambda _: log.rng.choice([5, 10]), "budget_ms": lambda _: log.rng.uniform(100, 400)}
    log.serve(400, **mixed)
    candidate = {"variant": lambda number: "candidate" if number % 9 else "control"}
    candidate["prior_weight"] = lambda number: 2.0 if number % 9 else 0.0
    result = log.serve(400, experiment="e1", **candidate, **mixed).serve(100, **mixed).run()
    assert marks_of(result) == ["experiment e1", "the experiment's end"]


@pytest.mark.parametrize(("field", "name"), [("pinned", "rules"), ("hidden", "rules"), ("synonyms", "synonyms")])
def test_a_change_of_rules_or_synonyms_is_one_new_config(log, field, name):
    log.serve(600, pinned=lambda number: ["d1"] * (number % 20 == 1))
    change = {"pinned": lambda number: ["d1"] * (number % 20 == 1), field: lambda number: ["d1"] * (number % 4 < 2)}
    result = log.serve(400, success=lambda number: 0.6 * (number % 4 >= 2), **change).run()
    assert marks_of(result) == [f"a new config ({name} changed)"] and f"({name} changed)" in result["headline"]
    assert "learn" not in result["sentences"][-1]


def test_with_digests_a_config_is_told_from_callers_options(log):
    log.serve(200).serve(200, config_digest="aaaa").serve(200, config_digest="bbbb")
    log.serve(200, config_digest="cccc", top_n=5).serve(200, config_digest="cccc", top_n=5, prior_weight=2.0)
    result = log.serve(200, success=0.2, config_digest="cccc", top_n=3).run()
    options = "a change in callers' options (top_n from 5 to 3)"
    assert marks_of(result) == ["config bbbb", "config cccc (top_n from 10 to 5)", options]
    assert result["headline"].endswith(f"{options}.") and "config did not change" in result["sentences"][-1]


def test_a_rule_that_shows_late_belongs_to_the_config_that_brought_it(log):
    log.serve(400, config_digest="aaaa").serve(100, config_digest="bbbb", query="other")
    [mark] = log.serve(200, config_digest="bbbb", hidden=["d3"]).run()["marks"]
    assert (mark["description"], mark["time"][:16]) == ("config bbbb (rules changed)", "2026-01-07T00:00")


@pytest.mark.parametrize(("replica_count", "count"), [(1, 20), (3, 300)])
def test_a_brief_trial_or_a_canary_that_is_undone_has_its_end_marked(log, replica_count, count):
    def digest(number):
        return "bbbb" if 300 <= number < 300 + count and number % replica_count == 0 else "aaaa"

    result = log.serve(900, replica=lambda number: f"host{number % replica_count}", config_digest=digest).run()
    assert marks_of(result) == ["config bbbb", "config aaaa"]
    assert all(one["time"] == one["complete_time"] for one in result["marks"])


def test_a_config_stands_out_among_compactions(log):
    compacting = {"generation": lambda number: number // 8}
    result = log.serve(800, **compacting).serve(200, success=0.2, prior_weight=2.0, **compacting).run()
    assert result["changes"][0]["causes"][0]["kind"] == "config" and len(result["marks"]) == 125
    assert "25 generations" in invoke(log.folder).stdout


def test_queries_are_listed_and_stay_text(log, tmp_path):
    nasty = "<script>x</script> [red]\x1b[2J"
    fields = {"query": lambda number: [nasty, "Sofaa", "lamp", "desk"][number % 4]}
    fields["respelled_query"] = lambda number: "sofa" if number % 4 == 1 else None
    log.serve(400, success=lambda number: number % 4 != 2, **fields)
    log.serve(200, success=lambda number: number % 4 != 2, hits=lambda n: "d" * (n % 4 > 0), generation=2, **fields)
    queries = log.run()["queries"]
    [lost] = queries["lost_most"]
    assert list(lost.values()) == [nasty, 1, 0, 100, 50, "d1", None]
    assert [[*one.values()] for name in ("no_hits", "no_success", "respelled") for one in queries[name]] == [
        [nasty, 50, None],
        ["lamp", 150, None],
        ["Sofaa", 150, "sofa"],
    ]
    printed = invoke(log.folder, "--html", tmp_path / "page.html").stdout
    page = (tmp_path / "page.html").read_text()
    assert "\x1b" not in printed and "[red]" in printed
    assert "<script" not in page and "&lt;script&gt;" in page and page.count("<img") == 4


def test_a_table_of_events_a_compressed_copy_and_another_collection(log, tmp_path):
    log.serve(400, success=0).serve(200, success=0, generation=2)
    log.serve(50, collection="shop", in_default_collection=False)
    (log.folder / "1.jsonl.1.gz").write_bytes(gzip.compress((log.folder / "1.jsonl").read_bytes()))
    clicked = [number for number in range(600) if log.rng.random() < (0.6 if number < 400 else 0.2)]
    (table := tmp_path / "clicks.csv").write_text("\n".join(["search,doc_id", *(f"r{one},d1" for one in clicked)]))
    result = log.run("--events", table, "--event-column", "request=search")
    assert result["request_count"] == 600 and result["headline"].endswith("generation 2.")
    assert log.run("--collection", "shop")["request_count"] == 50
    with pytest.raises(InputError, match="no request to the collection 'shops'"):
        log.run("--collection", "shops")


@pytest.mark.parametrize(
    "folder", ["formats/version-1/request-log", "formats/version-2/deployed/log", "records/version-1"]
)
def test_released_logs_are_read(folder, tmp_path):
    assert run(TESTS / folder, "--html", tmp_path / "page.html")["headline"].startswith("Too few requests")
