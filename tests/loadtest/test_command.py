"""The command against a server whose replies the test chooses, under an SLO too long to depend on the machine."""

import json
import re
import threading
from pathlib import Path

import grpc
import pytest
import typer
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd_loadtest import runner
from tests.client.scripted import refusing_target
from tests.loadtest.samples import standing

MARKUP = "<script>x</script>[bold]y[/red]"
SIZING = "--size --rate 200 --rates 200,400 --duration-s 0.1"


@pytest.fixture
def loadtest(stand, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "_SETTLE_S", 0)
    Path("queries.tsv").write_text("q1\tfirst\nq2\tsecond\n")
    Path("qrels.txt").write_text("q1 0 a 1\nq2 0 a 1\n")

    def run(flags="", exit_code=0):
        target = "" if "--target " in flags else f"--target {stand.target}"
        usual = f"loadtest {target} --queries queries.tsv --rate 200 --duration-s 0.1"
        result = CliRunner().invoke(app, f"{usual} {flags}".split(), env={"COLUMNS": "200"})
        assert result.exit_code == exit_code, result.output
        return result

    return run


def shed_past(depth):
    return lambda request, _: ["DEGRADATION_LOAD_SHED"] if request.options.retrieve_k > depth else None


def test_the_slo_is_the_servers_budget_and_the_cache_is_bypassed(loadtest, stand):
    shown = loadtest().stdout
    assert "The SLO held at 200/s" in shown
    assert re.search(r"cache +bypassed", shown)
    assert "20 sent, 20 answered" in shown
    assert {(one.options.budget.seconds, one.options.bypass_cache) for one in stand.requests} == {(600, True)}


def test_the_flags_reach_the_server(loadtest, stand):
    flags = "--slo-ms 90000 --budget-ms 2000 --retrieve-k 7 --strong-k 3 --top-n 2 --mode Cascade --use-cache"
    assert re.search(r"cache +used", loadtest(flags).stdout)
    sent = stand.requests[-1].options
    assert (sent.budget.seconds, sent.retrieve_k, sent.strong_k, sent.top_n, sent.bypass_cache) == (2, 7, 3, 2, False)
    assert sent.mode


def test_late_replies_exit_with_1(loadtest):
    assert "The SLO did not hold at 200/s: p95 was" in loadtest("--slo-ms 0.001", exit_code=1).stdout


def test_refusals_break_the_slo_and_score_0(loadtest, stand):
    def refuse_one_query(request, context):
        if request.query == "first":
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "full")

    stand.before = refuse_one_query
    found = json.loads(loadtest("--qrels qrels.txt --json", exit_code=1).stdout)
    assert (found["format_version"], found["kind"], found["slo_held"]) == (1, "run", False)
    assert found["breaches"] == ["10 of 20 requests were refused or failed, over 1%"]
    assert found["summary"]["ndcg_at_10"] == 0.5
    loadtest("--max-failed-share 0.5")


def test_sizing_gives_its_answers_and_the_bound(loadtest, stand):
    stand.before = shed_past(50)
    flags = f"{SIZING} --depths 10,50,100,200 --target-rate 1000 --mode cheap-only --budget-ms 400"
    found = json.loads(loadtest(f"{flags} --json --html page.html").stdout)
    assert (found["kind"], found["deepest_retrieve_k"], found["bound"]["retrieve_k"]) == ("sizing", 50, 314)
    rows = [(depth["retrieve_k"], depth["highest_rate"], depth["replicas"]) for depth in found["depths"]]
    assert rows == [(10, 400, 3), (50, 400, 3), (100, None, None)]
    assert "retrieve-k 100 fails on an idle server, so nothing deeper was run" in found["warnings"]
    page = Path("page.html").read_text()
    assert "At retrieve-k 50, 1000/s needs at most 3 replicas like this one. No rate failed" in page
    assert "One process can use" not in page
    assert "retrieve-k at 314 on an idle server: (400 ms − 180 ms first stage) × 1 worker ÷ 0.7 ms a pair" in page
    assert re.findall(r'(?:src|href)="([^;"]*)', page) == ["data:image/svg+xml"] * 2


def test_sizing_divides_the_cores_among_processes_by_the_servers_cpu_times(loadtest, stand):
    times = stand.info.diagnostics
    # Starting up kept the event loop busy, which must not count.
    times.cpu_time.FromSeconds(30)
    times.event_loop_cpu_time.FromSeconds(20)

    def use_cpu(*_):
        with lock:
            times.cpu_time.FromMilliseconds(times.cpu_time.ToMilliseconds() + 50)
            times.event_loop_cpu_time.FromMilliseconds(times.event_loop_cpu_time.ToMilliseconds() + 2)

    lock, stand.before = threading.Lock(), use_cpu
    [depth] = json.loads(loadtest(f"{SIZING} --depths 10 --target-rate 12000 --json --html page.html").stdout)["depths"]
    assert (depth["replicas"], depth["usable_cores"], depth["layout"]) == (30, 12, {"processes": 3, "cores_each": 10})
    advice = "about 12 cores on these requests, and this one has 1. So you could instead run 3 processes of 10 cores."
    assert advice in Path("page.html").read_text()


