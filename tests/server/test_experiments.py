"""A share of the sessions gets a second config."""

import json
import re
from contextlib import closing
from functools import partial

import pytest
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.common.errors import InputError
from rerankd.config.loading import load_candidate, load_config
from rerankd.config.settings import Config
from rerankd.pipeline.runtime import Runtime
from rerankd.records.reading import read_records
from rerankd.server.reloading import ConfigFile
from rerankd_client import Event
from tests.support.servers import LONG_BUDGET_MS, ThreadServer
from tests.support.waiting import wait_until
from tests.support.web import call

QUERY = "how long does a refund take"
SHALLOW = {"cheap_k": 0, "strong_k": 0, "retrieve_k": 10}


@pytest.fixture
def candidate(tmp_path):
    (path := tmp_path / "candidate.toml").write_text("top_n = 3")
    return path


def variants(server, sessions):
    return [server.client.search(QUERY, session_id=name, **SHALLOW).report.variant for name in sessions]


def test_a_session_keeps_its_variant_on_every_replica_and_route(start_server, candidate, tmp_path):
    settings = {"experiment_config": candidate, "experiment_share": 0.25, "http_port": 0}
    first, second = start_server(request_log=tmp_path / "log", **settings), start_server(**settings)
    sessions = [f"visitor-{number}" for number in range(120)]
    dealt = variants(first, sessions)
    assert dealt == variants(second, sessions) and 15 <= dealt.count("candidate") <= 45
    for variant, hits in (("control", 10), ("candidate", 3)):
        session = sessions[dealt.index(variant)]
        assert len(second.client.search(QUERY, session_id=session, **SHALLOW).hits) == hits
        reply = call(second, "/rerank", {"query": QUERY, "texts": ["a"]}, {"X-Session-Id": session})
        assert reply.headers["X-Rerankd-Variant"] == variant
    counted = f'rerankd_variant_duration_seconds_count{{variant="candidate"}} {dealt.count("candidate")}.0'
    wait_until(lambda: counted.encode() in call(first, "/metrics").data)
    experiment = first.client.info().experiment
    first.close()
    assert experiment == second.client.info().experiment and experiment.share == 0.25
    logged = [(one.experiment, one.variant) for one in read_records(tmp_path / "log")]
    assert logged == [(experiment.id, variant) for variant in dealt]


def test_the_command_finds_the_variant_that_hides_what_users_want(start_server, candidate, tmp_path):
    server = start_server(experiment_config=candidate, request_log=tmp_path / "log")
    for number in range(100):
        result = server.client.search(QUERY, session_id=str(number), **SHALLOW)
        server.client.feedback(result.report.request_id, [Event(hit.id) for hit in result.hits[4 + number % 2 :][:1]])
    server.close()
    report = json.loads(CliRunner().invoke(app, ["experiment", "--records", str(tmp_path / "log"), "--json"]).stdout)
    assert report["verdict"]["decision"] == "control-wins"
    assert sum(one["session_count"] for one in report["variants"].values()) == 100


def test_an_experiment_starts_changes_and_ends_without_a_restart(
    candidate, tmp_path, cheap_model, strong_model, sample_index
):
    (path := tmp_path / "rerankd.toml").write_text("")
    flags = {"port": 0, "http_port": 0, "reload_interval_s": 0.02, "budget_ms": LONG_BUDGET_MS}
    runtime = partial(Runtime, cheap=cheap_model, strong=strong_model, index=sample_index)
    with closing(ThreadServer(load_config(path, **flags), runtime, ConfigFile(path, flags)).wait()) as server:
        assert variants(server, ["a"]) == [None]
        path.write_text('experiment_config = "candidate.toml"\nexperiment_share = 1')
        first = wait_until(lambda: server.client.info().experiment)
        assert len(server.client.search(QUERY, **SHALLOW).hits) == 3

        candidate.write_text("top_n = 'many'")
        wait_until(lambda: b'rerankd_reload_failed{part="config"} 1.0' in call(server, "/metrics").data)
        assert server.client.info().experiment == first
        candidate.write_text("top_n = 4")
        wait_until(lambda: server.client.info().experiment != first)
        assert len(server.client.search(QUERY, **SHALLOW).hits) == 4

        path.write_text("top_n = 4")
        wait_until(lambda: not server.client.info().experiment)
        assert variants(server, ["a"]) == [None]


def test_a_candidate_inherits_settings_but_never_half_of_a_tuning(candidate):
    control = Config(experiment_config=candidate, budget_ms=90, strong_weights={"dense": 2}, ladder=[[10, 5]])
    kept = load_candidate(control)
    assert (kept.top_n, kept.budget_ms, kept.strong_weights.dense, kept.ladder) == (3, 90, 2, ((10, 5),))
    candidate.write_text('prior_weight = 2\nport = 50051\nexperiment_config = "other.toml"')
    own = load_candidate(control)
    assert (own.prior_weight, own.budget_ms, own.strong_weights, own.ladder) == (2, 90, None, ())


@pytest.mark.parametrize(
    ("text", "cause"),
    [('strong_model = "other"', "changes strong_model"), ("top_n = -1", "top_n: "), ("topn = 1", "did you mean top_n")],
)
def test_a_bad_candidate_is_named(candidate, text, cause):
    candidate.write_text(text)
    with pytest.raises(InputError, match=f"{re.escape(str(candidate))}.*{cause}"):
        load_candidate(Config(experiment_config=candidate))
