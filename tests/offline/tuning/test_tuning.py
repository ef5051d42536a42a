"""Seeded made-up sweeps, in which the right setting is known because it was planted."""

import json
import random
import tomllib
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.special import expit
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.common.errors import InputError
from rerankd.config.loading import load_config
from rerankd.offline.evaluation.answers import read_judgments
from rerankd.offline.tuning.calibrating import Hit, fit_platt, reliability
from rerankd.offline.tuning.choosing import frontier, smoothed
from rerankd.offline.tuning.grid import Grid
from rerankd.offline.tuning.inputs import read_swept
from rerankd.offline.tuning.thresholds import OrderedQuery, threshold
from rerankd.offline.tuning.validation import splits
from rerankd.ranking.cut import Calibration
from rerankd.ranking.ladder import Plan
from rerankd.ranking.ranker import Ranker, Stage
from rerankd.records.record import encode
from rerankd.records.replay import rank_candidates
from tests.offline.made import fused, gain, ids, logits, record, swept

PARTS = {"cheap_model": 'a "cheap" one \U0001f9a6\n', "strong_model": "strong"}
DEPTH = 30


def world(answer_rank, cheap_lift, strong_lift, count=40, seed=0, noise=3):
    """Each query has one answer. A model's logits are noise, plus its lift for the answer. Pairs cost 1 and 10 ms."""
    rng, records, qrels = random.Random(seed), [], {}
    for name in ids(count, "q"):
        answer = f"d{answer_rank(rng)}"
        cheap, strong = (
            {d: rng.gauss(0, noise) + lift * (d == answer) for d in ids(DEPTH)} for lift in (cheap_lift, strong_lift)
        )
        records.append(swept(name, ids(DEPTH), cheap, strong, fingerprint_parts=PARTS))
        qrels[name] = answer
    return records, qrels


def anywhere(rng):
    return rng.randint(1, DEPTH)


@pytest.fixture
def tune(tmp_path):
    def run(records, qrels, budget_ms=400, *flags):
        (tmp_path / "sweep.jsonl").write_bytes(b"".join(map(encode, records)))
        (tmp_path / "qrels.txt").write_text("".join(f"{name} 0 {doc} 1\n" for name, doc in qrels.items()))
        files = {"records": "sweep.jsonl", "qrels": "qrels.txt", "out": "tuned.toml"}
        words = [f"--budget-ms={budget_ms}", *(f"--{flag}={tmp_path / name}" for flag, name in files.items())]
        output = CliRunner().invoke(app, ["tune", *words, *(flags or ["--json"])], catch_exceptions=False).stdout
        return output if flags else json.loads(output), load_config(tmp_path / "tuned.toml")

    return run


def test_a_good_reranker_runs_as_deep_as_the_budget_allows_with_a_ladder_below(tune):
    # Logits this small drown in the default prior, so there is something to tune.
    result, config = tune(*world(anywhere, 0.5, 3, noise=0.3), 150)
    assert result["decision"] == "tuned" and (config.budget_ms, config.prior_weight) == (150, 0)
    assert config.ladder[0][0] == DEPTH and config.ladder[0][1] >= 8 and config.ladder[-1] == (0, 0)
    costs_ms = [cheap_k + 10 * strong_k for cheap_k, strong_k in config.ladder]
    assert costs_ms == sorted(set(costs_ms), reverse=True)
    assert [100 < rung["cost_ms"] < 150 for rung in result["rungs"] if rung["served_share"]] == [True]
    assert [rung["cost_ms"] for rung in result["rungs"]] == pytest.approx(costs_ms)
    quality = {name: one["ndcg"] for name, one in result["held_out"].items()}
    assert quality["tuned"] > quality["default"] > quality["first_stage"] and quality["tuned"] > quality["fixed_depth"]
    assert config.tuned_fingerprint == PARTS and not result["notes"]


def test_a_default_that_already_runs_the_best_plan_is_kept(tune):
    result, config = tune(*world(anywhere, 5, 30), 150)
    assert result["decision"] == "default-wins" and config.prior_weight == 1
    assert [(one["cheap_k"], one["strong_k"]) for one in result["rungs"] if one["served_share"]] == [(DEPTH, 8)]


