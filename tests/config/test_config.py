import inspect
import re
import tomllib
from pathlib import Path

import pytest

from rerankd.cli.serve import serve
from rerankd.common.errors import InputError
from rerankd.config.loading import load_collection, load_config
from rerankd.config.settings import Config
from rerankd.ranking.ranker import Weights
from rerankd.ranking.target import Options

PAGE = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text()


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text="", env=None, **flags):
        for name, value in (env or {}).items():
            monkeypatch.setenv(name, value)
        (tmp_path / "rerankd.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(tmp_path / "rerankd.toml", **flags)

    return load


def test_the_page_has_every_key_with_its_default():
    rows = re.findall(r"^\| `(\w+)` \| (?:unset|`(.+?)`) \|", PAGE, re.MULTILINE)
    documented = {key: tomllib.loads(f"value = {text}")["value"] if text else None for key, text in rows}
    assert documented == Config().model_dump(mode="json")
    assert len(rows) == len(documented)


@pytest.mark.parametrize("line", ["score_long_documents = false", 'too_many_documents = "Keep"'])
def test_a_stored_config_with_a_removed_setting_opens_and_says_so(load, caplog, line):
    assert load(f"{line}\ntop_n = 3") == load("top_n = 3")
    assert f"{line.split()[0]} is ignored" in caplog.text


def test_keep_is_refused_outside_a_file(load):
    with pytest.raises(InputError, match=r"RERANKD_TOO_MANY_DOCUMENTS.*'reorder' or 'refuse'"):
        load(env={"RERANKD_TOO_MANY_DOCUMENTS": "keep"})


def test_the_page_has_every_flag():
    [row] = re.findall(r"^\| Flag \|.*", PAGE, re.MULTILINE)
    flags = {flag.replace("-", "_") for flag in re.findall(r"`--([\w-]+)`", row)}
    assert flags == set(inspect.signature(serve).parameters) - {"config"}


def test_the_pages_example_loads(load):
    [example] = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    assert load(example).options == Options(strong_k=20, budget_s=0.25, arms=("lexical", "dense"))


def test_the_examples_of_ranking_load(load, tmp_path):
    page = (Path(__file__).parents[2] / "docs/explanation/ranking.md").read_text()
    config = load("".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)))
    assert config.options.weights["strong"] == Weights(logit=1, lexical=2, dense=5, memory=8)
    assert [boost.half_life_s for boost in config.options.boosts] == [None, None, None, 30 * 86_400]
    assert config.memory.parent == tmp_path


def test_flags_override_variables_which_override_the_file(load):
    env = {"RERANKD_PORT": "2", "RERANKD_TOP_N": "2", "rerankd_cheap_k": "2", "RERANKD_STRONG_K": ""}
    config = load("port = 1\ntop_n = 1\ncheap_k = 1\nstrong_k = 1\nworkers = 1", env, port=0, workers=None)
    assert (config.port, config.top_n, config.cheap_k, config.strong_k, config.workers) == (0, 2, 2, 1, 1)


def test_variables_hold_every_kind_of_value(load):
    values = {"ARMS": "Dense, lexical", "LADDER": "[[9, 3]]", "MODE": "MODE_CHEAP_ONLY", "ADAPTIVE": "false"}
    config = load(env={f"RERANKD_{key}": value for key, value in {**values, "SCORE_CACHE_SIZE": "0"}.items()})
    assert (config.arms, config.plans, config.mode) == (("dense", "lexical"), ((9, 3),), "cheap-only")
    assert (config.adaptive, config.score_cache_size) == (False, 0)


def test_a_file_as_people_save_it(load):
    typed = '\ufeff# Ours\r\nBudget-MS = "250"\r\n\r\nmode = " Strong_Only "\r\narms = "dense"\r\nTOP_N = 5.0'
    assert load(typed) == load('budget_ms = 250\nmode = "strong-only"\narms = ["dense"]\ntop_n = 5') != Config()


def test_paths_are_relative_to_the_file(load, tmp_path):
    config = load('index = "ix"\nstrong_model = "./models/ours"\ncheap_model = "team/model"')
    assert (config.index, Path(config.strong_model)) == (tmp_path / "ix", tmp_path / "models/ours")
    assert config.cheap_model == "team/model"
    assert load('index = "~/ix"').index == Path.home() / "ix"
    assert load('index = "ix"', index=Path("given")).index == Path("given")


