"""The numbers by which a ledger knows sessions and queries."""

import hashlib

from rerankd.inputs.queries import text_key

# The caller of an event from a table, which the operator vouches for.
ANY_CALLER = "*"


def number_of(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(parts).encode()).digest()[:8], signed=True)


def session_number(session_id: str) -> int:
    return number_of("session", session_id)


def query_number(text: str) -> int:
    """SQLite's integers are signed."""
    return text_key(text) - 2**63
