"""A document of a corpus, whatever held it."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from rerankd.inputs.documents.outline import Outline


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    title: str
    text: str
    metadata: dict[str, Any]
    vector: NDArray[Any] | None = field(default=None, compare=False, repr=False)
    # For a file with a structure.
    outline: Outline | None = field(default=None, compare=False, repr=False)
    url: str = field(default="", repr=False)
