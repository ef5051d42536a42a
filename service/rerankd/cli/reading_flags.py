"""Flags for reading files, which several commands share.

Those with a callback, such as --encoding, act inside the readers, so a command only declares them. Each holds from when
it is parsed until the command ends.
"""

import math
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Context, Option

from rerankd.common.errors import InputError
from rerankd.inputs.lines import ENCODING

T = TypeVar("T")


def _use_encoding(context: Context, name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise InputError(f"--encoding {name!r} is not the name of one, as cp1251 and shift_jis are") from None
    _set_for_command(context, ENCODING, name)
    return name


def _use_worksheets(context: Context, names: list[str] | None) -> list[str] | None:
    from rerankd.inputs.table import WORKSHEETS

    _set_for_command(context, WORKSHEETS, tuple(names or ()))
    return names


def _use_grades(context: Context, flags: list[str] | None) -> list[str] | None:
    from rerankd.inputs.grades import STATED_GRADES, parse_grades

    _set_for_command(context, STATED_GRADES, parse_grades(flags or ()))
    return flags


def _check_min_grade(grade: float | None) -> float | None:
    if grade is not None and not 0 < grade < math.inf:
        raise InputError(f"--min-grade must be above 0, not {grade:g}")
    return grade


def min_grade_option(help: str, panel: str | None = None, default: str = "1, or 0.5 for grades from 0 to 1") -> Any:
    return Option(help=help, metavar="N", show_default=default, rich_help_panel=panel, callback=_check_min_grade)


def _use_collection(context: Context, name: str | None) -> str | None:
    from rerankd.records.reading import COLLECTION

    _set_for_command(context, COLLECTION, name)
    return name


def _use_actions(context: Context, flags: list[str] | None) -> list[str] | None:
    from rerankd.inputs.events.actions import ACTION_MEANINGS, parse_meanings

    _set_for_command(context, ACTION_MEANINGS, parse_meanings(flags or ()))
    return flags


def _use_event_columns(context: Context, flags: list[str] | None) -> list[str] | None:
    from rerankd.inputs.events.columns import EVENT_COLUMNS, parse_columns

    _set_for_command(context, EVENT_COLUMNS, parse_columns(flags or ()))
    return flags


def _set_for_command(context: Context, variable: ContextVar[T], value: T) -> None:
    token = variable.set(value)
    # On the root, which is closed even if a later flag cannot be parsed.
    context.find_root().call_on_close(lambda: variable.reset(token))


Encoding = Annotated[
    str | None,
    Option(
        "--encoding",
        help="Of the text files that it reads, such as cp1252.",
        metavar="NAME",
        show_default="UTF-8, or what a BOM says",
        callback=_use_encoding,
    ),
]
Worksheets = Annotated[
    list[str] | None,
    Option(
        "--worksheet",
        help="Which one to read of an Excel workbook that has several. Repeat it for several workbooks.",
        metavar="NAME",
        callback=_use_worksheets,
    ),
]
NamedGrades = Annotated[
    list[str] | None,
    Option(
        "--grade",
        help="What a grade that is a name in --qrels is worth, as in Exact=2 or Skip=unjudged. It can be repeated.",
        metavar="NAME=NUMBER",
        callback=_use_grades,
    ),
]
RequestLogs = Annotated[
    list[Path], Option("--records", help="A request log. Repeat it for each replica.", metavar="LOG")
]
EventFiles = Annotated[
    list[Path] | None,
    Option("--events", help="A table of clicks or other events. It can be repeated.", metavar="FILE"),
]
Actions = Annotated[
    list[str] | None,
    Option(
        "--action",
        help="What an action in --events means, as in add_to_cart=conversion. It can be repeated.",
        metavar="WORD=MEANING",
        callback=_use_actions,
    ),
]
EventColumns = Annotated[
    list[str] | None,
    Option(
        "--event-column",
        help="Which column of --events holds what, as in query=phrase. It can be repeated.",
        metavar="ROLE=NAME",
        callback=_use_event_columns,
    ),
]
LogCollection = Annotated[
    str | None,
    Option(
        "--collection",
        help="Whose requests to read from a log.",
        metavar="NAME",
        show_default="the default one",
        callback=_use_collection,
    ),
]
