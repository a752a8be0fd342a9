"""What the gateway takes from a provider, and what it does not."""

import json
import time

import httpx2
import pytest
from joserfc import jwt
from joserfc.jwk import OctKey

from tests.support.gateway.console import Visitor, text_of
from tests.support.gateway.provider import CLIENT_SECRET, new_signing_key, signed_with, unpadded

STALE = "That sign-in was not begun in this browser, took too long or has been used; try again."


def is_refused(company, account, status, words):
    visitor, answer = company.try_to_sign_in(account)
    assert (answer.status_code, words in text_of(answer)) == (status, True), text_of(answer)
    return (visitor.get("login").status_code, company.person(account), [*visitor.cookies]) == (
        401,
        None,
        ["tailrace_visitor"],
    )


def test_a_sign_in_leads_back_to_the_page_that_asked_for_it(company, provider):
    _, answer = company.try_to_sign_in(provider.account("finance"), "requests?outcome=failed")
    assert (answer.status_code, str(answer.url)) == (200, f"{company.gateway.url}/console/requests?outcome=failed")


def test_a_sign_in_never_leads_to_another_site(company, provider):
    visitor = Visitor(company.gateway.url)
    asked = visitor.get("sign-on", params={"then": "//example.com/"}, follow_redirects=False).headers["location"]
    answer = visitor.get(provider.authorize(asked, provider.account("finance")))
    assert str(answer.url) == f"{company.gateway.url}/console/"


def test_the_callback_comes_from_the_settings_whatever_the_headers_say(company):
    forged = {"host": "example.com", "x-forwarded-host": "example.com", "x-forwarded-prefix": "/other"}
    asked = httpx2.URL(company.gateway.http.get("/console/sign-on", headers=forged).headers["location"]).params
    assert asked["redirect_uri"] == f"{company.gateway.url}/console/callback"
    assert asked["scope"] == "openid email profile offline_access"


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        ({"iss": "https://example.com"}, "Invalid claim: 'iss'"),
        ({"iss": None}, "Missing claim: 'iss'"),
        ({"aud": "another-application"}, "Invalid claim: 'aud'"),
        ({"aud": ["tailrace", "another"], "azp": "another"}, "Invalid claim: 'azp'"),
        ({"nonce": "another"}, "Invalid claim: 'nonce'"),
        ({"nonce": None}, "Missing claim: 'nonce'"),
        ({"exp": 1_600_000_000}, "expired"),
        ({"exp": None}, "Missing claim: 'exp'"),
        ({"sub": ""}, "Invalid claim: 'sub'"),
        ({"sub": 7}, "Claim 'sub' must be"),
    ],
)
def test_an_id_token_with_a_wrong_claim_signs_nobody_in(company, provider, claims, words):
    (account := provider.account("admins")).in_id_token = claims
    assert is_refused(company, account, 503, words)


def test_a_providers_clock_may_be_a_minute_ahead(company, provider):
    (account := provider.account("staff")).in_id_token = dict.fromkeys(("iat", "nbf"), int(time.time()) + 60)
    assert company.try_to_sign_in(account)[1].status_code == 200


FORGERIES = {
    "none": (
        lambda claims, key: (
            ".".join(unpadded(json.dumps(part).encode()) for part in ({"alg": "none", "kid": key.kid}, claims)) + "."
        ),
        "unsupported_algorithm",
    ),
    "the client secret": (
        lambda claims, key: jwt.encode({"alg": "HS256", "kid": key.kid}, claims, OctKey.import_key(CLIENT_SECRET)),
        "unsupported_algorithm",
    ),
    "another key": (lambda claims, _: signed_with(new_signing_key(), claims), "invalid_key_id"),
    "another key of that name": (lambda claims, key: signed_with(new_signing_key(key.kid), claims), "bad_signature"),
    "no token": (lambda *_: "nonsense", "ID token"),
    "nothing": (lambda *_: None, "The provider sent no ID token."),
}


@pytest.mark.parametrize("signed_by", FORGERIES)
def test_an_id_token_that_the_provider_did_not_sign_signs_nobody_in(company, provider, signed_by):
    forge, words = FORGERIES[signed_by]
    (account := provider.account("admins")).sign = lambda claims: forge(claims, provider.key)
    assert is_refused(company, account, 503, words)


