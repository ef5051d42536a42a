"""The indexes that a server holds beside its default one."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from rerankd.config.fields import Group

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
CollectionName = Annotated[str, Field(pattern=NAME_PATTERN)]


class CollectionSetting(Group):
    index: Path | None = None
    # Its own ranking settings, and its back ends if it has any.
    config: Path | None = None
    # None leaves it to the server's setting.
    writable: bool | None = None


def _entry(value: Any) -> Any:
    return {"index": value} if isinstance(value, str | Path) else value


class CollectionsSettings(Group):
    default_collection: CollectionName = "default"
    collections: dict[CollectionName, Annotated[CollectionSetting, BeforeValidator(_entry)]] = Field({})

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.default_collection in self.collections:
            raise ValueError(f"collections has one named {self.default_collection}, and so is the default one")
        return self
