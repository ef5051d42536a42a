"""How requests are ranked. A running server takes up a change to any of these."""

from dataclasses import replace
from datetime import UTC, date, datetime, time
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, StrictBool, model_validator
from pydantic_settings import NoDecode

from rerankd.common.errors import InputError
from rerankd.config.fields import CommaSeparated, Count, Group, Weight, Word, Words
from rerankd.config.prior_weight import prior_weight_of, with_prior_weight
from rerankd.config.rules import RuleSetting, SynonymGroup
from rerankd.config.upgrading import with_tuned_order
from rerankd.ranking.boosts import MAX_BOOSTS, Boost
from rerankd.ranking.cut import Calibration
from rerankd.ranking.fusion import ArmName, Fusion
from rerankd.ranking.ladder import Plan
from rerankd.ranking.ranker import LOGIT_ALONE, Stage, Weights
from rerankd.ranking.target import BUDGET_S, MAX_PASSAGES, MAX_READ_FIELDS, Mode, Options

# What `learn` and `tune` write, and what would set their ladder or their weights aside.
ORDER_KEYS = frozenset(
    {
        *("prior_weight", "first_stage_weights", "cheap_weights", "strong_weights", "memory", "tuned_fingerprint"),
        *("fields_signal", "fields_signal_date"),
    }
)
TUNED_KEYS = ORDER_KEYS | {
    *("lexical_weight", "dense_weight", "ladder", "cheap_calibration", "strong_calibration"),
    *("mode", "retrieve_k", "cheap_k", "strong_k", "arms"),
}
# By the part of the fingerprint that they were fitted to. A tier's weights are fitted together, so one signal on a new
# scale spoils them all. The ladder goes with any model, since it may leave out a stage only because the old model was
# no use there.
FITTED_KEYS = {
    "cheap_model": ("cheap_weights", "cheap_calibration", "ladder"),
    "strong_model": ("strong_weights", "strong_calibration", "prior_weight", "ladder"),
    "dense": (
        *("first_stage_weights", "cheap_weights", "strong_weights", "prior_weight"),
        *("lexical_weight", "dense_weight", "ladder"),
    ),
}


class CalibrationSetting(Group):
    slope: float = Field(ge=0, le=1000)
    intercept: float = Field(ge=-1000, le=1000)


SignalWeight = Annotated[float, Field(ge=-1000, le=1000, strict=True)]

FieldName = Annotated[str, Field(min_length=1, max_length=256)]


class UnscoredWeightsSetting(Group):
    rank: SignalWeight = 0
    lexical: SignalWeight = 0
    dense: SignalWeight = 0
    given_score: SignalWeight = 0
    agreement: SignalWeight = 0
    memory: SignalWeight = 0
    repeat: SignalWeight = 0
    popularity: SignalWeight = 0
    spelling: SignalWeight = 0
    fields: SignalWeight = 0
    adapter: SignalWeight = 0


class WeightsSetting(UnscoredWeightsSetting):
    logit: SignalWeight = 1


class BoostSetting(Group):
    field: str
    weight: float = Field(strict=True)
    equals: StrictBool | float | str | None = None
    log: bool = False
    linear: bool = False
    half_life_days: float | None = None

    @property
    def boost(self) -> Boost:
        half_life_s = None if self.half_life_days is None else self.half_life_days * 86_400
        return Boost(self.field, self.weight, self.equals, self.log, half_life_s, self.linear)


