"""How many cores one server process can use, and so how to divide the cores that a rate needs among processes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

# The arms' threads and the log's hold the interpreter's lock too, for up to about as long again as the event loop.
_USABLE_SHARE = 0.5


@dataclass(frozen=True, slots=True)
class CpuTime:
    """What a server has used, or used during one run."""

    process_s: float
    event_loop_s: float

    @property
    def most_cores(self) -> float:
        """The event loop is one thread, so no process can use more cores than its CPU time over the loop's."""
        return self.process_s / self.event_loop_s

    @property
    def usable_cores(self) -> int:
        return max(math.floor(_USABLE_SHARE * self.most_cores), 1)


def used_between(before: CpuTime | None, after: CpuTime | None) -> CpuTime | None:
    """None if the server keeps its times from this key, or restarted in between."""
    if before is None or after is None:
        return None
    used = CpuTime(after.process_s - before.process_s, after.event_loop_s - before.event_loop_s)
    return used if used.process_s > 0 and used.event_loop_s > 0 else None


class ProcessLayout(NamedTuple):
    processes: int
    cores_each: int


def layout(servers: float, workers: int, cpu_time: CpuTime) -> ProcessLayout:
    """The fewest processes that do the work of this many tested servers, each of which had a core for each worker.

    None is smaller than the tested one unless it must be, since a request's depth depends on the cores that it has.
    """
    usable_cores = cpu_time.usable_cores
    # Cores that the tested server could not use did none of its work.
    cores = math.ceil(servers * min(workers, cpu_time.most_cores) - 1e-9)
    processes = math.ceil(cores / usable_cores)
    return ProcessLayout(processes, min(max(math.ceil(cores / processes), workers), usable_cores))
