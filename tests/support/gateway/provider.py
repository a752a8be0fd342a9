"""A small OpenID Connect provider on loopback. It signs in whoever the test names, and misbehaves on request."""

import base64
import hashlib
import json
import secrets
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

from tests.support.sockets import serving_in_thread

CLIENT_ID, CLIENT_SECRET = "tailrace", "dummy-client-secret"


def unpadded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def new_signing_key(kid=None):
    return ECKey.generate_key("P-256", {"kid": kid or secrets.token_hex(4)})


class Account:
    def __init__(self, groups, claims):
        self.subject = secrets.token_hex(6)
        self.name = claims.get("email", f"{self.subject}@example.com")
        self.claims = {"sub": self.subject, "email": self.name, "email_verified": True, "groups": groups} | claims
        self.disabled = self.unreachable = False
        self.gets_refresh_token = True
        self.in_id_token = {}
        """Claims that differ in the ID token. None leaves one out."""
        self.in_userinfo = {}
        self.sign = None
        """Makes the ID token from its claims, in the provider's place."""
        self.refresh_tokens = []
        """Each works once. Using an older one ends them all, as it does at a provider that rotates them."""
        self.refreshes = 0


@contextmanager
def running_provider(authority=None):
    with serving_in_thread(_Handler, authority) as server:
        server.provider = Provider(server.url)
        yield server.provider


class Provider:
    def __init__(self, url):
        self.url, self.key, self.calls, self.discovery = url, new_signing_key(), Counter(), {}
        self._accounts, self._codes, self._lock = {}, {}, threading.Lock()

    def account(self, *groups, **claims):
        account = Account(list(groups), claims)
        self._accounts[account.subject] = account
        return account

    def authorize(self, url, account):
        """Return where the provider sends the browser, once the person has signed in on its page."""
        assert str(url).startswith(f"{self.url}/authorize?")
        asked = dict(parse_qsl(urlsplit(str(url)).query))
        assert (asked["client_id"], asked["response_type"], asked["code_challenge_method"]) == (
            CLIENT_ID,
            "code",
            "S256",
        )
        self._codes[code := secrets.token_hex(8)] = account, asked
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    def answer(self, path, authorization, form):
        with self._lock:
            self.calls[path] += 1
            if path == "/.well-known/openid-configuration":
                endpoints = {"authorization_endpoint": "authorize", "token_endpoint": "token"}
                endpoints |= {"userinfo_endpoint": "userinfo", "jwks_uri": "keys"}
                urls = {name: f"{self.url}/{path}" for name, path in endpoints.items()}
                return 200, {"issuer": self.url, **urls} | self.discovery
            if path == "/keys":
                return 200, {"keys": [self.key.as_dict(private=False)]}
            if path == "/userinfo":
                account = self._accounts[authorization.removeprefix("Bearer ")]
                return 200, _without_none(account.claims | account.in_userinfo)
            if path != "/token":
                return 404, {}
            if authorization != "Basic " + base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode():
                return 401, {"error": "invalid_client"}
            return self._redeem(form) if form["grant_type"] == "authorization_code" else self._refresh(form)

    def _redeem(self, form):
        account, asked = self._codes.pop(form["code"], (None, {}))
        proof = unpadded(hashlib.sha256(form["code_verifier"].encode()).digest()), form["redirect_uri"]
        if proof != (asked.get("code_challenge"), asked.get("redirect_uri")):
            return 400, {"error": "invalid_grant"}
        return self._tokens(account, nonce=asked["nonce"])

    def _refresh(self, form):
        account = self._accounts[form["refresh_token"].split("-")[1]]
        account.refreshes += 1
        if account.unreachable:
            return 503, {}
        account.disabled |= form["refresh_token"] != account.refresh_tokens[-1]
        return self._tokens(account)

    def _tokens(self, account, **more):
        if account.disabled:
            return 400, {"error": "invalid_grant"}
        now = int(time.time())
        usual = {"iss": self.url, "aud": CLIENT_ID, "iat": now, "exp": now + 600}
        claims = _without_none(usual | account.claims | more | account.in_id_token)
        signed = account.sign(claims) if account.sign else signed_with(self.key, claims)
        tokens = {"access_token": account.subject, "token_type": "Bearer", "id_token": signed}
        if account.gets_refresh_token:
            account.refresh_tokens.append(f"refresh-{account.subject}-{secrets.token_hex(8)}")
            tokens["refresh_token"] = account.refresh_tokens[-1]
        return 200, _without_none(tokens)


def signed_with(key, claims):
    return jwt.encode({"alg": "ES256", "kid": key.kid}, claims, key, ["ES256"])


def _without_none(claims):
    return {name: value for name, value in claims.items() if value is not None}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("content-length", 0))).decode()))
        status, answer = self.server.provider.answer(self.path, self.headers.get("authorization", ""), form)
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass
