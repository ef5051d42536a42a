"""The kinds of value that settings hold, read as people type them."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_settings import NoDecode

MAX_INT32 = 2**31 - 1  # GetInfo sends settings in fields of this size


class Group(BaseModel):
    """Settings that belong together, with the checks that concern them alone."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,  # it may hold API keys
    )


def _word(value: Any) -> Any:
    return value.strip().lower().removeprefix("mode_").replace("_", "-") if isinstance(value, str) else value


def _words(value: Any) -> Any:
    items = value.strip("[]").replace('"', "").split(",") if isinstance(value, str) else value
    return [_word(item) for item in items] if isinstance(items, list | tuple) else items


def _keys(value: Any) -> Any:
    return [key.strip() for key in value.split(",")] if isinstance(value, str) else value


Word = BeforeValidator(_word)
Words = BeforeValidator(_words)
CommaSeparated = BeforeValidator(_keys)
Weight = Annotated[float, Field(ge=0, le=1000)]
Port = Annotated[int, Field(ge=0, le=65535)]
Count = Annotated[int, Field(ge=0, le=MAX_INT32)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...] | None, NoDecode, CommaSeparated]
