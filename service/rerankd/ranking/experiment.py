"""Which of two configs ranks a request."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum


class Variant(StrEnum):
    CONTROL = "control"
    CANDIDATE = "candidate"


@dataclass(frozen=True)
class Experiment:
    id: str
    share: float

    def variant(self, session: str) -> Variant:
        """The same on every replica. A new experiment deals the sessions again, so that no habit carries over."""
        return Variant.CANDIDATE if drawn(f"{self.id} {session}", self.share) else Variant.CONTROL


def drawn(name: str, share: float) -> bool:
    """True for this share of all names, and always for the same ones."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:8]) < share * 2**64
