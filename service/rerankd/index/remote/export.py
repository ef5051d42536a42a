"""Reads a generation of an index folder as the rows that the back ends load."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import msgspec

from rerankd.common.errors import InputError
from rerankd.index.embedded.neighbours import DENSE_FILE, scan_vectors
from rerankd.index.embedded.store import STORE_FILE, scan_documents
from rerankd.index.manifest import Manifest, verified
from rerankd.index.protocols import Passage
from rerankd.index.remote.filter_terms import Terms, document_terms
from rerankd.index.remote.passage_keys import MAX_ID_BYTES
from rerankd.index.vectors import Vectors

# Milvus's limit on a JSON field.
MAX_TERMS_BYTES = 65_536


@dataclass(frozen=True, slots=True)
class Row:
    passage: Passage
    terms: Terms
    vector: Vectors | None


def read_rows(folder: Path, manifest: Manifest, with_vectors: bool) -> Iterator[Row]:
    vectors = scan_vectors(verified(folder, manifest, DENSE_FILE)) if with_vectors else repeat(None)
    for document in scan_documents(folder / STORE_FILE):
        terms = document_terms(document.id, document.metadata)
        for passage in document.passages():
            yield Row(passage, terms, next(vectors))


def survey(folder: Path, for_milvus: bool) -> dict[str, int]:
    """Refuses a document that a back end would, before anything is sent. Returns an edition's `list_lengths`."""
    lengths: dict[str, int] = {}
    for document in scan_documents(folder / STORE_FILE):
        terms = checked_terms(document.id, document.metadata if for_milvus else {}, for_milvus)
        lengths |= {slot: len(held) for slot, held in terms.items() if len(held) > lengths.get(slot, 1)}
    return lengths


def checked_terms(doc_id: str, metadata: Mapping[str, Any], for_milvus: bool) -> Terms:
    if len(doc_id.encode()) > MAX_ID_BYTES:
        raise InputError(f"document {doc_id[:80]!r} has an id of more than {MAX_ID_BYTES:,} bytes")
    terms = document_terms(doc_id, metadata)
    if for_milvus and len(msgspec.json.encode(terms)) > MAX_TERMS_BYTES:
        raise InputError(
            f"document {doc_id[:80]!r} has more metadata than the {MAX_TERMS_BYTES:,} bytes that Milvus takes "
            "once it is encoded; choose fewer columns with --metadata-column"
        )
    return terms
