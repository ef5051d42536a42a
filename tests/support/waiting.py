import time

# Far longer than anything takes, so that only a hang reaches it.
PATIENCE_S = 120


def wait_until(condition):
    """Returns the condition's first true value."""
    give_up = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.005)
    return value
