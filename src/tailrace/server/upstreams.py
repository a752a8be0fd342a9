"""From the upstreams' settings to upstreams that have their keys."""

import os

from yarl import URL

from tailrace.accounts.secret import KEY_PREFIX, SUBSCRIPTION_PREFIX
from tailrace.platforms.anthropic import Upstream
from tailrace.problems import BadInput
from tailrace.settings.schema import CLAUDE_API, Settings, UpstreamSettings


def upstreams_from(settings: Settings) -> list[Upstream]:
    for upstream in settings.upstreams_in_order:
        url = URL(upstream.base_url)
        if url.port == settings.port and url.host in (settings.host, "localhost", "127.0.0.1"):
            raise BadInput(f"the upstream {url} is this gateway's own address")
    return [Upstream(upstream.name, upstream.base_url, _key_of(upstream)) for upstream in settings.upstreams_in_order]


def _key_of(upstream: UpstreamSettings) -> str:
    variable = upstream.api_key_env
    key = os.environ.get(variable, "").strip()
    if not key:
        raise BadInput(f"the upstream has no key: set {variable}, or try the gateway without one with --demo")
    if key.startswith(SUBSCRIPTION_PREFIX):
        raise BadInput(f"{variable} holds a Claude subscription token, which may not be shared; use an API key")
    if key.startswith(KEY_PREFIX) and upstream.base_url == CLAUDE_API:
        raise BadInput(f"{variable} holds a Tailrace key, which is for callers; the gateway needs an Anthropic API key")
    if not (key.isascii() and key.isprintable()) or key[0] in "'\"":
        raise BadInput(f"{variable} holds quotes or characters that no key has; copy the key again")
    return key
