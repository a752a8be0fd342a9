"""The gateway serves HTTPS itself."""

import asyncio
import json
import socket
import ssl
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import httpx2
import pytest
import trustme
from aiohttp import web
from cryptography.hazmat.primitives import serialization

from tailrace.gateway.capacity.node import Capacity
from tailrace.gateway.http.certificate import load_certificate
from tailrace.gateway.http.server_connections import listening_with_limits
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.load import load_settings
from tailrace.hosting import new_event_loop
from tailrace.problems import BadInput
from tailrace.simulator import Reply
from tests.support.frames import HELLO, HELLO_CUT, text
from tests.support.gateway.admin import Admin
from tests.support.gateway.budgets import metric
from tests.support.gateway.process import QUESTION, Gateway
from tests.support.programs import wait_until

AUTHORITY = trustme.CA()


def trusting(authority):
    authority.configure_trust(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    return context


def save_certificate(folder, authority=AUTHORITY):
    leaf = authority.issue_cert("127.0.0.1")
    leaf.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    leaf.private_key_pem.write_to_path(folder / "key.pem")
    leaf.private_key_and_cert_chain_pem.write_to_path(folder / "both.pem")


@pytest.fixture(scope="module")
def secure(tmp_path_factory, shared_simulator):
    save_certificate(home := tmp_path_factory.mktemp("https"))
    with Gateway(
        home, shared_simulator.url, tls_cert="cert.pem", tls_key="key.pem", caller_timeout=2, max_connections=40
    ) as running:
        running.http.close()
        running.http = httpx2.Client(base_url=running.url, verify=trusting(AUTHORITY), trust_env=False, timeout=30)
        yield running


def test_a_stream_arrives_over_https_and_plain_http_gets_nothing(secure, upstream):
    with pytest.raises(httpx2.TransportError):
        httpx2.get(secure.url.replace("https:", "http:") + "/healthz")
    upstream.queue(Reply(body=HELLO))
    answer = secure.ask()
    assert (secure.url[:8], answer.body, answer.ending) == ("https://", HELLO, ("complete", "complete"))


def test_the_consoles_cookie_is_kept_to_https(secure):
    form = secure.http.get("/console").text
    fields = {"csrf": form.partition('name="csrf" value="')[2].partition('"')[0]}
    token = Admin(secure).headers["authorization"].removeprefix("Bearer ")
    assert "; Secure" in secure.http.post("/console/sign-in", data=fields | {"token": token}).headers["set-cookie"]


def test_a_caller_that_stops_reading_is_dropped(secure, upstream):
    upstream.queue(Reply(body=HELLO_CUT + text("x" * 20_000) * 1000))
    body, seat = json.dumps(QUESTION | {"stream": True}), Admin(secure).seat()
    head = {"host": "x", "content-length": len(body), **secure.headers, "x-api-key": seat.key}
    lines = ["POST /v1/messages HTTP/1.1", *(f"{name}: {value}" for name, value in head.items()), "", body]
    plain = socket.create_connection(("127.0.0.1", urlsplit(secure.url).port))
    with trusting(AUTHORITY).wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        connection.sendall("\r\n".join(lines).encode())
        (error,) = wait_until(
            lambda: [one["error"] for one in secure.records() if one["seat"] == seat.name and one["error"]]
        )
    assert "took no data for 2 s" in error["message"]


def test_a_replaced_certificate_serves_new_connections_and_leaves_open_ones(tmp_path):
    settings, renewed = load_settings(tls_cert=tmp_path / "both.pem", port=0), trustme.CA()
    save_certificate(tmp_path)
    current = Current(Configuration(settings, None, [], load_certificate(settings)))

    async def run():
        async with (
            listening_with_limits(web.Application(), current, Capacity(current).connections, None) as url,
            httpx2.AsyncClient(verify=trusting(AUTHORITY)) as earlier,
            httpx2.AsyncClient(verify=trusting(renewed)) as later,
        ):
            await earlier.get(url)
            save_certificate(tmp_path, renewed)
            current.now = Configuration(settings, None, [], load_certificate(settings))
            return [(await client.get(url)).status_code for client in (earlier, later)]

    for loop_factory in (new_event_loop, asyncio.new_event_loop):
        save_certificate(tmp_path)
        current.now = Configuration(settings, None, [], load_certificate(settings))
        with asyncio.Runner(loop_factory=loop_factory) as runner:
            assert runner.run(run()) == [404, 404]


def test_handshakes_that_never_end_make_way_for_callers_and_then_time_out(secure):
    def is_closed(connection):
        with suppress(ConnectionResetError):
            return connection.recv(1) == b""
        return True

    admin, address = Admin(secure), ("127.0.0.1", urlsplit(secure.url).port)
    with ExitStack() as stack:
        http = stack.enter_context(httpx2.Client(verify=trusting(AUTHORITY), trust_env=False))
        silent = [stack.enter_context(socket.create_connection(address, timeout=20)) for _ in range(80)]
        assert http.get(f"{secure.url}/healthz").status_code == 200
        assert all(map(is_closed, silent))
    assert metric(admin, secure, "closed_idle_connections_total") > 0
    wait_until(lambda: metric(admin, secure, "connections") == 1)


@pytest.mark.parametrize(
    ("cert", "key", "problem"),
    [
        (None, "key.pem", "tls_key is set without tls_cert"),
        ("gone.pem", "key.pem", r"tls_cert: .*gone.pem: No such file"),
        ("cert.pem", "gone.pem", r"tls_key: .*gone.pem: No such file"),
        ("key.pem", "cert.pem", "key.pem holds no certificate"),
        ("cert.pem", None, "cert.pem holds no private key"),
        ("cert.pem", "other.pem", "other.pem is not the key of the first certificate"),
        ("cert.pem", "locked.pem", "locked.pem has a passphrase"),
        ("cut.pem", "key.pem", "cut.pem and its key cannot be used"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, cert, key, problem):
    save_certificate(tmp_path)
    AUTHORITY.issue_cert("127.0.0.1").private_key_pem.write_to_path(tmp_path / "other.pem")
    (tmp_path / "cut.pem").write_bytes((tmp_path / "cert.pem").read_bytes()[:200])
    own = serialization.load_pem_private_key((tmp_path / "key.pem").read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"pw")
    (tmp_path / "locked.pem").write_bytes(own.private_bytes(*form))
    names = {"tls_cert": cert, "tls_key": key}
    (file := tmp_path / "tailrace.toml").write_text("".join(f"{n} = '{v}'\n" for n, v in names.items() if v))
    with pytest.raises(BadInput, match=problem):
        load_certificate(load_settings(file))
