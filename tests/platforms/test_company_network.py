"""The gateway, the library and their credentials, through a real forward proxy to a private authority's TLS."""

import asyncio
import json
from base64 import b64encode
from http.server import BaseHTTPRequestHandler

import httpx2
import pytest
import trustme
from azure.identity import ClientSecretCredential
from cryptography.hazmat.primitives import serialization
from cryptography.x509 import load_pem_x509_certificate

import tailrace
from tailrace.simulator import Reply
from tests.support.clouds import AWS_KEY, AWS_SECRET, VARIABLES, at, confined, write_upstreams
from tests.support.frames import HELLO_CUT, STOP, close_block, end
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import QUESTION, Gateway
from tests.support.outside.forward_proxy import PASSWORD, USER, Tinyproxy, tls_before
from tests.support.programs import frozen, run_tailrace, wait_until
from tests.support.sockets import refusing_port, server_that_says, serving_in_thread

AUTHORITY = trustme.CA()
WORDS = "One two three four five six."
BASIC = b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@pytest.fixture(scope="module")
def ca_file(tmp_path_factory):
    AUTHORITY.cert_pem.write_to_path(file := tmp_path_factory.mktemp("authority") / "ca.pem")
    return str(file)


@pytest.fixture
def proxy(tmp_path):
    with Tinyproxy(tmp_path) as running:
        yield running


@pytest.fixture
def secure(upstream):
    with tls_before(upstream.url, AUTHORITY) as url:
        yield url


def gateway_with(home, *upstreams, **variables):
    write_upstreams(home, *upstreams)
    return Gateway(home, command=confined(), variables=VARIABLES | variables, retry_delay=0.05, recovery="continue")


def endings(answer):
    return [(attempt["upstream"], attempt["ending"]) for attempt in answer.record["attempts"]]


def test_a_stream_that_the_upstream_or_the_proxy_cuts_is_recovered(tmp_path, upstream, secure, proxy, ca_file):
    place = at(secure, "anthropic", name="a", ca_file=ca_file, headers={"X-Team": "research"})
    with gateway_with(tmp_path, place, https_proxy=f'"{proxy.url}"', NO_PROXY="localhost .example.com") as gateway:
        assert [gateway.ask().ending for _ in range(2)] == [("complete", "complete")] * 2
        assert proxy.requests_for(secure) == ["CONNECT"]

        upstream.queue(Reply(text=WORDS, fault="reset@5"), Reply(text=WORDS))
        by_the_upstream = gateway.ask()
        upstream.queue(Reply(text=WORDS, fault="stall@5"), Reply(text=WORDS))
        with gateway.open() as live:
            live.read_until(b"text_delta")
            # Otherwise its retries could run out before the proxy is back.
            with frozen(gateway.process):
                proxy.__exit__()
                proxy.__enter__()
            by_the_proxy = live.finish()

        for answer in (by_the_upstream, by_the_proxy):
            assert (tailrace.assemble([answer.body]).text, answer.record["outcome"]) == (WORDS, "recovered")
            assert endings(answer)[0] == ("a", "cut")
        assert f"through the proxy http://{proxy.address}\n" in gateway.log
        assert PASSWORD not in gateway.log
    assert {(one.headers["x-team"], "proxy-authorization" in one.headers) for one in upstream.received} == {
        ("research", False)
    }


