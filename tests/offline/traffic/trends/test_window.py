from datetime import UTC, datetime

import pytest

from rerankd.common.errors import InputError
from rerankd.offline.traffic.trends.window import window_of

# A Wednesday.
NOW = datetime(2026, 1, 14, 15, 30, tzinfo=UTC)


def unix_s(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


NUMBERS = ["2026-01-13", "20260113", "2026/01/13", "13/01/2026", "1/13/2026", "13.01.2026"]
WORDS = ["13 Jan 2026", "Jan 13", "January 13, 2026", " Yesterday ", "tuesday", "Tue"]


@pytest.mark.parametrize("typed", [*NUMBERS, *WORDS])
def test_a_day_is_taken_whole(typed):
    window = window_of(typed, typed, "UTC", NOW)
    assert (window.since_unix_s, window.until_unix_s) == (unix_s("2026-01-13T00:00"), unix_s("2026-01-14T00:00"))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[(span, "2026-01-07T15:30") for span in ("7d", "7D", "1w", "7 days ago", "last 7 days", "168h")],
        ("90m", "2026-01-14T14:00"),
        ("now", "2026-01-14T15:30"),
        ("14:00", "2026-01-14T14:00"),
        ("yesterday 2:00 pm", "2026-01-13T14:00"),
        ("2026-01-13T14:00:00+02:00", "2026-01-13T12:00"),
        ("2026-01-13 00:00", "2026-01-13T00:00"),
        ("1768312800", "2026-01-13T14:00"),
    ],
)
def test_a_span_or_a_time_is_one_moment(typed, meant):
    assert window_of(None, typed, "UTC", NOW).until_unix_s == unix_s(meant)


@pytest.mark.parametrize("zone", ["America/New_York", "america/new york", "-05:00", "UTC-5"])
def test_a_day_begins_at_midnight_in_the_zone(zone):
    assert window_of("today", None, zone, NOW).since_unix_s == unix_s("2026-01-14T05:00")


@pytest.mark.parametrize(
    ("since", "until", "zone", "cause"),
    [
        ("01/02/2026", None, "UTC", "may mean 2026-02-01 or 2026-01-02"),
        *[(typed, None, "UTC", "is not a time such as") for typed in ("soon", "", "7", "2026-02-30", "3 months")],
        ("today", "yesterday", "UTC", "is not before --until"),
        (None, None, "Mars/Olympus", "is not the name of one"),
    ],
)
def test_what_cannot_be_understood_is_named(since, until, zone, cause):
    with pytest.raises(InputError, match=cause):
        window_of(since, until, zone, NOW)
