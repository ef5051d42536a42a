"""Tenants that share a learning. The clicks are simulated."""

import pytest

from rerankd.common.errors import InputError
from rerankd.offline.traffic.ledger import open_ledger
from tests.offline.learning.clicks import lexical_log, office_log, votes
from tests.offline.learning.office import UNSEEN
from tests.offline.made import ids
from tests.offline.traffic.logs import event, request, write_log

ACME, BOLT = ({"scope": f"{name}-scope", "caller": name} for name in ("acme", "bolt"))


def acme_votes(config):
    return [votes(config, query, ACME["scope"]) for query in UNSEEN]


def test_one_tenant_s_clicks_change_nothing_that_another_is_served(learn, tmp_path):
    _, before = learn(office_log(tmp_path / "acme", **ACME))
    assert [max(found, key=found.get) for found in acme_votes(before)] == [*UNSEEN.values()]

    # With no scope, the first of these logs changes the weights, and the second the click model and the memory.
    logs = (
        lexical_log(tmp_path / "bolt", 1000, start=1000, **BOLT),
        office_log(tmp_path / "more", 8, (1, 0), 1, 1000, **BOLT),
    )
    _, after = learn(*logs)
    assert after.options == before.options and acme_votes(after) == acme_votes(before)
    assert votes(after, "laptop problem", BOLT["scope"]) and not votes(after, "laptop problem")


def test_a_tenant_s_memory_joins_one_from_elsewhere_and_leaves_it_whole(learn, tmp_path):
    _, shared = learn(office_log(tmp_path / "staff"), out=tmp_path / "first")
    _, both = learn(office_log(tmp_path / "acme", seed=1, **ACME), config=tmp_path / "first/rerankd.toml")
    assert both.options.weights == shared.options.weights and all(acme_votes(both))
    assert votes(both, "laptop problem") == votes(shared, "laptop problem")


def test_a_tenant_s_memory_gets_a_say_beside_weights_that_were_set_by_hand(learn, tmp_path):
    (config := tmp_path / "server.toml").write_text("prior_weight = 2")
    _, learned = learn(office_log(tmp_path / "acme", **ACME), config=config)
    assert (learned.strong_weights.rank, learned.strong_weights.memory, learned.prior_weight) == (-2, 6, 2)


def test_a_tenant_s_memory_gets_a_say_beside_weights_that_the_same_learning_fits(learn, tmp_path):
    report, learned = learn(lexical_log(tmp_path / "staff"), office_log(tmp_path / "acme", **ACME))
    assert report["traffic"]["changes"] == ["memory", "weights"]
    assert learned.strong_weights.lexical > learned.strong_weights.dense and learned.strong_weights.memory == 6


def test_a_session_is_forgotten_for_one_tenant_alone(learn, tmp_path):
    logs = [office_log(tmp_path / one["caller"], **one) for one in (ACME, BOLT)]
    for log, tenant in zip(logs, (ACME, BOLT), strict=True):
        log.add("my ailment", ids(10), ["d3"], "helpful", session_id="s1", **tenant)
    learn(*logs)
    with pytest.raises(InputError, match=r"several tenants have the session 's1'.* --key-name, such as 'acme', 'bolt'"):
        learn(forget="s1")
    report, config = learn(forget="s1", key_name="acme")
    assert report["notes"][0] == "Forgot 1 request."
    assert ["d3" in votes(config, "my ailment", one["scope"]) for one in (ACME, BOLT)] == [False, True]


def test_another_tenant_s_later_session_of_that_name_is_kept(tmp_path):
    first = [request("a1", session_id="s", query=None, **ACME), request("b1", session_id="t", **BOLT)]
    later = [
        request("a2", session_id="s", **ACME),
        request("b2", session_id="s", **BOLT),
        event("b2", "d1", caller="bolt"),
    ]
    with open_ledger() as ledger:
        ledger.read([write_log(tmp_path, *first)])
        for session, caller, cause in [("u", None, "no tenant yet has the session 'u'"), ("s", "x", "key named 'x'")]:
            with pytest.raises(InputError, match=cause):
                ledger.forget([session], caller)
        assert ledger.forget(["s"]) == 1
        ledger.read([write_log(tmp_path, *later)])
        assert (ledger.join.scopes(), ledger.request_count(), ledger.join.fates()["counted"]) == ([BOLT["scope"]], 2, 1)