def test_a_harmful_reranker_is_not_run(tune, tmp_path):
    result, config = tune(*world(lambda rng: 1, -30, -30))
    opening = (tmp_path / "tuned.toml").read_text().splitlines()[0]
    assert "turns reranking off" in opening and "not significant" not in opening
    assert config.ladder == ((0, 0),) and result["held_out"]["tuned"]["ndcg"] == 1
    assert any("min_relevance" in note for note in result["notes"])


def test_reranking_stays_on_for_a_server_that_cuts_on_relevance(tune, tmp_path):
    (tmp_path / "tuned.toml").write_text("min_relevance = 0.1")
    output, _ = tune(*world(lambda rng: 1, -30, -30), 400, "--json", "--overwrite")
    assert json.loads(output)["setting"]["ladder"][0] != [0, 0]


def test_a_config_with_a_typing_mistake_is_not_written_over(tune, tmp_path):
    (tmp_path / "tuned.toml").write_text(typed := 'api_keys = ["a"')
    with pytest.raises(InputError, match="is not TOML"):
        tune(*world(anywhere, 5, 30, count=3), 400, "--overwrite")
    assert (tmp_path / "tuned.toml").read_text() == typed


def test_a_useless_reranker_gives_way_to_no_reranking(tune):
    assert tune(*world(lambda rng: rng.randint(1, 2), 0, 0))[1].ladder == ((0, 0),)


def test_the_reserve_for_the_reply_is_not_promised_to_the_models(tune, tmp_path, monkeypatch):
    records, qrels = world(anywhere, 5, 30)

    def depths(records):
        words, config = tune(records, qrels, 60, "--json", "--overwrite")
        return {one["cheap_k"] for one in json.loads(words)["rungs"] if one["served_share"]}, config.reply_reserve_ms

    assert depths(records) == ({DEPTH}, 6)
    assert depths([replace(one, sweep=replace(one.sweep, reply_reserve_ms=55)) for one in records]) == ({0}, 55)
    (tmp_path / "tuned.toml").write_text("reply_reserve_ms = 55")
    assert depths(records) == ({0}, 55)
    assert "where no model has time to run" in (tmp_path / "tuned.toml").read_text()
    monkeypatch.setenv("RERANKD_REPLY_RESERVE_MS", "1")
    assert depths(records) == ({DEPTH}, 1)


def test_a_gain_over_no_reranking_that_may_be_luck_is_flagged(tune):
    records = [swept(name, ids(5), strong=logits(5, d1=9, d5=20 * (name in ids(3, "q")))) for name in ids(30, "q")]
    records = [replace(one, fingerprint_parts={"strong_model": "strong"}) for one in records]
    result, config = tune(records, dict.fromkeys(ids(30, "q"), "d1") | dict.fromkeys(ids(3, "q"), "d5"))
    assert config.ladder[0] == (0, 5) and "not significantly better than no reranking" in result["notes"][-1]


def test_a_harmful_cheap_model_is_skipped(tune):
    _, config = tune(*world(lambda rng: rng.randint(1, 8), -30, 30), 150)
    assert config.ladder[0][1] >= 8 and not any(cheap_k for cheap_k, _ in config.ladder)
    assert 10 * config.ladder[0][1] < 150 and list(config.ladder) == sorted(config.ladder, reverse=True)


def test_among_equally_good_plans_the_cheapest_wins(tune, tmp_path):
    result, config = tune(*world(lambda rng: rng.randint(1, 3), 100, 100))
    assert "a gain of 0.000" in (tmp_path / "tuned.toml").read_text()
    assert result["held_out"]["tuned"]["ndcg"] == result["held_out"]["default"]["ndcg"] == 1
    assert config.ladder[0][0] + 10 * config.ladder[0][1] <= 20


def test_the_better_arm_gets_the_weight(tune):
    rng, lexical, dense = random.Random(0), ids(10, "x"), ids(10)
    flat = dict.fromkeys(lexical + dense, 0.0)
    records = []
    for name in ids(30, "q"):
        one = fused(name, lexical, dense, 20, cheap=flat, strong=flat, fingerprint_parts=PARTS)
        records.append(one)
    result, config = tune(records, {one.request_id: f"d{rng.randint(2, 4)}" for one in records})
    assert config.dense_weight > config.lexical_weight
    assert result["held_out"]["tuned"]["ndcg"] >= gain(4)


@pytest.mark.parametrize("seed", range(4))
def test_on_pure_noise_no_config_is_written_that_did_worse_than_the_default(tune, seed):
    result, config = tune(*world(anywhere, 0, 0, count=47, seed=seed))
    gain = result["held_out"]["tuned"]["against_default"]
    # The best of all the settings would beat the default every time.
    assert gain["low"] <= 0
    assert gain["mean"] > 0 or (result["decision"], config.prior_weight) == ("default-wins", 1)


