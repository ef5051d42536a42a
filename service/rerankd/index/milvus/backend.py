"""The generations in Milvus: finding, loading, publishing and removing them."""

from collections.abc import Iterable, Sequence
from itertools import islice

from rerankd.common.errors import BadIndexError, UnavailableError
from rerankd.config.backends import BackendSettings
from rerankd.index.milvus.client import connect, translated
from rerankd.index.milvus.consistency import wait_for_writes
from rerankd.index.milvus.layout import PROPERTY, entity_of, keys_expression, read_edition, schema, vector_index
from rerankd.index.remote.edition import Edition, generation_name, generation_of
from rerankd.index.remote.export import Row
from rerankd.index.remote.passage_keys import passage_key
from rerankd.index.remote.timeouts import LOOKUP_S, SETTLE_S, WRITE_S

# With the longest id and metadata, and 8,192 dimensions, this many stay under Milvus's 64 MB for a call.
_ROWS_PER_INSERT = 500


class MilvusBackend:
    title = "Milvus"
    holds_vectors = True

    def __init__(self, config: BackendSettings) -> None:
        self._client = connect(config)
        self._alias = config.index_alias
        self._replicas = config.milvus_replicas

    def published(self) -> Edition | None:
        with translated(f"look up {self._alias}"):
            edition = read_edition(self._client, self._alias, LOOKUP_S)
            if edition is None and self._client.has_collection(self._alias, timeout=LOOKUP_S):
                raise BadIndexError(
                    f"Milvus has a {self._alias} that `rerankd index` did not make; choose another index_alias"
                )
        return edition

    def generations(self) -> list[int]:
        with translated("list its collections"):
            names = self._client.list_collections(timeout=LOOKUP_S)
        return [number for name in names if (number := generation_of(self._alias, name))]

    def edition(self, generation: int) -> Edition | None:
        name = generation_name(self._alias, generation)
        with translated(f"look up {name}"):
            return read_edition(self._client, name, LOOKUP_S)

    def create(self, edition: Edition) -> None:
        assert edition.manifest.dense
        name = generation_name(self._alias, edition.generation)
        fields = schema(edition.manifest.dense.dimension)
        with translated(f"create {name}"):
            self._client.create_collection(
                name, schema=fields, properties={PROPERTY: edition.encode()}, timeout=WRITE_S
            )
        # Milvus answers a second call for the same name and schema as if it had made the collection.
        if self.edition(edition.generation) != edition:
            raise BadIndexError(f"another `rerankd index` is loading {name} in Milvus; wait for it to finish")

    def load(self, edition: Edition, rows: Iterable[Row]) -> None:
        """Blank passages are left out, since their vectors mean nothing."""
        name = generation_name(self._alias, edition.generation)
        sent = 0
        entities = (entity_of(row) for row in rows if not row.passage.is_blank)
        with translated(f"load {name}"):
            while batch := list(islice(entities, _ROWS_PER_INSERT)):
                # Within the timeout, pymilvus sends a batch again while Milvus says that its rate limit is reached.
                taken = self._client.insert(name, batch, timeout=WRITE_S)["insert_count"]
                if taken != len(batch):
                    raise BadIndexError(f"Milvus took {taken} of a batch of {len(batch)} passages for {name}")
                sent += taken
            self._client.flush(name, timeout=SETTLE_S)
            self._client.create_index(name, vector_index(), timeout=SETTLE_S)
            self._client.load_collection(name, replica_number=self._replicas, timeout=SETTLE_S)
            [counted] = self._client.query(
                name, filter="", output_fields=["count(*)"], consistency_level="Strong", timeout=WRITE_S
            )
        # A batch that was sent twice counts twice, and does no harm.
        if (count := counted["count(*)"]) < sent:
            raise BadIndexError(f"{name} in Milvus has {count:,} of {sent:,} passages")

    def check_loaded(self, edition: Edition) -> None:
        """Its index is made last. Someone may have released it, to save memory."""
        name = generation_name(self._alias, edition.generation)
        with translated(f"load {name}"):
            if not self._client.list_indexes(name, timeout=LOOKUP_S):
                raise BadIndexError(f"{name} in Milvus was never loaded in full")
            self._client.load_collection(name, replica_number=self._replicas, timeout=SETTLE_S)

    def has_writes(self) -> bool:
        """Writes need OpenSearch too, which keeps the mark."""
        return False

    def written_count(self) -> int:
        return 0

    def write(self, edition: Edition, rows: Sequence[Row], removed: Sequence[tuple[str, int]]) -> None:
        name = generation_name(self._alias, edition.generation)
        if self.edition(edition.generation) != edition:
            raise UnavailableError(f"Milvus has no {name} from the build that is being served")
        removed = [*removed, *((row.passage.doc_id, row.passage.number) for row in rows if row.passage.is_blank)]
        rows = [row for row in rows if not row.passage.is_blank]
        with translated(f"write to {name}"):
            for start in range(0, len(rows), _ROWS_PER_INSERT):
                self._client.upsert(name, [*map(entity_of, rows[start : start + _ROWS_PER_INSERT])], timeout=LOOKUP_S)
            if removed:
                self._client.delete(
                    name, filter=keys_expression([passage_key(*key) for key in removed]), timeout=LOOKUP_S
                )

    def wait_for_writes(self, edition: Edition) -> None:
        wait_for_writes(self._client, generation_name(self._alias, edition.generation))

    def switch(self, generation: int, previous: int | None, discard_writes: bool) -> None:
        """Milvus has no conditional switch, and needs none: where there are writes, OpenSearch's alias decides."""
        name = generation_name(self._alias, generation)
        point = self._client.alter_alias if self.published() else self._client.create_alias
        with translated(f"point {self._alias} to {name}"):
            point(name, self._alias, timeout=WRITE_S)

    def drop(self, generation: int) -> None:
        name = generation_name(self._alias, generation)
        with translated(f"remove {name}"):
            self._client.drop_collection(name, timeout=WRITE_S)

    def close(self) -> None:
        self._client.close()
