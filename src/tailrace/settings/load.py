"""Reading settings from their three sources. An error names the source and the field."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec

from tailrace.problems import BadInput
from tailrace.recovery.policy import Mode
from tailrace.settings.schema import Settings, UpstreamSettings
from tailrace.settings.values import read_value
from tailrace.text import advice_on
from tailrace.toml_file import in_home, read_toml

_DEFAULT_FILE = Path("tailrace.toml")
_COMPLAINT = re.compile(r"(?P<what>.*?)(?: - at `\$\.(?P<where>.*)`)?", re.DOTALL)
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)


def load_settings(file: Path | None = None, **flags: Any) -> Settings:
    """`flags` holds what the command line gave; None stands for a flag that was left out."""
    values = _from_file(file or _environment_file())
    for name in Settings.__struct_fields__:
        variable = f"TAILRACE_{name.upper()}"
        if flags.get(name) is not None:
            source, value = f"--{name.replace('_', '-')}", flags[name]
        elif name != "upstreams" and (value := os.environ.get(variable, "").strip()):
            source = variable
        else:
            continue
        values |= _checked({name: value}, source)
        if name == "upstream":
            values.pop("upstreams", None)
    return Settings(**values)


def _environment_file() -> Path | None:
    if named := os.environ.get("TAILRACE_CONFIG", "").strip():
        return Path(named)
    return _DEFAULT_FILE if _DEFAULT_FILE.exists() else None


def _from_file(file: Path | None) -> dict[str, Any]:
    if file is None:
        return {}
    try:
        written = read_toml(file)
    except ValueError as error:
        raise BadInput(f"{file}: {error}") from error
    if isinstance(written.get("upstreams"), dict):
        raise BadInput(f"{file}: write [[upstreams]], with two brackets, above each upstream")
    if "upstream" in written and "upstreams" in written:
        raise BadInput(f"{file}: upstream and [[upstreams]] are both set; keep one")
    values = _checked(written, str(file))
    for name in values.keys() & {"data_dir", "prices_file"}:
        # The gateway and the commands must find the same files, whichever folder each is run from.
        values[name] = in_home(file).parent / values[name]
    return values


def _checked(given: dict[str, Any], source: str) -> dict[str, Any]:
    try:
        settings = msgspec.convert(
            {name: _as_typed(name, value) for name, value in given.items()}, Settings, strict=False, dec_hook=read_value
        )
    except msgspec.ValidationError as error:
        raise BadInput(f"{source}: {_explain(str(error))}") from error
    return {name: getattr(settings, name) for name in given}


def _as_typed(name: str, value: Any) -> Any:
    if name == "recovery":
        try:
            return Mode.read("off" if value is False else value)
        except ValueError as error:
            raise msgspec.ValidationError(f"recovery: {error}") from None
    if name in ("prefill_models", "allowed_origins") and isinstance(value, str):
        return value.replace(",", " ").split()
    return value


def _explain(complaint: str) -> str:
    parts = _COMPLAINT.fullmatch(complaint)
    assert parts is not None
    what, where = parts["what"], parts["where"]
    if not (unknown := _UNKNOWN_FIELD.fullmatch(what)):
        if where and where.endswith(".platform"):
            what = 'expected "anthropic", the only platform of this version'
        return f"{where}: {what[0].lower()}{what[1:]}" if where else what
    name = unknown[1]
    if where and name in Settings.__struct_fields__:
        return f"{where}.{name} belongs above the first [[upstreams]] line"
    known = (UpstreamSettings if where else Settings).__struct_fields__
    return f"{f'{where}.' if where else ''}{name} is not a setting; {advice_on(name, known, 'settings')}"
