"""Numbers as the wire can carry them."""

from typing import Any


def exact(value: Any) -> Any:
    """With each whole number that a double would round as its digits, since the wire has no other kind of number."""
    if isinstance(value, list):
        return [exact(item) for item in value]
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    return str(value) if isinstance(value, int) and abs(value) > 2**53 else value
