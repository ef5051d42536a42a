"""How a generation came from the ones before it, which says what a rollback goes back to and what it would lose."""

import time
from pathlib import Path

import msgspec

from rerankd.index.manifest import Manifest

_LINEAGE_FILE = "lineage.json"
# The earlier build holds documents that have since been deleted, so compactions do not keep it for ever.
_KEPT_S = 7 * 86_400


class Lineage(msgspec.Struct, frozen=True):
    """A build has the defaults, and no file. Generations store it: only add fields."""

    # Since the build, the restore or the rollback that the documents came from.
    compaction_count: int = 0
    first_compacted_unix_s: float | None = None
    # The writes that are in the generation's own files.
    compacted_write_count: int = 0
    is_rollback: bool = False

    def compacted(self, write_count: int) -> "Lineage":
        return Lineage(
            self.compaction_count + 1,
            self.first_compacted_unix_s or time.time(),
            self.compacted_write_count + write_count,
            self.is_rollback,
        )

    def earlier(self, generation: int) -> int | None:
        """The generation that a rollback goes back to. A compaction is the same build, so it is passed over."""
        return None if self.is_rollback else generation - self.compaction_count - 1

    @property
    def keeps_earlier(self) -> bool:
        return self.first_compacted_unix_s is None or time.time() < self.first_compacted_unix_s + _KEPT_S


def read_lineage(folder: Path) -> Lineage | None:
    try:
        return msgspec.json.decode((folder / _LINEAGE_FILE).read_bytes(), type=Lineage)
    except (FileNotFoundError, msgspec.DecodeError):
        return None  # nothing that is served depends on it


def lineage_of(folder: Path, manifest: Manifest | None) -> Lineage:
    """An earlier release's compaction has no file, and the generation before it is the same build."""
    return read_lineage(folder) or Lineage(compaction_count=1 if manifest and manifest.has_writes else 0)


def write_lineage(folder: Path, lineage: Lineage) -> None:
    (folder / _LINEAGE_FILE).write_bytes(msgspec.json.encode(lineage))