class RankingSettings(Group):
    retrieve_k: NonNegativeInt | None = None
    cheap_k: NonNegativeInt | None = None
    strong_k: NonNegativeInt | None = None
    top_n: Count | None = None
    budget_ms: float | None = Field(None, gt=0)
    prior_weight: Weight | None = None
    mode: Annotated[Mode | None, Word] = None
    arms: Annotated[tuple[ArmName, ...] | None, NoDecode, Words] = None
    min_relevance: float | None = Field(None, ge=0, le=1)
    max_context_tokens: Count | None = None
    scored_passages: int | None = Field(None, ge=1, le=MAX_PASSAGES)
    read_fields: Annotated[tuple[FieldName, ...], NoDecode, CommaSeparated] = Field((), max_length=MAX_READ_FIELDS)
    respell: bool | None = None
    synonyms: tuple[SynonymGroup, ...] = ()
    rules: tuple[RuleSetting, ...] = ()
    too_many_documents: Annotated[Literal["reorder", "refuse"], Word] = "reorder"

    arm_depth: int = Field(1000, ge=1, le=100_000)
    lexical_weight: Weight = 1.0
    dense_weight: Weight = 1.0
    fusion: Annotated[Fusion, Word] = Fusion.RRF
    ladder: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    reply_reserve_ms: float = Field(6, ge=0)

    first_stage_weights: UnscoredWeightsSetting | None = None
    cheap_weights: WeightsSetting | None = None
    strong_weights: WeightsSetting | None = None
    boosts: tuple[BoostSetting, ...] = Field((), max_length=MAX_BOOSTS)
    memory: Path | None = None
    fields_signal: tuple[BoostSetting, ...] = Field((), max_length=MAX_BOOSTS)
    fields_signal_date: date | None = None

    cheap_calibration: CalibrationSetting | None = None
    strong_calibration: CalibrationSetting | None = None
    tuned_fingerprint: dict[str, str] = Field({})

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return with_tuned_order(settings)

    @model_validator(mode="after")
    def _check_ranking(self) -> Self:
        try:
            _ = [one.boost for one in (*self.boosts, *self.fields_signal)]
        except InputError as error:
            raise ValueError(str(error)) from None
        if self.arms == ():
            raise ValueError("arms is empty; leave it out to use all that the index has")
        if not self.lexical_weight and not self.dense_weight:
            raise ValueError("lexical_weight and dense_weight are both 0, which leaves no arm")
        return self

    @property
    def default_budget_ms(self) -> float:
        return self.budget_ms or BUDGET_S * 1000

    @cached_property
    def options(self) -> Options:
        tiers = zip(Stage, (self.first_stage_weights, self.cheap_weights, self.strong_weights), strict=True)
        weights = {stage: Weights(**one.model_dump()) for stage, one in tiers if one}
        day = self.fields_signal_date
        options = Options(
            retrieve_k=self.retrieve_k,
            cheap_k=self.cheap_k,
            strong_k=self.strong_k,
            top_n=self.top_n,
            budget_s=self.budget_ms and self.budget_ms / 1000,
            mode=self._mode(),
            arms=self.arms,
            min_relevance=self.min_relevance,
            max_context_tokens=self.max_context_tokens,
            scored_passages=self.scored_passages,
            read_fields=self.read_fields,
            respell=self.respell,
            boosts=tuple(one.boost for one in self.boosts),
            weights=weights,
            fields=tuple(one.boost for one in self.fields_signal),
            fields_unix_s=datetime.combine(day, time(), UTC).timestamp() if day else None,
        )
        return with_prior_weight(options, self.prior_weight)

    @cached_property
    def unranked_options(self) -> Options:
        """For a Rerank whose order is no ranking, and so tells nothing about relevance."""
        weights = self.options.weights
        if prior_weight_of(weights) is not None:
            return replace(self.options, weights=LOGIT_ALONE.tiers)
        return replace(self.options, weights={stage: one._replace(rank=0.0) for stage, one in weights.items()})

    def _mode(self) -> Mode | None:
        return self.mode

    @cached_property
    def plans(self) -> tuple[Plan, ...]:
        return tuple(Plan(*rung) for rung in self.ladder)

    @cached_property
    def calibrations(self) -> dict[Stage, Calibration]:
        """For the models that have one."""
        settings = {Stage.CHEAP: self.cheap_calibration, Stage.STRONG: self.strong_calibration}
        return {stage: Calibration(one.slope, one.intercept) for stage, one in settings.items() if one}

    @cached_property
    def arm_weights(self) -> dict[ArmName, float]:
        return {ArmName.LEXICAL: self.lexical_weight, ArmName.DENSE: self.dense_weight}


class ExperimentSettings(Group):
    experiment_config: Path | None = None
    experiment_share: float = Field(0.5, ge=0, le=1)
