import json
import re
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from pytest import approx
from scipy import stats
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.common.errors import InputError
from rerankd.offline.traffic.experiment import PRIMARY, Decision, decide, decide_on
from rerankd.offline.traffic.session_measures import SessionRequests, Tally
from rerankd.records.record import Record
from tests.offline.traffic.logs import event, request, write_log

WINS = (Decision.CANDIDATE_WINS, Decision.CONTROL_WINS)


def run(*words):
    result = CliRunner().invoke(app, ["experiment", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def compared(*logs, flags=()):
    return json.loads(run("--json", *(word for log in logs for word in ("--records", log)), *flags))


def sessions(variant, ranks, experiment="e1", repeats=2, **fields):
    """A session for each rank, whose every request gets a click there. 0 is no click."""
    for number, rank in enumerate(ranks):
        session = fields.get("session_id", f"{experiment}-{variant}-{number}")
        for name in (f"{session}-{variant}-{repeat}" for repeat in range(repeats)):
            yield request(name, **{"experiment": experiment, "variant": variant, "session_id": session, **fields})
            yield from [event(name, f"d{rank}")] * bool(rank)


def simulated(draw, count, click_rate=0.4):
    """Users differ in how often they click and how far down, and a few make hundreds of requests."""
    owners = np.repeat(np.arange(count), np.minimum(draw.zipf(1.8, count), 500))
    keenness, patience = draw.beta(2 * click_rate, 2 - 2 * click_rate, count), draw.uniform(0.2, 0.8, count)
    requests = SessionRequests(owners, np.zeros((len(owners), Tally().requests().values.shape[1]), np.float32))
    requests.column(PRIMARY)[:] = (draw.random(len(owners)) < keenness[owners]) / draw.geometric(patience[owners])
    return requests


def decisions(runs, control, candidate):
    draw = np.random.default_rng(0)
    sides = (control, candidate)
    return [decide(*(simulated(draw, *side).by_session(PRIMARY) for side in sides)) for _ in range(runs)]


def share_of(verdicts, *wanted):
    return np.mean([one.decision in wanted for one in verdicts])


@pytest.mark.parametrize(
    ("control", "candidate", "least"),
    [((300,), (300,), 0.035), ((540,), (60,), 0.02), ((950, 0.03), (50, 0.03), 0)],
    ids=["even", "a tenth", "a twentieth, with rare clicks"],
)
def test_equal_variants_are_called_different_1_time_in_20(control, candidate, least):
    assert least <= share_of(decisions(2000, control, candidate), *WINS) <= 0.06


def shoppers(draw, count, rate=0.05, spread=1.5):
    """Orders are log-normal, so the largest is often a hundred times the median."""
    requests = SessionRequests(np.arange(count), np.zeros((count, Tally().requests().values.shape[1]), np.float32))
    requests.column("value")[:] = (draw.random(count) < rate) * draw.lognormal(3, spread, count)
    return requests


def value_decisions(runs, control, candidate):
    draw = np.random.default_rng(0)
    return [decide_on("value", shoppers(draw, *control), shoppers(draw, *candidate)) for _ in range(runs)]


@pytest.mark.parametrize(("control", "candidate", "least"), [((2000,), (2000,), 0.03), ((3600,), (400,), 0)])
def test_equal_variants_with_a_few_huge_orders_are_called_different_at_most_1_time_in_20(control, candidate, least):
    assert least <= share_of(value_decisions(600, control, candidate), *WINS) <= 0.065


def test_one_huge_order_does_not_hide_a_gain_in_value():
    draw = np.random.default_rng(0)
    control, candidate = shoppers(draw, 4000, 0.05, 0.5), shoppers(draw, 4000, 0.08, 0.5)
    control.column("value")[0] = 1e6
    assert decide(control.by_session("value"), candidate.by_session("value")).decision == "more-traffic"
    verdict = decide_on("value", control, candidate)
    assert verdict.decision == "candidate-wins" and 50 < verdict.cap < 100


def test_each_measure_gives_its_own_verdict(tmp_path):
    """The candidate gets worse clicks and as many conversions, which are worth more."""
    lines = [*sessions("control", [1] * 40), *sessions("candidate", [3] * 40)]
    for number in range(20):
        lines += [event(f"e1-control-{number}-control-{n}", "d1", "conversion", value=5.0) for n in (0, 1, 1)]
    rows = "".join(f"e1-candidate-{n // 2}-candidate-{n % 2},d3,buy,$30.00\n" for n in range(40))
    (table := tmp_path / "orders.csv").write_text(f"request_id,sku,what,revenue\n{rows}{rows}r,d1,hover,\n")
    log = write_log(tmp_path / "log", *lines)
    flags = ["--events", table, "--action", "buy=conversion", "--event-column", "action=what", "--measure"]
    results = [compared(log, flags=[*flags, name]) for name in ("reciprocal-rank", "conversions", "value")]
    assert [(one["verdict"]["measure"], one["verdict"]["decision"]) for one in results] == [
        ("reciprocal_rank", "control-wins"),
        ("conversions", "more-traffic"),
        ("value", "candidate-wins"),
    ]
    figures = [
        (one["conversion_count"], one["conversions"]["mean"], one["total_value"], one["value"]["mean"])
        for one in results[0]["variants"].values()
    ]
    assert figures == [(40, 1, 200, 5), (40, 1, 1200, 30)] and results[0]["skipped"] == {"hover": 1}
    words = " ".join(run("--records", log, *flags, "value").split())
    assert "value of conversions per session" in words and "up 25.000" in words and "skipped: hover (1)" in words


def test_value_cannot_decide_if_no_conversion_has_one(tmp_path):
    write_log(tmp_path, *sessions("control", [1]), event("e1-control-0-control-0", "d1", "conversion"))
    assert (
        "no request has a conversion that has a value" in compared(tmp_path, flags=["--measure", "value"])["headline"]
    )


@pytest.mark.parametrize(
    ("fields", "others", "decision"),
    [
        ({}, 0, "same-order"),
        ({"hits": [2, 1, 3]}, 0, "candidate-wins"),
        ({}, 10, "same-order"),
        ({}, 35, "candidate-wins"),
    ],
    ids=["same pages", "other pages", "a few other queries", "a win on other queries"],
)
def test_no_winner_is_named_between_identical_orders(tmp_path, fields, others, decision):
    lines = []
    for variant, rank, own in (("control", 3, {}), ("candidate", 1, fields)):
        for line in sessions(variant, [rank] * (40 + others), **{"hits": [1, 2, 3], **own}):
            is_shared = isinstance(line, Record) and int(line.session_id.split("-")[-1]) < 40
            lines.append(replace(line, query="desk") if is_shared else line)
    result = compared(write_log(tmp_path, *lines))
    assert result["verdict"]["decision"] == decision
    assert result["shared_queries"] == {"query_count": 1, "request_count": 160, "differing_count": len(fields)}
    assert ("the same order" in result["headline"]) == (decision == "same-order")


def test_history_is_sent_to_learn(tmp_path):
    (table := tmp_path / "clicks.csv").write_text("query,sku\ndesk,d1\n")
    with pytest.raises(InputError, match=r"clicks\.csv is click history.* `rerankd learn --events`"):
        compared(write_log(tmp_path / "log", *sessions("control", [1])), flags=["--events", table])


def test_the_simulation_would_fool_a_test_that_ignored_sessions():
    draw = np.random.default_rng(0)
    pairs = ([simulated(draw, 300).column(PRIMARY) for _ in range(2)] for _ in range(100))
    assert np.mean([stats.ttest_ind(*pair, equal_var=False).pvalue < 0.05 for pair in pairs]) > 0.4


def test_a_better_variant_is_found():
    verdicts = decisions(200, (1500,), (1500, 0.46))
    assert share_of(verdicts, Decision.CANDIDATE_WINS) > 0.85 and not share_of(verdicts, Decision.CONTROL_WINS)


def test_the_traffic_that_is_asked_for_finds_the_difference_four_times_in_five():
    control, candidate = (np.repeat([1.0, 0.0], [clicks, 100 - clicks]) for clicks in (40, 48))
    verdict, draw = decide(control, candidate), np.random.default_rng(0)
    size = (200 + verdict.more_sessions) // 2
    later = [decide(*(1.0 * (draw.random(size) < rate) for rate in (0.4, 0.48))) for _ in range(500)]
    assert (verdict.sought, share_of(later, Decision.CANDIDATE_WINS)) == (approx(0.08), approx(0.8, abs=0.06))


@pytest.mark.parametrize(
    ("control", "candidate", "decision", "more"),
    [
        ((0, 50), (0, 50), "no-feedback", None),
        ((9, 50), (0, 0), "more-traffic", None),
        ((0, 10), (10, 0), "more-traffic", 40),
        ((0, 500), (5, 495), "more-traffic", 1000),
        ((0, 30), (30, 0), "candidate-wins", None),
        ((20, 10), (5, 25), "control-wins", None),
        ((20_000, 20_000), (20_010, 19_990), "no-difference", None),
    ],
)
def test_decisions(control, candidate, decision, more):
    verdict = decide(*(np.repeat([1.0, 0.0], counts) for counts in (control, candidate)))
    assert (verdict.decision, verdict.more_sessions) == (decision, more)


def test_one_session_cannot_decide_however_small_its_variant():
    assert decide(np.repeat([1.0, 0.0], [10, 20_000]), np.repeat([1.0, 0.0], [1, 29])).decision == "more-traffic"


def test_the_figures_over_two_replicas_and_a_table(tmp_path):
    control = [
        *sessions("control", [1, 2, 4, 0] * 10),
        request("outside"),
        event("e1-control-0-control-0", "d3", "cited"),
    ]
    candidate = sessions("candidate", [1, 1, 1, 0] * 10)
    (table := tmp_path / "votes.csv").write_text(
        "request_id,doc_id,action\ne1-candidate-0-candidate-0,d1,not helpful\n"
    )
    logs = write_log(tmp_path / "a", *control), write_log(tmp_path / "b", *candidate)
    result = compared(*logs, flags=["--events", table])
    control, candidate = result["variants"].values()
    assert (control["request_count"], control["session_count"], result["experiment"]["request_count"]) == (80, 40, 160)
    assert [one["reciprocal_rank"]["mean"] for one in (control, candidate)] == approx([1.75 / 4, 0.75 - 1 / 80])
    assert [one["success_rate"]["mean"] for one in (control, candidate)] == approx([0.75, 0.75 - 1 / 80])
    rates = {action: rate["mean"] for action, rate in candidate["action_rates"].items() if rate["mean"]}
    assert rates == approx({"click": 0.75, "not-helpful": 1 / 80}) and control["action_rates"]["cited"]["mean"]
    assert control["quantiles"]["latency_ms"]["p95"] == {"mean": 100, "low": 100, "high": 100}
    assert (result["headline"], result["warnings"], result["fates"]["counted"]) == ("The candidate wins.", [], 122)


def test_a_session_that_clicks_a_thousand_times_counts_once(tmp_path):
    equal = [line for variant in ("control", "candidate") for line in sessions(variant, [1, 3, 0, 0] * 10)]
    result = compared(write_log(tmp_path, *equal, *sessions("candidate", [1], repeats=1000, session_id="bot")))
    assert result["verdict"]["difference"]["mean"] == approx((40 / 3 + 1) / 41 - 1 / 3)
    assert re.fullmatch(r"Too early to tell: it needs about [\d,]+ more sessions\.", result["headline"])


def test_the_newest_experiment_is_reported_and_another_can_be_chosen(tmp_path):
    write_log(tmp_path, *sessions("control", [1], "new", time_unix_s=9.0), *sessions("candidate", [0] * 3, "old"))
    result, old = compared(tmp_path), compared(tmp_path, flags=["--experiment", "old"])
    assert (result["experiment"]["id"], [one["id"] for one in result["other_experiments"]]) == ("new", ["old"])
    assert "1 other experiment: old" in result["warnings"][0] and "only one variant" in result["headline"]
    assert (old["experiment"]["request_count"], old["verdict"]["decision"]) == (6, "no-feedback")
    with pytest.raises(InputError, match="no experiment 'x'; it has 'new', 'old'"):
        compared(tmp_path, flags=["--experiment", "x"])


def test_a_log_with_no_experiment(tmp_path):
    with pytest.raises(InputError, match="no logged request was part of an experiment; `experiment_config`"):
        compared(write_log(tmp_path, request("r")))
    with pytest.raises(InputError, match="2 were left out since their ids are not unique"):
        compared(write_log(tmp_path, request("r", time_unix_s=2.0)))


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"timings_ms": {"total": 130.0}}, None),
        ({"timings_ms": {"total": 300.0}}, "The median latency in ms is 300 for the candidate and 100 for the control"),
        ({"plan": (12, 0)}, "The median cheap depth is 12 for the candidate and 0 for the control"),
    ],
)
def test_a_gap_in_latency_or_depth_is_warned_of(tmp_path, fields, warning):
    write_log(tmp_path, *sessions("control", [1, 0] * 20), *sessions("candidate", [1, 0] * 20, **fields))
    assert [one.split(". ")[0] for one in compared(tmp_path)["warnings"]] == [warning] * bool(warning)


