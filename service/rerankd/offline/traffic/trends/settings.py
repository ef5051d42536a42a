"""What a record says about the index, the config and the memory that served it. Each such thing is a facet."""

import zlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import StrEnum

from rerankd.ranking.experiment import Variant
from rerankd.records.record import Record


class MarkKind(StrEnum):
    """From the one to suspect first. Generations come last, since compactions make them all day."""

    EXPERIMENT = "experiment"
    CONFIG = "config"
    OPTIONS = "options"
    MEMORY = "memory"
    GENERATION = "generation"


@dataclass(frozen=True, slots=True)
class Facet:
    kind: MarkKind
    # None if the record does not say.
    read: Callable[[Record], Hashable]
    # Whether it differs between requests to one server, as what a caller may set does.
    varies: bool = False
    # Whether its values mean anything to a reader.
    is_readable: bool = True


NONE = "none"


def _part(name: str) -> Callable[[Record], Hashable]:
    return lambda record: record.fingerprint_parts.get(name)


def _weights(record: Record) -> Hashable:
    return tuple(tuple(tier.items()) for tier in (record.weights or {}).values())


def _fusion(record: Record) -> Hashable:
    return record.fusion, tuple(record.arm_weights.items())


FACETS = {
    "experiment": Facet(MarkKind.EXPERIMENT, lambda record: record.experiment or NONE),
    "generation": Facet(MarkKind.GENERATION, lambda record: record.generation),
    "chunking": Facet(MarkKind.GENERATION, _part("chunking")),
    "lexical arm": Facet(MarkKind.GENERATION, _part("lexical"), is_readable=False),
    "dense arm": Facet(MarkKind.GENERATION, _part("dense"), is_readable=False),
    "memory": Facet(MarkKind.MEMORY, lambda record: record.memory_version),
    # A memory has no say in some requests, so only many of them show that it has come or gone.
    "memory in use": Facet(MarkKind.MEMORY, lambda record: record.memory_version or NONE, varies=True),
    "config": Facet(MarkKind.CONFIG, lambda record: record.config_digest),
    # These say what differs in a new config. In a log with no digests, they are all that shows one.
    "cheap_model": Facet(MarkKind.CONFIG, _part("cheap_model")),
    "strong_model": Facet(MarkKind.CONFIG, _part("strong_model")),
    "weights": Facet(MarkKind.CONFIG, _weights, varies=True, is_readable=False),
    "arms or fusion": Facet(MarkKind.CONFIG, _fusion, varies=True, is_readable=False),
    # A caller's deadline shortens the budget by a little more or less each time.
    "budget_ms": Facet(MarkKind.CONFIG, lambda record: float(f"{record.budget_ms:.2g}"), varies=True),
    "retrieve_k": Facet(MarkKind.CONFIG, lambda record: record.retrieve_k, varies=True),
    "cheap_k": Facet(MarkKind.CONFIG, lambda record: _asked(record, record.target.cheap_k), varies=True),
    "strong_k": Facet(MarkKind.CONFIG, lambda record: _asked(record, record.target.strong_k), varies=True),
    "top_n": Facet(MarkKind.CONFIG, lambda record: record.top_n, varies=True),
    "min_relevance": Facet(MarkKind.CONFIG, lambda record: record.min_relevance, varies=True),
    "max_context_tokens": Facet(MarkKind.CONFIG, lambda record: record.max_context_tokens or NONE, varies=True),
    "read_fields": Facet(MarkKind.CONFIG, lambda record: ",".join(record.read_fields) or NONE, varies=True),
    "respell": Facet(MarkKind.CONFIG, lambda record: "on" if record.respell else "off", varies=True),
}


def _asked(record: Record, depth: int) -> int | None:
    """A target is at most the candidates that were found, and may then be no setting."""
    is_capped = depth == len(record.candidates) and depth != record.retrieve_k
    return None if is_capped else depth


def settings_of(record: Record) -> list[Hashable]:
    """In the order of FACETS. An experiment's candidate has a config and a memory of its own, which replace nothing."""
    skipped = (MarkKind.CONFIG, MarkKind.MEMORY) if record.variant is Variant.CANDIDATE else ()
    return [None if facet.kind in skipped else facet.read(record) for facet in FACETS.values()]


def rulings_of(record: Record) -> tuple[int, int]:
    """Checksums of its synonyms, and of its pinned and hidden ids. A filter or a caller's list changes those ids."""
    if record.query is None or record.variant is Variant.CANDIDATE:
        return 0, 0
    synonyms, rules = (zlib.crc32(ascii(one).encode()) for one in (record.synonyms, (record.pinned, record.hidden)))
    return synonyms, rules if record.call == "search" and not record.filtered else 0