def test_each_upstream_takes_its_own_way(tmp_path, upstream, secure, proxy, ca_file):
    with tls_before(f"http://{proxy.address}", AUTHORITY) as proxy_with_tls, refusing_port() as port:
        ways = {
            "wrong": (secure, proxy.url.replace(PASSWORD, "dummy-wrong-password")),
            "direct": (secure, "none"),
            "plain": (upstream.url, proxy.url),
            "nested": (secure, proxy_with_tls.replace("://", f"://{USER}:{PASSWORD}@")),
        }
        places = [at(url, "anthropic", name=name, proxy=way, ca_file=ca_file) for name, (url, way) in ways.items()]
        with gateway_with(tmp_path, *places, ALL_PROXY=f"127.0.0.1:{port}", NO_PROXY="") as gateway:
            admin = Admin(gateway)
            assert endings(gateway.ask()) == [("wrong", "unreachable"), ("direct", "complete")]
            answers = {name: admin.seat(upstreams=[name]).ask() for name in ("wrong", "plain", "nested")}
            assert [endings(answer) for answer in answers.values()] == [
                *([("wrong", "unreachable")], [("plain", "complete")], [("nested", "complete")])
            ]
            assert (proxy.requests_for(secure), proxy.requests_for(upstream.url)) == (["CONNECT"] * 3, ["POST"])
            assert "its proxy refused the user name or password" in answers["wrong"].error[1]
            for shown in (answers["wrong"].body.decode(), json.dumps(gateway.records())):
                assert (proxy.address in shown, "dummy-wrong" in shown + gateway.log) == (False, False)

            # As a proxy's error page may.
            upstream.queue(Reply(status=400, body=tailrace.APIError.new(400, f"Basic {BASIC}").body))
            assert "Basic [hidden]" in admin.seat(upstreams=["plain"]).ask().error[1]
            assert BASIC[:20] not in json.dumps(gateway.records()) + gateway.log


def test_the_check_names_the_hop_that_failed(tmp_path, upstream, secure, proxy, ca_file):
    ntlm = b"HTTP/1.1 407 No\r\nProxy-Authenticate: NTLM\r\nContent-Length: 0\r\n\r\n"
    with (
        refusing_port() as port,
        server_that_says(ntlm) as wants_ntlm,
        server_that_says(b"SSH-2.0\r\n") as not_a_proxy,
        server_that_says(b"HTTP/1.1 401 No\r\nContent-Length: 2\r\n\r\n{}") as refuses_the_key,
        server_that_says(b"HTTP/1.1 500 No\r\nContent-Length: 2\r\n\r\n{}") as broken,
    ):
        closed, no_account = f"https://127.0.0.1:{port}", {"credentials_file": "absent.json"}
        cases = [
            (at(secure, "anthropic", proxy=proxy.url, ca_file=ca_file), None, ""),
            (at(secure, "anthropic", ca_file="absent.pem"), "settings", "absent.pem: No such file"),
            (at(secure, "anthropic", proxy="socks5://127.0.0.1:1"), "settings", "cannot use SOCKS"),
            (at(closed, "anthropic"), "connection", "set HTTPS_PROXY"),
            (at(secure, "anthropic", proxy=f"{USER}:{PASSWORD}@127.0.0.1:{port}"), "proxy-connection", "refused"),
            (at(secure, "vertex", no_account, proxy=f"127.0.0.1:{port}"), "proxy-connection", "refused"),
            (at(secure, "anthropic", proxy=secure), "proxy-connection", "most proxies need http://"),
            (at(secure, "anthropic", proxy=proxy.address), "proxy-authentication", "asks for a user name"),
            (at(upstream.url, "anthropic", proxy=proxy.address), "proxy-authentication", "asks for a user name"),
            (at(secure, "anthropic", proxy=wants_ntlm), "proxy-authentication", "only NTLM"),
            (at(closed, "anthropic", proxy=proxy.url), "proxy-tunnel", "answered CONNECT with HTTP 500"),
            (at(secure, "anthropic", proxy=not_a_proxy), "proxy-tunnel", "did not answer CONNECT in HTTP"),
            (at(secure, "anthropic", proxy=proxy.url), "tls", "ca_file"),
            (at(secure, "anthropic"), "tls", "certificate verify failed"),
            (at(secure, "vertex", no_account, proxy=proxy.url, ca_file=ca_file), "credentials", "token service"),
            (at(refuses_the_key, "anthropic"), "credentials", "the key or token is wrong"),
            (at(broken, "anthropic"), "upstream", "on its side"),
        ]
        write_upstreams(tmp_path, *(place | {"name": f"u{number}"} for number, (place, *_) in enumerate(cases)))
        done = run_tailrace("upstreams", "check", "--json", home=tmp_path, **VARIABLES)
        printed = run_tailrace("upstreams", "check", "u4", home=tmp_path, **VARIABLES).stdout
    findings = json.loads(done.stdout)
    assert [finding["hop"] for finding in findings] == [hop for _, hop, _ in cases]
    for finding, (*_, words) in zip(findings, cases, strict=True):
        assert words in f"{finding['problem']} {finding['fix']}"
    assert f"through http://127.0.0.1:{port}: GET /v1/models" in printed
    assert "Failed at: proxy-connection\n" in printed
    assert PASSWORD not in done.stdout + done.stderr + printed


