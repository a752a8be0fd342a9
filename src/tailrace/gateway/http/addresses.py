"""The gateway's address as its callers see it, and theirs, which a reverse proxy may have changed."""

import ipaddress
import re
from collections.abc import Callable
from typing import Any

from aiohttp import web
from yarl import URL

from tailrace.config.values import PathPrefix
from tailrace.gateway.settings.schema import Settings

_HOST = re.compile(r"(?:[\w.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?", re.ASCII | re.IGNORECASE)


def own_address(request: web.BaseRequest, settings: Settings) -> str:
    """Return the base URL at which this request's caller reaches the gateway, with no final slash.

    A caller can forge the headers that it comes from, so it may go only into the response to that same request.
    """
    if settings.public_url:
        return settings.public_url
    hosts = (_forwarded(request, "host"), request.headers.get("host", ""))
    host = next(filter(_HOST.fullmatch, hosts), None) or _local_address(request)
    try:
        stripped = str(PathPrefix.read(_forwarded(request, "prefix")))
    except ValueError:
        stripped = ""
    return f"{'https' if came_over_https(request) else 'http'}://{host}{stripped or settings.path_prefix}"


def came_over_https(request: web.BaseRequest) -> bool:
    return (_forwarded(request, "proto").lower() or request.scheme) == "https"


def caller_addresses(request: web.BaseRequest) -> tuple[str, str]:
    """Return the connection's address, and the one for which the nearest proxy forwards. Either may be empty."""
    forwarded_for = ",".join(request.headers.getall("x-forwarded-for", ())).rpartition(",")[2]
    return _machine_at(request.remote or ""), _machine_at(forwarded_for.strip())


def without_prefix(
    prefix: str, app: web.Application, new_request: Callable[..., web.BaseRequest]
) -> Callable[..., web.BaseRequest]:
    """Wrap a server's request factory, so that no route or check ever sees the prefix."""
    # With the prefix /tailrace, a path such as /tailrace/v1/usage only seems to have it.
    starts = (resource.canonical.partition("{")[0] for resource in app.router.resources())
    own_paths = tuple(start for start in starts if start.startswith(f"{prefix}/"))

    def new_request_without_prefix(*arguments: Any) -> web.BaseRequest:
        request = new_request(*arguments)
        path, query = request.rel_url.raw_path, request.rel_url.raw_query_string
        if not path.startswith(f"{prefix}/") or path.startswith(own_paths):
            return request
        return request.clone(rel_url=URL.build(path=path.removeprefix(prefix), query_string=query, encoded=True))

    return new_request_without_prefix


def _forwarded(request: web.BaseRequest, name: str) -> str:
    """Each proxy appends its own value, so the first is the caller's."""
    standard = request.forwarded[0].get(name, "") if request.forwarded else ""
    return request.headers.get(f"x-forwarded-{name}", standard).partition(",")[0].strip()


def _machine_at(text: str) -> str:
    """Some proxies add the port. A machine may use any address of its IPv6 /64."""
    host = text[1:].partition("]")[0] if text.startswith("[") else re.sub(r"^([\d.]+):\d+$", r"\1", text)
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return ""
    if isinstance(address, ipaddress.IPv6Address):
        return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address)


def _local_address(request: web.BaseRequest) -> str:
    host, port = request.get_extra_info("sockname", ("localhost", None))[:2]
    return URL.build(host=host, port=port).raw_authority
