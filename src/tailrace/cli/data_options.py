"""The flags that choose the settings and the database. Every command that needs either has them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclopts import Parameter

from tailrace.settings.load import load_settings
from tailrace.settings.schema import Settings
from tailrace.store.database import Store


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class DataOptions:
    config: Path | None = None
    """The settings file; tailrace.toml by default, if there is one."""
    data_dir: Path | None = None
    """The folder that holds the database."""
    demo: bool = False
    """Use the demo's own keys and records."""

    def settings(self, **flags: Any) -> Settings:
        settings = load_settings(self.config, data_dir=self.data_dir, **flags)
        return settings.for_demo() if self.demo else settings

    def store(self) -> Store:
        return Store(self.settings().data_dir)
