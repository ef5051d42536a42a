"""The id of a document that came without one."""

import hashlib

_PREFIX = "text-"
# Enough to tell documents apart, and so little that a hundred long ones take a millisecond or two.
_READ_CHARS = 8192
_HASHED_BYTES = 4096


def text_id(text: str) -> str:
    """It ignores spacing, since search engines differ in what they put between a document's fields."""
    squeezed = text[:_READ_CHARS].encode(errors="replace").translate(None, b" \t\r\n")
    return _PREFIX + hashlib.sha256(squeezed[:_HASHED_BYTES]).hexdigest()[:16]


def is_text_id(doc_id: str) -> bool:
    return doc_id.startswith(_PREFIX) and len(doc_id) == len(_PREFIX) + 16
