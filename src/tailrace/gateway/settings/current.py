"""How the gateway's parts get the settings that are in force, which a reload replaces.

A part that lives as long as the node keeps a `Current`, and reads `now` each time it needs a value. A request reads it
once, when it arrives, and keeps what it got. Only the settings in `NEED_RESTART` may be read once at start-up.
"""

import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tailrace.billing.metering.upstream_pricing import UpstreamPricing
from tailrace.billing.prices.price_list import Prices
from tailrace.credentials.access import Access
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.settings.sign_on import ProviderAccess

NEED_RESTART = (
    "host",
    "port",
    "workers",
    "path_prefix",
    "data_dir",
    "database_url",
    "redis_url",
    "lease_timeout",
    "log_format",
    "otlp_endpoint",
)

_T = TypeVar("_T")


@dataclass
class Current(Generic[_T]):
    now: _T


@dataclass(frozen=True)
class Configuration:
    """The settings, with everything that was read from the files and variables that they name."""

    settings: Settings
    prices: Prices
    upstreams: list[Access]
    certificate: ssl.SSLContext | None = None
    """A new one serves new connections. Going from HTTP to HTTPS, or back, needs a restart."""
    file_digests: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """By the name of the setting that names each file."""
    faults: Sequence[str] = ()
    """What keeps an upstream from working but does not stop a start. A reload may not add to these."""
    provider: ProviderAccess | None = None
    """It is None without single sign-on."""

    def remarks(self) -> list[str]:
        return [*self.faults, *(remark for upstream in self.settings.upstreams for remark in upstream.remarks())]

    def pricing(self) -> dict[str, UpstreamPricing]:
        """The keys are the upstreams' names."""
        return {
            access.upstream.name: UpstreamPricing(self.prices, access.upstream, self.settings.multiplier_of(configured))
            for access, configured in zip(self.upstreams, self.settings.upstreams_in_order, strict=True)
        }
