"""From an upstream's settings to an upstream that has its key."""

import os

from tailrace.accounts.keys import KEY_PREFIX, SUBSCRIPTION_PREFIX
from tailrace.platforms.anthropic import Upstream
from tailrace.problems import BadInput
from tailrace.settings.schema import CLAUDE_API, UpstreamSettings


def upstream_from(settings: UpstreamSettings) -> Upstream:
    variable = settings.api_key_env
    key = os.environ.get(variable, "").strip()
    if not key:
        raise BadInput(f"the upstream has no key: set {variable}, or try the gateway without one with --demo")
    if key.startswith(SUBSCRIPTION_PREFIX):
        raise BadInput(f"{variable} holds a Claude subscription token, which may not be shared; use an API key")
    if key.startswith(KEY_PREFIX) and settings.base_url == CLAUDE_API:
        raise BadInput(f"{variable} holds a Tailrace key, which is for callers; the gateway needs an Anthropic API key")
    if not (key.isascii() and key.isprintable()) or key[0] in "'\"":
        raise BadInput(f"{variable} holds quotes or characters that no key has; copy the key again")
    return Upstream(settings.name, settings.base_url, key)
