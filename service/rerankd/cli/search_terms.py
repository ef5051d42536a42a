"""Filters and boosts as they are typed on a command line."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rerankd.common.errors import InputError

if TYPE_CHECKING:
    from rerankd_client import Boost, Filter

FILTER_FORMS = "plan=pro, plan=pro,team, 'plan!=free', 'year>=2024', 'has(plan)' or 'lacks(plan)'"
_PRESENCE = re.compile(r"\s*(has|lacks)\(\s*(.+?)\s*\)\s*", re.IGNORECASE)
_CONDITION = re.compile(r"\s*([^<>=!\s][^<>=!]*?)\s*(>=|<=|==|!=|=|>|<)\s*([^<>=\s].*?)\s*")
_BOUNDS = {">=": "gte", ">": "gt", "<=": "lte", "<": "lt"}
# Leading zeros mark a code, which is text.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,15})(\.[0-9]+)?")

BOOST_FORMS = "plan=pro:2, 'log(views):0.3', 'linear(rating):0.5' or 'decay(updated,30d):2'"
_BOOST = re.compile(r"(.+):\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?)\s*")
_LOG = re.compile(r"log\((.+)\)")
_LINEAR = re.compile(r"linear\((.+)\)")
_DECAY = re.compile(r"decay\((.+),\s*([0-9]{1,8}(?:\.[0-9]+)?)\s*([smhdw])\s*\)")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_filter(every: Sequence[str], some: Sequence[str], ids: Sequence[str]) -> Filter:
    """All the tests in `every` must hold, and one of those in `some`."""
    from rerankd_client import AllOf, AnyOf, Ids, Range

    tests: dict[str, Any] = {}
    others: list[Filter] = []
    for text in every:
        field, test = _test(text)
        if not isinstance(test, Range | list | str):
            others.append({field: test})
        elif field not in tests:
            tests[field] = test
        elif (
            isinstance(test, Range)
            and isinstance(tests[field], Range)
            and not _bounds(test).keys() & _bounds(tests[field])
        ):
            tests[field] = Range(**_bounds(test), **_bounds(tests[field]))
        else:
            raise InputError(f"--filter tests {field!r} twice; give its values as one list, or each bound once")
    if some:
        others.append(AnyOf(*(dict([_test(text)]) for text in some)))
    if ids:
        others.append(Ids(ids))
    return AllOf(tests, *others) if others else tests


def _bounds(test: object) -> dict[str, Any]:
    return {name: bound for name, bound in vars(test).items() if bound is not None}


def _test(text: str) -> tuple[str, Any]:
    from rerankd_client import Exists, Not, Range

    if not (parts := _CONDITION.fullmatch(text)):
        if presence := _PRESENCE.fullmatch(text):
            return presence[2], Exists() if presence[1].lower() == "has" else Not(Exists())
        raise InputError(f"--filter {text!r} must look like {FILTER_FORMS}")
    field, operator, value = parts.groups()
    if bound := _BOUNDS.get(operator):
        number = _number(value)
        return field, Range(**{bound: value.strip('"') if number is None else number})
    values = [reading for word in _words(value) for reading in _readings(word)]
    test = values[0] if len(values) == 1 else values
    return field, Not(test) if operator == "!=" else test


def _number(word: str) -> float | None:
    """A whole number that a double would round is text."""
    return float(word) if _NUMBER.fullmatch(word) and abs(int(word.partition(".")[0])) <= 2**53 else None


def _readings(word: str) -> list[str | float]:
    """A command line has no types, and the index may hold 2024 as a number or as text: match either."""
    if word.lower() in ("true", "false"):
        return [word, word.lower() == "true"]
    number = _number(word)
    return [word] if number is None else [word, number]


def parse_boost(text: str) -> list[Boost]:
    from rerankd_client import Boost

    if parts := _BOOST.fullmatch(text):
        kind = parts[1].strip()
        weight = float(parts[2])
        if log := _LOG.fullmatch(kind):
            return [Boost(log[1].strip(), weight, log=True)]
        if linear := _LINEAR.fullmatch(kind):
            return [Boost(linear[1].strip(), weight, linear=True)]
        if decay := _DECAY.fullmatch(kind):
            return [Boost(decay[1].strip(), weight, half_life=timedelta(**{_UNITS[decay[3]]: float(decay[2])}))]
        if (test := _CONDITION.fullmatch(kind)) and test[2] in ("=", "=="):
            word, *others = _words(test[3])
            if others:
                raise InputError(
                    f"--boost {text!r} takes one value; repeat the flag, or put the value in double quotes"
                )
            return [Boost(test[1], weight, equals=reading) for reading in _readings(word)]
    raise InputError(f"--boost {text!r} must look like {BOOST_FORMS}, with a half-life in s, m, h, d or w")


def _words(values: str) -> list[str]:
    """A word in double quotes keeps its commas and its spaces."""
    words = next(csv.reader([values], skipinitialspace=True))
    return [word if f'"{word}"' in values else word.strip() for word in words]
