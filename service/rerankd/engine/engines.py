"""`rerankd.Engine` and `rerankd.AsyncEngine`."""

import asyncio
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from google.protobuf.message import Message

from rerankd.engine.building import build
from rerankd.engine.core import Core, as_client_errors, config_of
from rerankd.inputs.corpus import Columns
from rerankd_client import AsyncClient, Client, Options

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
        language: str | None = None,
        config: Place | None = None,
        **settings: Any,
    ) -> Self:
        """Indexes a list of dicts or a data frame, and opens that. With no `index`, it lasts until `close`."""
        columns = Columns(
            id_column, title_column, (text_columns,) if isinstance(text_columns, str) else tuple(text_columns)
        )
        with ExitStack() as files, as_client_errors():
            path = _path(index) or Path(files.enter_context(tempfile.TemporaryDirectory(prefix="rerankd-index-")))
            build(documents, path, config_of(_path(config), {"index": path, **settings}), columns, language)
            engine = cls(path, config=config, **settings)
            engine._files = files.pop_all()
        return engine

    def _close(self) -> None:
        with self._files:
            self._core.close()


class Engine(_InProcess, Client):
    """rerankd in this process, with the methods of `rerankd_client.Client`. Keep one, and share it between threads."""

    def close(self) -> None:
        self._close()

    def _call(self, name: str, request: Message, options: Options) -> Any:
        return self._core.call(name, request, options).result()


class AsyncEngine(_InProcess, AsyncClient):
    """The same, with the methods of `rerankd_client.AsyncClient`. Making one blocks while its models load."""

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    async def _call(self, name: str, request: Message, options: Options) -> Any:
        return await asyncio.wrap_future(self._core.call(name, request, options))


def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place).expanduser()
