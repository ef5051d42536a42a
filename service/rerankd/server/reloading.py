"""Takes up a newly published index and a changed config file, while the server goes on answering from the old ones."""

import asyncio
import copy
import logging
import math
import time
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rerankd.common.errors import BadMemoryError, InputError, RerankdError
from rerankd.config.loading import load_config
from rerankd.config.ranking import ExperimentSettings, RankingSettings
from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.manifest import Manifest
from rerankd.index.opening import open_first_stage, published_now
from rerankd.index.protocols import Embedder
from rerankd.models.loading import load_embedder
from rerankd.pipeline.runtime import Runtime, warm_index
from rerankd.pipeline.setups import RankingSetup, check_arms, load_setups, other_model
from rerankd.server.background import in_background

log = logging.getLogger(__name__)

# Opening an index reads all of it, so one that failed is not tried at every poll.
_RETRY_POLLS = 15
_RELOADED = RankingSettings.model_fields.keys() | ExperimentSettings.model_fields.keys()


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    flags: Mapping[str, Any]


class Reloader:
    """`failures` has, for `index` and `config`, why the newest is not being served, or None."""

    def __init__(self, runtime: Runtime, config_file: ConfigFile | None) -> None:
        self.failures: dict[str, str | None] = {"index": None, "config": None}
        self._runtime, self._file = runtime, config_file
        self._candidate_path = runtime.pipeline.config.experiment_config
        self._seen: list[bytes | None] = []
        self._untried = True
        self._retry_config_at = math.inf
        self._refused: tuple[int, Manifest] | None = None
        self._retry_at = -math.inf
        self._retired: list[tuple[weakref.ref[Index], Index]] = []

    async def run(self) -> None:
        while interval_s := self._runtime.pipeline.config.reload_interval_s:
            await asyncio.sleep(interval_s)
            for part, check in (("index", self._check_index), ("config", self._check_config)):
                try:
                    await check()
                except Exception as error:
                    if str(error) != self.failures[part]:
                        unexpected = not isinstance(error, RerankdError | OSError)
                        log.error("keeping the %s that is being served: %s", part, error, exc_info=unexpected)
                    self.failures[part] = str(error)
            await self._close_retired()

    async def _check_config(self) -> None:
        served = self._runtime.setups
        paths = [path for path in (self._file and self._file.path, self._candidate_path) if path]
        previous, self._seen = self._seen, await asyncio.to_thread(lambda: [*map(_content, paths)])
        # A file that is still being written can be valid TOML, so it must read the same twice running.
        if self._seen != previous:
            self._untried = True
            return
        if not self._untried and time.monotonic() < self._retry_config_at:
            return
        self._untried, self._retry_config_at, config = False, math.inf, served[0].config
        if self._file:
            config = await asyncio.to_thread(load_config, self._file.path, **self._file.flags)
            if fixed := [key for key in _changes(served[0].config, config) if key not in _RELOADED]:
                raise InputError(f"{self._file.path} changes {', '.join(fixed)}, which takes a restart")
        if config.experiment_config != self._candidate_path:
            self._candidate_path = config.experiment_config
            return  # until that file has settled too
        setups = await self._load(config)
        self._runtime.switch(setups, self._runtime.pipeline.index)
        if self._file and (changed := _changes(served[0].config, config)):
            log.info("took up %s from %s", ", ".join(changed), self._file.path)
        self.failures["config"] = None

    async def _load(self, config: Config) -> list[RankingSetup]:
        index, served = self._runtime.pipeline.index, self._runtime.setups
        try:
            setups = await in_background(lambda: load_setups(config, index, served))
            for new in [one.memory for one in setups if all(one.memory is not old.memory for old in served)]:
                if mismatch := other_model(new, index):
                    raise BadMemoryError(mismatch)
        except BadMemoryError:
            # Its files may still be on their way, after the config that names them.
            self._retry_config_at = time.monotonic() + _RETRY_POLLS * config.reload_interval_s
            raise
        return setups

    async def _check_index(self) -> None:
        config, old, setups = self._runtime.pipeline.config, self._runtime.pipeline.index, self._runtime.setups
        if old is None or not config.searches:
            return
        # The number alone would miss a folder that was replaced whole.
        published = await asyncio.to_thread(published_now, config)
        if published and published != (old.generation, old.manifest):
            if published == self._refused and time.monotonic() < self._retry_at:
                return
            try:
                new = await in_background(lambda: _open(config, published[1], old, setups))
                self._runtime.switch(setups, new)
            except Exception:
                self._refused, self._retry_at = published, time.monotonic() + _RETRY_POLLS * config.reload_interval_s
                raise
            # The copy holds the files, and the original lives only as long as the requests that began on it.
            self._retired.append((weakref.ref(old), copy.copy(old)))
            self._untried = True  # a config that the old index could not serve may suit this one
            log.info("took up generation %d of the index, with %d documents", new.generation, new.document_count)
        self.failures["index"] = None

    async def _close_retired(self) -> None:
        unused = [index for original, index in self._retired if original() is None]
        self._retired = [entry for entry in self._retired if not any(entry[1] is index for index in unused)]
        if unused:
            await asyncio.to_thread(_close, unused)


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None  # loading it will give the cause


def _changes(before: Config, now: Config) -> list[str]:
    return [key for key in Config.model_fields if getattr(now, key) != getattr(before, key)]


def _open(config: Config, manifest: Manifest, old: Index, setups: list[RankingSetup]) -> Index:
    def embedder(name: str, precision: str = config.precision) -> Embedder:
        loaded = old.embedder if old.manifest.settings.precision == manifest.settings.precision else None
        if loaded and manifest.dense and loaded.weights_digest == manifest.dense.weights_digest and loaded.name == name:
            return loaded
        return load_embedder(name, config.engine, config.device, precision)

    index = open_first_stage(config, embedder)
    try:
        check_arms(setups, index)
        warm_index(index, config)
    except Exception:
        index.close()  # it may hold connections
        raise
    return index


def _close(indexes: list[Index]) -> None:
    """Drops them here too, since unmapping a large index would hold up the event loop."""
    while indexes:
        try:
            indexes.pop().close()
        except Exception:  # or no later generation or config would be taken up
            log.exception("a retired generation of the index could not be closed")
