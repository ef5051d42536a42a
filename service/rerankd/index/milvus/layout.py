"""How a generation is laid out in Milvus: an entity for each passage, with its vector and its filter terms."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pymilvus import DataType, MilvusClient

from rerankd.index.filters import Filter
from rerankd.index.remote.edition import Edition, decode_edition
from rerankd.index.remote.export import Row
from rerankd.index.remote.filter_terms import Interval, condition_terms
from rerankd.index.remote.passage_keys import MAX_ID_BYTES, passage_key

PROPERTY = "rerankd.edition"
# The vectors are already scaled, so that the inner product is the model's similarity.
METRIC = "IP"

_GRAPH = {"M": 32, "efConstruction": 80}
_OPERATORS = {"gte": ">=", "gt": ">", "lte": "<=", "lt": "<"}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


def schema(dimension: int) -> Any:
    fields = MilvusClient.create_schema(auto_id=False, enable_dynamic_field=False)
    fields.add_field("key", DataType.VARCHAR, is_primary=True, max_length=MAX_ID_BYTES + 16)
    fields.add_field("vector", DataType.FLOAT_VECTOR, dim=dimension)
    fields.add_field("filters", DataType.JSON)
    return fields


def vector_index() -> Any:
    indexes = MilvusClient.prepare_index_params()
    indexes.add_index("vector", index_type="HNSW", metric_type=METRIC, params=_GRAPH)
    return indexes


def entity_of(row: Row) -> dict[str, Any]:
    return {"key": passage_key(row.passage.doc_id, row.passage.number), "vector": row.vector, "filters": row.terms}


def read_edition(client: Any, name: str, timeout_s: float) -> Edition | None:
    """None if there is no such collection or alias, or rerankd did not make it."""
    if not client.has_collection(name, timeout=timeout_s):
        return None
    text = client.describe_collection(name, timeout=timeout_s)["properties"].get(PROPERTY)
    return decode_edition(text, f"{name} in Milvus") if text else None


def keys_expression(keys: Sequence[str]) -> str:
    """pymilvus's own `ids` does not escape a quote, and Milvus Lite has no expression templates."""
    literals = (f'"{key.translate(_ESCAPES)}"' for key in keys)
    return f"key in [{', '.join(literals)}]"


def expression(where: Filter, list_lengths: Mapping[str, int]) -> str | None:
    """None if nothing can pass. Every literal in it is letters and digits."""
    clauses = []
    for condition in where:
        wanted = condition_terms(condition)
        if isinstance(wanted, Interval):
            # Milvus cannot ask whether any element of a list is in a range, so each position is tested.
            options = [
                " and ".join(
                    f'filters["{wanted.slot}"][{position}] {_OPERATORS[name]} "{term}"'
                    for name, term in wanted.bounds.items()
                )
                for position in range(list_lengths.get(wanted.slot, 1))
            ]
        else:
            options = [f'json_contains_any(filters["{slot}"], {json.dumps(terms)})' for slot, terms in wanted.items()]
        clauses.append(" or ".join(f"({option})" for option in options))
    return " and ".join(f"({clause})" for clause in clauses) if all(clauses) else None
