"""Bearer keys: reading them, and checking a caller's. No message here holds one."""

import hashlib
import re
import secrets
from collections.abc import Iterable
from pathlib import Path

from rerankd.common.errors import InputError, UnauthenticatedError
from rerankd.config.server import SecuritySettings

_KEY = re.compile(r"[!-~]+")  # what every client can put in a header


class Keys:
    """With no keys, every caller is let in."""

    def __init__(self, config: SecuritySettings) -> None:
        given = enumerate((key.get_secret_value() for key in config.api_keys or ()), 1)
        keys = _checked(given, "api_keys", "item") if config.api_keys is not None else []
        keys += _read(config.api_keys_file) if config.api_keys_file else []
        self.required = bool(keys)
        # For the server's calls to itself.
        self.own = secrets.token_urlsafe()
        self._callers = {_digest(key): _caller(key) for key in keys} | {_digest(self.own): "own"}

    def check(self, authorization: str) -> str | None:
        """Returns a name for the caller, which is the same on every replica."""
        if not self.required:
            return None
        scheme, _, key = authorization.strip().partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError("this server needs an API key, sent as authorization: Bearer KEY")
        # Only digests are compared, so the time taken tells nothing about any key.
        if (caller := self._callers.get(_digest(key.strip()))) is None:
            raise UnauthenticatedError("the API key is not one of this server's")
        return caller


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()


def _caller(key: str) -> str:
    """It goes into the request log, so it is slow to guess from."""
    return hashlib.pbkdf2_hmac("sha256", key.encode(), b"rerankd caller", 10_000, 6).hex()


def _read(file: Path) -> list[str]:
    try:
        lines = [line.strip() for line in file.read_text("utf-8-sig", errors="replace").splitlines()]
    except OSError as error:
        # The path is left out, in case a key was given in its place.
        raise InputError(f"cannot read api_keys_file: {error.strerror}") from None
    numbered = ((number, line) for number, line in enumerate(lines, 1) if not line.startswith("#"))
    return _checked(numbered, f"api_keys_file {file}", "line")


def _checked(numbered: Iterable[tuple[int, str]], source: str, unit: str) -> list[str]:
    keys = {number: key for number, key in numbered if key}
    for number, key in keys.items():
        if not _KEY.fullmatch(key):
            raise InputError(f"{source}, {unit} {number}: a key must be printable ASCII with no spaces")
    if not keys:  # a secret that failed to arrive must not leave the server open
        raise InputError(f"{source} holds no key")
    return list(keys.values())
