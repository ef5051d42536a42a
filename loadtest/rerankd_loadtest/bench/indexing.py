"""Indexing against sentence-transformers: how fast passages are embedded."""

import random
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from rerankd.common.cores import usable_cores
from rerankd.index.manifest import Settings
from rerankd.index.protocols import Embedder
from rerankd.index.splitting.passages import with_title
from rerankd.inputs.corpus import Document, read_corpus
from rerankd.models.defaults import EMBEDDING_MODEL
from rerankd_loadtest.bench.data import DL19, SCIFACT
from rerankd_loadtest.bench.table import header, row


def indexing(passages: int = 128, rounds: int = 3) -> None:
    """Against SentenceTransformer.encode at its defaults."""
    from sentence_transformers import SentenceTransformer

    from rerankd.models.loading import load_embedder

    peer, embedder = SentenceTransformer(EMBEDDING_MODEL, device="cpu"), load_embedder(EMBEDDING_MODEL, device="cpu")
    header("passages", "encode, ms a passage", "rerankd embedding", "ratio", "whole build, chunking off", "ratio")
    for collection in (DL19, SCIFACT):
        documents = list(read_corpus(collection.folder))
        sample = random.Random(0).sample(documents, passages)
        _times_s(peer, embedder, sample[:8])
        theirs, *ours = np.median([_times_s(peer, embedder, sample) for _ in range(rounds)], axis=0) * 1000 / passages
        row(collection.title, f"{theirs:.1f}", *(cell for ms in ours for cell in (f"{ms:.1f}", f"{theirs / ms:.1f}×")))


def _times_s(peer: Any, embedder: Embedder, documents: list[Document]) -> list[float]:
    """Of the peer, of the embedding alone, and of a whole build with the model already loaded."""
    texts = [with_title(document.title, document.text) for document in documents]
    with tempfile.TemporaryDirectory() as folder:
        marks = [time.monotonic()]
        peer.encode(texts)
        marks.append(time.monotonic())
        embedder.embed(texts, usable_cores())
        marks.append(time.monotonic())
        _build(documents, Path(folder), embedder)
        return list(np.diff([*marks, time.monotonic()]))


def _build(documents: list[Document], path: Path, embedder: Embedder) -> None:
    from rerankd.index.build.build import build_index
    from rerankd.models.loading import load_window

    build_index(documents, path, Settings(chunking=False), lambda name: embedder, load_window, workers=usable_cores())
