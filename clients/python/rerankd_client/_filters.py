"""Filters, and their conversion to the contract's."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TypeAlias

from google.protobuf.struct_pb2 import ListValue

from rerankd_client._values import Id, Scalar, is_huge_integer, is_list, scalar
from rerankd_client.v1 import search_pb2 as pb


@dataclass(frozen=True, kw_only=True)
class Range:
    """Bounds for a filter: all numbers, or all strings and dates."""

    gte: Scalar | None = None
    gt: Scalar | None = None
    lte: Scalar | None = None
    lt: Scalar | None = None


@dataclass(frozen=True)
class Exists:
    """Passes if the field has a value."""


@dataclass(frozen=True)
class Not:
    """Passes where a field's test, or a whole filter, does not. That includes a document without the field."""

    test: "Test | Filter"


@dataclass(frozen=True, init=False)
class Ids:
    """Passes the documents with these ids."""

    ids: tuple[str, ...]

    def __init__(self, ids: Iterable[Id]) -> None:
        if isinstance(ids, str):
            raise TypeError("Ids takes a list of ids, not a string")
        object.__setattr__(self, "ids", tuple(map(str, ids)))


@dataclass(frozen=True, init=False)
class _Several:
    filters: "tuple[Filter, ...]"

    def __init__(self, *filters: "Filter") -> None:
        object.__setattr__(self, "filters", filters)


class AnyOf(_Several):
    """Passes if any of these filters does."""


class AllOf(_Several):
    """Passes if all of these filters do."""


Test: TypeAlias = Scalar | Sequence[Scalar] | Set[Scalar] | Range | Exists | Not
Filter: TypeAlias = Mapping[str, Test] | Not | Ids | AnyOf | AllOf


def conditions_of(filter: object) -> list[pb.Condition]:
    match filter:
        case Mapping():
            return [_condition(field, test) for field, test in filter.items()]
        case Not():
            return [pb.Condition(negation=pb.Filter(conditions=conditions_of(filter.test)))]
        case Ids():
            return [pb.Condition(ids=pb.Ids(values=filter.ids))]
        case AnyOf():
            filters = [pb.Filter(conditions=conditions_of(one)) for one in filter.filters]
            return [pb.Condition(alternatives=pb.Alternatives(filters=filters))]
        case AllOf():
            return [condition for one in filter.filters for condition in conditions_of(one)]
    raise TypeError(f"a filter must be a mapping, Not, Ids, AnyOf or AllOf, not {type(filter).__name__}")


def _condition(field: str, test: object) -> pb.Condition:
    where = f"filter on {field!r}"
    if isinstance(test, Not):
        return pb.Condition(negation=pb.Filter(conditions=[_condition(field, test.test)]))
    if isinstance(test, Exists):
        return pb.Condition(field=field, exists=True)
    if isinstance(test, Range):
        bounds = {name: bound for name, bound in vars(test).items() if bound is not None}
        if any(map(is_huge_integer, bounds.values())):
            raise ValueError(f"{where}: a whole number past 2**53 is held as a string, so give the bounds as strings")
        return pb.Condition(field=field, range=pb.Range(**{name: scalar(where, one) for name, one in bounds.items()}))
    if is_list(test):
        return pb.Condition(field=field, any_of=ListValue(values=[scalar(where, choice) for choice in test]))
    return pb.Condition(field=field, equals=scalar(where, test))
