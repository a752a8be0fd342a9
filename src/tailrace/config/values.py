"""The types of settings' values. Each `read` takes what a person typed, and raises ValueError if it is not valid."""

import ipaddress
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from yarl import URL

from tailrace.billing.prices.money import exact, read_dollars, read_multiplier
from tailrace.config.durations import NUMBER, read_duration
from tailrace.recovery.server_tools import REPEATABLE_TOOLS, tool_named_by
from tailrace.text import one_line
from tailrace.toml_file import in_home
from tailrace.user_input import advice_on, as_boolean, split_list

_SIZE = re.compile(rf"({NUMBER})\s*([a-z]*)", re.ASCII)
_PATH_SEGMENT = re.compile(r"(?!\.+$)[\w.~-]+", re.ASCII)
_BYTES_IN = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmg", 1) for suffix in ("", "b", "ib")
}


class Seconds(float):
    @classmethod
    def read(cls, value: Any) -> Self:
        seconds = value if type(value) in (int, float) else None
        if seconds is None and (duration := read_duration(value, default_unit="s")):
            if duration.direction:
                raise ValueError("expected a length of time, with no 'in' or 'ago'")
            seconds = duration.seconds
        if seconds is None or not 0 < seconds <= 365 * 86400:
            raise ValueError("expected a time above 0 and up to a year, such as 15, 0.5 or '2m'")
        return cls(seconds)


class Retention(float):
    """The seconds after which something is deleted for good, so nothing about the value is guessed."""

    @classmethod
    def read(cls, value: Any) -> Self:
        if not (duration := read_duration(value, irreversible=True)) or duration.direction:
            raise ValueError("expected a length of time with its unit, such as '90d' or '13mo', or 'off' to keep all")
        if not 7 <= duration.length.days <= 100 * 365:
            raise ValueError("expected a time from 7 days to 100 years, since what is older is deleted for good")
        return cls(duration.seconds)


class Size(int):
    _MOST_GB = 2

    @classmethod
    def read(cls, value: Any) -> Self:
        size = _bytes_in(value)
        if size is None or not 1024 <= size <= cls._MOST_GB * 2**30:
            raise ValueError(f"expected a size from 1KB to {cls._MOST_GB}GB, as bytes or with a unit, such as '128MB'")
        return cls(size)


class DiskSize(Size):
    _MOST_GB = 1024


class WebOrigin(str):
    """An origin as a browser writes it in the `Origin` header, or `*` for any."""

    @classmethod
    def read(cls, value: Any) -> Self:
        if (text := str(value).strip()) == "*":
            return cls(text)
        url = URL(text)
        if not url.scheme or not url.host or {*url.host} & {*"* "} or url.user or url.raw_path_qs != "/":
            raise ValueError("expected an origin with no path and no wildcard, such as 'https://chat.example.com'")
        return cls(url.origin())


class BaseURL(str):
    """The address of an API, with no `/v1` and no final slash."""

    @classmethod
    def read(cls, value: Any) -> Self:
        url = _web_address(value)
        if url.user or url.password or url.query_string or url.fragment:
            raise ValueError("expected a URL with no user name, password, query or fragment")
        path = url.raw_path.rstrip("/").removesuffix("/v1/messages").removesuffix("/v1")
        return cls(f"{url.origin()}{path}")


class PathPrefix(str):
    """A path such as `/claude`, with no final slash. It is empty for the root."""

    @classmethod
    def read(cls, value: Any) -> Self:
        parts = [part for part in str(value).strip().split("/") if part]
        if not isinstance(value, str) or not all(map(_PATH_SEGMENT.fullmatch, parts)):
            raise ValueError("expected a path such as '/claude', made of letters, digits and - _ . ~")
        if parts[:1] in (["v1"], ["console"]):
            raise ValueError(f"/{parts[0]} is one of the gateway's own paths; choose another, such as '/claude'")
        return cls("".join(f"/{part}" for part in parts))


class WebhookURL(str):
    @classmethod
    def read(cls, value: Any) -> Self:
        return cls(_web_address(value))


class ServerURL(str):
    """The URL of a database server. It may hold a password, so messages use `shown`."""

    _SCHEMES: tuple[str, ...]
    _EXAMPLE: str

    @classmethod
    def read(cls, value: Any) -> Self:
        scheme, found, rest = str(value).strip().partition("://")
        try:
            url = urlsplit(f"x://{rest}")
            # An unescaped / ? or # in the password would make the rest of it a host or a path.
            well_formed = (url.port or 1) and "@" not in url.path + url.query + url.fragment and rest.isprintable()
        except ValueError:
            well_formed = False
        if not (found and well_formed and scheme.lower() in cls._SCHEMES):
            raise ValueError(f"expected a URL such as {cls._EXAMPLE}, with any / ? # in the password percent-encoded")
        credentials, at, place = url.netloc.rpartition("@")
        return cls(f"{scheme.lower()}://{credentials.replace('@', '%40')}{at}{place}{rest[len(url.netloc) :]}")

    @property
    def shown(self) -> str:
        url = urlsplit(self)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


