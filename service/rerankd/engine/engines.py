"""`rerankd.Engine` and `rerankd.AsyncEngine`."""

import asyncio
import atexit
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from google.protobuf.message import Message

from rerankd.engine.building import build, roll_back_index
from rerankd.engine.core import Core, as_client_errors, config_of
from rerankd.inputs.corpus import Columns
from rerankd_client import AsyncClient, Client, SuggestOptions

Place = str | os.PathLike[str]


class _InProcess:
    def __init__(self, index: Place | None = None, *, config: Place | None = None, **settings: Any) -> None:
        """Loads the models, and the index if one is given. Other keywords are the server's settings, as in `config`."""
        self._files = ExitStack()
        self._core = Core(_path(config), {"index": _path(index), **settings})

    @classmethod
    def build(
        cls,
        documents: Any,
        index: Place | None = None,
        *,
        id_column: str | None = None,
        title_column: str | None = None,
        text_columns: str | Sequence[str] = (),
        metadata_columns: str | Sequence[str] | None = None,
        column_types: Mapping[str, str] | None = None,
        language: str | None = None,
        allow_removals: bool = False,
        config: Place | None = None,
        **settings: Any,
    ) -> Self:
        """Indexes a list of dicts or a data frame, and opens that. With no `index`, it lasts until `close`."""
        columns = Columns(
            id_column,
            title_column,
            _names(text_columns),
            None if metadata_columns is None else _names(metadata_columns),
            types=tuple((column_types or {}).items()),
        )
        with ExitStack() as files, as_client_errors():
            path = _path(index) or _temporary_folder(files)
            configured = config_of(_path(config), {"index": path, **settings})
            build(documents, path, configured, columns, language, allow_removals)
            engine = cls(path, config=config, **settings)
            engine._files = files.pop_all()
        return engine

    @classmethod
    def rollback(
        cls, index: Place | None = None, *, discard_writes: bool = False, config: Place | None = None, **settings: Any
    ) -> Self:
        """Publishes the build before the current one, as `rerankd index --rollback` does, and opens that."""
        with as_client_errors():
            roll_back_index(config_of(_path(config), {"index": _path(index), **settings}), discard_writes)
        return cls(index, config=config, **settings)

    def _close(self) -> None:
        with self._files:
            self._core.close()


class Engine(_InProcess, Client):
    """rerankd in this process, with the methods of `rerankd_client.Client`. Keep one, and share it between threads."""

    def close(self) -> None:
        self._close()

    def _call(self, name: str, request: Message, options: SuggestOptions) -> Any:
        return self._core.call(name, request, options).result()


class AsyncEngine(_InProcess, AsyncClient):
    """The same, with the methods of `rerankd_client.AsyncClient`. Making one blocks while its models load."""

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    async def _call(self, name: str, request: Message, options: SuggestOptions) -> Any:
        return await asyncio.wrap_future(self._core.call(name, request, options))


def _temporary_folder(files: ExitStack) -> Path:
    """It goes when `files` is closed, or at exit. A forked worker's exit would take a TemporaryDirectory with it."""
    folder = tempfile.mkdtemp(prefix="rerankd-index-")
    pid = os.getpid()

    def remove() -> None:
        if os.getpid() == pid:
            shutil.rmtree(folder, ignore_errors=True)

    files.callback(remove)
    atexit.register(remove)
    return Path(folder)


def _names(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place).expanduser()
