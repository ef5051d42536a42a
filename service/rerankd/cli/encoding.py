"""The --encoding flag, for each command that reads a user's text files."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from rerankd.common.errors import InputError
from rerankd.inputs.lines import ENCODING

_HELP = "Of the text files that it reads, such as cp1251."
_Encoding = Annotated[str | None, Option(help=_HELP, metavar="NAME", show_default="UTF-8, UTF-16 or Windows-1252")]


def with_encoding(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(encoding: str | None, **flags: Any) -> None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding {encoding!r} is not the name of one, as cp1251 and shift_jis are") from None
        token = ENCODING.set(encoding)
        try:
            command(**flags)
        finally:
            ENCODING.reset(token)

    own = inspect.signature(command, eval_str=True)
    flag = inspect.Parameter("encoding", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_Encoding)
    run.__signature__ = own.replace(parameters=[*own.parameters.values(), flag])  # type: ignore[attr-defined]
    return run
