"""The generations in OpenSearch: finding, loading, publishing and removing them.

OpenSearch refuses to give an alias a second write index, so taking an alias is a test and a change in one step. That
decides between two builds, and between a generation's first write and the build that would replace it.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from opensearchpy import NotFoundError, OpenSearchException
from opensearchpy.helpers import streaming_bulk

from rerankd.common.errors import BadIndexError, UnavailableError
from rerankd.config.backends import BackendSettings
from rerankd.index.journal import writes_would_be_lost
from rerankd.index.opensearch.cluster import connect, translated
from rerankd.index.opensearch.layout import META_KEY, index_action, index_body
from rerankd.index.opensearch.versions import DocumentVersions
from rerankd.index.remote.edition import Edition, decode_edition, generation_name, generation_of, superseded
from rerankd.index.remote.export import Row
from rerankd.index.remote.timeouts import LOOKUP_S, SETTLE_S
from rerankd.index.words import Words

_BULK_BYTES = 8 * 2**20
_BULK_ROWS = 500
_WRITTEN_KEY = "rerankd_written"
# Rows that OpenSearch is too busy or cannot be reached for are sent again, for about five minutes in all.
_PASSING_STATUSES = (429, 502, 503, 504, "N/A", "TIMEOUT")
_PAUSES_S = (0.5, 1, 2, 4, 8, 16, 32, 60, 60, 60, 60)


class OpenSearchBackend:
    title = "OpenSearch"
    holds_vectors = False

    def __init__(self, config: BackendSettings) -> None:
        self._client = connect(config, retries=len(config.opensearch_urls or ()))
        self._config = config
        self._alias = config.index_alias
        self._writable: Edition | None = None

    def published(self) -> Edition | None:
        if not (metas := self._metas(self._alias)):
            return None
        name, text = next(iter(metas.items()))
        if len(metas) > 1 or text is None or generation_of(self._alias, name) is None:
            raise BadIndexError(
                f"OpenSearch has a {self._alias} that `rerankd index` did not make; choose another index_alias, "
                "or search it as it is with opensearch_existing_index"
            )
        return decode_edition(text, f"{name} in OpenSearch")

    def generations(self) -> list[int]:
        return [number for name in self._metas(f"{self._alias}_*") if (number := generation_of(self._alias, name))]

    def edition(self, generation: int) -> Edition | None:
        name = generation_name(self._alias, generation)
        text = self._metas(name).get(name)
        return decode_edition(text, f"{name} in OpenSearch") if text else None

    def create(self, edition: Edition) -> None:
        name = generation_name(self._alias, edition.generation)
        body = index_body(edition, self._config.opensearch_shards, self._config.opensearch_replicas)
        with translated(f"create {name}"):
            self._client.cluster.health()  # the load ends with this call, so a role that lacks it should fail now
            self._client.indices.create(index=name, body=body)

    def load(self, edition: Edition, rows: Iterable[Row]) -> None:
        name = generation_name(self._alias, edition.generation)
        words = Words(edition.manifest.lexical)
        actions = (index_action(row, words) for row in rows)
        with translated(f"load {name}"):
            while batch := list(islice(actions, _BULK_ROWS)):
                self._send(name, batch)
            self._client.indices.put_settings(index=name, body={"index.blocks.write": True, "refresh_interval": None})
            self._client.cluster.health(
                index=name,
                wait_for_status="yellow",
                wait_for_no_initializing_shards=True,
                params={"timeout": f"{SETTLE_S:.0f}s", "request_timeout": SETTLE_S + LOOKUP_S},
            )
            self._client.indices.refresh(index=name)
            count = self._client.count(index=name)["count"]
        if count != edition.manifest.passage_count:
            raise BadIndexError(f"{name} in OpenSearch has {count:,} of {edition.manifest.passage_count:,} passages")

    def check_loaded(self, edition: Edition) -> None:
        name = generation_name(self._alias, edition.generation)
        with translated(f"look up {name}"):
            index = self._client.indices.get(index=name, request_timeout=LOOKUP_S)[name]
            counted = self._client.count(index=name)
        count = edition.manifest.passage_count
        if not (count or counted["count"]):  # a writable replica starts a new alias with an empty build
            raise BadIndexError(f"{name} in OpenSearch has no documents")
        if counted["_shards"]["failed"] or not (_is_written(index) or counted["count"] == count):
            raise BadIndexError(f"{name} in OpenSearch has {counted['count']:,} of {count:,} passages")

    def written_count(self) -> int:
        """Each has one record, and only passages have a key."""
        records = {"query": {"bool": {"must_not": {"exists": {"field": "key"}}}}}
        with translated(f"look up {self._alias}"):
            self._client.indices.refresh(index=self._alias)
            return int(self._client.count(index=self._alias, body=records)["count"])

    def has_writes(self) -> bool:
        return any(map(_is_written, self._served().values()))

    def allow_writes(self, edition: Edition) -> None:
        """A load leaves its index read-only. The mark is what keeps a later load from replacing writes unasked.

        A build may have looked for the mark before it was made, but it cannot switch once the fence is taken.
        """
        if self._writable == edition:
            return
        name = generation_name(self._alias, edition.generation)
        with translated(f"write to {name}"):
            self._client.indices.put_settings(index=name, body={"index.blocks.write": False})
            meta = {META_KEY: self._metas(name)[name], _WRITTEN_KEY: True}
            self._client.indices.put_mapping(index=name, body={"_meta": meta})
        try:
            with translated(f"write to {name}"):
                self._client.indices.put_alias(index=name, name=_fence(name), body={"is_write_index": True})
        except UnavailableError:
            if name in self._served():
                raise
        if name not in self._served():
            raise superseded()
        self._writable = edition

    def versions(self, edition: Edition) -> DocumentVersions:
        name = generation_name(self._alias, edition.generation)
        return DocumentVersions(self._client, name, Words(edition.manifest.lexical))

    def switch(self, generation: int, previous: int | None, discard_writes: bool) -> None:
        """OpenSearch applies all the actions or none."""
        name = generation_name(self._alias, generation)
        old = generation_name(self._alias, previous) if previous else None
        fence = _fence(old) if old and not discard_writes else None
        actions: list[dict[str, Any]] = [{"add": {"index": name, "alias": self._alias, "is_write_index": True}}]
        if old:
            actions.append({"remove": {"index": old, "alias": self._alias}})
            # The build that a rollback undoes may have been killed while it held the restored index's fence.
            if _fence(name) in self._served().get(old, {}).get("aliases", ()):
                actions.append({"remove": {"index": old, "alias": _fence(name)}})
        if fence:
            actions.append({"add": {"index": name, "alias": fence, "is_write_index": True}})
        try:
            with translated(f"point {self._alias} to {name}"):
                self._client.indices.update_aliases(body={"actions": actions})
        except UnavailableError as error:
            if name not in (served := self._served()):  # otherwise only the reply was lost
                if next(iter(served), None) != old:
                    raise BadIndexError("another `rerankd index` published at the same moment; run it again") from error
                if fence and self.has_writes():
                    raise writes_would_be_lost(f"{self._alias} in {self.title}") from error
                raise
        if fence:
            # Left in place, it would stop writes and builds if the alias were pointed back.
            with suppress(OpenSearchException):
                self._client.indices.delete_alias(index=name, name=fence)

    def drop(self, generation: int) -> None:
        name = generation_name(self._alias, generation)
        with translated(f"remove {name}"):
            self._client.indices.delete(index=name, ignore_unavailable=True)

    def close(self) -> None:
        self._client.close()

    def _served(self) -> dict[str, Any]:
        """From the cluster's manager, since a node's own copy may be behind."""
        with translated(f"look up {self._alias}"):
            return dict(self._client.indices.get(index=self._alias, ignore_unavailable=True, request_timeout=LOOKUP_S))

    def _send(self, name: str, batch: list[dict[str, Any]]) -> None:
        """The client's own retries cover only status 429. A row has its id, so sending it twice does no harm."""
        options = {"max_chunk_bytes": _BULK_BYTES, "raise_on_error": False, "raise_on_exception": False}
        for pause_s in (*_PAUSES_S, None):
            results = zip(batch, streaming_bulk(self._client, batch, index=name, **options), strict=True)
            if not (failed := [(action, result["index"]) for action, (ok, result) in results if not ok]):
                return
            lasting = [failure for _, failure in failed if failure["status"] not in _PASSING_STATUSES]
            if lasting or pause_s is None:
                failure = lasting[0] if lasting else failed[0][1]
                raise failure.get("exception") or BadIndexError(
                    f"OpenSearch refused a passage of {name}: {failure.get('error')}"
                )
            time.sleep(pause_s)
            batch = [action for action, _ in failed]

    def _metas(self, pattern: str) -> dict[str, Any]:
        """Each matching index's encoded edition, or None. One call, so an alias cannot move between name and text."""
        with translated(f"look up {pattern}"):
            try:
                # From the node's own copy, so that a replica can start while the cluster has no manager.
                found = self._client.indices.get(index=pattern, local=True, request_timeout=LOOKUP_S)
            except NotFoundError:
                return {}
        return {name: index["mappings"].get("_meta", {}).get(META_KEY) for name, index in found.items()}


def _is_written(index: dict[str, Any]) -> bool:
    return _WRITTEN_KEY in index["mappings"].get("_meta", {})


def _fence(index: str) -> str:
    """The alias that is taken either by this index's first write, or by the index that replaces it."""
    return f"{index}_fence"
