"""The server's settings: one TOML file, overridden by RERANKD_* variables and then by flags."""

import difflib
import logging
import os
import re
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from rerankd import defaults
from rerankd.errors import InputError
from rerankd.ranking.cut import Calibration
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ladder import Plan
from rerankd.ranking.order import Stage
from rerankd.ranking.target import BUDGET_S, Mode, Options

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_PREFIX = "RERANKD_"
_OTHER_VARIABLES = {"api_key", "cache_dir", "data", "target"}
# Kubernetes sets these in every pod, for a Service whose name is or begins with rerankd.
_SERVICE_LINK = re.compile(r"(\w+_)?(service_host|service_port\w*|port_\d+_(tcp|udp)\w*)")
_PATHS = ("index", "request_log")  # and each key that ends in _file
_SECRETS = ("opensearch_password", "milvus_token")
_ENGINE_URL = re.compile(r"https?://(\[[0-9a-f:.]+\]|[^\s/?#@:\[\]]+)(:([1-5]?\d{1,4}|6[0-5]\d{3}))?(/[^\s?#]*)?")
_MAX_ENGINE_DEPTH = 10_000  # OpenSearch's result window
_MODELS = ("cheap_model", "strong_model")
_MAX_INT32 = 2**31 - 1  # GetInfo sends settings in fields of this size


def _word(value: Any) -> Any:
    return value.strip().lower().removeprefix("mode_").replace("_", "-") if isinstance(value, str) else value


def _words(value: Any) -> Any:
    items = value.strip("[]").replace('"', "").split(",") if isinstance(value, str) else value
    return [_word(item) for item in items] if isinstance(items, list | tuple) else items


def _keys(value: Any) -> Any:
    return [key.strip() for key in value.split(",")] if isinstance(value, str) else value


Word = BeforeValidator(_word)
Weight = Annotated[float, Field(ge=0, le=1000)]
Port = Annotated[int, Field(ge=0, le=65535)]
Count = Annotated[int, Field(ge=0, le=_MAX_INT32)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...] | None, NoDecode, BeforeValidator(_keys)]


