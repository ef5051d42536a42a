"""What one caller with no session ids can do to a learning. The clicks are simulated."""

import random
from dataclasses import replace

import numpy as np
import pytest

from rerankd.offline.fitting.lists import Measured
from rerankd.offline.learning.feedback.request_weights import RequestWeights
from rerankd.offline.learning.feedback.shown_pages import click_gain
from rerankd.offline.traffic.ledger import open_ledger
from tests.offline.learning.clicks import Log, office_log, votes
from tests.offline.learning.office import ASKED, TEAMS, UNSEEN
from tests.offline.made import ids

QUERY, ANSWER, WRONG = "laptop problem", "Alder", "Hazel"
# The wrong document has a low lexical score and a high dense one, so the flood speaks for other weights too.
SCORES = [(0.0, 1.0) if team == WRONG else (1 - rank / 20, 0.3) for rank, team in enumerate(TEAMS)]


def flood(log, kind):
    rng = random.Random(0)
    for number in range(2000):
        text = f"{QUERY} {number % 200}" if kind == "reworded" else QUERY
        others = rng.sample(TEAMS, 1) if kind == "varied" and number % 10 == 0 else []
        clicked = [] if kind == "with gaps" and number % 3 == 1 else [WRONG, *others]
        log.add(text, TEAMS, clicked, scores=SCORES)


@pytest.mark.parametrize("kind", ["plain", "varied", "reworded", "with gaps"])
def test_a_flood_of_clicks_moves_neither_the_weights_nor_the_other_queries(learn, tmp_path, kind):
    log = office_log(tmp_path / "log")
    _, before = learn(log)
    flood(log, kind)
    report, after = learn(log)
    assert after.options.weights == before.options.weights
    for query, team in (UNSEEN | {QUERY: ANSWER}).items():
        found = votes(after, query)
        assert max(found, key=found.get) == team, query
    gain = report["traffic"]["estimates"]["all"]["gain"]
    assert gain is None or gain["high"] - gain["low"] > 0.1


@pytest.mark.parametrize("kind", ["plain", "reworded"])
def test_a_flood_alone_is_no_evidence(learn, tmp_path, kind):
    log = office_log(tmp_path / "log", 2, appeals=(0.3, 0.3))
    flood(log, kind)
    report, config = learn(log)
    assert report["traffic"]["changes"] == [] and (config.memory, config.options.weights) == (None, {})


def test_a_query_s_weight_is_bounded_and_its_click_rate_kept(tmp_path):
    rng, log = random.Random(0), Log(tmp_path)
    for number in range(4000):
        text = "popular" if number % 2 else rng.choice([*ASKED]) + str(number)
        log.add(text, ids(10), rng.sample(ids(10), 1) if rng.random() < 0.25 else [])
    with open_ledger() as ledger:
        ledger.read([tmp_path])
        weights = RequestWeights(ledger, "")
        found = [
            (weights.of(one.row), bool(one.clicks))
            for one in ledger.join.impressions()
            if ledger.text(one.query) == "popular"
        ]
    clicks = sum(weight for weight, clicked in found if clicked)
    assert clicks == pytest.approx(5 * 10) and clicks / sum(weight for weight, _ in found) == pytest.approx(
        0.25, abs=0.03
    )


@pytest.mark.parametrize("share", [0.4, 0.7, 0.9])
def test_a_popular_query_with_one_clear_answer_keeps_that_answer(tmp_path, share):
    rng, log, (best, second) = random.Random(0), Log(tmp_path), ids(2)
    for number in range(2000):
        log.add("popular", ids(10), [best] if rng.random() < share else [second] * (number % 2))
        if number % 10 == 0:
            log.add(f"rare {number}", ids(10), rng.sample(ids(10)[2:], 1))
    with open_ledger() as ledger:
        ledger.read([tmp_path])
        weights = RequestWeights(ledger, "")
        popular = [one for one in ledger.join.impressions() if ledger.text(one.query) == "popular"]
    found = np.average([0 in one.clicks for one in popular], weights=[weights.of(one.row) for one in popular])
    assert found == pytest.approx(share, abs=0.05)
    assert sum(weights.of(one.row) for one in popular) > 40


@pytest.mark.parametrize("repeated", ["queries", "documents"])
def test_repeats_of_one_query_or_one_document_do_not_narrow_the_interval(repeated):
    new, each = np.r_[np.full(5000, 1.2), np.ones(20)], np.arange(5020)
    pages = replace(Measured(new, np.zeros(5020), each, each, each), **{repeated: np.maximum(each, 4999)})
    gain = click_gain([(pages, replace(pages, quality=np.ones(5020)))]).gain
    assert gain.mean == pytest.approx(0.2, abs=0.001) and gain.low <= 0