def test_too_few_queries_keep_the_defaults_and_say_so(tune):
    words, config = tune(*world(anywhere, 5, 30, count=12), 400, "--overwrite")
    assert "Too few to tell plans apart: 12 judged queries" in words
    assert (config.prior_weight, config.calibrations) == (1, {})


def test_kept_defaults_are_served_only_as_deep_as_they_were_measured(tune, tmp_path):
    output, config = tune(*world(anywhere, 5, 30, count=3), 400, "--json", "--strong-depth=10")
    assert config.ladder[0] == (DEPTH, 10)
    assert list(config.ladder) == [(rung["cheap_k"], rung["strong_k"]) for rung in json.loads(output)["rungs"]]

    whole = swept("q1", ids(100), logits(100), logits(100), fingerprint_parts=PARTS)
    (tmp_path / "tuned.toml").unlink()
    assert tune([whole], {"q1": "d1"}, 400, "--overwrite")[1].ladder == ()


def test_queries_with_no_relevant_candidate_do_not_count(tune):
    records, qrels = world(anywhere, 5, 30)
    words, config = tune(records, qrels | dict.fromkeys(ids(38, "q"), "elsewhere"), 400, "--overwrite")
    assert "Too few to tell plans apart: 40 judged queries, or 2 without" in " ".join(words.split())
    assert config.ladder[0] == (DEPTH, DEPTH)


@pytest.mark.parametrize(
    ("qrels", "cause"),
    [
        ({"q1": "DOC-1"}, "document id 'd1' in the first and 'DOC-1' in the second$"),
        # tune has no --queries to recommend.
        ({"007": "d1"}, "request id 'q1' in the first and '007' in the second$"),
    ],
)
def test_judgments_that_match_nothing_are_refused_with_an_id_from_each_side(tune, tmp_path, qrels, cause):
    with pytest.raises(InputError, match=cause):
        tune(world(anywhere, 5, 30, count=3)[0], qrels)
    assert not (tmp_path / "tuned.toml").exists()


def test_no_rung_has_a_deeper_strong_stage_than_the_target(tune):
    # The strong model is quick here, and gains where time is too short for the whole cheap stage, but never after it.
    records = [
        swept(name, ids(DEPTH), cheap, strong, pair_ms=(5.0, 1.0), fingerprint_parts=PARTS)
        for name, answer in zip(ids(30, "q"), ["d2", "d30"] * 15, strict=True)
        for cheap, strong in [(logits(DEPTH, **{answer: 50}), logits(DEPTH, d2=50))]
    ]
    _, config = tune(records, dict(zip(ids(30, "q"), ["d2", "d30"] * 15, strict=True)))
    assert config.ladder[0] == (DEPTH, 0) and not any(strong_k for _, strong_k in config.ladder)


def test_repeats_of_a_query_count_once_and_share_a_fold(tune, tmp_path):
    records, qrels = world(anywhere, 5, 30, count=10)
    repeats = [
        replace(one, request_id=f"{one.request_id}-{copy}", query=one.query.upper() + " " * copy)
        for one in records
        for copy in range(3)
    ]
    result, _ = tune(
        records + repeats, {one.request_id: qrels[one.request_id.split("-")[0]] for one in records + repeats}
    )
    assert (result["query_count"], result["usable_query_count"], result["decision"]) == (40, 10, "too-few-queries")

    grid = Grid(read_swept(tmp_path / "sweep.jsonl", read_judgments(tmp_path / "qrels.txt")))
    originals = np.array([case.query_id.split("-")[0] for case in grid.swept.cases])
    for seen, held in splits(np.ones(40, bool), grid.groups):
        assert held.sum() == 8 and set(originals[seen]).isdisjoint(originals[held])


