"""How a generation came from the ones before it, which says what a rollback goes back to and what it would lose."""

import json
import time
from pathlib import Path

import msgspec

from rerankd.index.manifest import Manifest, NewerFormatError, sealed

LINEAGE_FILE = "lineage.json"
_FORMAT_VERSION = 1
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
    # Its file was damaged, or that of a generation which was compacted into it, so the other fields may be wrong.
    is_damaged: bool = False

    def compacted(self, write_count: int) -> "Lineage":
        return msgspec.structs.replace(
            self,
            compaction_count=self.compaction_count + 1,
            first_compacted_unix_s=self.first_compacted_unix_s or time.time(),
            compacted_write_count=self.compacted_write_count + write_count,
        )

    def earlier(self, generation: int) -> int | None:
        """The generation that a rollback goes back to. A compaction is the same build, so it is passed over."""
        return None if self.is_rollback or self.is_damaged else generation - self.compaction_count - 1

    @property
    def keeps_earlier(self) -> bool:
        return self.first_compacted_unix_s is None or time.time() < self.first_compacted_unix_s + _KEPT_S


def read_lineage(folder: Path, manifest: Manifest | None = None) -> Lineage:
    """Damage is not raised, since it must stop only a rollback, and never a write, a compaction or a backup."""
    path = folder / LINEAGE_FILE
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > _FORMAT_VERSION:
            raise NewerFormatError(f"{path} has a format that is newer than this release reads; upgrade rerankd")
        return msgspec.convert(fields, Lineage) if fields == sealed(fields) else Lineage(is_damaged=True)
    except FileNotFoundError:
        # An earlier release's compaction has no file, and the generation before it is the same build.
        return Lineage(compaction_count=1 if manifest and manifest.has_writes else 0)
    except (ValueError, KeyError, TypeError):
        return Lineage(is_damaged=True)


def write_lineage(folder: Path, lineage: Lineage) -> None:
    fields = {"format_version": _FORMAT_VERSION, **msgspec.to_builtins(lineage)}
    (folder / LINEAGE_FILE).write_text(json.dumps(sealed(fields)))
