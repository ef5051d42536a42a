"""Metadata and filters as hexadecimal terms, which sort as their values do.

A back end then only compares ASCII strings, so a filter means the same in each, and no text of the user's reaches a
query language. Back ends hold these terms, so a change to them needs a new format version.
"""

import hashlib
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rerankd.common.errors import InputError
from rerankd.index.filters import AnyOf, Condition, Range, Scalar, kind_of

# A longer string is held as this much of its start, and a digest of the whole.
MAX_BOUND_BYTES = 200


@dataclass(frozen=True, slots=True)
class Interval:
    """`bounds` has a term for gte or gt, for lte or lt, or for one of each."""

    slot: str
    bounds: dict[str, str]


# Terms by slot. A slot stands for one field's values of one kind.
Terms = dict[str, list[str]]


def metadata_terms(metadata: Mapping[str, Any]) -> Terms:
    """Each slot's terms are distinct and in order."""
    terms: dict[str, set[str]] = {}
    for field, held in metadata.items():
        for value in held if isinstance(held, list) else [held]:
            if kind_of(value):
                terms.setdefault(_slot(field, value), set()).add(_term(value))
    return {slot: sorted(of_slot) for slot, of_slot in terms.items()}


def condition_terms(condition: Condition) -> Terms | Interval:
    """A document passes if it has one of the terms, or one in the interval."""
    if not isinstance(condition, Range):
        values = condition.values if isinstance(condition, AnyOf) else [condition.value]
        return metadata_terms({condition.field: list(values)})
    bounds = condition.bounds
    if any(isinstance(bound, str) and len(_utf8(bound)) > MAX_BOUND_BYTES for bound in bounds.values()):
        raise InputError(f"filter on {condition.field[:80]!r}: a range's bound may have up to {MAX_BOUND_BYTES} bytes")
    terms = {name: _term(bound) for name, bound in bounds.items()}
    return Interval(_slot(condition.field, next(iter(bounds.values()))), tightest(terms))


def tightest(bounds: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps the tighter of two bounds on one side, since OpenSearch would take whichever came last."""
    kept = dict(bounds)
    if "gt" in kept and "gte" in kept:
        del kept["gte" if kept["gt"] >= kept["gte"] else "gt"]
    if "lt" in kept and "lte" in kept:
        del kept["lte" if kept["lt"] <= kept["lte"] else "lt"]
    return kept


def _slot(field: str, value: Scalar) -> str:
    return f"{str(kind_of(value))[0]}{hashlib.sha256(_utf8(field)).hexdigest()[:20]}"


def _term(value: Scalar) -> str:
    if isinstance(value, str):
        data = _utf8(value)
        if len(data) > MAX_BOUND_BYTES:
            data = data[:MAX_BOUND_BYTES] + hashlib.sha256(data).digest()[:16]
        return data.hex()
    [bits] = struct.unpack(">Q", struct.pack(">d", float(value) + 0.0))  # adding 0 turns -0 into 0
    return f"{bits ^ (2**64 - 1 if bits >> 63 else 2**63):016x}"


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
