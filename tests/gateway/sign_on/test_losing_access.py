"""Each kind of access ends when the provider no longer vouches for the person."""

import re
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.support.gateway.console import Visitor
from tests.support.gateway.sign_on import LONG_AGO, running_company
from tests.support.gateway.telemetry import Scrape
from tests.support.programs import wait_until

WORKS = dict.fromkeys(("session", "login", "short-lived key", "own key", "browser token", "operator's key"), "works")
PAUSED = dict.fromkeys(WORKS, "paused") | {"session": "ended", "operator's key": "works"}
SIGNED_OUT = PAUSED | {"login": "ended", "short-lived key": "ended"}


class Access:
    """A person with one of each kind."""

    def __init__(self, company, account):
        self._company, self.account, self.visitor = company, account, company.sign_in(account)
        self._secret = company.log_in(self.visitor)
        made = self.visitor.submit("me/keys", name="script")
        self.own_key = re.search(r"tr_live_\w{48}", made.text)[0]
        terms = {"scope": "start", "models": ["claude-sonnet-5"], "max_tokens": 9}
        self._credentials = {
            "short-lived key": company.renew(self._secret).json()["key"],
            "own key": self.own_key,
            "browser token": company.gateway.http.post(
                "/tailrace/v1/tokens", json=terms, headers={"x-api-key": self.own_key}
            ).json()["token"],
            "operator's key": company.admin.call("POST", "keys", {"seat": account.name})["key"],
        }

    def now(self):
        get = self._company.gateway.http.get
        answers = {
            name: get("/tailrace/v1/usage", headers={"x-api-key": key}) for name, key in self._credentials.items()
        }
        answers |= {"session": self.visitor.get("login"), "login": self._company.renew(self._secret)}
        return {
            name: "works" if answer.status_code != 401 else "paused" if "paused" in answer.text else "ended"
            for name, answer in answers.items()
        }

    def becomes(self, expected):
        """A key's state is cached for a second."""
        seen = []
        try:
            wait_until(lambda: seen.append(self.now()) or seen[-1] == expected)
        finally:
            assert seen[-1] == expected


@pytest.fixture
def access(company, provider):
    access = Access(company, provider.account("payments"))
    assert access.now() == WORKS
    return access


def test_a_disabled_person_loses_everything_and_gets_back_only_their_keys(company, access):
    access.account.disabled = True
    assert company.check_now(access.account)["has_access"] is False
    access.becomes(SIGNED_OUT)
    revoked, signed_out = company.audited(access.account)[-2:]
    assert (revoked["action"], signed_out["action"]) == ("key.revoke", "person.sign_out")
    assert signed_out["changes"]["reason"]["to"] == "the provider no longer accepts their sign-in"

    access.account.disabled = False
    company.sign_in(access.account)
    access.becomes(SIGNED_OUT | {"own key": "works", "browser token": "works"})


def test_an_operator_signs_someone_out_everywhere_and_is_told_what_is_left(company, access):
    rotated = company.admin.call("POST", f"keys/{access.own_key}/rotate", {"overlap": "1h"})["key"]
    answer = company.admin.call("POST", f"people/{access.account.name}/sign-out")
    (left,) = (key["id"] for key in company.admin.all("keys", seat=access.account.name) if not key["name"])
    assert (answer["has_access"], answer["warnings"]) == (
        False,
        [f"The seat's keys that an operator made still work: {left}."],
    )
    access.becomes(SIGNED_OUT)
    assert "paused" in company.use(rotated)
    assert company.sql("SELECT refresh_token, check_at FROM people WHERE id = ?", answer["id"]) == [(None, None)]

    company.admin.call("DELETE", f"people/{answer['id']}")
    company.sign_in(access.account)
    access.becomes(dict.fromkeys(WORKS, "ended") | {"operator's key": "works"})


def test_while_the_provider_is_down_access_lasts_its_time_and_then_comes_back_by_itself(company, access):
    account = access.account
    account.unreachable = True
    before, person = company.person(account), company.check_now(account)
    assert (person["accepted_until"], person["problem"]) == (
        before["accepted_until"],
        f"{company.provider.url}/token answered with HTTP 503",
    )
    assert (access.now(), person["problem"] in company.gateway.log) == (WORKS, True)
    company.sql("UPDATE people SET accepted_until = ? WHERE id = ?", LONG_AGO, person["id"])
    access.becomes(PAUSED)
    account.unreachable = False
    assert company.check_now(account)["problem"] is None
    access.becomes(WORKS)
    metrics = company.gateway.http.get("/metrics", headers=company.admin.headers).text
    assert {"accepted", "failed"} <= Scrape(metrics).values_of("result")


