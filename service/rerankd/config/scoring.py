"""Which models score pairs, and on what."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, model_validator

from rerankd.config.fields import MAX_INT32, Group, Name, Word
from rerankd.models import defaults


class ScoringSettings(Group):
    models: Annotated[defaults.PresetName, Word] = "english"
    cheap_model: Name = defaults.CHEAP_MODEL
    strong_model: Name = defaults.STRONG_MODEL
    instruction: Name | None = None
    max_pair_tokens: int | None = Field(None, ge=32, le=MAX_INT32)
    engine: Annotated[Literal["auto", "native", "onnx", "torch"], Word] = "auto"
    device: Annotated[Literal["auto", "cpu", "cuda"], Word] = "auto"
    precision: Annotated[Literal["int8", "int7", "fp32"], Word] = "int8"
    workers: int | None = Field(None, ge=1, le=1024)
    score_cache_size: NonNegativeInt = 100_000
    adaptive: bool = True

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        if preset := defaults.PRESETS.get(str(given.get("models")).strip().lower()):
            return {"cheap_model": preset.cheap_model, "strong_model": preset.strong_model, **given}
        return given
