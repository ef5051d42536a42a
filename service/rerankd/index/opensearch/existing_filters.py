"""A filter on an index of the user's own, whose mapping gives each field one type."""

from collections.abc import Collection, Mapping
from typing import Any

from rerankd.common.errors import InputError
from rerankd.index.filters import AnyOf, Condition, Kind, Range, kind_of
from rerankd.index.remote.filter_terms import tightest

_NUMBERS = ("byte", "short", "integer", "long", "unsigned_long", "half_float", "float", "scaled_float", "double")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("keyword", "constant_keyword", "date", "date_nanos"), "string"),
    **dict.fromkeys(_NUMBERS, "number"),
    "boolean": "boolean",
}
_NOTHING: dict[str, Any] = {"match_none": {}}


class Filters:
    """`types` is the reply of the field capabilities API. A field that is not in `fields` is as good as absent."""

    def __init__(self, fields: Collection[str], types: Mapping[str, Mapping[str, Any]]) -> None:
        self._exact = {field: _exact_field(field, types) for field in fields}

    def clause(self, condition: Condition) -> dict[str, Any]:
        if condition.field not in self._exact:
            return _NOTHING
        if not (exact := self._exact[condition.field]):
            raise InputError(f"filter on {condition.field!r}: it is not a keyword, number, boolean or date")
        field, kind = exact
        # OpenSearch would convert a value of another kind, and "1" must not match 1.
        if not isinstance(condition, Range):
            values = condition.values if isinstance(condition, AnyOf) else [condition.value]
            return {"terms": {field: [value for value in values if kind_of(value) == kind]}}
        bounds = condition.bounds
        if kind_of(next(iter(bounds.values()))) != kind:
            return _NOTHING
        return {"range": {field: tightest(bounds)}}


def _exact_field(field: str, types: Mapping[str, Mapping[str, Any]]) -> tuple[str, Kind] | None:
    """The field, or for text the keyword that OpenSearch maps beside it by default."""
    for name in (field, f"{field}.keyword"):
        kinds = {_KINDS.get(mapped) for mapped in types.get(name, ())}
        if len(kinds) == 1 and (kind := kinds.pop()):
            return name, kind
    return None
