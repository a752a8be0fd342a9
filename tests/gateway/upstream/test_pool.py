"""How connections to an upstream are opened, used again and dropped."""

import asyncio
import errno
import socket
import ssl
import sys
from contextlib import asynccontextmanager, closing, suppress
from types import SimpleNamespace

import pytest
import trustme

from tailrace.config.proxies import ProxyURL
from tailrace.credentials.network import Network
from tailrace.gateway.upstream import connector, pool
from tailrace.gateway.upstream.errors import ConnectFailed, OutOfDescriptors
from tailrace.gateway.upstream.pool import Pool
from tailrace.hosting import new_event_loop
from tailrace.platforms.upstream import PreparedRequest

RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.fixture(params=[new_event_loop, asyncio.new_event_loop], ids=["served", "asyncio"])
def run(request):
    with asyncio.Runner(loop_factory=request.param) as runner:
        yield lambda test: runner.run(asyncio.wait_for(test(), 30))


@pytest.fixture
def dns(monkeypatch):
    """A fake DNS, which gives its `addresses` for any name and notes the names that it is asked for."""
    fake = SimpleNamespace(addresses=["127.0.0.1"], lookups=[])

    async def getaddrinfo(host, port, **_):
        # uvloop passes every address that it connects to through here.
        if not host.rstrip(".").endswith(".test"):
            return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (host, port))]
        fake.lookups.append(host)
        await asyncio.sleep(0)
        if not fake.addresses:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, port)) for address in fake.addresses]

    fake.install = lambda: monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", getaddrinfo)
    return fake


@pytest.fixture
def certificate_for(tmp_path, monkeypatch):
    """Makes a server's TLS context, signed by an authority that SSL_CERT_FILE names."""

    def make(name):
        authority.issue_cert(name).configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        return context

    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    connector._tls_context.cache_clear()
    yield make
    connector._tls_context.cache_clear()


@asynccontextmanager
async def upstream(host="127.0.0.1", port=0, tls=None):
    seen = SimpleNamespace(heads=[], writers=[], closed=asyncio.Queue(), may_answer=asyncio.Event())
    seen.may_answer.set()

    async def serve(reader, writer):
        seen.writers.append(writer)
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                seen.heads.append(await reader.readuntil(b"\r\n\r\n"))
                await seen.may_answer.wait()
                writer.write(RESPONSE)
        seen.closed.put_nowait(writer)

    with closing(await asyncio.start_server(serve, host, port, ssl=tls)) as server:
        seen.port = server.sockets[0].getsockname()[1]
        yield seen


class Caller:
    def __init__(self, url, proxy=None):
        self.url, self.pool = url, Pool(url, Network(proxy and ProxyURL.read(proxy)))

    async def get(self, path="/"):
        request = PreparedRequest("GET", self.url + path, [], None, None)
        with closing(await self.pool.send(request, [])) as connection:
            return await connection.read()

    async def failure(self):
        with pytest.raises(ConnectFailed) as raised:
            await self.get()
        return str(raised.value)

    def close(self):
        self.pool.close_idle()


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_an_ipv6_address_is_reached_and_the_path_is_sent_as_it_was_given(run):
    async def test():
        async with upstream("::1") as server:
            with closing(Caller(f"http://[::1]:{server.port}/base")) as caller:
                assert await caller.get("/a%2Fb%3a?c=%7e") == b"ok"
        assert server.heads[0].startswith(b"GET /base/a%%2Fb%%3a?c=%%7e HTTP/1.1\r\nhost: [::1]:%d\r\n" % server.port)

    run(test)


@pytest.mark.parametrize("mishap", [lambda writer: writer.write(RESPONSE), lambda writer: writer.write_eof()])
def test_an_idle_connection_that_gets_stray_bytes_or_is_closed_is_not_used_again(run, mishap):
    async def test():
        async with upstream() as server:
            with closing(Caller(f"http://127.0.0.1:{server.port}")) as caller:
                assert (await caller.get(), await caller.get(), len(server.writers)) == (b"ok", b"ok", 1)
                mishap(server.writers[0])
                await server.closed.get()
                assert (await caller.get(), len(server.writers)) == (b"ok", 2)

    run(test)


