"""The documents that a learning can look up: those of the server's index, or of a corpus that it indexes for itself."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from rerankd.common.errors import InputError
from rerankd.common.text_ids import text_id
from rerankd.config.backends import BackendSettings
from rerankd.config.settings import Config
from rerankd.index.build.previous import previous_build
from rerankd.index.build.source import Source
from rerankd.index.embedded.opening import Index, open_index
from rerankd.index.manifest import Settings
from rerankd.index.opening import open_first_stage
from rerankd.index.protocols import VectorArm
from rerankd.index.vectors import Vectors, for_similarity
from rerankd.inputs.corpus import read_corpus
from rerankd.inputs.lines import shown
from rerankd.offline.learning.folder import SCRATCH_PREFIX
from rerankd.pipeline.embedders import embedder_loader
from rerankd.ranking.fusion import ArmName

_IDS_AT_ONCE = 1000
_PASSAGES_A_DOCUMENT = 8


class Catalogue:
    def __init__(self, index: Index, corpus: Path | None = None) -> None:
        """With `corpus`, the index was made from it, and stands in for a search engine that is not ours."""
        self.index = index
        self.corpus = corpus
        self._vectors: dict[str, Vectors] = {}
        self._some_vectors: dict[str, Vectors] = {}

    @property
    def name(self) -> str:
        return str(self.corpus) if self.corpus else "the index"

    @property
    def has_vectors(self) -> bool:
        return ArmName.DENSE in self.index.arms

    def present(self, doc_ids: Iterable[str]) -> set[str]:
        return {doc_id for batch in _batches([*set(doc_ids)]) for doc_id in self.index.store.passing(batch, ())}

    def check_ids(self, place: Path | str, doc_ids: Sequence[str]) -> None:
        if doc_ids and not self.present(doc_ids):
            examples = islice(self.index.store.documents(), 1)
            ours = "".join(f", and {self.name} has ids such as {shown(one)}" for one, _ in examples)
            advice = "; if the corpus has these ids in another column, give --id-column" if self.corpus else ""
            raise InputError(f"no document in {place} is in {self.name}: it names {shown(doc_ids[0])}{ours}{advice}")

    def metadata(self, doc_ids: Iterable[str]) -> dict[str, Mapping[str, Any]]:
        keys = [(doc_id, 0) for doc_id in sorted(self.present(doc_ids))]
        return {one.doc_id: one.metadata for batch in _batches(keys) for one in self.index.store.fetch(batch)}

    def vectors(self, doc_ids: Sequence[str]) -> dict[str, Vectors]:
        """Of those that the index has: the direction of their first passages together."""
        for doc_id in doc_ids:
            if doc_id not in self._vectors and (passages := self.index.store.passages_of(doc_id)):
                keys = [(doc_id, one.number) for one in passages[:_PASSAGES_A_DOCUMENT]]
                self._vectors[doc_id] = for_similarity(self._dense.vectors(keys).mean(axis=0)[None], "cosine")[0]
        return {doc_id: self._vectors[doc_id] for doc_id in doc_ids if doc_id in self._vectors}

    def some_vectors(self, count: int) -> dict[str, Vectors]:
        """Of the first passage of the first documents."""
        if not self._some_vectors:
            for batch in _batches([(doc_id, 0) for doc_id, _ in islice(self.index.store.documents(), count)]):
                vectors = for_similarity(np.asarray(self._dense.vectors(batch)), "cosine")
                self._some_vectors |= {doc_id: vector for (doc_id, _), vector in zip(batch, vectors, strict=True)}
        return self._some_vectors

    def aliases(self, doc_ids: set[str]) -> dict[str, str]:
        """For a corpus: by the id that a document gets when an engine sends its title, its text or both, its own.

        `doc_ids` may name a document either way. A text that several documents share stands for none of them.
        """
        assert self.corpus
        manifest = self.index.manifest
        owners: dict[str, str | None] = {}
        for one in read_corpus(self.corpus, manifest.settings.columns(manifest.schema)):
            for alias in {text_id(text) for text in (one.title, one.text, one.title + one.text) if text.strip()}:
                owners[alias] = None if alias in owners else one.id
        named = doc_ids | {owners.get(one) for one in doc_ids}
        return {alias: doc_id for alias, doc_id in sorted(owners.items()) if doc_id is not None and doc_id in named}

    @property
    def _dense(self) -> VectorArm:
        return cast(VectorArm, self.index.arms[ArmName.DENSE])


@contextmanager
def served_catalogue(settings: Config) -> Iterator[Catalogue]:
    with closing(open_first_stage(settings, embedder_loader(settings))) as index:
        yield Catalogue(index)


@contextmanager
def corpus_catalogue(corpus: Path, reading: Settings, settings: Config, scratch: Path) -> Iterator[Catalogue]:
    reading = replace(reading, dense=False, strong_model=settings.strong_model)
    with tempfile.TemporaryDirectory(dir=scratch, prefix=SCRATCH_PREFIX) as folder:
        previous = previous_build(None, BackendSettings(index=Path(folder)))
        Source(corpus, reading, previous, reading.column_types).build(Path(folder), embedder_loader(settings))
        with closing(open_index(Path(folder), embedder_loader(settings))) as index:
            yield Catalogue(index, corpus)


def _batches(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[start : start + _IDS_AT_ONCE] for start in range(0, len(items), _IDS_AT_ONCE))