def test_the_library_takes_each_upstreams_way_and_recovers(upstream, secure, proxy, ca_file, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f" {proxy.url}\r")
    place = {"base_url": secure, "api_key": "dummy", "ca_file": ca_file}
    places = [place | {"name": "wrong", "proxy": proxy.address}, place]
    options = {"upstreams": places, "retry_delay": 0, "recovery": "continue"}

    async def in_async():
        async with tailrace.AsyncClient(**options) as client, client.stream(**QUESTION) as stream:
            return await stream.get_final_message()

    def in_sync():
        with tailrace.Client(**options) as client, client.stream(**QUESTION) as stream:
            return stream.get_final_message()

    for answer in (in_sync, lambda: asyncio.run(in_async())):
        upstream.queue(Reply(text=WORDS, fault="reset@5"), Reply(text=WORDS))
        assert answer().text == WORDS
    before = len(proxy.requests_for(secure))
    assert (before >= 6, len(upstream.received)) == (True, 4)
    with tailrace.Client(upstreams=places[:1]) as client, pytest.raises(tailrace.APIConnectionError) as raised:
        client.create(**QUESTION)
    assert "the proxy answered 407" in str(raised.value)
    with tailrace.Client(platform="anthropic", **place, proxy="none") as client:
        client.create(**QUESTION)
    assert len(proxy.requests_for(secure)) == before + 1


def test_the_record_of_a_gateway_among_the_upstreams_comes_the_same_way(gateway, proxy):
    with tailrace.Client(platform="anthropic", base_url=gateway.url, api_key=gateway.key, proxy=proxy.url) as client:
        with client.stream(**QUESTION) as stream:
            stream.get_final_message()
        assert stream.get_record().outcome == "complete"
    assert proxy.requests_for(gateway.url) == ["POST", "GET"]


def test_a_budget_alert_goes_through_the_proxy(tmp_path, upstream, proxy):
    variables = {"http_proxy": proxy.url, "no_proxy": upstream.url}
    with (
        server_that_says(b"HTTP/1.1 204 OK\r\n\r\n") as webhook,
        Gateway(tmp_path, upstream.url, variables=variables, budget_webhook=webhook) as gateway,
    ):
        seat = Admin(gateway).seat(budget_usd="1")
        upstream.queue(Reply(body=HELLO_CUT + close_block() + end(output_tokens=10**6) + STOP))
        seat.ask()
        assert wait_until(lambda: proxy.requests_for(webhook))[0] == "POST"
    assert proxy.requests_for(upstream.url) == []


@pytest.mark.parametrize("kind", [tailrace.Client, tailrace.AsyncClient])
def test_a_plain_client_does_not_quote_a_wrong_variable(upstream, monkeypatch, kind):
    monkeypatch.setenv("HTTP_PROXY", f"http://{USER}:{PASSWORD}")
    with pytest.raises(ValueError, match=r"^HTTP_PROXY: expected a proxy's URL") as raised:
        kind(base_url=upstream.url, api_key="dummy")
    assert PASSWORD not in str(raised.value)


def test_ask_reads_the_variables_as_the_gateway_does(tmp_path, upstream, proxy):
    upstream.queue(Reply(text=WORDS))
    variables = {"ANTHROPIC_BASE_URL": upstream.url, "ANTHROPIC_API_KEY": "dummy", "http_proxy": f'"{proxy.url}"'}
    assert run_tailrace("ask", "Hi", home=tmp_path, **variables).stdout.strip() == WORDS
    assert proxy.requests_for(upstream.url) == ["POST"]


def test_the_library_refuses_a_way_that_it_would_ignore():
    with pytest.raises(ValueError, match="cannot go with http_client"):
        tailrace.Client(platform="anthropic", api_key="dummy", proxy="127.0.0.1:1", http_client=httpx2.Client())


