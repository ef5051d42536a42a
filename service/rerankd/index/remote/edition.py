"""What a generation in the back ends says about itself. Each back end keeps a copy, so a replica needs no files."""

import json
import re
from dataclasses import asdict, dataclass

from pydantic import TypeAdapter

from rerankd.common.errors import BadIndexError, UnavailableError
from rerankd.index import manifest
from rerankd.index.manifest import Manifest, NewerFormatError

FORMAT_VERSION = 1
# An Upsert may bring a list this long, whatever `list_lengths` says.
WRITTEN_LIST_LENGTH = 16


@dataclass(frozen=True)
class Edition:
    """`manifest` is that of the folder's generation that was loaded, and its checksums tell two builds apart.

    `list_lengths` has the most terms that one document holds in a slot, where that is more than 1.
    """

    format_version: int
    generation: int
    manifest: Manifest
    list_lengths: dict[str, int]
    # The generation that was served when its load began.
    replaces: int | None = None

    def longest_list(self, slot: str) -> int:
        return max(self.list_lengths.get(slot, 0), WRITTEN_LIST_LENGTH)

    def encode(self) -> str:
        return json.dumps(asdict(self))


def decode_edition(text: str, place: str) -> Edition:
    try:
        fields = json.loads(text)
        if fields["format_version"] > FORMAT_VERSION or fields["manifest"]["format_version"] > manifest.FORMAT_VERSION:
            raise NewerFormatError(f"{place} has a format that is newer than this release reads; upgrade rerankd")
        return TypeAdapter(Edition).validate_python(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise BadIndexError(f"the manifest of {place} is damaged; run `rerankd index` again") from error


def superseded() -> UnavailableError:
    return UnavailableError(
        "another generation has been published, and this server has yet to take it up; send the write again"
    )


def generation_name(alias: str, generation: int) -> str:
    """Of an index in OpenSearch, or a collection in Milvus."""
    return f"{alias}_{generation:06d}"


def generation_of(alias: str, name: str) -> int | None:
    found = re.fullmatch(rf"{alias}_([0-9]{{6}})", name)
    return int(found[1]) if found else None