def test_a_new_signing_key_works_at_once_and_the_old_one_no_longer(company, provider):
    company.sign_in(provider.account("staff"))
    old, provider.key = provider.key, new_signing_key()
    company.sign_in(provider.account("staff"))
    (account := provider.account("staff")).sign = lambda claims: signed_with(old, claims)
    assert is_refused(company, account, 503, "invalid_key_id")


def test_a_callback_works_only_once_and_only_with_its_state_in_its_own_browser(company, provider):
    visitor, other, account = Visitor(company.gateway.url), Visitor(company.gateway.url), provider.account("staff")
    callback = company.begin(visitor, account)
    company.begin(other, provider.account("staff"))
    copied = {"cookie": "; ".join(f"{name}={value}" for name, value in visitor.cookies.items())}
    refused = [
        other.get(callback),
        other.get(callback[:-1] + "x", headers=copied),
        other.get(callback.partition("&state")[0], headers=copied),
        other.get(callback, headers={"cookie": copied["cookie"][:-8] + "AAAAAAAA"}),
    ]
    assert company.person(account) is None
    assert visitor.get(callback).status_code == 200
    refused.append(other.get(callback, headers=copied))
    assert [(answer.status_code, STALE in text_of(answer)) for answer in refused] == [(400, True)] * 5


def test_several_tabs_can_sign_in_and_leave_only_a_few_cookies(company, provider):
    visitor, account = Visitor(company.gateway.url), provider.account("staff")
    callbacks = [company.begin(visitor, account) for _ in range(7)]
    assert sum("sign_on" in name for name in visitor.cookies) == 4
    assert [visitor.get(callback).status_code for callback in callbacks[-2:]] == [200, 200]


def test_the_providers_refusal_is_shown_as_text(company, provider):
    visitor = Visitor(company.gateway.url)
    callback = company.begin(visitor, provider.account("staff"))
    answer = visitor.get(f"{callback}&error=access_denied&error_description=<b>Not+assigned</b>")
    assert (answer.status_code, "<b>Not" in answer.text) == (403, False)
    assert "The provider did not sign you in: <b>Not assigned</b>." in text_of(answer)


def test_userinfo_gives_what_the_id_token_lacks_but_only_about_the_same_person(company, provider):
    thin, mixed_up = provider.account("payments"), provider.account("admins")
    thin.in_id_token = mixed_up.in_id_token = dict.fromkeys(("groups", "email", "email_verified"))
    mixed_up.in_userinfo = {"sub": thin.subject}
    company.sign_in(thin)
    assert (company.person(thin)["name"], company.person(thin)["team"]) == (thin.name, "payments")
    assert is_refused(company, mixed_up, 503, "The provider answered about another person.")


@pytest.mark.parametrize(
    ("discovery", "words"),
    [
        ({"issuer": "https://example.com"}, "but the provider calls itself https://example.com"),
        ({"authorization_endpoint": "http://example.com/authorize"}, "which is not HTTPS"),
        ({"jwks_uri": None}, "does not describe a provider"),
    ],
)
def test_a_wrong_discovery_document_is_named_and_tokens_still_sign_in(company, provider, monkeypatch, discovery, words):
    monkeypatch.setattr(provider, "discovery", discovery)
    with company.reloaded():
        answer = Visitor(company.gateway.url).get("sign-on", follow_redirects=False)
    assert (answer.status_code, words in text_of(answer), "Admin token" in text_of(answer)) == (503, True, True)


def test_the_scopes_follow_what_the_provider_offers_unless_they_are_set(company, provider, monkeypatch):
    def asked(lines=""):
        with company.reloaded(lines):
            query = httpx2.URL(company.gateway.http.get("/console/sign-on").headers["location"]).params
        return query["scope"], query.get("access_type")

    monkeypatch.setattr(provider, "discovery", {"scopes_supported": ["openid", "email", "phone", "groups"]})
    assert asked() == ("openid email groups", None)
    assert asked('sso_scopes = "email, roles"\nsso_parameters = { access_type = "offline" }') == (
        "openid email roles",
        "offline",
    )
