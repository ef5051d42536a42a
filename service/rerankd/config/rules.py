"""The operator's own say: words that mean the same, and documents to pin or hide for a query."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rerankd.config.fields import Group

MAX_PINS = 100
_MAX_PHRASE_CHARS = 256


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _id(value: Any) -> Any:
    return str(value).strip() if type(value) in (str, int) else value


def _with_words(phrase: str) -> str:
    if not any(map(str.isalnum, phrase)):
        raise ValueError(f"{phrase!r} has no word in it")
    return " ".join(phrase.split())


def _group(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) < 2:
        raise ValueError('each group must list two or more words or phrases, as in synonyms = [["sofa", "couch"]]')
    return value


Phrase = Annotated[str, Field(max_length=_MAX_PHRASE_CHARS), AfterValidator(_with_words)]
Phrases = Annotated[tuple[Phrase, ...], BeforeValidator(_listed)]
DocumentId = Annotated[str, Field(min_length=1), BeforeValidator(_id)]
DocumentIds = Annotated[tuple[DocumentId, ...], BeforeValidator(_listed)]
SynonymGroup = Annotated[tuple[Phrase, ...], BeforeValidator(_group)]


class RuleSetting(Group):
    # It applies to a query that is one of `query`, or that has one of `contains` in it.
    query: Phrases = ()
    contains: Phrases = ()
    pin: DocumentIds = ()
    hide: DocumentIds = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.query or self.contains):
            raise ValueError("a rule needs query or contains, to say which queries it is for")
        if not (self.pin or self.hide):
            raise ValueError("a rule needs pin or hide, with the ids of documents")
        if both := set(self.pin) & set(self.hide):
            raise ValueError(f"{min(both)!r} is in both pin and hide")
        if len(self.pin) > MAX_PINS:
            raise ValueError(f"pin has {len(self.pin)} ids; the limit is {MAX_PINS}")
        return self
