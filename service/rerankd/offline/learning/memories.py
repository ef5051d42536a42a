"""Builds a learning's memories, with the embedding model that the server already runs if it has one."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from rerankd.common.cores import usable_cores
from rerankd.common.errors import BadMemoryError, InputError
from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.manifest import DenseSpec
from rerankd.index.memory.entries import Vote
from rerankd.index.memory.folder import Content, open_memory, spec_of, write_memory
from rerankd.index.memory.memory import Memory
from rerankd.index.protocols import Embedder
from rerankd.index.scopes import unscoped
from rerankd.index.vectors import Vectors
from rerankd.inputs.queries import text_key
from rerankd.models.defaults import EMBEDDING_MODEL
from rerankd.offline.reports.progress import progress
from rerankd.offline.traffic.ledger import Ledger
from rerankd.pipeline.embedders import embedder_loader

# By query text, each useful document's strength.
Useful = Mapping[str, Mapping[str, float]]


class MemoryBuilder:
    """With a ledger, each of its queries is embedded only once, however many nights it is learned from."""

    def __init__(self, settings: Config, index: Index | None, model: str | None, ledger: Ledger | None) -> None:
        self._settings = settings
        self._index = index
        self._model = model
        self._ledger = ledger
        self._dense = index.manifest.dense if index else None
        if self._dense and model not in (None, self._dense.model):
            raise InputError(f"--embedding-model is {model}, and the memory must use the index's, {self._dense.model}")

    @cached_property
    def _embedder(self) -> Embedder:
        shared = self._index.embedder if self._index else None
        return shared or embedder_loader(self._settings)(self._model or EMBEDDING_MODEL)

    @cached_property
    def spec(self) -> DenseSpec:
        return spec_of(self._embedder, self._dense.query_prefix if self._dense else None)

    def build(self, parent: Path, useful: Useful, inherited: Content | None = None) -> Memory:
        votes = {text: [Vote(*pair) for pair in one.items()] for text, one in useful.items()}
        content = Content(votes, inherited.inherited if inherited else ())
        with progress("Remembering", len(useful)) as advance:
            path = write_memory(parent, content, cast(Embedder, self), self.spec, usable_cores(), advance)
        return self.open(path)

    def open(self, folder: Path) -> Memory:
        """Raises BadMemoryError unless its queries were embedded as this one's are."""
        memory = open_memory(folder, lambda name: self._embedder)
        if memory.spec.query_prefix != self.spec.query_prefix:
            raise BadMemoryError(f"memory {folder} was made with another query prefix")
        return memory

    def embed(self, texts: Sequence[str], workers: int = 1) -> Vectors:
        """Each text begins with the query prefix."""
        if self._ledger is None:
            return self._embedder.embed([unscoped(text)[1] for text in texts], workers)
        database = self._ledger.database
        model = f"{self.spec.weights_digest} {self.spec.query_prefix}"
        keys = [text_key(text.removeprefix(self.spec.query_prefix)) - 2**63 for text in texts]
        select = "SELECT vector FROM queries WHERE query = ? AND model = ?"
        known = {key: row[0] for key in keys if (row := database.execute(select, (key, model)).fetchone())}
        if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
            vectors = self._embedder.embed([unscoped(text)[1] for text in new.values()], workers).astype("<f4")
            known |= {key: vector.tobytes() for key, vector in zip(new, vectors, strict=True)}
            with database:
                update = "UPDATE queries SET model = ?, vector = ? WHERE query = ?"
                database.executemany(update, [(model, known[key], key) for key in new])
        return np.array([np.frombuffer(known[key], "<f4") for key in keys], np.float32)
