"""No default chain is ever started here: credentials are given, or the chain is replaced by a stub."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler

import pytest
import time_machine
from azure.core.credentials import AccessToken
from botocore.credentials import Credentials, RefreshableCredentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.oauth2 import credentials as google_oauth

import tailrace
from tailrace.simulator import Reply
from tests.support.clouds import AWS_KEY, AWS_SECRET, PLACES, at, cloud_gateway
from tests.support.gateway.process import QUESTION
from tests.support.programs import wait_until
from tests.support.sockets import post_by_hand, serving_in_thread


class TokenServer(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        server = self.server
        server.asked += 1
        server.open.wait(30)
        token = {"access_token": f"token-number-{server.asked}", "expires_in": server.lifetime}
        self.send_response(200 if server.lifetime else 400)
        self.end_headers()
        self.wfile.write(json.dumps(token if server.lifetime else {"error": "invalid_grant for robot@acme"}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def google(tmp_path, upstream):
    """A gateway with a service account, whose tokens come from a server of ours."""
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with serving_in_thread(TokenServer) as tokens:
        tokens.asked, tokens.lifetime, tokens.open = 0, 3600, threading.Event()
        tokens.open.set()
        account = {"client_email": "robot@acme.test", "private_key": pem.decode(), "token_uri": tokens.url}
        (tmp_path / "account.json").write_text(json.dumps(account))
        with cloud_gateway(tmp_path, at(upstream.url, "vertex", {"credentials_file": "account.json"})) as gateway:
            assert gateway.key
            yield gateway, tokens


def hundred_at_once(gateway, tokens):
    """The token server answers only once all are waiting, and the gateway is seen to be responsive meanwhile."""
    tokens.open.clear()
    with ThreadPoolExecutor(100) as pool:
        asked = [pool.submit(gateway.ask, stream=False) for _ in range(100)]
        wait_until(lambda: gateway.http.get("/tailrace/v1/usage", headers=gateway.headers).json()["running"] == 100)
        # A running request asks for the token only once its row is committed, and a refusal's row is behind them all.
        assert gateway.ask(content="no JSON").record["status"] == 400
        tokens.open.set()
    return [one.result() for one in asked]


def bearers(upstream):
    return [sent.headers["authorization"].removeprefix("Bearer ") for sent in upstream.received]


def test_a_token_that_expires_under_100_requests_is_refreshed_once(google, upstream):
    gateway, tokens = google
    tokens.lifetime = 1
    assert gateway.ask().status == 200
    tokens.lifetime, expiry = 3600, time.monotonic() + 1
    wait_until(lambda: time.monotonic() > expiry)
    assert {answer.status for answer in hundred_at_once(gateway, tokens)} == {200}
    assert (tokens.asked, bearers(upstream)) == (2, ["token-number-1"] + ["token-number-2"] * 100)


def test_a_failed_refresh_is_one_too_and_the_next_request_tries_again(google, upstream):
    gateway, tokens = google
    tokens.lifetime = 0
    answers = hundred_at_once(gateway, tokens)
    reported = 'The upstream "vertex" has no credentials. The operator must check the log.'
    assert {(answer.status, answer.error[1], answer.record["cost_usd"]) for answer in answers} == {(502, reported, "0")}
    assert (tokens.asked, upstream.received, "invalid_grant for robot@acme" in gateway.log) == (1, [], True)
    tokens.lifetime = 3600
    assert gateway.ask().status == 200


def test_a_token_that_is_revoked_is_replaced_unseen_but_one_that_never_worked_is_not(google, upstream):
    gateway, _ = google
    upstream.queue(Reply(), Reply(fault="http=401"), Reply(), Reply(fault="http=401"), Reply(fault="http=401"))
    assert [gateway.ask().status for _ in range(3)] == [200, 200, 502]
    assert [token[-1] for token in bearers(upstream)] == ["1", "1", "2", "2", "3"]


def test_a_caller_that_leaves_while_the_token_is_fetched_pays_nothing(google, upstream):
    gateway, tokens = google
    tokens.open.clear()
    with post_by_hand(gateway.url, gateway.headers, json.dumps(QUESTION).encode()):
        wait_until(lambda: tokens.asked)
    wait_until(lambda: gateway.records()[0]["outcome"] == "abandoned")
    tokens.open.set()
    assert (gateway.records()[0]["cost_usd"], upstream.received) == ("0", [])


class Entra:
    def __init__(self):
        self.asked, self.threads, self.open = [], set(), threading.Event()
        self.open.set()

    def get_token(self, scope):
        self.asked.append(scope)
        self.threads.add(threading.current_thread())
        self.open.wait(30)
        return AccessToken(f"entra-{len(self.asked)}", int(time.time()) + 3600)


def client_for(upstream, platform, kind=tailrace.Client, **options):
    return kind(platform=platform, **PLACES[platform], base_url=upstream.url, **options)


def test_a_token_near_its_end_is_renewed_while_requests_go_on_with_it(upstream):
    client = client_for(upstream, "foundry", credentials=(entra := Entra()))
    client.create(**QUESTION)
    entra.open.clear()
    with time_machine.travel(datetime.now(UTC) + timedelta(minutes=57)):
        for _ in range(3):
            client.create(**QUESTION)
        entra.open.set()
        assert bearers(upstream) == ["entra-1"] * 4
        wait_until(lambda: client.create(**QUESTION) and bearers(upstream)[-1] == "entra-2")
    assert entra.asked == ["https://ai.azure.com/.default"] * 2


def test_an_async_client_waits_for_one_token_off_its_event_loop(upstream):
    (entra := Entra()).open.clear()

    async def ask():
        async with client_for(upstream, "foundry", tailrace.AsyncClient, credentials=entra) as client:
            asking = [asyncio.create_task(client.create(**QUESTION)) for _ in range(100)]
            await asyncio.to_thread(wait_until, lambda: entra.asked)
            asking.pop().cancel()
            entra.open.set()
            await asyncio.gather(*asking)

    asyncio.run(ask())
    assert (bearers(upstream), threading.current_thread() in entra.threads) == (["entra-1"] * 99, False)


def test_a_fetch_that_hangs_is_replaced(upstream):
    hanging, released = threading.Event(), threading.Event()

    def token():
        if not hanging.is_set():
            hanging.set()
            released.wait(30)
        return "token"

    client = client_for(upstream, "foundry", credentials=token)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(client.create, **QUESTION)
        hanging.wait(30)
        with time_machine.travel(datetime.now(UTC) + timedelta(minutes=2)):
            assert (client.create(**QUESTION).stop_reason, first.done()) == ("end_turn", False)
        released.set()


def test_aws_credentials_that_expire_are_refreshed_once(upstream):
    issued = []

    def issue():
        issued.append(f"session-{len(issued)}")
        expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        return {"access_key": AWS_KEY, "secret_key": AWS_SECRET, "token": issued[-1], "expiry_time": expiry}

    client = client_for(
        upstream, "aws", credentials=RefreshableCredentials.create_from_metadata(issue(), issue, "test")
    )
    client.create(**QUESTION)
    with time_machine.travel(datetime.now(UTC) + timedelta(hours=2)), ThreadPoolExecutor(100) as pool:
        list(pool.map(lambda _: client.create(**QUESTION), range(100)))
    assert [sent.headers["x-amz-security-token"] for sent in upstream.received] == ["session-0"] + ["session-1"] * 100


def test_with_nothing_given_each_clouds_own_chain_is_asked_and_never_the_claude_apis_key(upstream, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-dummy")
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: Credentials(AWS_KEY, AWS_SECRET))
    monkeypatch.setattr("google.auth.default", lambda scopes, request: (google_oauth.Credentials("from-google"), None))
    monkeypatch.setattr("tailrace.credentials.azure.DefaultAzureCredential", lambda transport: Entra())
    for platform in ("bedrock-mantle", "google-cloud", "foundry"):
        client_for(upstream, platform).create(**QUESTION)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "from-the-variable")
    client_for(upstream, "bedrock-invoke").create(**QUESTION)
    assert [token.split("/")[0] for token in bearers(upstream)] == [
        *(f"AWS4-HMAC-SHA256 Credential={AWS_KEY}", "from-google", "entra-1", "from-the-variable")
    ]
    assert "sk-ant" not in str([sent.headers for sent in upstream.received])


def test_a_client_with_no_credentials_says_why_and_sends_nothing(upstream, monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: None)
    with pytest.raises(tailrace.CredentialsError, match="Unable to locate credentials"):
        client_for(upstream, "bedrock-invoke").create(**QUESTION)
    assert upstream.received == []
