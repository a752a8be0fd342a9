"""The logins on this machine. Each gateway has a file of its own, which only its owner can read."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import platformdirs
from filelock import FileLock, Timeout

from tailrace.problems import Problem

# This is longer than a renewal may take.
_SECONDS_FOR_LOCK = 30


class SavedLogin(msgspec.Struct, frozen=True):
    url: str
    secret: str
    key: str = ""
    renewed_at: float = 0
    """By this machine's clock, which need not agree with the gateway's."""
    expires_in: float = 0


def saved_urls() -> list[str]:
    return sorted(login.url for file in _folder().glob("*.json") if (login := _read(file)))


def save(login: SavedLogin) -> None:
    """A reader sees the old file or the new one, and never a part of either."""
    handle, name = tempfile.mkstemp(dir=_folder(), suffix=".part")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(msgspec.json.encode(login))
            file.flush()
            os.fsync(handle)
        Path(name).replace(_file_of(login.url))
    finally:
        Path(name).unlink(missing_ok=True)


def forget(url: str) -> None:
    _file_of(url).unlink(missing_ok=True)


@contextmanager
def changing(url: str) -> Iterator[SavedLogin | None]:
    """Keep other commands from changing the gateway's login, and give it as it then is."""
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with FileLock(_file_of(url).with_suffix(".lock"), timeout=_SECONDS_FOR_LOCK, mode=0o600):
            yield _read(_file_of(url))
    except Timeout:
        raise Problem(
            f"another tailrace command has held the login to {url} for too long; end it, and try again"
        ) from None


def _read(file: Path) -> SavedLogin | None:
    """A damaged file counts as no login, and the next login replaces it."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=SavedLogin)
    except (FileNotFoundError, ValueError):
        return None


def _file_of(url: str) -> Path:
    return _folder() / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.json"


def _folder() -> Path:
    return platformdirs.user_config_path("tailrace", appauthor=False) / "logins"
