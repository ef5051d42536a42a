"""How long a call to a back end may take."""

import time

from rerankd.common.errors import UnavailableError
from rerankd.index.protocols import DEADLINE

# For a search whose budget is longer than this, or that has none.
SEARCH_S = 30.0
# For reading a manifest or an alias.
LOOKUP_S = 10.0
# For one batch of rows, with its retries, or one change to an index.
WRITE_S = 300.0
# For a back end to build, copy and load what it was sent.
SETTLE_S = 6 * 3600.0


def time_left_s(backend: str) -> float:
    if (left_s := DEADLINE.get() - time.monotonic()) <= 0:
        raise UnavailableError(f"the budget left no time to call {backend}")
    return min(left_s, SEARCH_S)