class CalibrationSetting(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    slope: float = Field(ge=0, le=1000)
    intercept: float = Field(ge=-1000, le=1000)


class Config(BaseSettings):
    """docs/reference/configuration.md describes each key."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,  # it may hold API keys
    )

    format_version: int = Field(FORMAT_VERSION, ge=1, le=FORMAT_VERSION)

    index: Path | None = None
    host: Name = "127.0.0.1"
    port: Port = 50051
    http_port: Port | None = None
    reload_interval_s: float = Field(2, ge=0, le=86_400)
    max_connection_age_s: float | None = Field(None, ge=0.1, le=2_000_000)
    drain_delay_s: float = Field(0, ge=0)
    drain_timeout_s: float = Field(25, ge=0)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Word] = "info"
    log_format: Annotated[Literal["text", "json"], Word] = "text"

    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    tls_client_ca_file: Path | None = None
    api_keys_file: Path | None = None
    api_keys: Annotated[tuple[SecretStr, ...] | None, NoDecode, BeforeValidator(_keys)] = None

    index_alias: str = Field("rerankd", pattern=r"^[a-z][a-z0-9_]{0,199}$")
    engine_threads: int = Field(16, ge=1, le=1024)
    opensearch_urls: Names = None
    opensearch_username: Name | None = None
    opensearch_password: SecretStr | None = None
    opensearch_ca_file: Path | None = None
    opensearch_cert_file: Path | None = None
    opensearch_key_file: Path | None = None
    opensearch_shards: int = Field(1, ge=1, le=1024)
    opensearch_replicas: int = Field(1, ge=0, le=1024)
    opensearch_existing_index: Name | None = None
    opensearch_text_fields: Names = None
    opensearch_title_field: Name | None = None
    opensearch_metadata_fields: Names = None
    milvus_url: Name | None = None
    milvus_token: SecretStr | None = None
    milvus_replicas: int | None = Field(None, ge=1, le=1024)
    milvus_ca_file: Path | None = None
    milvus_cert_file: Path | None = None
    milvus_key_file: Path | None = None

    request_log: Path | None = None
    request_log_sample: float = Field(1, ge=0, le=1)
    request_log_max_bytes: int = Field(2**30, ge=2**16)
    request_log_queries: bool = True

    cheap_model: Name = defaults.CHEAP_MODEL
    strong_model: Name = defaults.STRONG_MODEL
    engine: Annotated[Literal["auto", "onnx", "torch"], Word] = "auto"
    device: Annotated[Literal["auto", "cpu", "cuda"], Word] = "auto"
    precision: Annotated[Literal["int8", "int7", "fp32"], Word] = "int8"
    workers: int | None = Field(None, ge=1, le=1024)
    score_cache_size: NonNegativeInt = 100_000

    retrieve_k: NonNegativeInt | None = None
    cheap_k: NonNegativeInt | None = None
    strong_k: NonNegativeInt | None = None
    top_n: Count | None = None
    budget_ms: float = Field(BUDGET_S * 1000, gt=0)
    prior_weight: Weight | None = None
    mode: Annotated[Mode | None, Word] = None
    arms: Annotated[tuple[ArmName, ...] | None, NoDecode, BeforeValidator(_words)] = None
    min_relevance: float | None = Field(None, ge=0, le=1)
    max_context_tokens: Count | None = None

    arm_depth: int = Field(1000, ge=1, le=100_000)
    lexical_weight: Weight = 1.0
    dense_weight: Weight = 1.0
    ladder: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    adaptive: bool = True
    reply_reserve_ms: float = Field(6, ge=0)

    cheap_calibration: CalibrationSetting | None = None
    strong_calibration: CalibrationSetting | None = None
    tuned_fingerprint: dict[str, str] = {}

    max_documents: int = Field(5000, ge=1, le=1_000_000)
    max_request_bytes: int = Field(32 * 2**20, ge=1024, le=2**28)
    max_query_chars: int = Field(100_000, ge=1, le=_MAX_INT32)
    max_budget_ms: float = Field(3_600_000, gt=0, le=86_400_000)
    max_requests_in_flight: int = Field(1024, ge=1)
    max_bytes_in_flight: int = Field(256 * 2**20, ge=1024)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        depths = {"retrieve_k": self.retrieve_k, "cheap_k": self.cheap_k, "strong_k": self.strong_k}
        for name, depth in {**depths, "ladder": max(map(max, self.ladder), default=0)}.items():
            if (depth or 0) > self.max_documents:
                raise ValueError(f"{name} reaches {depth}, above max_documents ({self.max_documents})")
        if self.budget_ms > self.max_budget_ms:
            raise ValueError(f"budget_ms is above max_budget_ms ({self.max_budget_ms:g})")
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            raise ValueError("tls_cert_file and tls_key_file must be set together")
        if self.tls_client_ca_file and not self.tls_cert_file:
            raise ValueError("tls_client_ca_file needs tls_cert_file and tls_key_file")
        if self.arms == ():
            raise ValueError("arms is empty; leave it out to use all that the index has")
        if not self.lexical_weight and not self.dense_weight:
            raise ValueError("lexical_weight and dense_weight are both 0, which leaves no arm")
        return self

    @model_validator(mode="after")
    def _check_engines(self) -> Self:
        self._check_engine("opensearch", "opensearch_urls", self.opensearch_urls or ())
        self._check_engine("milvus", "milvus_url", (self.milvus_url,) if self.milvus_url else ())
        if bool(self.opensearch_username) != bool(self.opensearch_password):
            raise ValueError("opensearch_username and opensearch_password must be set together")
        if self.milvus_cert_file and not self.milvus_ca_file:
            raise ValueError("milvus_cert_file needs milvus_ca_file")
        if self.milvus_url and not (self.opensearch_urls or self.index):
            raise ValueError("milvus_url needs opensearch_urls or index, for the lexical arm and the passages")
        if (self.opensearch_urls or self.milvus_url) and self.arm_depth > _MAX_ENGINE_DEPTH:
            raise ValueError(f"arm_depth can be at most {_MAX_ENGINE_DEPTH} with OpenSearch or Milvus")
        if self.opensearch_existing_index:
            if not self.opensearch_text_fields:
                raise ValueError("opensearch_existing_index needs opensearch_text_fields")
            if self.index or self.milvus_url:
                raise ValueError("opensearch_existing_index is searched alone; unset index and milvus_url")
        elif self.opensearch_text_fields or self.opensearch_title_field or self.opensearch_metadata_fields:
            raise ValueError("the names of OpenSearch's fields have no effect without opensearch_existing_index")
        return self

    def _check_engine(self, engine: str, url_key: str, urls: tuple[str, ...]) -> None:
        given = [key for key, value in self if key.startswith(engine) and value != Config.model_fields[key].default]
        if given and not urls:
            raise ValueError(f"{url_key} is empty" if url_key in given else f"{given[0]} needs {url_key}")
        if not all(map(_ENGINE_URL.fullmatch, urls)):  # not shown, since it may hold a password
            raise ValueError(f"{url_key} must be like https://HOST:PORT, with no credentials")
        if (f"{engine}_cert_file" in given) != (f"{engine}_key_file" in given):
            raise ValueError(f"{engine}_cert_file and {engine}_key_file must be set together")
        for key in [key for key in given if key.endswith("_file")]:
            if not all(url.startswith("https:") for url in urls):
                raise ValueError(f"{key} has no effect unless {url_key} begins with https://")
            if not getattr(self, key).is_file():
                raise ValueError(f"{key}: {getattr(self, key)} is not a file")

    @property
    def searches(self) -> bool:
        """Whether there is a first stage, without which a server offers Rerank alone."""
        return bool(self.index or self.opensearch_urls)

    @property
    def embedded_store(self) -> bool:
        """Passages are read from the folder whenever an arm is, which spares a call to OpenSearch."""
        return not self.opensearch_urls or bool(self.index and not self.milvus_url)

    @cached_property
    def options(self) -> Options:
        return Options(
            retrieve_k=self.retrieve_k,
            cheap_k=self.cheap_k,
            strong_k=self.strong_k,
            top_n=self.top_n,
            budget_s=self.budget_ms / 1000,
            prior_weight=self.prior_weight,
            mode=self.mode,
            arms=self.arms,
            min_relevance=self.min_relevance,
            max_context_tokens=self.max_context_tokens,
        )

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


def load_config(file: Path | None = None, **flags: Any) -> Config:
    """A flag that is None was not given."""
    in_environment = _variables()
    # Other programs share the environment, so an unknown variable cannot be an error.
    for key in sorted(in_environment - set(Config.model_fields) - _OTHER_VARIABLES):
        log.warning("%s%s is ignored: %s", _PREFIX, key.upper(), _unknown(key))
    given = {key: value for key, value in flags.items() if value is not None}
    from_file = {key: value for key, value in _read(file).items() if key not in in_environment} if file else {}
    # Passing the default keeps pydantic from reading a RERANKD_PORT that Kubernetes set.
    unset = {key: Config.model_fields[key].default for key in {"port", "http_port"} - in_environment}
    try:
        return Config(**{**unset, **from_file, **given})
    except SettingsError as error:
        raise InputError(f"a {_PREFIX}* variable that holds a list or table must be JSON: {error}") from error
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise InputError(f"settings: {first['msg'].removeprefix('Value error, ')}") from error
        key = str(first["loc"][0])
        place = f"{file}: {key}" if key in from_file else _PREFIX + key.upper()
        place = "--" + key.replace("_", "-") if key in given else place
        if key == "api_keys":
            raise InputError(f"{place} must be a list of strings") from None
        if key in _SECRETS:
            raise InputError(f"{place} must be a string") from None
        if key == "ladder":
            raise InputError(f"{place} must be a list of [cheap_k, strong_k] pairs, each 0 or more") from error
        if key.endswith("_calibration"):
            raise InputError(f"{place} must hold a slope of 0 or more and an intercept, and nothing else") from error
        raise InputError(f"{place}: {first['msg']}, not {first['input']!r}") from error


def key_of(written: str) -> str:
    return written.lower().replace("-", "_")


def _variables() -> set[str]:
    """The keys that RERANKD_* variables set. Like pydantic, it ignores letter case and empty values."""
    keys = set()
    for name, value in os.environ.items():
        key = name[len(_PREFIX) :].lower()
        is_link = _SERVICE_LINK.fullmatch(key) or (key.endswith("port") and value.startswith("tcp://"))
        if name.upper().startswith(_PREFIX) and value and not is_link:
            keys.add(key)
    return keys


def _read(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{file} is not TOML in UTF-8: {error}") from error
    # Checked first, since a newer file's keys would otherwise be reported as mistakes.
    if isinstance(version := table.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{file} has format_version {version}, and this release reads up to {FORMAT_VERSION}")
    values: dict[str, Any] = {}
    for written, value in table.items():
        key = key_of(written)
        if key not in Config.model_fields:
            hint = "keys go at the top, with no [section]" if isinstance(value, dict) else _unknown(key)
            raise InputError(f"{file}: unknown key {written!r}: {hint}")
        if key in values:
            raise InputError(f"{file}: {key} is set twice")
        if isinstance(value, bool) and Config.model_fields[key].annotation is not bool:  # pydantic would read 0 or 1
            raise InputError(f"{file}: {key} cannot be true or false")
        # A path in a file is relative to the file, so that it works from any folder.
        is_path = key in _PATHS or key.endswith("_file")
        if isinstance(value, str) and (is_path or (key in _MODELS and value.startswith("."))):
            value = str(file.absolute().parent / os.path.expanduser(value))
        values[key] = value
    return values


def _unknown(key: str) -> str:
    close = difflib.get_close_matches(key, Config.model_fields, n=1)
    return f"did you mean {close[0]}?" if close else "there is no such setting"
