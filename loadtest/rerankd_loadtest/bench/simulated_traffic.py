"""Simulated requests and clicks over days, with a fall planted in them or with none."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from rerankd.offline.traffic.trends.columns import ROW, Categories, LoggedRequests

DAY_S = 86_400
# Monday 5 January 2026, in UTC.
MONDAY_UNIX_S = 1_767_571_200
_QUERIES = 2000


@dataclass(frozen=True, kw_only=True)
class TrafficScenario:
    """Times are shares of the log's length, and swings are standard deviations of the log odds of a success."""

    days: float = 7
    requests: int = 7000
    daily_swing: float = 0.0
    weekend_drop: float = 0.0
    # When each generation after the first begins.
    generations: tuple[float, ...] = (0.3, 0.8)
    # The share of successes that is lost, and from when to when.
    fall: float = 0.0
    fall_span: tuple[float, float] = (0.8, 1.0)
    # From 0.8 on, this share of the requests is for a few hard queries.
    hard_share: float = 0.0
    # One session that never clicks makes this share of the requests from 0.8 on.
    bot_share: float = 0.0
    # Each takes up a generation up to an hour after the first.
    replicas: int = 1


def simulate(scenario: TrafficScenario, seed: int) -> LoggedRequests:
    """Queries follow Zipf's law, and both they and sessions differ in how often they succeed."""
    rng = np.random.default_rng(seed)
    count, span_s = scenario.requests, scenario.days * DAY_S
    moment = np.sort(rng.random(count))
    times = MONDAY_UNIX_S + rng.integers(7) * DAY_S + moment * span_s
    day = ((times - MONDAY_UNIX_S) // DAY_S).astype(int)
    session = np.cumsum(rng.random(count) < 0.4)
    popularity = 1 / np.arange(1, _QUERIES + 1)
    query = rng.choice(_QUERIES, count, p=popularity / popularity.sum())
    ease = rng.normal(0.3, 1, _QUERIES)
    is_hard = (moment >= 0.8) & (rng.random(count) < scenario.hard_share)
    query[is_hard] = rng.choice(np.argsort(ease[:200])[:10], is_hard.sum())
    is_bot = (moment >= 0.8) & (rng.random(count) < scenario.bot_share)

    replica = rng.integers(scenario.replicas, size=count)
    served = moment - replica / scenario.replicas * 3600 / span_s
    swings = rng.normal(0, scenario.daily_swing, (2, day[-1] + 1))
    odds = ease[query] + rng.normal(0, 0.7, session[-1] + 1)[session] + swings[0, day]
    chance = expit(odds - scenario.weekend_drop * (day % 7 >= 5))
    start, end = scenario.fall_span
    chance *= 1 - scenario.fall * ((start <= served) & (served < end))

    rows = np.zeros(count, ROW)
    rows["time_unix_s"], rows["row"], rows["is_search"] = times, np.arange(1, count + 1), True
    rows["session"] = rng.integers(2**62, size=session[-1] + 2)[np.where(is_bot, -1, session)]
    rows["query"] = rng.integers(1, 2**62, _QUERIES)[query]
    rows["first_hit"] = query + 1
    rows["empty"] = rng.random(count) < np.where(ease[query] < -1.5, 0.5, 0.005)
    rows["success"] = rows["has_event"] = (rng.random(count) < chance) & (rows["empty"] == 0) & ~is_bot
    rows["reciprocal_rank"] = rows["success"] / np.minimum(rng.geometric(0.55, count), 10)
    rows["feedback_delay_s"] = np.nan
    rows["latency_ms"] = rng.lognormal(np.log(120) + swings[1, day], 0.4)
    rows["degraded"] = is_degraded = rows["latency_ms"] > 250
    rows["cheap_depth"], rows["strong_depth"] = 100, np.where(is_degraded, 10, 30)
    generation = np.searchsorted(scenario.generations, served, "right").astype(np.int32)
    categories = {
        "generation": Categories(generation, range(1, len(scenario.generations) + 2)),
        "replica": Categories(replica.astype(np.int32), [f"replica-{one}" for one in range(scenario.replicas)]),
    }
    return LoggedRequests(rows, categories)
