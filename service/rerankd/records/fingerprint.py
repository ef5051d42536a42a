"""Names what a score or a tuned depth depends on: the chunking, the arms, the models and their precision."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Drift:
    """`current` is empty if the server has no such part."""

    part: str
    tuned: str
    current: str


@dataclass(frozen=True)
class Fingerprint:
    parts: Mapping[str, str]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(dict(self.parts), sort_keys=True).encode()).hexdigest()[:12]

    def drift_from(self, tuned: Mapping[str, str]) -> list[Drift]:
        """A part that the tuning never met, such as an index when a run was swept, cannot have changed."""
        current = {part: self.parts.get(part, "") for part in tuned}
        return [Drift(part, value, current[part]) for part, value in tuned.items() if value != current[part]]
