"""Small memories, and ways of spoiling them."""

import json

from rerankd.index.manifest import sealed
from rerankd.index.memory.entries import Vote
from rerankd.index.memory.folder import Content, spec_of, write_memory


def remember(parent, useful, embedder, **others):
    """`useful` has each judged query's documents, with their strengths."""
    votes = {text: [Vote(*pair) for pair in one.items()] for text, one in useful.items()}
    return write_memory(parent, Content(votes, **others), embedder, spec_of(embedder))


def remember_clicks(parent, clicks, embedder, **others):
    """`clicks` has each query's documents, with their numbers of events."""
    votes = {
        text: [Vote(doc_id, count / sum(one.values()), count, is_judged=False) for doc_id, count in one.items()]
        for text, one in clicks.items()
    }
    return write_memory(parent, Content(votes, **others), embedder, spec_of(embedder))


def version_of(folder):
    return folder.name.removeprefix("memory-")


def rewrite_manifest(folder, embedding=None, **changes):
    """As another release, or one with another model, would have written it."""
    fields = json.loads((folder / "memory.json").read_text()) | changes
    fields["embedding"] |= embedding or {}
    (folder / "memory.json").write_text(json.dumps(sealed(fields)))
    return folder