def test_sizing_exits_with_1_if_no_depth_passes_and_gives_up_early(loadtest, stand):
    stand.before = shed_past(0)
    shown = loadtest(f"{SIZING} --qrels qrels.txt --html page.html", exit_code=1).stdout
    assert "No retrieve-k that was tried runs undegraded at 200/s" in shown
    assert re.search(r"10 +idle +2\* +[\d.]+ +0% +- +load-shed", shown)


def test_a_run_stops_sending_once_it_cannot_pass(loadtest, stand):
    warm_up_and_idle = 21
    stand.before = lambda *_: ["DEGRADATION_LOAD_SHED"] if len(stand.requests) > warm_up_and_idle else None
    flags = "--size --depths 10 --rate 50 --rates 50 --duration-s 20 --json"
    [depth] = json.loads(loadtest(flags, exit_code=1).stdout)["depths"]
    assert (depth["failing_rate"], depth["runs"][1]["stopped_early"]) == (50, True)


def test_markup_from_the_server_stays_text(loadtest, stand):
    stand.info.cheap_model.name = f"{MARKUP}\x1b[2J"
    stand.before = lambda _, context: context.abort(grpc.StatusCode.INTERNAL, f"{MARKUP}\x1b[2J")
    result = loadtest("--html page.html", exit_code=1)
    assert MARKUP in result.stdout
    assert MARKUP in result.stderr
    assert "\x1b[2J" not in result.output
    page = Path("page.html").read_text()
    assert "<script" not in page
    assert page.count("&lt;script&gt;x&lt;/script&gt;") == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--rate 0", "--rate must be a number above 0"),
        ("--slo-ms nan", "--slo-ms must be a number above 0"),
        ("--rate 1e9", "more than 500,000 requests"),
        ("--max-failed-share 5", "from 0 to 1"),
        ("--top-n 99999999999", "top_n"),
        ("--retrieve-k 501", "max_documents, which is 500"),
        ("--depths 10", "add --size"),
        ("--size --depths ten", "--depths must be a list"),
        ("--size --depths 10 --retrieve-k 5", "give one of them"),
        ("--run run.trec", "--run and --corpus go together"),
        ("--queries absent.tsv", "absent.tsv"),
        ("--qrels other.txt", "there is 'q1' in the first and '7' in the second"),
        ("--run run.trec --corpus corpus.jsonl", "lacks 1 of the run's documents, such as 'gone'"),
        ("--html absent/page.html", "a folder that exists"),
        ("--html queries.tsv", "one of the inputs"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2_before_any_load(loadtest, stand, flags, cause):
    Path("other.txt").write_text("7 0 a 1\n")
    Path("run.trec").write_text("q1 Q0 gone 1 1.0 run\n")
    Path("corpus.jsonl").write_text('{"id": "a", "text": "words"}\n')
    [line] = loadtest(flags, exit_code=2).output.splitlines()
    assert line.startswith("error: ")
    assert cause in line
    assert stand.requests == []


def test_options_that_the_server_rejects_end_the_test_at_once(loadtest, stand):
    stand.before = lambda _, context: context.abort(grpc.StatusCode.INVALID_ARGUMENT, "strong_k is wrong")
    assert "strong_k is wrong" in loadtest(exit_code=2).stderr
    assert len(stand.requests) == 1


def test_search_needs_an_index(loadtest, stand):
    stand.info.ClearField("index")
    assert "has no index; test Rerank with --run and --corpus" in loadtest(exit_code=2).stderr


def test_no_server_is_exit_code_2(loadtest):
    with refusing_target() as target:
        assert f"no server is ready at {target}" in loadtest(f"--target {target}", exit_code=2).stderr


def test_the_manual_names_every_flag():
    manual = (Path(__file__).parents[2] / "docs/how-to/load-testing.md").read_text()
    flags = {flag for option in typer.main.get_command(app).commands["loadtest"].params for flag in option.opts}
    assert flags - set(re.findall(r"--[a-z-]+", manual)) == set()


def test_several_targets_share_the_load_and_no_failure_is_retried(loadtest, stand):
    with standing() as other:
        other.before = lambda _, context: context.abort(grpc.StatusCode.UNAVAILABLE, "draining")
        targets = f"--target {stand.target} --target {other.target}"
        summary = json.loads(loadtest(f"{targets} --json", exit_code=1).stdout)["summary"]
        assert (summary["sent"], summary["answered"], len(other.requests)) == (20, 10, 10)
        assert "--size measures one server" in loadtest(f"{targets} --size", exit_code=2).stderr
    assert f"ready at {other.target}" in loadtest(targets, exit_code=2).stderr
