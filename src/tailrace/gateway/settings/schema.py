"""Every setting, with its default."""

from dataclasses import fields
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import platformdirs

from tailrace.billing.prices.price_list import Prices
from tailrace.billing.prices.rates import USUAL_FALLBACK, FallbackPrice
from tailrace.config.proxies import ProxyURL
from tailrace.config.upstream import Name, UpstreamSettings, check_unique_names
from tailrace.config.values import (
    BaseURL,
    DatabaseURL,
    DiskSize,
    Dollars,
    Factor,
    Multiplier,
    PathPrefix,
    RedisURL,
    Retention,
    Seconds,
    Size,
    WebhookURL,
    WebOrigin,
)
from tailrace.gateway.settings.models import ModelAliases
from tailrace.gateway.settings.sign_on import GroupRule, IssuerURL
from tailrace.platforms.catalog import PLATFORMS
from tailrace.problems import BadInput
from tailrace.protocol.wire.sse import DEFAULT_MAX_EVENT_SIZE
from tailrace.recovery.policy import Mode, Policy
from tailrace.recovery.shared.health import REST_TIME
from tailrace.recovery.shared.retry_budget import RETRIES_PER_MINUTE

CLAUDE_API = BaseURL(PLATFORMS["anthropic"].url)
_LIST_PRICE = Multiplier("1")
_THREE_TIMES, _TEN_DOLLARS = Factor("3"), Dollars("10")
_NO_PREFIX = PathPrefix()
_POLICY_SETTINGS = [field.name for field in fields(Policy) if field.name not in ("mode", "rewind", "user_turn")]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    host: Annotated[str, msgspec.Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8787
    workers: Annotated[int, msgspec.Meta(ge=1, le=256)] = 1
    tls_cert: Path | None = None
    tls_key: Path | None = None
    path_prefix: PathPrefix = _NO_PREFIX
    public_url: BaseURL | None = None
    data_dir: Path = msgspec.field(default_factory=lambda: platformdirs.user_data_path("tailrace", appauthor=False))
    database_url: DatabaseURL | None = None
    redis_url: RedisURL | None = None
    upstream: BaseURL = CLAUDE_API
    api_key_file: Path | None = None
    upstreams: tuple[UpstreamSettings, ...] = ()
    model_aliases: ModelAliases = msgspec.field(default_factory=ModelAliases)
    model_fallbacks: dict[str, tuple[str, ...]] = {}
    model_retirements: dict[str, date] = {}
    ping_interval: Seconds = Seconds(15)
    idle_timeout: Seconds = Seconds(120)
    progress_timeout: Seconds = Seconds(Policy.progress_timeout)
    server_timeout: Seconds = Seconds(Policy.server_timeout)
    caller_timeout: Seconds = Seconds(300)
    drain_timeout: Seconds = Seconds(25)
    max_body_size: Size = Size(128 * 1024 * 1024)
    max_connections: Annotated[int, msgspec.Meta(ge=10)] = 20_000
    max_bodies_size: DiskSize | None = None
    max_seat_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.8
    max_upload_size: DiskSize = DiskSize(512 * 1024 * 1024)
    max_batch_size: Size = Size(256 * 1024 * 1024)
    batch_poll_interval: Seconds = Seconds(60)
    max_event_size: Size = Size(DEFAULT_MAX_EVENT_SIZE)
    recovery: Mode = Policy.mode
    max_attempts: Annotated[int, msgspec.Meta(ge=1, le=100)] = Policy.max_attempts
    retry_delay: Seconds = Seconds(Policy.retry_delay)
    max_retry_wait: Seconds = Seconds(Policy.max_retry_wait)
    retries_per_minute: Annotated[int, msgspec.Meta(ge=RETRIES_PER_MINUTE)] = RETRIES_PER_MINUTE
    rest_time: Seconds = Seconds(REST_TIME)
    max_hold: Seconds = Seconds(Policy.max_hold)
    max_hold_size: Size = Size(Policy.max_hold_size)
    continue_prompt: str = Policy.continue_prompt
    prefill_models: tuple[Name, ...] = Policy.prefill_models
    void_thinking: bool = Policy.void_thinking
    repeatable_tools: tuple[str, ...] = Policy.repeatable_tools
    decline_threads: bool = False
    stream_retention: Seconds = Seconds(600)
    unread_timeout: Seconds = Seconds(600)
    lease_timeout: Seconds = Seconds(10)
    max_stream_size: Size = Size(64 * 1024 * 1024)
    max_stored_size: DiskSize = DiskSize(2**30)
    record_retention: Retention | None = None
    capture_retention: Seconds = Seconds(3 * 86400)
    max_capture_size: Size = Size(4 * 1024 * 1024)
    max_captures_size: DiskSize = DiskSize(256 * 1024 * 1024)
    cache_diagnosis: bool = True
    max_fingerprints_size: DiskSize = DiskSize(32 * 1024 * 1024)
    allowed_origins: tuple[WebOrigin, ...] = ()
    prices_file: Path | None = None
    fallback_price: FallbackPrice = USUAL_FALLBACK
    price_multiplier: Multiplier = _LIST_PRICE
    refuse_unknown_seats: bool = False
    refuse_unknown_objects: bool = False
    budget_wait: Seconds = Seconds(10)
    budget_webhook: WebhookURL | None = None
    spike_alerts: bool = True
    spike_factor: Factor = _THREE_TIMES
    spike_floor_usd: Dollars = _TEN_DOLLARS
    sso_issuer: IssuerURL | None = None
    sso_client_id: Name | None = None
    sso_client_secret: str | None = None
    sso_client_secret_file: Path | None = None
    sso_groups: dict[str, GroupRule] = {}
    sso_groups_claim: Name = "groups"
    sso_name_claim: Name = "email"
    sso_trust_names: bool = False
    sso_scopes: tuple[Name, ...] = ()
    sso_parameters: dict[str, str] = {}
    sso_proxy: ProxyURL | None = None
    sso_ca_file: Path | None = None
    sso_storage_key: Annotated[str, msgspec.Meta(min_length=32)] | None = None
    sso_access_timeout: Seconds = Seconds(3600)
    login_lifetime: Seconds = Seconds(30 * 86400)
    login_key_lifetime: Seconds = Seconds(900)
    log_format: Literal["text", "json"] = "text"
    otlp_endpoint: WebhookURL | None = None

    def __post_init__(self) -> None:
        if not self.continue_prompt.strip():
            raise ValueError("continue_prompt: expected some words")
        check_unique_names(self.upstreams)

    def policy(self) -> Policy:
        """Return the policy of a request that leaves everything to the gateway."""
        return Policy(mode=self.recovery, **{name: getattr(self, name) for name in _POLICY_SETTINGS})

    @property
    def upstreams_in_order(self) -> tuple[UpstreamSettings, ...]:
        return self.upstreams or (UpstreamSettings(base_url=self.upstream, api_key_file=self.api_key_file),)

    def prices(self) -> Prices:
        try:
            return Prices.load(self.prices_file, fallback_price=self.fallback_price)
        except ValueError as error:
            raise BadInput(str(error)) from error

    def multiplier_of(self, upstream: UpstreamSettings) -> Decimal:
        return Decimal(upstream.price_multiplier or self.price_multiplier)

    @property
    def where(self) -> str:
        """The database's location as a message may show it, without a password."""
        return self.database_url.shown if self.database_url else str(self.data_dir)

    def address_to_print(self, listening_on: str) -> str:
        return self.public_url or listening_on + self.path_prefix

    def for_demo(self) -> "Settings":
        """Return these settings with a separate data folder, so that a demo never touches real keys or records."""
        unset = dict.fromkeys(("database_url", "redis_url", "api_key_file", "sso_issuer", "sso_client_id"))
        return msgspec.structs.replace(
            self, data_dir=self.data_dir / "demo", workers=1, upstreams=(), sso_groups={}, **unset
        )
