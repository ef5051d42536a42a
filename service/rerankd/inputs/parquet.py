"""Parquet rows as Python values."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rerankd.common.errors import InputError

_BATCH_ROWS = 1024
_BUFFER_BYTES = 65_536


def read_parquet(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its number from 1."""
    try:
        with path.open("rb") as source:
            # Without a buffer, a whole row group is read at once, and that may be the whole file.
            batches = pq.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False).iter_batches(_BATCH_ROWS)
            yield from enumerate((row for batch in batches for row in _rows(batch)), 1)
    except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(f"{path}: cannot be read as Parquet: {cause}") from None


def _rows(batch: Any) -> Any:
    plain = pa.RecordBatch.from_arrays([_plain(column) for column in batch.columns], names=batch.schema.names)
    return plain.to_pylist(maps_as_pydicts="strict")


def _plain(column: Any) -> Any:
    if pa.types.is_timestamp(column.type) and column.type.unit == "ns":
        return column.cast(pa.timestamp("us", column.type.tz), safe=False)  # all that a datetime holds
    if pa.types.is_float32(column.type):
        # By way of its digits, so that 0.1 equals a filter's 0.1 and not 0.10000000149.
        return column.cast(pa.string()).cast(pa.float64())
    return column
