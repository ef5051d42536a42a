"""Reads the settings: one TOML file, overridden by RERANKD_* variables and then by flags."""

import difflib
import logging
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import SettingsError

from rerankd.common.errors import InputError
from rerankd.config.backends import BackendSettings
from rerankd.config.ranking import TUNED_KEYS, ExperimentSettings, RankingSettings
from rerankd.config.server import SecuritySettings
from rerankd.config.settings import FORMAT_VERSION, PREFIX, Config
from rerankd.config.upgrading import why_removed

log = logging.getLogger(__name__)

_OTHER_VARIABLES = {"api_key", "cache_dir", "data", "judge_api_key", "target"}
# Kubernetes sets these in every pod, for a Service whose name is or begins with rerankd.
_SERVICE_LINK = re.compile(r"(\w+_)?(service_host|service_port\w*|port_\d+_(tcp|udp)\w*)")
_PATHS = ("index", "request_log", "memory", "experiment_config")  # and each key that ends in _file
_SECRETS = ("opensearch_password", "milvus_token")
_SHAPES = {"synonyms": '[["sofa", "couch"]]', "rules": '[{ query = "refund", pin = ["refund-policy"] }]'}
_MODELS = ("cheap_model", "strong_model")


def load_config(file: Path | None = None, **flags: Any) -> Config:
    """A flag that is None was not given."""
    in_environment = _variables()
    # Other programs share the environment, so an unknown variable cannot be an error.
    for key in sorted(in_environment - set(Config.model_fields) - _OTHER_VARIABLES):
        log.warning("%s%s is ignored: %s", PREFIX, key.upper(), _unknown(key))
    given = {key: value for key, value in flags.items() if value is not None}
    for key, value in given.items():
        if key.endswith("_file") and value in ("", Path()):  # an empty path reads as the working folder
            raise InputError(f"--{key.replace('_', '-')} is empty, and must name a file")
    from_file = {key: value for key, value in read_settings(file).items() if key not in in_environment} if file else {}
    if "collections" in given and isinstance(from_file.get("collections"), dict):
        given["collections"] = from_file["collections"] | given["collections"]
    # Passing the default keeps pydantic from reading a RERANKD_PORT that Kubernetes set.
    unset = {key: Config.model_fields[key].default for key in {"port", "http_port"} - in_environment}
    return _validated(unset, file, from_file, given)


def check_security_variables(config: Config) -> None:
    """A server must not start open because a secret failed to arrive, or was put under the wrong name."""
    guards = SecuritySettings.model_fields.keys() - {"allowed_hosts"}
    for name, value in os.environ.items():
        if name.upper().startswith(PREFIX) and name[len(PREFIX) :].lower() in guards and not value.strip():
            raise InputError(f"{name} is empty; give it a value, or unset it if this server should do without")
    variables = _variables()
    if "api_key" in variables and not config.has_keys:
        raise InputError(f"{PREFIX}API_KEY is a client's, and would leave this server open; set {PREFIX}API_KEYS")
    for key in sorted(variables - set(Config.model_fields) - _OTHER_VARIABLES):
        meant = _closest(key) or ""
        if meant in guards and not (config.has_keys if meant.startswith("api_") else getattr(config, meant)):
            raise InputError(f"{PREFIX}{key.upper()} is not a setting; did you mean {PREFIX}{meant.upper()}?")


def load_candidate(control: Config) -> Config | None:
    """The second config of an experiment: the control's settings, with its own file's in their place."""
    if (file := control.experiment_config) is None:
        return None
    own = {key: value for key, value in read_settings(file).items() if key not in ExperimentSettings.model_fields}
    inherited = {key: getattr(control, key) for key in Config.model_fields}
    if not TUNED_KEYS.isdisjoint(own):  # they were fitted together, so a mix of two files' would be neither
        inherited |= {key: Config.model_fields[key].default for key in TUNED_KEYS}
    candidate = _validated(inherited, file, own, {})
    for key in own.keys() - RankingSettings.model_fields.keys():
        if _setting(candidate, key) != _setting(control, key):
            raise InputError(f"{file} changes {key}, but the variants of an experiment can differ only in ranking")
    return candidate


