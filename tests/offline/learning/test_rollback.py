"""`rerankd learn --rollback`, and the learnings that follow it. The clicks are simulated."""

import json
import shutil
import tomllib
from types import SimpleNamespace

import pytest

from rerankd import Engine
from rerankd.common.errors import InputError
from rerankd.config.loading import load_config
from rerankd.offline.learning import folder, rollback
from rerankd.offline.learning.folder import locked
from tests.offline.learning.clicks import office_log, votes
from tests.offline.learning.office import run
from tests.offline.made import ids
from tests.support.waiting import wait_until

OWN = """
# For the launch.
top_n = 7
synonyms = [["sofa", "couch"]]

[[rules]]
query = "gym"  # asked for by Ana
pin = ["d3"]
"""


def roll_back(out, *flags):
    return run("learn", "--rollback", *flags, out=out).stdout


def content(config):
    """Its summary and its settings."""
    text = config.read_text()
    return text.splitlines()[0], tomllib.loads(text)


def kill(*_):
    raise KeyboardInterrupt


@pytest.fixture
def nights(learn, tmp_path):
    """Two learnings, each of which changed the memory."""
    out, log = tmp_path / "out", office_log(tmp_path / "log")
    config = out / "rerankd.toml"
    _, first = learn(log)
    first_content = content(config)
    log.add("new question", ids(10), ["d3"], "helpful")
    _, second = learn(log, budget_ms=500)
    assert first.memory != second.memory
    return SimpleNamespace(**locals())


def test_it_goes_back_one_change_at_a_time_and_runs_that_changed_nothing_do_not_count(nights, learn, tmp_path):
    learn(nights.log, budget_ms=500)
    unchanged = run("learn", "--prune", out=nights.out, records=nights.log.path, budget_ms=500)
    assert f"left {nights.config} as it was" in unchanged.stderr
    out = shutil.move(nights.out, tmp_path / "moved")
    said = roll_back(out)
    assert nights.first.memory.name in said and "Restored budget_ms" in said and "1 earlier change" in said
    assert content(out / "rerankd.toml") == nights.first_content

    assert json.loads(roll_back(out, "--json"))["restored"]["memory"] is None
    assert load_config(out / "rerankd.toml") == load_config()
    with pytest.raises(InputError, match="left to undo"):
        roll_back(out)


def test_a_running_engine_takes_up_the_config_and_the_memory_together(nights):
    with Engine(config=nights.config, reload_interval_s=0.05) as engine:
        roll_back(nights.out)
        wait_until(lambda: nights.first.memory.name.endswith(engine.info().memory.version))


def test_edits_made_since_are_kept(nights):
    nights.config.write_text(
        nights.config.read_text().replace("budget_ms = 500", "budget_ms = 450\nstrong_k = 5") + OWN
    )
    nights.config.chmod(0o600)
    assert "Kept your later edits of budget_ms" in roll_back(nights.out)
    now = load_config(nights.config)
    assert (now.memory, now.budget_ms, now.strong_k, now.top_n) == (nights.first.memory, 450, 5, 7)
    assert OWN.strip() in nights.config.read_text() and nights.config.stat().st_mode & 0o777 == 0o600


def test_rules_outlast_a_learning_that_adds_keys_of_another_config_and_its_rollback(nights, learn, tmp_path):
    nights.config.write_text(nights.config.read_text() + OWN)
    rules = load_config(nights.config).rules
    (server := tmp_path / "server.toml").write_text(
        'workers = 1\n[[boosts]]\nfield = "stock"\nlog = true\nweight = 1\n'
    )
    learn(nights.log, config=server, budget_ms=600)
    roll_back(nights.out)
    now = load_config(nights.config)
    assert (now.rules, now.workers, len(now.boosts), now.budget_ms) == (rules, 1, 1, 500) and rules and now.synonyms


