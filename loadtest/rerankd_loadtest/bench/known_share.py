"""A process that knows how long it holds the interpreter's lock, against which to check a measurement of that.

It prints the CPU seconds that its threads spent in Python. The rest of their time is hashing, without the lock.
"""

import hashlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor

_THREADS = 3
_BLOCK = bytes(2**21)
_STEPS = 5000


def _python_s(turns: int) -> float:
    total_s = 0.0
    for _ in range(turns):
        start = time.thread_time()
        for step in range(_STEPS):
            str(step)
        total_s += time.thread_time() - start
        hashlib.md5(_BLOCK, usedforsecurity=False)
    return total_s


if __name__ == "__main__":
    with ThreadPoolExecutor(_THREADS) as pool:
        print(sum(pool.map(_python_s, [int(sys.argv[1])] * _THREADS)))