def test_sessions_that_are_missing_or_split_are_warned_of(tmp_path):
    lines = [line for name in ("control", "candidate") for line in sessions(name, [1], repeats=1, session_id="s")]
    split, alone = compared(write_log(tmp_path, *lines))["warnings"]
    assert split.startswith("1 session met both variants") and "send a session_id" in alone


def test_the_terminal_and_the_page_say_the_same_and_keep_text_as_text(tmp_path):
    name = "<b>[red]"
    lines = [*sessions("control", [1, 0] * 20, name), *sessions("candidate", [2, 0] * 20, name, time_unix_s=86_400.0)]
    words = " ".join(run("--records", write_log(tmp_path / "log", *lines), "--html", tmp_path / "a.html").split())
    page = (tmp_path / "a.html").read_text()
    for phrase in ("The control wins.", "down 0.250", "another chance of a false alarm", "0.500 (0.338 to 0.662)"):
        assert phrase in words and phrase in page
    assert name in words and name not in page and "&lt;b&gt;[red]" in page and page.count("<img") == 1


def test_the_manual_names_every_json_key_flag_and_decision(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/how-to/experiments.md").read_text()
    result = compared(write_log(tmp_path, *sessions("control", [1])))
    flags = set(re.findall(r"--[a-z-]+[a-z]", run("--help"))) - {"--help"}
    names = (*result, *result["verdict"], *result["variants"]["control"], *flags, *Decision)
    assert [name for name in names if f"`{name}" not in manual] == []
