"""`rerankd write`: send a file of changes to a writable server."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rerankd.cli import connection
from rerankd.common.errors import InputError

if TYPE_CHECKING:
    from rerankd.inputs.document import Document

_BATCH_DOCUMENTS, _BATCH_CHARS = 100, 1_000_000
_PATIENCE_S = 600


def write(
    changes: Annotated[Path | None, Argument(help="Documents to add or replace, in any corpus format.")] = None,
    delete: Annotated[list[str] | None, Option(help="A document to remove. Repeatable.", metavar="ID")] = None,
    delete_file: Annotated[
        Path | None, Option(help="The ids of documents to remove, one a line.", metavar="FILE")
    ] = None,
    id_column: Annotated[str | None, Option(help="As for `rerankd index`.", metavar="NAME")] = None,
    title_column: Annotated[str | None, Option(help="As for `rerankd index`.", metavar="NAME")] = None,
    text_column: Annotated[list[str] | None, Option(help="As for `rerankd index`.", metavar="NAME")] = None,
    column_type: Annotated[list[str] | None, Option(help="As for `rerankd index`.", metavar="NAME=TYPE")] = None,
    collection: connection.CollectionName = None,
    target: connection.Targets = None,
    tls: connection.UseTls = False,
    tls_ca_file: connection.TlsCaFile = None,
    tls_cert_file: connection.TlsCertFile = None,
    tls_key_file: connection.TlsKeyFile = None,
    tls_server_name: connection.TlsServerName = None,
    api_key_file: connection.ApiKeyFile = None,
) -> None:
    """Add, replace and remove documents on a running server. Running it twice is harmless."""
    from rerankd.cli.index_flags import column_types
    from rerankd.inputs.corpus import Columns, read_corpus
    from rerankd.inputs.lines import read_lines
    from rerankd.offline.reports.words import counted

    if not (changes or delete or delete_file):
        raise InputError("give a file of documents, --delete ID or --delete-file FILE")
    columns = Columns(id_column, title_column, tuple(text_column or ()), types=column_types((), column_type or []))
    listed = [line.strip() for _, line in read_lines(delete_file)] if delete_file else []
    ids = list(dict.fromkeys(filter(None, (*(delete or ()), *listed))))
    # The whole file is read first, so that a bad row changes nothing.
    if changes and (both := {one.id for one in read_corpus(changes, columns)}.intersection(ids)):
        raise InputError(f"the document {min(both)!r} is both in {changes} and among those to remove")
    secured = connection.read_tls(tls, tls_ca_file, tls_cert_file, tls_key_file, tls_server_name)
    with connection.calling(target, secured, api_key_file) as client:
        to: dict[str, Any] = {"collection": collection, "timeout_s": _PATIENCE_S}
        batches = _batches(read_corpus(changes, columns)) if changes else ()
        written = sum(_patiently(partial(client.upsert, batch, **to)) for batch in batches)
        removals = (ids[start : start + _BATCH_DOCUMENTS] for start in range(0, len(ids), _BATCH_DOCUMENTS))
        deleted = sum(_patiently(partial(client.delete, batch, **to)) for batch in removals)
    absent = f" ({len(ids) - deleted:,} of the ids were not there)" * (deleted < len(ids))
    print(f"Wrote {counted(written, 'document')}, and deleted {deleted:,}{absent}.")


def _batches(documents: "Iterator[Document]") -> Iterator[list[dict[str, Any]]]:
    batch, chars = list[dict[str, Any]](), 0
    for one in documents:
        batch.append({"id": one.id, "title": one.title, "text": one.text, "metadata": one.metadata})
        if (chars := chars + len(one.text) + len(repr(one.metadata))) > _BATCH_CHARS or len(batch) == _BATCH_DOCUMENTS:
            yield batch
            batch, chars = [], 0
    if batch:
        yield batch


def _patiently(send: Callable[[], int]) -> int:
    """Waits for as long as the server says to."""
    from rerankd_client import RerankdError

    give_up = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return send()
        except RerankdError as error:
            if error.retry_after_s is None or "disk is full" in error.message or time.monotonic() > give_up:
                raise
            time.sleep(error.retry_after_s)
