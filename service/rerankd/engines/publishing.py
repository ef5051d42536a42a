"""Loads a generation of an index folder into the engines, and publishes it by switching their aliases."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rerankd.config import Config
from rerankd.engines.connecting import milvus_engine, opensearch_engine
from rerankd.engines.edition import FORMAT_VERSION, Edition
from rerankd.engines.export import Row, read_rows, survey
from rerankd.engines.protocols import Engine
from rerankd.errors import BadIndexError, InputError, RerankdError
from rerankd.retrieval.manifest import read_manifest
from rerankd.retrieval.staging import Advance, Progress

log = logging.getLogger(__name__)


def check_engines(config: Config) -> Edition | None:
    """Fails now if a load would be refused. Returns what is being served."""
    with ExitStack() as stack:
        return [engine.published() for engine in _engines(config, stack)][-1]


def publish(config: Config, folder: Path, progress: Progress = lambda name, total: lambda count: None) -> Edition:
    """`folder` is one generation's. Until the last alias is switched, a failure changes nothing that is served."""
    manifest = read_manifest(folder)
    if config.milvus_url and not manifest.dense:
        raise InputError("milvus_url is set, and the index has no dense arm; add --dense")
    list_lengths = survey(folder, for_milvus=bool(config.milvus_url))
    with ExitStack() as stack:
        engines = _engines(config, stack)
        for engine in engines:
            engine.published()  # for its errors
        generation = 1 + max((number for engine in engines for number in engine.generations()), default=0)
        edition = Edition(FORMAT_VERSION, generation, manifest, list_lengths)
        _load(engines, edition, folder, progress)
        served = engines[-1].published()
        for engine in engines:
            engine.switch(generation)
        for engine in engines:
            _remove_old(engine, generation, served.generation if served else None)
    return edition


def _engines(config: Config, stack: ExitStack) -> list[Engine]:
    """The one whose alias the replicas follow comes last."""
    if config.opensearch_existing_index:
        raise InputError("opensearch_existing_index is only read; unset it to load OpenSearch with `rerankd index`")
    wanted = ((milvus_engine, config.milvus_url), (opensearch_engine, config.opensearch_urls))
    return [stack.enter_context(closing(connect(config))) for connect, address in wanted if address]


def _load(engines: list[Engine], edition: Edition, folder: Path, progress: Progress) -> None:
    manifest = edition.manifest
    with ExitStack() as undo:
        for engine in engines:
            engine.create(edition)
            undo.callback(_try_to_drop, engine, edition.generation)
        for engine in engines:
            rows = read_rows(folder, manifest, engine.holds_vectors)
            engine.load(edition, _counted(rows, progress(f"Loading {engine.title}", manifest.passage_count)))
        # A build that began later and ended sooner removes this one's generation, and its own must stay.
        if any(engine.edition(edition.generation) != edition for engine in engines):
            raise BadIndexError("another `rerankd index` published while this one was loading; run it again")
        undo.pop_all()


def _try_to_drop(engine: Engine, generation: int) -> None:
    with suppress(RerankdError):  # the next build removes it
        engine.drop(generation)


def _remove_old(engine: Engine, generation: int, previous: int | None) -> None:
    """The previous generation stays, for replicas that have yet to switch."""
    try:
        for old in engine.generations():
            if old < generation and old != previous and engine.edition(old):
                engine.drop(old)
    except RerankdError as error:
        log.warning("an old generation is left for the next build to remove: %s", error)


def _counted(rows: Iterable[Row], advance: Advance) -> Iterator[Row]:
    for row in rows:
        yield row
        advance(1)
