"""All arithmetic on a request's deadline. It is given the time, and reads no clock.

arrived ............ scoring_by ........ work_by ... first_stage_by ... due
                                finishing        kept back for the reply
"""

import math
from dataclasses import dataclass, replace

# gRPC sends a timeout rounded up by as much as 1%, and sends an earlier call's again if that was up to 3% longer.
_TIMEOUT_SHARE = 0.96
# Long budgets can spare more for a stall between the timer and the client.
_RESERVE_SHARE = 0.03
_MAX_SPARE_S = 0.05
# A request is seen only once it has all been sent and read, which the caller has already waited for.
_RECEIVE_S_PER_BYTE = 5e-9
_REPLY_S_PER_HIT = 30e-6
_REPLY_S_PER_CHAR = 3e-9
# A late arm is given up at this share of the time left, and a request that would queue for longer is turned away.
_ARM_SHARE = 0.8
_QUEUE_SHARE = 0.5
_SIGNAL_SHARE = 0.3
_PREORDER_SHARE = 0.15
# Hashing megabytes for the caches can outlast a short budget, in which only the first few passages would be scored.
_HASHING_SHARE = 0.05
_MIN_HASHING_S = 0.001
_LONGEST_WAIT_S = 86_400
_HOLDING_SHARE = 0.8
_MAX_HOLDING_S = 0.3
_CROWDED_SHARE = 0.1
_SWAMPED_SHARE = 0.3
_REFUSING_SHARE = 0.12
_EXPLAINING_S = 5.0


def timeout_s(waited_s: float, remaining_s: float | None) -> float | None:
    """A gRPC deadline as a time from the call's arrival, which was `waited_s` before gRPC said what remains."""
    return None if remaining_s is None else waited_s + remaining_s * _TIMEOUT_SHARE


def explaining_by(arrived: float, timeout_s: float | None, now: float) -> float:
    """When to give up explaining a reply. That is not out of its budget, or asking would change the hits."""
    return min(now + _EXPLAINING_S, math.inf if timeout_s is None else arrived + timeout_s)


def wait_s(until: float, now: float) -> float:
    """For a timer, which cannot be set for ever."""
    return min(until - now, _LONGEST_WAIT_S)


@dataclass(frozen=True, slots=True)
class Budget:
    """Instants are on the clock of `arrived`. Each step returns a new budget, with more set aside."""

    arrived: float
    total_s: float
    # For receiving the request and sending the reply, even on an idle server. None if the deadline is not enforced.
    reserve_s: float | None = None
    # For an event loop that is running late.
    lag_s: float = 0.0
    # For cutting the page and building the reply.
    finishing_s: float = 0.0
    # False in a burst, when no model is to run, not even the embedder if it can be spared.
    scores: bool = True

    @classmethod
    def of(cls, arrived: float, asked_s: float, timeout_s: float | None = None) -> "Budget":
        return cls(arrived, asked_s if timeout_s is None else min(asked_s, timeout_s))

    def enforced(self, reply_reserve_s: float, size_bytes: int = 0, loop_lag_s: float = 0.0) -> "Budget":
        """The loop's lag counts twice, since a request waits that long to be seen and its reply as long again."""
        reserve_s = reply_reserve_s + min(self.total_s * _RESERVE_SHARE, _MAX_SPARE_S)
        reserve_s += min(size_bytes * _RECEIVE_S_PER_BYTE, self.total_s / 4)
        return Budget(self.arrived, self.total_s, reserve_s, min(2 * loop_lag_s, self.total_s / 2))

    def finishing(self, hits: int, chars: int, counting_s: float = 0.0) -> "Budget":
        """For a page of this size, whose tokens take `counting_s` to count."""
        needed_s = hits * _REPLY_S_PER_HIT + chars * _REPLY_S_PER_CHAR + counting_s
        return replace(self, finishing_s=min(needed_s, self.total_s / 2))

    @property
    def due(self) -> float:
        """When the caller must have the reply."""
        return self.arrived + self.total_s

    @property
    def work_by(self) -> float:
        """When all work must end for the reply to reach the caller in time."""
        return math.inf if self.reserve_s is None else self.due - self.reserve_s - self.lag_s

    @property
    def first_stage_by(self) -> float:
        """It is better to eat into the reserve than to refuse a request that could just be served."""
        return max(self.work_by, (self.work_by + self.due) / 2)

    @property
    def reading_by(self) -> float:
        """Nothing can be sent without the passages, so they have until the reply is due."""
        return max(self.first_stage_by, self.due)

    @property
    def scoring_by(self) -> float:
        return self.work_by - self.finishing_s if self.scores else self.arrived

    def scoring_s(self, now: float) -> float:
        """The time left for the models, which is finite so that it can be planned."""
        return min(self.scoring_by - now, 1e9)

    def idle_scoring_s(self, first_stage_s: float) -> float:
        """The time that the models would have on an idle server."""
        return self.work_by - self.finishing_s + self.lag_s - self.arrived - first_stage_s

    def may_queue_s(self, now: float) -> float:
        """The longest wait for the first stage that is worth starting."""
        return (self.first_stage_by - now) * _QUEUE_SHARE

    def may_wait_in_burst_s(self, now: float) -> float:
        """The longest wait for a first stage that no model will follow. It leaves time to refuse the whole burst."""
        return self.first_stage_by - self.total_s * _REFUSING_SHARE - now

    def arms_by(self, now: float) -> float:
        """When to go on without a late arm, if another has answered."""
        return now + (self.first_stage_by - now) * _ARM_SHARE

    def can_repeat(self, took_s: float, now: float) -> bool:
        """Whether a first stage that fell short in this time could be given twice as long."""
        return self.first_stage_by - now > 2 * took_s

    def signal_by(self, now: float) -> float:
        """When to go on without a signal that the reply can do without."""
        return now + (self.work_by - now) * _SIGNAL_SHARE

    def splitting_by(self, now: float, in_flight: int) -> float:
        """When to stop splitting long documents. No plan allows for that work, so the requests share one allowance."""
        return now + (self.scoring_by - now) * _SIGNAL_SHARE / in_flight

    def preordering_s(self, now: float) -> float:
        """How long putting an unranked list in order may take."""
        return (self.work_by - now) * _PREORDER_SHARE

    def hashing_by(self, now: float) -> float:
        return now + max((self.work_by - now) * _HASHING_SHARE, _MIN_HASHING_S)

    def held_by(self, last_moment: float) -> float:
        """Until when to wait for the rest of a burst, if its first request could be served up to `last_moment`."""
        return self.arrived + min((last_moment - self.arrived) * _HOLDING_SHARE, _MAX_HOLDING_S)

    def behind(self, queue_s: float) -> "Budget":
        """For a request with others waiting after it. If they will take long, the models must leave them the cores.

        Holding them back is what made the event loop look late, so little is kept for that.
        """
        crowded = self.reserve_s is not None and queue_s > self.total_s * _CROWDED_SHARE
        return replace(self, scores=False, lag_s=self.lag_s / 4) if crowded else self

    def is_swamped_by(self, burst_s: float) -> bool:
        """Whether a burst that takes this long to answer with no model leaves too little time for one."""
        return burst_s > self.total_s * _SWAMPED_SHARE

    def passed(self, now: float) -> bool:
        """Whether the first stage's time is up."""
        return now >= self.first_stage_by

    def missed(self, behind_s: float) -> bool:
        """Whether a server that is this far behind would be late even with no work to do."""
        return behind_s > self.total_s


UNLIMITED = Budget(0.0, math.inf)