@pytest.mark.parametrize(
    ("server", "entry", "own", "writable"),
    [
        ("true", "", "", True),
        ("true", "", "writable = false", False),
        ("true", ", writable = false", "writable = true", False),
        ("true", ", writable = true", "writable = false", True),
        ("false", "", "writable = true", False),
        ("false", ", writable = true", "", False),
    ],
)
def test_a_collection_can_be_kept_read_only_but_not_made_writable(load, tmp_path, server, entry, own, writable):
    (tmp_path / "shop.toml").write_text(own)
    config = load(f'writable = {server}\n[collections]\nshop = {{ index = "ix", config = "shop.toml"{entry} }}')
    assert load_collection(config, "shop").writable is writable


def test_an_unknown_variable_gets_a_warning(load, caplog):
    assert load(env={"RERANKD_BUDGET": "200", "RERANKD_DATA": "data"}) == Config()
    assert caplog.messages == ["RERANKD_BUDGET is ignored: did you mean budget_ms?"]


def test_what_kubernetes_sets_for_a_service_named_rerankd_is_ignored(load, caplog):
    link = "tcp://127.0.0.1:80"
    links = {"PORT": link, "PORT_80_TCP": link, "PORT_80_TCP_PORT": "80", "SERVICE_PORT_GRPC": "80", "WEB_PORT": link}
    env = {f"RERANKD_{key}": value for key, value in {**links, "SERVICE_HOST": "127.0.0.1"}.items()}
    assert (load(env=env).port, load("port = 7").port, caplog.messages) == (50051, 7, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("top_k = 5", "rerankd.toml: unknown key 'top_k': did you mean top_n?"),
        ("[server]\nport = 1", "unknown key 'server': keys go at the top"),
        ("top_n = 1\nTop-N = 2", "top_n is set twice"),
        ("port: 1", "rerankd.toml is not TOML in UTF-8: Expected '=' after a key in a key/value pair (at line 1"),
        ("port = 1".encode("utf-16"), "rerankd.toml is not TOML in UTF-8"),
        ("new_key = 1\nformat_version = 2", "has format_version 2, and this release reads up to 1"),
        ("port = 70000", "rerankd.toml: port: Input should be less than or equal to 65535, not 70000"),
        ('budget_ms = "200ms"', "budget_ms: Input should be a valid number"),
        ("budget_ms = nan", "budget_ms: Input should be a finite number"),
        ("top_n = 2147483648", "top_n: Input should be less than or equal to 2147483647"),
        ("top_n = false", "top_n cannot be true or false"),
        ('mode = "fast"', "mode: Input should be 'cascade', 'strong-only', 'cheap-only' or 'first-stage', not 'fast'"),
        ('strong_model = ""', "strong_model: String should have at least 1 character"),
        ("arms = []", "arms is empty"),
        ("ladder = [100, 30]", "ladder must be a list of [cheap_k, strong_k] pairs"),
        ("ladder = [[9000, 30]]", "ladder reaches 9000, above max_documents (5000)"),
        ("max_documents = 50\nstrong_k = 51", "strong_k reaches 51, above max_documents (50)"),
        ("max_budget_ms = 100", "budget_ms is above max_budget_ms (100)"),
        ("lexical_weight = 0\ndense_weight = 0", "leaves no arm"),
        ('fusion = "sum"', "fusion: Input should be 'rrf' or 'score'"),
        ("strong_weights = { dence = 1 }", "strong_weights.dence: there is no such name here"),
        ("first_stage_weights = { logit = 1 }", "first_stage_weights.logit: there is no such name here"),
        ("cheap_weights = { memory = nan }", "cheap_weights.memory: Input should be a finite number"),
        ("boosts = [{ field = 'views', log = true }]", "boosts[0].weight: Field required"),
        ("boosts = [{ field = 'views', weight = 1 }]", "boost on 'views': it needs exactly one of"),
        ("boosts = [{ field = 'day', weight = 1, half_life_days = 1e300 }]", "at most 1000 years"),
    ],
)
def test_a_bad_file_gives_one_line(load, text, message):
    with pytest.raises(InputError) as caught:
        load(text)
    assert message in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("env", "flags", "message"),
    [
        ({"RERANKD_PORT": "many"}, {}, "^RERANKD_PORT: .*'many'$"),
        ({"RERANKD_PORT": "2"}, {"port": -1}, "^--port: .*-1$"),
        ({"RERANKD_LADDER": "100,30"}, {}, "must be JSON.*ladder"),
    ],
)
def test_a_bad_value_is_blamed_on_its_source(load, env, flags, message):
    with pytest.raises(InputError, match=message):
        load("port = 1", env, **flags)