def test_without_a_refresh_token_access_ends_on_time_until_the_next_sign_in(company, provider):
    (account := provider.account("staff")).gets_refresh_token = False
    access = Access(company, account)
    assert "gave no refresh token" in company.person(account)["problem"]
    with company.reloaded("sso_access_timeout = 0.5"):
        company.try_to_sign_in(account)
    access.becomes(PAUSED)
    company.sign_in(account)
    access.becomes(WORKS)


def test_access_lasts_an_hour_and_no_request_calls_the_provider(company, provider, access):
    calls, person = Counter(provider.calls), company.person(access.account)
    assert (access.now(), provider.calls) == (WORKS, calls)
    until, signed_in = (datetime.fromisoformat(person[name]) for name in ("accepted_until", "signed_in_at"))
    ((check_at,),) = company.sql("SELECT check_at FROM people WHERE id = ?", person["id"])
    assert (until - datetime.fromisoformat(check_at).replace(tzinfo=UTC)).total_seconds() == 2700
    assert 3500 < (until - signed_in).total_seconds() <= 3600


def test_a_check_that_answers_about_someone_else_extends_nothing_but_keeps_the_new_token(company, provider):
    company.sign_in(account := provider.account("staff"))
    before, account.in_id_token = company.person(account), {"sub": "another"}
    person = company.check_now(account)
    assert (person["accepted_until"], person["problem"]) == (
        before["accepted_until"],
        "the provider answered about another person",
    )
    account.in_id_token, account.sign = {}, lambda _: None
    assert company.check_now(account)["accepted_until"] > before["accepted_until"]


def test_a_check_under_way_does_not_undo_a_sign_out(company, provider):
    company.sign_in(account := provider.account("staff"))
    company.sign_in(later := provider.account("staff"))
    account.sign = lambda _: company.admin.call("POST", f"people/{account.name}/sign-out") and None
    company.check_now(account)
    company.check_now(later)
    assert (account.refreshes, company.person(account)["has_access"]) == (1, False)


def test_refresh_tokens_are_encrypted_and_outlast_the_client_secret_only_with_a_storage_key(company, provider):
    company.sign_in(account := provider.account("staff"))
    own_key = f"sso_storage_key = '{'k' * 32}'"
    with company.reloaded(own_key):
        assert company.check_now(account)["problem"] is None
    assert "encrypted with another client secret or sso_storage_key" in company.check_now(account)["problem"]
    with company.reloaded(own_key):
        (company.gateway.home / "client-secret").write_text("a-wrong-secret")
        company.admin.call("POST", "reload")
        person = company.check_now(account)
        assert (person["has_access"], person["problem"]) == (
            True,
            "the provider answered invalid_client; check sso_client_id and the client secret",
        )
    kept = company.gateway.stored_bytes()
    assert (b"refresh-" in kept, "refresh-" in company.gateway.log, "-secret" in company.gateway.log) == (
        False,
        False,
        False,
    )


def test_two_nodes_share_sign_ins_and_never_use_a_refresh_token_twice(tmp_path, upstream, provider, postgresql):
    shared = {
        "database_url": postgresql.new_database(),
    }
    for name in "ab":
        (tmp_path / name).mkdir()
    with (
        running_company(tmp_path / "a", upstream.url, provider, "sso_access_timeout = 2", **shared) as first,
        running_company(
            tmp_path / "b", upstream.url, provider, "sso_access_timeout = 2", **shared, public_url=first.gateway.url
        ) as second,
    ):
        accounts = [provider.account("payments") for _ in range(4)]
        for account in accounts:
            visitor = Visitor(first.gateway.url)
            visitor.get(first.begin(visitor, account).replace(first.gateway.url, second.gateway.url))
        wait_until(lambda: all(account.refreshes >= 4 for account in accounts), 60)
        assert not any(account.disabled for account in accounts)

        accounts[0].disabled = True
        wait_until(lambda: second.person(accounts[0])["problem"])
        assert [second.person(account)["problem"] is None for account in accounts] == [False] + [True] * 3

        with first.reloaded(), second.reloaded():
            secret = first.log_in(first.sign_in(account := provider.account("search")))
            assert first.use(second.renew(secret).json()["key"]) == account.name