def test_an_authority_is_read_as_people_save_it(tmp_path, upstream):
    signing = AUTHORITY.create_child_ca()
    pem = AUTHORITY.cert_pem.bytes()
    forms = [
        b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"),
        "# Főtanúsítvány\n".encode() + trustme.CA().cert_pem.bytes() + pem,
        load_pem_x509_certificate(pem).public_bytes(serialization.Encoding.DER),
        signing.cert_pem.bytes(),
    ]
    with tls_before(upstream.url, signing) as url:
        options = {"platform": "anthropic", "base_url": url, "api_key": "dummy", "ca_file": tmp_path / "ca"}
        for form in forms:
            options["ca_file"].write_bytes(form)
            with tailrace.Client(**options) as client:
                assert client.create(**QUESTION).stop_reason == "end_turn"
    for form in (b"", pem[:200], AUTHORITY.private_key_pem.bytes()):
        options["ca_file"].write_bytes(form)
        with pytest.raises(ValueError, match=r"ca_file: .* holds no whole certificate"):
            tailrace.Client(**options)


class TokenService(BaseHTTPRequestHandler):
    """Google's, Entra's and STS, in one."""

    def do_GET(self):
        names = ("authorization_endpoint", "token_endpoint", "issuer")
        self._send(json.dumps(dict.fromkeys(names, f"{self.server.url}/tenant/token")))

    def do_POST(self):
        if b"Action=AssumeRole" not in self.rfile.read(int(self.headers["content-length"])):
            return self._send(json.dumps({"access_token": "issued-token", "expires_in": 3600, "token_type": "Bearer"}))
        return self._send(
            "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>A</AccessKeyId>"
            "<SecretAccessKey>B</SecretAccessKey><SessionToken>issued-token</SessionToken>"
            "<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
        )

    def _send(self, text):
        self.send_response(200)
        self.send_header("content-type", "application/json" if text.startswith("{") else "text/xml")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def google_at(url, folder, _monkeypatch):
    key = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()
    account = {"client_email": "robot@acme.test", "private_key": key, "token_uri": url}
    (folder / "account.json").write_text(json.dumps(account))
    return "vertex", {"credentials_file": folder / "account.json"}


def aws_at(url, folder, monkeypatch):
    """The profile names its source, so no other provider is asked."""
    (folder / "aws").write_text(
        f"[profile keys]\naws_access_key_id = {AWS_KEY}\naws_secret_access_key = {AWS_SECRET}\n"
        "[profile role]\nrole_arn = arn:aws:iam::123456789012:role/dummy\nsource_profile = keys\nregion = us-east-1\n"
    )
    variables = {"AWS_CONFIG_FILE": folder / "aws", "AWS_ENDPOINT_URL_STS": url, "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    return "bedrock-mantle", {"profile": "role"}


def azure_at(url, _folder, monkeypatch):
    def in_place_of_the_chain(**given):
        return ClientSecretCredential("tenant", "app", "dummy", authority=url, disable_instance_discovery=True, **given)

    monkeypatch.setattr("tailrace.credentials.azure.DefaultAzureCredential", in_place_of_the_chain)
    return "foundry", {}


@pytest.mark.parametrize("cloud", [google_at, aws_at, azure_at])
@pytest.mark.parametrize("named_in", ["field", "variable"])
def test_credentials_come_by_the_upstreams_way(
    tmp_path, upstream, secure, proxy, ca_file, monkeypatch, cloud, named_in
):
    monkeypatch.setenv("HTTPS_PROXY", f"'{proxy.url}'" if named_in == "variable" else proxy.address)
    own = {"proxy": proxy.url} if named_in == "field" else {}
    with serving_in_thread(TokenService, AUTHORITY) as tokens:
        place = at(secure, *cloud(tokens.url, tmp_path, monkeypatch), ca_file=ca_file, **own)
        with tailrace.Client(**place) as client:
            client.create(**QUESTION)
    assert set(proxy.requests_for(tokens.url)) == {"CONNECT"}
    assert "issued-token" in str(upstream.received[0].headers)


def test_credentials_over_plain_http_go_direct(tmp_path, upstream, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    with serving_in_thread(TokenService) as tokens:
        tailrace.Client(**at(upstream.url, *google_at(tokens.url, tmp_path, None))).create(**QUESTION)
    assert (proxy.requests_for(tokens.url), proxy.requests_for(upstream.url)) == ([], ["POST"])