def test_an_edit_during_a_learning_is_kept(nights, learn, monkeypatch):
    def edit(report):
        nights.config.write_text(nights.config.read_text() + OWN)
        return ""

    monkeypatch.setattr("rerankd.offline.learning.learning.page", edit)
    assert learn(nights.log, budget_ms=600)[1].top_n == 7


def test_a_first_learning_goes_back_to_its_incumbent_and_stores_no_secret(learn, tmp_path):
    (server := tmp_path / "server.toml").write_text('api_keys = ["hunter2hunter2hunter2"]\nlexical_weight = 3\n')
    assert learn(office_log(tmp_path / "log"), config=server)[1].memory
    assert "hunter2" not in (tmp_path / "out/rerankd.toml.revisions.json").read_text()
    roll_back(tmp_path / "out")
    assert load_config(tmp_path / "out/rerankd.toml") == load_config(server)


def test_the_nightly_learning_keeps_evidence_and_waits_to_be_resumed(nights, learn, tmp_path):
    roll_back(nights.out)
    later = office_log(tmp_path / "later", start=1000)
    later.add("asked in the pause", ids(10), ["d3"], "helpful")
    report, _ = learn(later, budget_ms=500)
    assert report["paused"] and "--resume" in report["headline"] and content(nights.config) == nights.first_content

    run("learn", "--resume", out=nights.out, records=nights.log.path, budget_ms=500)
    assert votes(load_config(nights.config), "asked in the pause")
    assert "paused" not in learn(nights.log, budget_ms=500)[0]
    roll_back(nights.out)
    assert load_config(nights.config) == nights.first


@pytest.mark.parametrize("order", [["forget", "roll back"], ["roll back", "forget"]])
def test_a_forgotten_session_does_not_come_back(learn, tmp_path, order):
    log = office_log(tmp_path / "log")
    log.add("my secret ailment", ids(10), ["d3"], "helpful", session_id="patient")
    _, first = learn(log)
    before = votes(first, "my secret ailment")
    learn(log, budget_ms=500)
    for step in order:
        learn(log, forget="patient") if step == "forget" else roll_back(tmp_path / "out")
    now = load_config(tmp_path / "out/rerankd.toml")
    assert "d3" in before and "d3" not in votes(now, "my secret ailment") and votes(now, "laptop problem")


def test_a_memory_that_has_gone_is_not_put_in_the_config(nights):
    shutil.rmtree(nights.first.memory)
    with pytest.raises(InputError, match=f"nothing was changed.*{nights.first.memory.name}"):
        roll_back(nights.out)
    assert load_config(nights.config) == nights.second


def test_a_memory_of_another_embedder_waits_for_the_index(nights, office, tmp_path):
    run("index", office.corpus, out=tmp_path / "index", embedding_model="sentence-transformers/all-MiniLM-L6-v2")
    with pytest.raises(InputError, match="index --rollback` first"):
        roll_back(nights.out, "--index", tmp_path / "index")


def test_it_is_refused_during_a_learning_and_with_a_learnings_flags(nights):
    with locked(nights.config), pytest.raises(InputError, match="being written"):
        roll_back(nights.out)
    with pytest.raises(InputError, match="leave out the rest"):
        roll_back(nights.out, "--events", "clicks.csv")


@pytest.mark.parametrize("has_replaced", [False, True])
def test_a_killed_rollback_is_finished_by_the_next_which_goes_no_further(nights, monkeypatch, has_replaced):
    replace = rollback.replace_config
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rollback, "replace_config", lambda *files: kill(has_replaced and replace(*files)))
        rollback.roll_back(nights.out)
    roll_back(nights.out)
    assert load_config(nights.config) == nights.first


def test_a_learning_that_was_killed_as_it_published_is_not_a_change(nights, learn, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(folder, "replace_config", kill)
        learn(nights.log, budget_ms=600)
    learn(nights.log, budget_ms=700)
    roll_back(nights.out)
    roll_back(nights.out)
    assert load_config(nights.config) == nights.first
