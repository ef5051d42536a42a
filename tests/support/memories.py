"""Small memories, and ways of spoiling them."""

import json

from rerankd.index.manifest import sealed
from rerankd.index.memory.folder import spec_of, write_memory


def remember(parent, useful, embedder):
    return write_memory(parent, useful, embedder, spec_of(embedder))


def version_of(folder):
    return folder.name.removeprefix("memory-")


def rewrite_manifest(folder, embedding=None, **changes):
    """As another release, or one with another model, would have written it."""
    fields = json.loads((folder / "memory.json").read_text()) | changes
    fields["embedding"] |= embedding or {}
    (folder / "memory.json").write_text(json.dumps(sealed(fields)))
    return folder
