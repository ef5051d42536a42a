"""Loads a generation of an index folder into the back ends, and publishes it by switching their aliases."""

import logging
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rerankd.common.errors import BadIndexError, InputError, RerankdError
from rerankd.config.backends import BackendSettings
from rerankd.index.journal import writes_would_be_lost
from rerankd.index.manifest import read_manifest
from rerankd.index.progress import Progress, advancing, no_progress
from rerankd.index.remote.backend import Backend
from rerankd.index.remote.edition import FORMAT_VERSION, Edition
from rerankd.index.remote.export import read_rows, survey

log = logging.getLogger(__name__)


def opensearch_backend(config: BackendSettings) -> Backend:
    """Each back end's client is imported only if it is needed."""
    from rerankd.index.opensearch.backend import OpenSearchBackend

    return OpenSearchBackend(config)


def milvus_backend(config: BackendSettings) -> Backend:
    from rerankd.index.milvus.backend import MilvusBackend

    return MilvusBackend(config)


def published_edition(config: BackendSettings) -> Edition | None:
    """One alias decides what is served: OpenSearch's if it is used, or else Milvus's."""
    connect = opensearch_backend if config.opensearch_urls else milvus_backend
    with closing(connect(config)) as backend:
        return backend.published()


def earlier_edition(backend: Backend, served: Edition) -> Edition | None:
    """The one that `served` took over from.

    That is not the one it names if another build published during its load, and earlier releases named none. Its
    publishing then left no other.
    """
    if served.replaces and (edition := backend.edition(served.replaces)):
        return edition
    older = [backend.edition(number) for number in backend.generations() if number < served.generation]
    editions = [edition for edition in older if edition]
    return editions[0] if len(editions) == 1 else None


def place_of(config: BackendSettings) -> str:
    addresses = {"OpenSearch": config.opensearch_urls, "Milvus": config.milvus_url}
    return f"{config.index_alias} in {' and '.join(name for name, address in addresses.items() if address)}"


def check_backends(config: BackendSettings, discard_writes: bool = False) -> list[Edition]:
    """Fails now if a load would be refused. Returns what is being served, and then what a rollback would serve."""
    with ExitStack() as stack:
        backends = connected_backends(config, stack)
        served = [backend.published() for backend in backends][-1]
        _spare_writes(config, backends[-1], discard_writes)
        if served is None:
            return []
        with suppress(BadIndexError):  # a damaged one must not stop the build that will remove it
            if earlier := earlier_edition(backends[-1], served):
                return [served, earlier]
        return [served]


def _spare_writes(config: BackendSettings, followed: Backend, discard_writes: bool) -> None:
    if not discard_writes and followed.has_writes():
        raise writes_would_be_lost(f"{config.index_alias} in {followed.title}")


def publish(
    config: BackendSettings,
    folder: Path,
    progress: Progress = no_progress,
    discard_writes: bool = False,
    only_if_first: bool = False,
    began_on: Edition | None = None,
) -> Edition:
    """`folder` is one generation's. Until the last alias is switched, a failure changes nothing that is served.

    `began_on` is what was served when the build began, if that was before this call.
    """
    manifest = read_manifest(folder)
    if config.milvus_url and not manifest.dense:
        raise InputError("milvus_url is set, and the index has no dense arm; add --dense")
    list_lengths = survey(folder, for_milvus=bool(config.milvus_url))
    with ExitStack() as stack:
        backends = connected_backends(config, stack)
        served = [backend.published() for backend in backends][-1]
        began_on = began_on or served
        generation = 1 + max((number for backend in backends for number in backend.generations()), default=0)
        edition = Edition(FORMAT_VERSION, generation, manifest, list_lengths, served.generation if served else None)
        _load(backends, edition, folder, progress)
        served = backends[-1].published()
        if served and only_if_first:
            for backend in backends:
                _try_to_drop(backend, generation)
            return served
        previous = served.generation if served else None
        # The build that made it is about to remove this one's generation.
        if previous and previous > generation:
            raise _overtaken()
        if previous and began_on and previous < began_on.generation:
            for backend in backends:
                _try_to_drop(backend, generation)
            raise BadIndexError(
                f"{place_of(config)} was rolled back during this build; to publish it all the same, run it again"
            )
        _spare_writes(config, backends[-1], discard_writes)
        for backend in backends:
            backend.switch(generation, previous, discard_writes)
        for backend in backends:
            _remove_old(backend, generation, previous)
    return edition


def connected_backends(config: BackendSettings, stack: ExitStack) -> list[Backend]:
    """The one whose alias the replicas follow comes last."""
    if config.opensearch_existing_index:
        raise InputError("opensearch_existing_index is only read; unset it to load OpenSearch with `rerankd index`")
    wanted = ((milvus_backend, config.milvus_url), (opensearch_backend, config.opensearch_urls))
    return [stack.enter_context(closing(connect(config))) for connect, address in wanted if address]


def _load(backends: list[Backend], edition: Edition, folder: Path, progress: Progress) -> None:
    manifest = edition.manifest
    with ExitStack() as undo:
        for backend in backends:
            backend.create(edition)
            undo.callback(_try_to_drop, backend, edition.generation)
        for backend in backends:
            rows = read_rows(folder, manifest, backend.holds_vectors)
            backend.load(edition, advancing(rows, progress(f"Loading {backend.title}", manifest.passage_count)))
        # A build that began later and ended sooner removes this one's generation, and its own must stay.
        if any(backend.edition(edition.generation) != edition for backend in backends):
            raise _overtaken()
        undo.pop_all()


def _overtaken() -> BadIndexError:
    return BadIndexError("another `rerankd index` published while this one was loading; run it again")


def _try_to_drop(backend: Backend, generation: int) -> None:
    with suppress(RerankdError):  # the next build removes it
        backend.drop(generation)


def _remove_old(backend: Backend, generation: int, previous: int | None) -> None:
    """The previous generation stays, for replicas that have yet to switch, and for a rollback."""
    try:
        # Milvus has no conditional switch, so a rollback may have moved its alias since.
        served = backend.published()
        kept = (previous, served.generation if served else None)
        for old in backend.generations():
            if old < generation and old not in kept and backend.edition(old):
                backend.drop(old)
    except RerankdError as error:
        log.warning("an old generation is left for the next build to remove: %s", error)