@pytest.mark.parametrize(
    ("cheap", "plan", "target_depth", "hits", "lost"),
    [
        # d12 passes from below the page, where the prior left it.
        (dict.fromkeys(ids(12), -0.01) | {"d1": 5, "d12": 0.01}, Plan(12, 0), 12, 2, -1),
        # The rest of the page is unscored because time ran short, so it stays.
        ({"d1": 5, "d2": -5}, Plan(2, 0), 12, 9, 0),
        # The target would not have scored it either, so it goes.
        ({"d1": 5, "d2": -5}, Plan(2, 0), 2, 1, 0),
    ],
)
def test_a_threshold_cuts_as_the_server_does(cheap, plan, target_depth, hits, lost):
    logged = record("q", ids(12), cheap)
    ranking = rank_candidates(logged, logged.candidates, plan, Ranker.prior(1.0))
    reply = OrderedQuery(0, ranking, [name in ("d1", "d12") for name in ids(12)], [100] * 12)
    found = threshold(0.5, [reply], {0: {}}, target_depth)
    assert (found.hits_a_query, found.text_saved_share, found.relevant_lost_share) == (hits, (10 - hits) / 10, lost)
    strict = threshold(0.5, [reply], {0: {Stage.CHEAP: Calibration(1, -9)}}, target_depth)
    assert strict.relevant_lost_share == 1


@pytest.mark.parametrize("out", ["tuned.toml", "."])
def test_a_tuning_is_rolled_back_with_the_keys_that_it_added(tune, tmp_path, out):
    own = 'synonyms = [["sofa", "couch"]]\n[[rules]]\nquery = "gym"\npin = ["d3"]'
    (config := tmp_path / "tuned.toml").write_text(f"top_n = 3\nstrong_k = 1\ncheap_k = 1\n{own}")
    before = load_config(config)
    records, qrels = world(anywhere, 5, 30)
    records = [replace(one, sweep=replace(one.sweep, reply_reserve_ms=9)) for one in records]
    for _ in range(2):
        tuned = tune(records, qrels, 400, "--overwrite")[1]
    assert tuned.ladder and tuned.reply_reserve_ms == 9
    assert (tuned.synonyms, tuned.rules) == (before.synonyms, before.rules) and tuned.synonyms and tuned.rules
    said = CliRunner().invoke(app, ["learn", "--rollback", "--out", str(tmp_path / out)], catch_exceptions=False).stdout
    assert "Undid the `rerankd tune`" in said and load_config(config) == before


def test_a_config_is_replaced_only_when_told(tune, tmp_path):
    (tmp_path / "tuned.toml").write_text("top_n = 3")
    with pytest.raises(InputError, match="--overwrite"):
        tune(*world(anywhere, 5, 30, count=3))
    assert tomllib.loads((tmp_path / "tuned.toml").read_text()) == {"top_n": 3}
    assert tune(*world(anywhere, 5, 30, count=3), 400, "--overwrite")[1].ladder


@pytest.mark.parametrize("count", [12, 40])
def test_a_retuning_with_no_evidence_keeps_the_tuned_config(tune, count):
    _, tuned = tune(*world(anywhere, 0.5, 3, noise=0.3), 150)
    output, config = tune(*world(anywhere, 0, 0, count=count), 150, "--json", "--overwrite")
    assert json.loads(output)["keeps_incumbent"] and config == tuned and tuned.prior_weight == 0


def test_a_retuning_replaces_a_config_that_is_worse_even_if_only_the_defaults_beat_it(tune, tmp_path):
    (tmp_path / "tuned.toml").write_text('mode = "first-stage"')
    words, config = tune(*world(anywhere, 5, 30), 150, "--overwrite")
    assert words.startswith("This config goes back to the defaults") and config.mode is None


def test_a_config_whose_memory_was_not_swept_is_not_written_over(tune, tmp_path):
    (tmp_path / "tuned.toml").write_text('memory = "memory-0123456789ab"')
    with pytest.raises(InputError, match=r"has a memory that .* was not swept with"):
        tune(*world(anywhere, 5, 30), 150, "--overwrite")


def test_retuning_keeps_a_server_s_own_settings_and_the_file_s_permissions(tune, tmp_path):
    path = tmp_path / "tuned.toml"
    path.write_text('API-Keys = [\n"a\\"ü",\n]\nindex = "here"\nadaptive = false\nprior_weight = 3\nstrong_k = 5')
    path.chmod(0o600)
    for _ in range(2):
        config = tune(*world(anywhere, 5, 30, count=3), 400, "--overwrite")[1]
        assert [key.get_secret_value() for key in config.api_keys] == ['a"ü']
        assert (config.index, config.adaptive) == (tmp_path / "here", False)
        assert (config.prior_weight, config.strong_k, path.stat().st_mode & 0o777) == (3, 5, 0o600)


