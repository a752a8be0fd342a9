"""Reading settings from flags, the environment and the file. An error names the source and the field."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import msgspec

from tailrace.config.error_messages import explain
from tailrace.config.read_upstream import normalise_upstream
from tailrace.config.values import read_count, read_repeatable_tools, read_share, read_switch, read_value
from tailrace.gateway.settings.models import read_aliases, read_fallbacks, read_retirements
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.settings.sign_on import read_groups, read_parameters
from tailrace.problems import BadInput
from tailrace.recovery.policy import Mode
from tailrace.toml_file import in_home, read_toml
from tailrace.user_input import split_list

_DEFAULT_FILE = Path("tailrace.toml")
_TABLES = {
    "model_aliases": read_aliases,
    "model_fallbacks": read_fallbacks,
    "model_retirements": read_retirements,
    "sso_groups": read_groups,
    "sso_parameters": read_parameters,
}


def load_settings(file: Path | None = None, **flags: Any) -> Settings:
    """`flags` holds what the command line gave; None stands for a flag that was left out."""
    values = _from_file(settings_file(file))
    for name, value, _ in _from_flags_and_variables(flags):
        values[name] = value
        if name == "upstream":
            values.pop("upstreams", None)
    if values.get("api_key_file") and values.get("upstreams"):
        raise BadInput(
            "api_key_file and [[upstreams]] are both set; put api_key_file under the upstream that it is for"
        )
    return Settings(**values)


def settings_from(values: dict[str, Any], source: str) -> Settings:
    """Read these values as the file's are read, with no file and no variables."""
    return Settings(**_checked(values, source))


@dataclass(frozen=True)
class SettingsSource:
    """Where a gateway's settings come from, so that a reload reads them as its start did."""

    file: Path | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)
    demo: bool = False

    @classmethod
    def of(cls, config: Path | None, *, demo: bool = False, **flags: Any) -> Self:
        # The file is chosen once, so that its loss is an error and not a return to the defaults.
        return cls(settings_file(config), flags, demo)

    def load(self) -> Settings:
        settings = load_settings(self.file, **self.flags)
        return settings.for_demo() if self.demo else settings

    def load_again(self, running: Settings) -> Settings:
        if not self.file:
            return self.load()
        if (file := in_home(self.file)).is_fifo():
            raise BadInput(f"{self.file} is a pipe, which cannot be read again")
        was_empty, settings = _is_empty(file), self.load()
        # A file is empty for a moment while it is overwritten, and that would put every default in force.
        if (was_empty or _is_empty(file)) and settings != running:
            raise BadInput(f"{self.file} is empty; if you mean that, put a comment in it")
        return settings

    def overruled(self) -> list[str]:
        """Say which of the file's values have no effect, since someone who edits one expects that it has."""
        written = _from_file(settings_file(self.file))
        return [
            f"{hidden} in the settings file has no effect, because {source} is set."
            for name, value, source in _from_flags_and_variables(self.flags)
            for hidden in (("upstream", "upstreams") if name == "upstream" else (name,))
            if written.get(hidden, value) != value
        ]


def settings_file(given: Path | None) -> Path | None:
    if given:
        return given
    if named := os.environ.get("TAILRACE_CONFIG", "").strip():
        return Path(named)
    return _DEFAULT_FILE if _DEFAULT_FILE.exists() else None


def _is_empty(file: Path) -> bool:
    return file.is_file() and not file.stat().st_size


def _from_flags_and_variables(flags: Mapping[str, Any]) -> Iterator[tuple[str, Any, str]]:
    """Yield each setting's name, its value, and the flag or variable that gave it."""
    for name in Settings.__struct_fields__:
        variable = f"TAILRACE_{name.upper()}"
        if flags.get(name) is not None:
            source, value = f"--{name.replace('_', '-')}", flags[name]
        elif name != "upstreams" and (value := os.environ.get(variable, "").strip()):
            source = variable
        else:
            continue
        yield name, _checked({name: value}, source)[name], source


def _from_file(file: Path | None) -> dict[str, Any]:
    if file is None:
        return {}
    try:
        written = read_toml(file)
    except ValueError as error:
        raise BadInput(f"{file}: {error}") from error
    if isinstance(written.get("upstreams"), dict) or isinstance(written.get("upstream"), list | dict):
        raise BadInput(f"{file}: write [[upstreams]], with two brackets, above each upstream")
    if "upstream" in written and "upstreams" in written:
        raise BadInput(f"{file}: upstream and [[upstreams]] are both set; keep one")
    values = _checked(written, str(file))
    for name in [name for name, value in values.items() if isinstance(value, Path)]:
        # The gateway and the commands must find the same files, whichever folder each is run from.
        values[name] = in_home(file).parent / values[name]
    for upstream in values.get("upstreams", ()):
        upstream.ca_file = upstream.ca_file and in_home(file).parent / upstream.ca_file
        upstream.credentials_file = upstream.credentials_file and in_home(file).parent / upstream.credentials_file
        upstream.api_key_file = upstream.api_key_file and in_home(file).parent / upstream.api_key_file
    return values


def _checked(given: dict[str, Any], source: str) -> dict[str, Any]:
    try:
        values = {name: _normalised(name, value) for name, value in given.items()}
        settings = msgspec.convert(values, Settings, strict=False, dec_hook=read_value)
    except msgspec.ValidationError as error:
        raise BadInput(f"{source}: {explain(str(error), Settings.__struct_fields__)}") from error
    return {name: getattr(settings, name) for name in given}


def _normalised(name: str, value: Any) -> Any:
    """Turn the forms that people may write, and that msgspec would refuse, into the setting's type."""
    try:
        match name, value:
            case "recovery", _:
                return Mode.read("off" if value is False else value)
            case "log_format", _:
                if (value := str(value).strip().lower()) not in ("text", "json"):
                    raise ValueError("expected text or json")
            case "refuse_unknown_seats" | "void_thinking" | "decline_threads" | "sso_trust_names", _:
                return read_switch(value)
            case "record_retention", _ if str(value).strip().lower() in ("off", "false", "forever", "unlimited"):
                return None
            case "max_connections" | "retries_per_minute", _:
                return read_count(value)
            case "max_seat_share", _:
                return read_share(value)
            case "repeatable_tools", _:
                return read_repeatable_tools(value)
            case "prefill_models" | "allowed_origins" | "sso_scopes", str():
                return split_list(value)
            case "sso_client_id" | "sso_client_secret" | "sso_groups_claim" | "sso_name_claim", str() | int():
                return str(value).strip()
            case _ if name in _TABLES:
                _check_holds_no_setting(value)
                return _TABLES[name](value)
            case "upstreams", list():
                return [normalise_upstream(item) if isinstance(item, dict) else item for item in value]
    except ValueError as error:
        raise msgspec.ValidationError(f"{name}: {error}") from None
    return value


def _check_holds_no_setting(table: Any) -> None:
    """A line that is added at the end of the file lands in its last table, where it would pass for a name."""
    for name, value in table.items() if isinstance(table, dict) else ():
        if name in Settings.__struct_fields__:
            raise ValueError(f"{name} is a setting, and belongs above the first line in brackets")
        _check_holds_no_setting(value)