def test_only_an_idle_connection_expires_and_no_time_limit_cuts_a_slow_answer(run, monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 2.1)
    monkeypatch.setattr(connector, "CONNECT_TIMEOUT", 2)

    async def test():
        async with upstream() as slow, upstream() as other:
            with closing(Caller(f"http://127.0.0.1:{slow.port}")) as caller:
                await caller.get()
                slow.may_answer.clear()
                answers = asyncio.gather(caller.get(), caller.get())
                await Caller(f"http://127.0.0.1:{other.port}").get()
                await other.closed.get()
                slow.may_answer.set()
                assert (await answers, len(slow.writers)) == ([b"ok", b"ok"], 2)

    run(test)


def test_a_server_that_never_finishes_the_handshake_times_out(run, monkeypatch):
    assert connector.CONNECT_TIMEOUT == 10
    monkeypatch.setattr(connector, "CONNECT_TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert run(Caller(f"https://127.0.0.1:{silent.getsockname()[1]}").failure) == "no connection after 0.05 s"


def test_a_lack_of_descriptors_is_told_apart_from_an_upstream_that_is_down(run, monkeypatch):
    def no_socket(_address):
        raise OSError(errno.EMFILE, "Too many open files")

    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        caller = Caller(f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        assert run(caller.failure) == "connection refused"
        monkeypatch.setattr(connector, "_new_socket", no_socket)
        with pytest.raises(OutOfDescriptors):
            run(caller.get)


def test_a_burst_shares_one_lookup_and_a_failed_lookup_is_not_remembered(run, dns):
    async def test():
        dns.install()
        async with upstream() as server:
            with closing(Caller(f"http://api.test:{server.port}")) as caller:
                dns.addresses = []
                assert await caller.failure() == "the host name is not known"
                dns.addresses = ["127.0.0.1"]
                await asyncio.gather(*[caller.get() for _ in range(5)])
                caller.pool.close_idle()
                await caller.get()
        assert (dns.lookups, len(server.writers)) == (["api.test"] * 2, 6)

    run(test)


def test_a_changed_address_is_noticed_once_the_cache_has_expired(run, dns, monkeypatch):
    monkeypatch.setattr(connector, "_DNS_CACHE_SECONDS", 0)

    async def test():
        dns.install()
        async with upstream() as server:
            with closing(Caller(f"http://api.test:{server.port}")) as caller:
                await caller.get()
                caller.pool.close_idle()
                dns.addresses = []
                assert await caller.failure() == "the host name is not known"

    run(test)


def test_tls_names_the_host_and_checks_it(run, dns, certificate_for):
    async def test():
        dns.install()
        names, tls = [], certificate_for("api.test")
        tls.sni_callback = lambda _connection, name, _context: names.append(name)
        async with upstream(tls=tls) as server:
            with closing(Caller(f"https://api.test.:{server.port}")) as caller:
                assert await caller.get() == b"ok"
            assert "Hostname mismatch" in await Caller(f"https://other.test:{server.port}").failure()
        assert names == ["api.test", "other.test"]

    run(test)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has many loopback addresses")
def test_an_address_that_fails_at_tls_does_not_hide_a_healthy_one(run, dns, certificate_for):
    async def test():
        dns.install()
        dns.addresses = ["127.0.0.2", "127.0.0.1"]
        async with (
            upstream(tls=certificate_for("api.test")) as healthy,
            upstream("127.0.0.2", healthy.port, certificate_for("other.test")),
        ):
            with closing(Caller(f"https://api.test:{healthy.port}")) as caller:
                assert await caller.get() == b"ok"

    run(test)


def test_behind_a_proxy_only_its_name_is_looked_up_and_a_silence_is_put_down_to_it(run, dns, monkeypatch):
    monkeypatch.setattr(connector, "CONNECT_TIMEOUT", 2)

    async def test():
        dns.install()
        async with upstream() as proxy:
            proxy.may_answer.clear()
            caller, failures = Caller("https://api.test", f"me:p%C3%A9@proxy.test:{proxy.port}"), []
            for dns.addresses in ([], ["127.0.0.1"]):
                with pytest.raises(ConnectFailed) as raised:
                    await caller.get()
                failures.append((raised.value.hop, str(raised.value)))
        assert failures == [
            ("dns", "at its proxy, the host name is not known"),
            ("proxy-tunnel", "at its proxy, no connection after 2 s"),
        ]
        assert dns.lookups == ["proxy.test"] * 2
        assert proxy.heads[0].startswith(b"CONNECT api.test:443 HTTP/1.1\r\nHost: api.test:443\r\n")
        assert b"\r\nProxy-Authorization: Basic bWU6cMOp\r\n" in proxy.heads[0]

    run(test)
