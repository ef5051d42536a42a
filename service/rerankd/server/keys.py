"""Bearer keys: reading them, and checking a caller's. No message here holds one."""

import hashlib
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from rerankd.common.errors import InputError, UnauthenticatedError
from rerankd.config.server import SecuritySettings
from rerankd.index.filters import Scalar
from rerankd.index.scopes import Scope
from rerankd.pipeline.access import OPEN, Access

_LINE = re.compile(r"([!-~]+)(?:\s+(\{.*))?")  # a key is what every client can put in a header


class _Grant(msgspec.Struct, forbid_unknown_fields=True):
    """What may follow a key on its line."""

    name: Annotated[str, msgspec.Meta(pattern=r"^[\w.@-]{1,64}$")]
    write: bool = False
    collections: Annotated[frozenset[str], msgspec.Meta(min_length=1)] | msgspec.UnsetType = msgspec.UNSET
    filter: Annotated[dict[str, Scalar | list[Scalar]], msgspec.Meta(min_length=1)] | msgspec.UnsetType = msgspec.UNSET


class Keys:
    """With no keys, every caller is let in."""

    def __init__(self, config: SecuritySettings) -> None:
        given = enumerate((key.get_secret_value() for key in config.api_keys or ()), 1)
        keys = _checked(given, "api_keys", "item") if config.api_keys is not None else []
        keys += _read(config.api_keys_file) if config.api_keys_file else []
        self.required = bool(keys)
        # For the server's calls to itself.
        self.own = secrets.token_urlsafe()
        self._callers = {_digest(self.own): Access("own", writes=False)}
        views: dict[str | None, bytes] = {}
        for key, access in keys:
            if views.setdefault(access.name, access.cache_scope) != access.cache_scope:
                raise InputError(f"two keys are named {access.name}, and have different collections or filters")
            if self._callers.setdefault(_digest(key), access) != access:
                raise InputError(f"the key of {access.name} is given twice, with different rights")

    def check(self, authorization: str) -> Access:
        if not self.required:
            return OPEN
        scheme, _, key = authorization.strip().partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError("this server needs an API key, sent as authorization: Bearer KEY")
        # Only digests are compared, so the time taken tells nothing about any key.
        if (access := self._callers.get(_digest(key.strip()))) is None:
            raise UnauthenticatedError("the API key is not one of this server's")
        return access


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()


def _caller(key: str) -> str:
    """It goes into the request log, so it is slow to guess from."""
    return hashlib.pbkdf2_hmac("sha256", key.encode(), b"rerankd caller", 10_000, 6).hex()


def _read(file: Path) -> list[tuple[str, Access]]:
    try:
        lines = [line.strip() for line in file.read_text("utf-8-sig", errors="replace").splitlines()]
    except OSError as error:
        # The path is left out, in case a key was given in its place.
        raise InputError(f"cannot read api_keys_file: {error.strerror}") from None
    numbered = ((number, line) for number, line in enumerate(lines, 1) if not line.startswith("#"))
    return _checked(numbered, f"api_keys_file {file}", "line")


def _checked(numbered: Iterable[tuple[int, str]], source: str, unit: str) -> list[tuple[str, Access]]:
    keys = [_with_access(line, f"{source}, {unit} {number}") for number, line in numbered if line]
    if not keys:  # a secret that failed to arrive must not leave the server open
        raise InputError(f"{source} holds no key")
    return keys


def _with_access(line: str, place: str) -> tuple[str, Access]:
    if not (parts := _LINE.fullmatch(line)):
        raise InputError(f"{place}: a key must be printable ASCII with no spaces, and only a JSON object may follow it")
    key, described = parts.groups()
    if described is None:
        return key, Access(_caller(key), writes=False)
    try:
        grant = msgspec.json.decode(described, type=_Grant)
        values = {name: tuple(one) if isinstance(one, list) else (one,) for name, one in (grant.filter or {}).items()}
        _ = (scope := Scope(values)).where
    except (msgspec.DecodeError, InputError) as error:
        raise InputError(f"{place}: {error}") from None
    return key, Access(grant.name, grant.write, grant.collections or None, scope)