class DatabaseURL(ServerURL):
    _SCHEMES = ("postgresql", "postgres", "postgresql+psycopg", "postgresql+psycopg2", "postgresql+asyncpg")
    _EXAMPLE = "postgresql://user:password@host:5432/tailrace"


class RedisURL(ServerURL):
    _SCHEMES = ("redis", "rediss", "valkey", "valkeys", "unix")
    _EXAMPLE = "redis://:password@host:6379/0"


class Multiplier(str):
    """A decimal number, kept as text so that it stays exact."""

    @classmethod
    def read(cls, value: Any) -> Self:
        return cls(read_multiplier(value))


class Factor(str):
    """How many times as much as something else, such as `3` or `2.5x`."""

    @classmethod
    def read(cls, value: Any) -> Self:
        with suppress(ValueError):
            if (factor := read_multiplier(value)) > 1:
                return cls(factor)
        raise ValueError("expected a factor above 1 and up to 10, such as 3 or 2.5")


class Dollars(str):
    @classmethod
    def read(cls, value: Any) -> Self:
        return cls(exact(read_dollars(value)))


class VariableName(str):
    @classmethod
    def read(cls, value: Any) -> Self:
        # A key that was pasted here by mistake is not repeated.
        if not (name := str(value).strip().removeprefix("$")).isidentifier():
            raise ValueError("expected the name of the environment variable that holds the key, not the key itself")
        return cls(name)


def is_private_way(url: str) -> bool:
    """Whether what is sent there is encrypted, or stays on this machine."""
    if url.lower().startswith("https:"):
        return True
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def read_switch(value: object) -> bool:
    if (switch := as_boolean(value)) is None:
        raise ValueError("expected on or off")
    return switch


def read_count(value: object) -> object:
    """Read a whole number that may be in the thousands. What is not a number is returned as it is."""
    text = str(value).strip()
    # TOML gives 20.0 for 20.000, so the number of decimals cannot decide.
    if re.fullmatch(r"\d{1,3}\.\d+", text):
        raise ValueError("expected a whole number such as 20000, with no point, which could mark thousands")
    return re.sub(r"\D", "", text) if re.fullmatch(r"\d{1,3}([,_\s]\d{3})+", text) else value


def read_share(value: object) -> object:
    """Read a fraction or a percentage. What is neither is returned as it is."""
    if match := re.fullmatch(rf"({NUMBER})\s*(%?)", str(value).strip()):
        return float(match[1]) / (100 if match[2] else 1)
    return value


def read_repeatable_tools(value: object) -> tuple[str, ...]:
    """Read a list, or text with commas or spaces between its names. `none` and `all` may stand for the whole list."""
    items = value if isinstance(value, list | tuple) else [value]
    words = [word.lower().replace("-", "_") for item in items for word in split_list(str(item))]
    if words in (["none"], ["off"], ["false"]):
        return ()
    if words in (["all"], ["on"], ["true"]):
        return REPEATABLE_TOOLS
    # A tool's type, such as web_search_20250305, is how a request spells it.
    names = [tool_named_by(word) or word for word in words]
    for name in names:
        if name not in REPEATABLE_TOOLS:
            advice = advice_on(name[:100], REPEATABLE_TOOLS, "tools")
            raise ValueError(f"{one_line(name, 100)} is not a server tool that can be repeated; {advice}")
    return tuple(dict.fromkeys(names))


def read_value(kind: type, value: Any) -> Any:
    """The `dec_hook` through which msgspec reads this module's types, and paths."""
    if hasattr(kind, "read"):
        return kind.read(value)
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise ValueError("expected a path")
    # A later error would quote the path, which here is a private key.
    if "-----BEGIN" in str(value):
        raise ValueError("expected the path of a file, not what it holds")
    return in_home(Path(value))


def _web_address(value: Any) -> URL:
    try:
        url = URL(str(value).strip())
    except ValueError:
        # yarl's message can quote a password.
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or " " in url.host:
        raise ValueError("expected a URL that starts with http:// or https://")
    return url


def _bytes_in(value: Any) -> float | None:
    if type(value) in (int, float):
        number: float = value
        return number
    match = _SIZE.fullmatch(str(value).strip().lower())
    return float(match[1]) * _BYTES_IN[match[2]] if match and match[2] in _BYTES_IN else None
