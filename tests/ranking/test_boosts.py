import math
from datetime import UTC, datetime

import pytest

from rerankd.common.errors import InputError
from rerankd.ranking.boosts import Boost, boosted

DAY_S = 86_400
NOW_S = datetime(2025, 3, 21, tzinfo=UTC).timestamp()
UNUSABLE = [None, {"a": 1}, [], [["pro", 1]], "soon", math.nan, math.inf]


def added(boost, *values):
    found = boosted([boost], [{"f": value} for value in values], NOW_S)
    return found["boost:f"].tolist() if found else [0] * len(values)


def test_a_value_matches_as_in_a_filter():
    assert added(Boost("f", 2, equals="pro"), "pro", "Pro", ["free", "pro", "pro"]) == [2, 0, 2]
    assert added(Boost("f", -2, equals=1.0), 1, True, "1") == [-2, 0, 0]
    assert added(Boost("f", 2, equals=False), False, 0, "") == [2, 0, 0]


def test_a_count_adds_its_logarithm():
    expected = [0, math.log(100) / 2, 0, 0, 0, math.log(10) / 2]
    assert added(Boost("f", 0.5, log=True), 0, 99, -5, True, "99", [1, 9]) == pytest.approx(expected, abs=1e-6)


def test_a_date_halves_with_each_half_life_however_it_is_written():
    boost = Boost("f", 8, half_life_s=10 * DAY_S)
    assert added(boost, "2025-03-21", "2025-03-01", "9999-12-31", "0001-01-01") == [8, 2, 8, 0]
    ten_days_ago = ["2025-03-11T00:00:00Z", " 2025-03-11 02:00+02:00", NOW_S - 10 * DAY_S, ["2020-01-01", "2025-03-11"]]
    assert added(boost, *ten_days_ago) == [4] * 4


@pytest.mark.parametrize("kind", [{"equals": "pro"}, {"log": True}, {"half_life_s": 1.0}])
def test_a_missing_or_unusable_value_adds_nothing(kind):
    assert boosted([Boost("f", 1, **kind)], [{}, *({"f": value} for value in UNUSABLE)], NOW_S) == {}


def test_boosts_on_one_field_add_up_under_its_name():
    boosts = [Boost("plan", 2, equals="pro"), Boost("live", 5, equals=True), Boost("plan", 1, equals="team")]
    found = boosted(boosts, [{"plan": ["pro", "team"]}, {"plan": "team", "live": True}], NOW_S)
    assert {name: values.tolist() for name, values in found.items()} == {"boost:live": [0, 5], "boost:plan": [3, 1]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"log": False}, "exactly one of"),
        ({"equals": 1}, "exactly one of"),
        ({"field": " "}, "from 1 to 256 characters"),
        ({"weight": math.nan}, "weight must be from -1000 to 1000"),
        ({"log": False, "half_life_s": 0}, "half-life must be above 0"),
        ({"log": False, "half_life_s": 1e300}, "at most 1000 years"),
        ({"log": False, "equals": math.inf}, "a finite number"),
    ],
)
def test_a_bad_boost_is_named(fields, cause):
    with pytest.raises(InputError, match=cause):
        Boost(**{"field": "f", "weight": 1, "log": True, **fields})