def load_collection(server: Config, name: str) -> Config:
    """It inherits what is not particular to an index, and may set its own ranking and back ends."""
    entry = server.collections[name]
    own = read_settings(entry.config) if entry.config else {}
    particular = {*TUNED_KEYS, "boosts", "read_fields", "synonyms", "rules", "collections"}
    particular |= {*ExperimentSettings.model_fields, *BackendSettings.model_fields}
    inherited = {
        key: Config.model_fields[key].default if key in particular else getattr(server, key)
        for key in Config.model_fields
    }
    given: dict[str, Any] = {"collections": {}}
    # Its own file can keep it read-only, and nothing can let it take writes on a server that takes none.
    if not server.writable or entry.writable is not None:
        given["writable"] = server.writable and entry.writable
    config = _validated(inherited, entry.config, own, given | ({"index": entry.index} if entry.index else {}))
    for key in own.keys() - particular - {"writable"} - RankingSettings.model_fields.keys():
        if _setting(config, key) != _setting(server, key):
            raise InputError(f"{entry.config} changes {key}, which all of a server's collections share")
    if not config.searches:
        raise InputError(f"collections.{name} needs an index, or a config that names one or a back end")
    return config


def _setting(config: Config, key: str) -> Any:
    value = getattr(config, key)
    return value.resolve() if isinstance(value, Path) else value


def _validated(base: dict[str, Any], file: Path | None, from_file: dict[str, Any], given: dict[str, Any]) -> Config:
    try:
        return Config(**{**base, **from_file, **given})
    except SettingsError as error:
        raise InputError(f"a {PREFIX}* variable that holds a list or table must be JSON: {error}") from error
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise InputError(f"settings: {first['msg'].removeprefix('Value error, ')}") from error
        key = str(first["loc"][0])
        place = f"{file}: {key}" if key in from_file else PREFIX + key.upper()
        place = "--" + key.replace("_", "-") if key in given else place
        if key == "api_keys":
            raise InputError(f"{place} must be a list of strings") from None
        if key in _SECRETS:
            raise InputError(f"{place} must be a string") from None
        if key == "ladder":
            raise InputError(f"{place} must be a list of [cheap_k, strong_k] pairs, each 0 or more") from error
        if key in _SHAPES and len(first["loc"]) == 1:
            raise InputError(f"{place} must be a list, as in {key} = {_SHAPES[key]}") from error
        if key in ("boosts", "collections", *_SHAPES) or key.endswith("_weights"):
            inside = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"][1:3])
            cause = "there is no such name here" if first["type"] == "extra_forbidden" else first["msg"]
            if key == "rules" and first["type"] in ("extra_forbidden", "model_type"):
                cause = "a rule is a table of query, contains, pin and hide. Other settings go above any [[rules]]"
            raise InputError(f"{place}{inside}: {cause.removeprefix('Value error, ')}") from error
        if key.endswith("_calibration"):
            raise InputError(f"{place} must hold a slope of 0 or more and an intercept, and nothing else") from error
        raise InputError(f"{place}: {first['msg']}, not {first['input']!r}") from error


def key_of(written: str) -> str:
    return written.lower().replace("-", "_")


def _variables() -> set[str]:
    """The keys that RERANKD_* variables set. Like pydantic, it ignores letter case and empty values."""
    keys = set()
    for name, value in os.environ.items():
        key = name[len(PREFIX) :].lower()
        is_link = _SERVICE_LINK.fullmatch(key) or (key.endswith("port") and value.startswith("tcp://"))
        if name.upper().startswith(PREFIX) and value and not is_link:
            keys.add(key)
    return keys


def read_settings(file: Path) -> dict[str, Any]:
    """The keys that a file sets, with its paths made absolute."""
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
        if cause := why_removed(key, value):
            log.warning("%s: %s is ignored: %s", file, key, cause)
            continue
        if key not in Config.model_fields:
            hint = "keys go at the top, with no [section]" if isinstance(value, dict) else _unknown(key)
            raise InputError(f"{file}: unknown key {written!r}: {hint}")
        if key in values:
            raise InputError(f"{file}: {key} is set twice")
        is_switch = Config.model_fields[key].annotation in (bool, bool | None)
        if isinstance(value, bool) and not is_switch:  # pydantic would read 0 or 1
            raise InputError(f"{file}: {key} cannot be true or false")
        # A path in a file is relative to the file, so that it works from any folder.
        is_path = key in _PATHS or key.endswith("_file")
        if is_path and value == "":
            raise InputError(f"{file}: {key} is empty; give it a path, or leave it out")
        if isinstance(value, str) and (is_path or (key in _MODELS and value.startswith("."))):
            value = _beside(file, value)
        if key == "collections" and isinstance(value, dict):
            value = {name: _beside(file, entry) for name, entry in value.items()}
        values[key] = value
    return values


def _beside(file: Path, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _beside(file, one) for key, one in value.items()}
    return str(file.absolute().parent / os.path.expanduser(value)) if isinstance(value, str) else value


def _closest(key: str) -> str | None:
    return next(iter(difflib.get_close_matches(key, Config.model_fields, n=1)), None)


def _unknown(key: str) -> str:
    meant = _closest(key)
    return f"did you mean {meant}?" if meant else "there is no such setting"
