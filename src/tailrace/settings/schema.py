"""Every setting, with its default."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
import platformdirs

from tailrace.protocol.sse import DEFAULT_MAX_EVENT_SIZE
from tailrace.settings.values import BaseURL, Seconds, Size

CLAUDE_API = BaseURL("https://api.anthropic.com")

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=100)]


class UpstreamSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: Name = "anthropic"
    platform: Literal["anthropic"] = "anthropic"
    base_url: BaseURL = CLAUDE_API
    api_key_env: Name = "ANTHROPIC_API_KEY"


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    host: Annotated[str, msgspec.Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8787
    data_dir: Path = msgspec.field(default_factory=lambda: platformdirs.user_data_path("tailrace", appauthor=False))
    upstream: BaseURL = CLAUDE_API
    upstreams: Annotated[tuple[UpstreamSettings, ...], msgspec.Meta(max_length=1)] = ()
    ping_interval: Seconds = Seconds(15)
    idle_timeout: Seconds = Seconds(120)
    progress_timeout: Seconds = Seconds(600)
    caller_timeout: Seconds = Seconds(300)
    max_body_size: Size = Size(128 * 1024 * 1024)
    max_event_size: Size = Size(DEFAULT_MAX_EVENT_SIZE)

    @property
    def upstreams_in_order(self) -> tuple[UpstreamSettings, ...]:
        return self.upstreams or (UpstreamSettings(base_url=self.upstream),)

    def for_demo(self) -> "Settings":
        """The same settings with a data folder of their own, so that a demo never touches real keys or records."""
        return msgspec.structs.replace(self, data_dir=self.data_dir / "demo")
