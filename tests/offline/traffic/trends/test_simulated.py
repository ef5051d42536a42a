"""False alarms and planted falls, in simulated clicks. The `traffic` benchmark measures them on more logs."""

from dataclasses import replace

import pytest

from rerankd_loadtest.bench.simulated_traffic import TrafficScenario
from rerankd_loadtest.bench.traffic import alarms

WEEK = TrafficScenario(requests=3500)
SCENARIOS = {
    "a week": WEEK,
    "minutes": replace(WEEK, days=0.01),
    "swings": replace(WEEK, days=10, daily_swing=0.1, weekend_drop=0.3),
    "other queries": replace(WEEK, hard_share=0.3),
    "a bot": replace(WEEK, bot_share=0.5),
    "replicas": replace(WEEK, replicas=4),
}


def test_about_one_log_in_twenty_raises_a_false_alarm():
    found = [
        bool(alarms(one, 20 * number + seed)) for number, one in enumerate(SCENARIOS.values()) for seed in range(20)
    ]
    assert 1 <= sum(found) <= 10


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_a_planted_fall_is_found_with_its_cause(scenario):
    for seed in range(3):
        first, *_ = alarms(replace(scenario, fall=0.4), seed)
        assert (first.measure.name, first.causes[0].label) == ("success", "generation 3")


def test_a_fall_between_marks_is_not_blamed_on_them():
    for seed in range(3):
        first, *_ = alarms(replace(WEEK, fall=0.4, fall_span=(0.6, 1)), seed)
        assert not first.causes and first.start == pytest.approx(0.6 * WEEK.requests, rel=0.06)
