"""The gateway's upstreams and proxies, with the checks that only a gateway needs."""

from pathlib import Path

from yarl import URL

from tailrace.config.proxies import ProxyURL, proxy_for
from tailrace.config.upstream import UpstreamSettings
from tailrace.credentials.access import Access, MissingExtra, access_to, key_of
from tailrace.gateway.accounts.secret import KEY_PREFIX, SUBSCRIPTION_PREFIX
from tailrace.gateway.settings.schema import CLAUDE_API, Settings
from tailrace.problems import BadInput


def upstreams_from(settings: Settings, file: Path | None) -> list[Access]:
    return [upstream_from(settings, number, file) for number in range(len(settings.upstreams_in_order))]


def upstream_from(settings: Settings, number: int, file: Path | None) -> Access:
    upstream = settings.upstreams_in_order[number]
    url = URL(upstream.base_url or "")
    if url.port == settings.port and url.host in (settings.host, "localhost", "127.0.0.1"):
        raise BadInput(f"the upstream {url} is this gateway's own address")
    where = _where(number, file) if settings.upstreams else ""
    try:
        access = access_to(upstream, where, _key_of(upstream, where))
    except (ValueError, MissingExtra) as error:
        raise BadInput(str(error)) from error
    _refuse_socks(access.network.proxy, f'the upstream "{upstream.shown_name}"', "its proxy field or in HTTPS_PROXY")
    return access


def check_proxy_for(url: str, setting: str, own: ProxyURL | None = None) -> None:
    """A mistake would otherwise show only when the first call fails."""
    try:
        _refuse_socks(proxy_for(url, own), setting, "its place" if own else f"{URL(url).scheme.upper()}_PROXY")
    except ValueError as error:
        raise BadInput(str(error)) from error


def _refuse_socks(proxy: ProxyURL | None, what: str, setting: str) -> None:
    if proxy and proxy.startswith("socks"):
        raise BadInput(
            f"{what} would go through {proxy.shown}, but the gateway cannot use SOCKS; "
            f"name an HTTP proxy in {setting}, or put its host in NO_PROXY"
        )


def credentials_file_faults(settings: Settings, file: Path | None) -> list[str]:
    """Call it after `upstreams_from`, which says so if Google's library is missing."""
    faults = []
    for number, upstream in enumerate(settings.upstreams):
        if path := upstream.credentials_file:
            from tailrace.credentials.google import is_service_account_key

            if not is_service_account_key(path):
                faults.append(f"{_where(number, file)}credentials_file cannot be read as a service account's key")
    return faults


def _where(number: int, file: Path | None) -> str:
    return f"{file}: upstreams[{number}]."


def _key_of(upstream: UpstreamSettings, where: str) -> str | None:
    key, source = key_of(upstream, where, ", or try the gateway without one with --demo")
    if key is None:
        return None
    if key.startswith(SUBSCRIPTION_PREFIX):
        raise ValueError(f"{source} holds a Claude subscription token, which may not be shared; use an API key")
    if key.startswith(KEY_PREFIX) and upstream.base_url in (CLAUDE_API, None):
        raise ValueError(f"{source} holds a Tailrace key, which is for callers; the gateway needs an Anthropic API key")
    return key
