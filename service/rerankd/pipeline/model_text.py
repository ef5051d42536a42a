"""The text that the rerankers read for a candidate, in serving and offline."""

import math
import time
from collections.abc import Sequence

from rerankd.common.field_paths import field_value
from rerankd.index.synonyms import Matches
from rerankd.pipeline.outcome import Candidate
from rerankd.ranking.target import Target

# So that even the most fields leave a model's window room for the passage.
MAX_FIELD_VALUE_CHARS = 128


def model_text(candidate: Candidate, target: Target) -> str:
    """The values of the target's `read_fields`, and then the title, the headings and the passage."""
    text = candidate.place.scored(candidate.title, candidate.text)
    return _with_fields(text, candidate, target.read_fields) if target.read_fields else text


def model_texts(
    candidates: Sequence[Candidate],
    target: Target,
    matches: Matches | None,
    max_chars: int | None = None,
    until: float = math.inf,
) -> list[str]:
    """With the query's own words in place of their synonyms, in those that are reached by `until`.

    No model reads past `max_chars`.
    """
    texts = [model_text(one, target) for one in candidates]
    if matches is None:
        return texts
    return [matches.reworded(text[:max_chars]) if time.monotonic() < until else text for text in texts]


def model_title(candidate: Candidate, target: Target) -> str:
    """What comes before each window of a Rerank's document."""
    return _with_fields(candidate.title, candidate, target.read_fields)


def _with_fields(text: str, candidate: Candidate, fields: Sequence[str]) -> str:
    """The values go bare. With "brand: " before one, a document gains just for having the field."""
    if not fields:
        return text
    values = [_field_text(field, field_value(candidate.metadata, field)) for field in fields]
    return " ".join(filter(None, [*values, text]))


def _field_text(field: str, held: object) -> str:
    values = held[:MAX_FIELD_VALUE_CHARS] if isinstance(held, list) else [held]
    texts = [_value_text(field, value) for value in values]
    return ", ".join(filter(None, texts))[:MAX_FIELD_VALUE_CHARS]


def _value_text(field: str, value: object) -> str:
    match value:
        case str():
            return value[:MAX_FIELD_VALUE_CHARS].strip()
        case bool():
            # "true" tells a model nothing, and "waterproof" does.
            return field.replace("_", " ") if value else ""
        case int():
            return str(value)
        case float() if math.isfinite(value):
            # The wire has only doubles, and size 9 must read as it does in an index.
            return repr(value).removesuffix(".0")
    return ""
