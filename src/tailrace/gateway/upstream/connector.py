"""Opening a connection to an upstream: DNS, TCP, a proxy's tunnel and TLS."""

import asyncio
import errno
import ipaddress
import socket
import ssl
import sys
import time
from collections import deque
from dataclasses import dataclass
from functools import lru_cache

from aiohappyeyeballs import AddrInfoType, addr_to_addr_infos, pop_addr_infos_interleave, start_connection
from yarl import URL

from tailrace.config.proxies import ProxyURL
from tailrace.credentials.network import Network
from tailrace.file_limit import is_out_of_descriptors
from tailrace.gateway.upstream.errors import ConnectFailed, Hop, OutOfDescriptors
from tailrace.gateway.upstream.forward_proxy import as_plain_socket, open_tunnel
from tailrace.hosting import reason_for
from tailrace.keep_alive import keep_alive

CONNECT_TIMEOUT = 10
"""The only time limit in this package. The relay's watchdog times everything after the connect."""

_DNS_CACHE_SECONDS = 10
_HAPPY_EYEBALLS_DELAY = 0.25
# With this flag, Windows cannot resolve "localhost" while it is offline.
_DNS_FLAGS = 0 if sys.platform == "win32" else socket.AI_ADDRCONFIG


@dataclass
class _Progress:
    hop: Hop = Hop.DNS


class Connector:
    def __init__(self, url: URL, network: Network) -> None:
        self._url, self._proxy = url, network.proxy
        self._peer = peer = URL(network.proxy.shown) if network.proxy else url
        assert peer.raw_host is not None
        assert peer.port is not None
        self._resolver = _Resolver(peer.raw_host, peer.port)
        self._tls = _tls_context(network.authorities) if "https" in (url.scheme, peer.scheme) else None

    async def connect(self) -> asyncio.Transport:
        """For a plain HTTP upstream behind a proxy, the connection ends at the proxy. Raises ConnectFailed."""
        progress = _Progress()
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                transport = await self._connect_to_any(await self._resolver.addresses(), progress)
                if self._proxy and self._url.scheme == "https":
                    return await self._through_tunnel(transport, self._proxy, progress)
                return transport
        except TimeoutError as error:
            raise self._failure(f"no connection after {CONNECT_TIMEOUT} s", progress.hop) from error
        except (OSError, UnicodeError) as error:
            if is_out_of_descriptors(error):
                raise OutOfDescriptors(reason_for(error), progress.hop) from error
            raise self._failure(reason_for(error), progress.hop) from error

    def _failure(self, reason: str, hop: Hop) -> ConnectFailed:
        return ConnectFailed(f"at its proxy, {reason}" if self._proxy and hop is not Hop.TLS else reason, hop)

    async def _connect_to_any(self, addresses: list[AddrInfoType], progress: _Progress) -> asyncio.Transport:
        tls, name = (self._tls, _name_in_certificate(self._peer)) if self._peer.scheme == "https" else (None, None)
        while True:
            try:
                progress.hop = Hop.PROXY_CONNECTION if self._proxy else Hop.CONNECTION
                connected = await start_connection(
                    addresses, happy_eyeballs_delay=_HAPPY_EYEBALLS_DELAY, socket_factory=_new_socket
                )
                if tls and not self._proxy:
                    progress.hop = Hop.TLS
                transport, _ = await asyncio.get_running_loop().create_connection(
                    asyncio.Protocol, sock=connected, ssl=tls, server_hostname=name
                )
                return transport
            except OSError:
                # One address may accept the connection and fail at TLS, while the others are healthy.
                pop_addr_infos_interleave(addresses)
                if not addresses:
                    raise

    async def _through_tunnel(
        self, to_proxy: asyncio.Transport, proxy: ProxyURL, progress: _Progress
    ) -> asyncio.Transport:
        assert self._tls is not None
        try:
            progress.hop = Hop.PROXY_TUNNEL
            await open_tunnel(to_proxy, proxy, self._url)
            progress.hop = Hop.TLS
            loop, name = asyncio.get_running_loop(), _name_in_certificate(self._url)
            if self._peer.scheme == "https":
                plain = await as_plain_socket(to_proxy)
                return (
                    await loop.create_connection(asyncio.Protocol, sock=plain, ssl=self._tls, server_hostname=name)
                )[0]
            transport = await loop.start_tls(to_proxy, asyncio.Protocol(), self._tls, server_hostname=name)
            if transport is None:
                raise ConnectionResetError(errno.ECONNRESET, "")
            return transport
        except BaseException:
            to_proxy.abort()
            raise


def _name_in_certificate(url: URL) -> str:
    """A certificate names its host without the final dot of a fully qualified name."""
    return (url.raw_host or "").rstrip(".")


class _Resolver:
    """Caches a host's addresses briefly, so that a burst of new connections shares one DNS lookup."""

    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        self._literal = addr_to_addr_infos((host, port)) if _is_ip_address(host) else None
        self._lookup: asyncio.Task[deque[AddrInfoType]] | None = None
        self._expires_at = 0.0

    async def addresses(self) -> list[AddrInfoType]:
        if self._literal:
            return list(self._literal)
        if not self._lookup or (self._lookup.done() and time.monotonic() >= self._expires_at):
            self._lookup = asyncio.create_task(self._look_up())
            # If every request has given up before the lookup fails, asyncio would log its error as unhandled.
            self._lookup.add_done_callback(lambda lookup: lookup.cancelled() or lookup.exception())
        cached = await asyncio.shield(self._lookup)
        addresses = list(cached)
        # Each new connection starts at the next address, which spreads the load over them.
        cached.rotate(-1)
        return addresses

    async def _look_up(self) -> deque[AddrInfoType]:
        loop = asyncio.get_running_loop()
        found = await loop.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM, flags=_DNS_FLAGS)
        self._expires_at = time.monotonic() + _DNS_CACHE_SECONDS
        return deque(found)


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _new_socket(address: AddrInfoType) -> socket.socket:
    new = socket.socket(*address[:3])
    keep_alive(new)
    return new


def forget_authorities() -> None:
    """Have the next connectors read the system's authorities again."""
    _tls_context.cache_clear()


@lru_cache(maxsize=32)
def _tls_context(authorities: str | bytes) -> ssl.SSLContext:
    """This reads the trust store from disk, so upstreams that trust the same authorities share the result."""
    context = Network(authorities=authorities).new_tls_context()
    context.set_alpn_protocols(["http/1.1"])
    return context
