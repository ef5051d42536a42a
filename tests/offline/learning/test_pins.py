"""What simulated clicks on pages with pinned hits teach."""

import random

import pytest

from rerankd.offline.learning.feedback.tallies import tally
from rerankd.offline.traffic.ledger import open_ledger
from tests.offline.learning.clicks import Log, clicked, votes
from tests.offline.learning.office import ASKED, TEAMS, UNSEEN


def test_a_pinned_hit_has_no_tally_and_the_others_keep_their_ranks(tmp_path):
    log = Log(tmp_path / "log")
    for number in range(8):
        log.add(f"query {number}", ["pin", "a", "b"], ["pin", "b"] if number % 2 else ["pin"], pinned=["pin"])
    with open_ledger() as ledger:
        ledger.read([log.path])
        found = tally(ledger, "")
    assert (found.successful_count, list(found.successes.numbers)) == (4, ["b"])
    ranks = [(doc_id, one.rank) for by_id in found.by_period[-1].values() for doc_id, one in by_id.items()]
    assert ranks == [("b", pytest.approx(3))] * 4
    assert [hit.id for hit in found.samples[-1][0].impression.shown.hits] == ["a", "b"]


def test_the_memory_learns_the_answers_and_not_the_pin_that_everyone_clicks(learn, tmp_path):
    rng, log = random.Random(0), Log(tmp_path / "log")
    pages = {text: (["promo", *rng.sample(TEAMS, 10)], team) for text, team in ASKED.values()}
    for text in rng.sample([*pages] * 8, len(pages) * 8):
        page, team = pages[text]
        log.add(text, page, {"promo", *clicked(rng, page, {team}, (1.0, 0.05))}, pinned=["promo"])
    _, config = learn(log)
    found = {query: votes(config, query) for query in UNSEEN}
    assert not any("promo" in one for one in found.values())
    assert sum(max(found[query], key=found[query].get) == team for query, team in UNSEEN.items()) >= 8
