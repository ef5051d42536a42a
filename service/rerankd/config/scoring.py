"""Which models score pairs, and on what."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from rerankd.config.fields import Group, Name, Word
from rerankd.models import defaults


class ScoringSettings(Group):
    cheap_model: Name = defaults.CHEAP_MODEL
    strong_model: Name = defaults.STRONG_MODEL
    engine: Annotated[Literal["auto", "onnx", "torch"], Word] = "auto"
    device: Annotated[Literal["auto", "cpu", "cuda"], Word] = "auto"
    precision: Annotated[Literal["int8", "int7", "fp32"], Word] = "int8"
    workers: int | None = Field(None, ge=1, le=1024)
    score_cache_size: NonNegativeInt = 100_000
    adaptive: bool = True