def test_retuning_keeps_the_users_comments_and_does_not_pile_up_its_own(tune, tmp_path):
    path = tmp_path / "tuned.toml"
    released = (Path(__file__).parents[2] / "formats/version-1/tuned.toml").read_text()
    ours = '# Ask the search team first.\nTop-N = 0x5  # one screen\n\n# port = 1\napi_keys = [\n  "a",  # staging\n]'
    path.write_text(f"{released}\n{ours}\n")
    texts = [tune(*world(anywhere, 5, 30, count=3), 400, "--overwrite") and path.read_text() for _ in range(2)]
    assert ours in texts[0] and texts[0] == texts[1]
    path.write_text(texts[0].replace("budget_ms = 400", "# Ours.\nbudget_ms = 300  # from the SLO"))
    tune(*world(anywhere, 5, 30, count=3), 400, "--overwrite")
    assert "# Ours.\n# budget_ms: from the SLO" in path.read_text()
    assert texts[0].count("Written by") == 1 and released.splitlines()[1] not in texts[0]


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (lambda records: [replace(records[0], fingerprint="f2"), *records[1:]], [], "fingerprints 'f1', 'f2'"),
        (lambda records: records, ["--depth=50"], "--depth is 50, and .* is only 30 deep"),
        (lambda records: records, ["--strong-depth=31"], "--strong-depth is 31"),
        (lambda records: [record("q1", ids(3))], [], "request log"),
        (lambda records: [swept("q1", ids(3))], [], "no reranker's scores"),
        (lambda records: records, ["--budget-ms=nan"], "--budget-ms must be above 0"),
    ],
)
def test_records_that_cannot_answer_are_refused(tune, tmp_path, change, flags, cause):
    records, qrels = world(anywhere, 5, 30, count=3)
    with pytest.raises(InputError, match=cause):
        tune(change(records), qrels, 400, *flags)
    assert not (tmp_path / "tuned.toml").exists()


def test_calibration_beats_the_sigmoid_and_the_base_rate_and_is_on_the_page(tune, tmp_path):
    output, config = tune(*world(anywhere, 5, 8, count=80), 400, "--json", f"--html={tmp_path / 'page.html'}")
    check = json.loads(output)["calibration_check"]
    assert check["calibrated"]["error"] < 0.05 < check["sigmoid"]["error"]
    assert check["calibrated"]["brier"] < min(check["sigmoid"]["brier"], check["base_rate_brier"])
    # For Gaussians of deviation 3 that lie 8 apart, the log-odds rise by 8 / 9 for each logit.
    assert config.strong_calibration.slope == pytest.approx(8 / 9, abs=0.25)
    hits = [one["hits_a_query"] for one in check["thresholds"]]
    assert hits == sorted(hits, reverse=True) and hits[0] > hits[-1]
    assert (tmp_path / "page.html").read_text().count("<img ") == 2


def test_the_fit_recovers_a_known_line_and_never_falls():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 4, 20_000)

    def fitted(slope):
        relevant = rng.random(len(values)) < expit(slope * values - 2)
        return fit_platt([Hit(0, 0, Stage.STRONG, *pair) for pair in zip(values, relevant, strict=True)])

    line = fitted(0.5)
    assert (line.slope, line.intercept) == pytest.approx((0.5, -2), abs=0.06)
    assert fitted(-0.5).slope == 0


def test_reliability_on_paper():
    found = reliability(np.array([0.05, 0.05, 0.9, 1.0]), np.array([0, 1, 1, 1.0]))
    assert found.error == pytest.approx((2 * 0.45 + 2 * 0.05) / 4)
    assert found.brier == pytest.approx((0.05**2 + 0.95**2 + 0.1**2) / 4)


def test_a_plateau_beats_a_spike_and_the_frontier_keeps_only_gains():
    assert np.nanargmax(smoothed(np.array([0.5, 0.72, 0.5, 0.68, 0.7, 0.68, 0.6, np.nan]))) == 4
    assert frontier(np.array([0.5, 0.7, 0.7, 0.6, 0.9, 0.8]), np.array([0, 5, 9, 7, np.nan, 20])) == [0, 1, 5]


def test_folds_hold_each_query_out_once_a_repeat_and_never_see_it():
    queries = np.arange(40) % 4 > 0
    folds = list(splits(queries, np.arange(40), 3))
    assert all(((seen | held) == queries).all() and not (seen & held).any() for seen, held in folds)
    assert (sum(held.astype(int) for _, held in folds) == queries * 3).all()
