"""The numbers by which a ledger knows sessions, queries and events."""

import hashlib

import msgspec

from rerankd.inputs.queries import text_key

# The caller of an event from a table, which the operator vouches for.
ANY_CALLER = "*"


def number_of(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(parts).encode()).digest()[:8], signed=True)


def event_number(*parts: str | float | None) -> int:
    """This is faster than `number_of`, whose numbers are in the ledgers of earlier releases."""
    return int.from_bytes(hashlib.blake2s(msgspec.msgpack.encode(parts), digest_size=8).digest(), signed=True)


def session_number(session_id: str) -> int:
    return number_of("session", session_id)


def query_number(text: str) -> int:
    """SQLite's integers are signed."""
    return text_key(text) - 2**63
