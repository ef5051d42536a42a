"""All the settings together. Files and variables name each by its key alone, whatever its group."""

import hashlib
import json
from functools import cached_property
from typing import Any, Self

from pydantic import Field, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from rerankd.config.backends import BackendSettings
from rerankd.config.collections import CollectionsSettings
from rerankd.config.ranking import ExperimentSettings, RankingSettings
from rerankd.config.scoring import ScoringSettings
from rerankd.config.server import LimitSettings, ProcessSettings, RequestLogSettings, SecuritySettings, WriteSettings
from rerankd.ranking.target import Mode

FORMAT_VERSION = 1
PREFIX = "RERANKD_"
_MAX_REMOTE_DEPTH = 10_000  # OpenSearch's result window
# What can change a reply, and is the same on every replica. The models are left out, since a name may be a path.
_DIGESTED_KEYS = (RankingSettings.model_fields.keys() - {"memory"}) | {
    *("instruction", "max_pair_tokens", "precision", "adaptive", "max_documents", "max_query_chars", "max_budget_ms"),
    *("opensearch_text_fields", "opensearch_title_field", "opensearch_metadata_fields"),
}


class Config(
    BaseSettings,
    CollectionsSettings,
    WriteSettings,
    LimitSettings,
    ExperimentSettings,
    RankingSettings,
    ScoringSettings,
    RequestLogSettings,
    BackendSettings,
    SecuritySettings,
    ProcessSettings,
):
    """docs/reference/configuration.md describes each key. A part that needs one group asks for that group alone."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    format_version: int = Field(FORMAT_VERSION, ge=1, le=FORMAT_VERSION)

    @model_validator(mode="after")
    def _check_across_groups(self) -> Self:
        depths = {"retrieve_k": self.retrieve_k, "cheap_k": self.cheap_k, "strong_k": self.strong_k}
        for name, depth in {**depths, "ladder": max(map(max, self.ladder), default=0)}.items():
            if (depth or 0) > self.max_documents:
                raise ValueError(f"{name} reaches {depth}, above max_documents ({self.max_documents})")
        if self.default_budget_ms > self.max_budget_ms:
            raise ValueError(f"budget_ms is above max_budget_ms ({self.max_budget_ms:g})")
        if self.has_remote_backend and self.arm_depth > _MAX_REMOTE_DEPTH:
            raise ValueError(f"arm_depth can be at most {_MAX_REMOTE_DEPTH} with OpenSearch or Milvus")
        return self

    def _mode(self) -> Mode | None:
        """A preset with one reranker has no cascade to run."""
        alone = self.models != "english" and self.cheap_model == self.strong_model
        return self.mode or (Mode.STRONG_ONLY if alone and not (self.ladder or self.cheap_k) else None)

    def digest(self, *model_weights: str) -> str:
        """Names the settings that can change a reply, when they are served with models that have these weights."""
        return hashlib.sha256(" ".join((self._settings_digest, *model_weights)).encode()).hexdigest()[:8]

    @cached_property
    def _settings_digest(self) -> str:
        """Kept, since each write makes a new pipeline. Without defaults, so that a release can add a setting."""
        settings = self.model_dump(mode="json", include=_DIGESTED_KEYS, exclude_defaults=True)
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()

    def changed(self, **values: Any) -> "Config":
        """With these values, which must be valid already, whatever the environment says."""
        kept = {key: getattr(self, key) for key in Config.model_fields}
        return Config.model_construct(self.model_fields_set | values.keys(), **kept | values)

    def without(self, *keys: str) -> "Config":
        """With these keys at their defaults, whatever the environment says."""
        kept = {key: getattr(self, key) for key in Config.model_fields if key not in keys}
        return Config.model_construct(self.model_fields_set - set(keys), **kept)
