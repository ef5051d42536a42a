"""Builds a learning's memory, with the embedding model that the server already runs if it has one."""

from collections.abc import Callable, Mapping

from rerankd.common.cores import usable_cores
from rerankd.common.errors import InputError
from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.memory.folder import open_memory, spec_of, write_memory
from rerankd.index.memory.memory import Memory
from rerankd.index.protocols import Embedder
from rerankd.models.defaults import EMBEDDING_MODEL
from rerankd.models.loading import load_embedder
from rerankd.offline.learning.folder import LearningFolder
from rerankd.offline.reports.progress import progress


def embedder_loader(settings: Config) -> Callable[[str], Embedder]:
    return lambda name: load_embedder(name, settings.engine, settings.device, settings.precision)


def remember(
    folder: LearningFolder, useful: Mapping[str, Mapping[str, float]], index: Index | None, model: str | None
) -> Memory:
    if index and index.embedder and (dense := index.manifest.dense):
        if model not in (None, dense.model):
            raise InputError(f"--embedding-model is {model}, and the memory must use the index's, {dense.model}")
        embedder, prefix = index.embedder, dense.query_prefix
    else:
        embedder, prefix = embedder_loader(folder.settings)(model or EMBEDDING_MODEL), None
    with progress("Remembering", len(useful)) as advance:
        path = write_memory(folder.path, useful, embedder, spec_of(embedder, prefix), usable_cores(), advance)
    return open_memory(path, lambda name: embedder)
