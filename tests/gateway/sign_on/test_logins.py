"""A terminal's login, at the gateway."""

import re

import pytest

from tailrace.simulator import Reply
from tests.support.gateway.console import Visitor, text_of
from tests.support.gateway.sign_on import LONG_AGO
from tests.support.programs import wait_until

WRONG = "No terminal is waiting with that code."


@pytest.fixture
def account(provider):
    return provider.account("payments")


@pytest.fixture
def visitor(company, account):
    return company.sign_in(account)


def test_a_login_waits_until_its_code_is_confirmed_and_the_code_works_once(company, account, visitor):
    started = company.start_login("<b>build\nbox</b>")
    assert (started["confirm_at"], started["expires_in"]) == (f"{company.gateway.url}/console/login", 600)
    asked = visitor.submit("login", code=f" {started['code'].lower().replace('-', ' – ')}\n")
    assert rf"calls itself <b>build\nbox</b> asks to use Claude as {account.name}" in text_of(asked)
    assert company.renew(started["secret"]).status_code == 202

    assert "Your terminal is logged in" in text_of(visitor.submit("login", code=started["code"], answer="confirm"))
    renewed = company.renew(started["secret"]).json()
    assert (renewed["expires_in"], renewed["seat"], company.use(renewed["key"])) == (900, account.name, account.name)
    assert WRONG in text_of(visitor.submit("login", code=started["code"], answer="confirm"))
    assert company.audited(account)[-1]["action"] == "login.create"


def test_a_logins_secret_and_its_keys_cannot_stand_in_for_each_other(company, visitor):
    secret = company.log_in(visitor)
    assert company.use(secret).startswith("That is not a Tailrace key.")
    assert company.renew(company.renew(secret).json()["key"]).status_code == 401
    assert company.renew(company.gateway.key).status_code == 401


def test_a_refused_or_expired_code_gives_nothing(company, visitor):
    refused, expired = company.start_login(), company.start_login()
    assert "The login is refused" in text_of(visitor.submit("login", code=refused["code"], answer="refuse"))
    company.sql("UPDATE pending_logins SET expires_at = ? WHERE code = ?", LONG_AGO, expired["code"])
    for started in (refused, expired):
        assert WRONG in text_of(visitor.submit("login", code=started["code"], answer="confirm"))
        assert company.renew(started["secret"]).status_code == 401


def test_only_a_person_on_the_consoles_own_page_can_confirm(company, visitor):
    started, operator = company.start_login(), Visitor(company.gateway.url)
    fields = {"code": started["code"], "answer": "confirm"}
    answers = [operator.post("login", data=fields), visitor.post("login", data=fields)]
    answers.append(operator.post("login", data=fields, headers=company.admin.headers))
    assert [answer.status_code for answer in answers] == [401, 403, 403]
    assert company.renew(started["secret"]).status_code == 202


def test_guessing_stops_after_ten_wrong_codes_but_a_slip_of_the_hand_does_not_count(
    company, provider, account, visitor
):
    code = company.start_login()["code"]
    assert "A code has eight letters" in text_of(visitor.submit("login", code=code[:-1]))
    assert all(WRONG in text_of(visitor.submit("login", code="BBBB-BBBB")) for _ in range(10))
    assert "You have entered 10 wrong codes" in text_of(company.sign_in(account).submit("login", code=code))
    assert company.sign_in(provider.account("staff")).submit("login", code=code).status_code == 200
    company.sql("UPDATE people SET wrong_codes_until = ? WHERE subject = ?", LONG_AGO, account.subject)
    assert visitor.submit("login", code=code).status_code == 200


def test_a_person_may_log_in_thirty_times_a_day(company, visitor):
    for _ in range(30):
        company.log_in(visitor)
    started = company.start_login()
    assert "30 times in the last 24 hours" in text_of(visitor.submit("login", code=started["code"], answer="confirm"))
    assert company.renew(started["secret"]).status_code == 202


def start_from(company, forwarded_for):
    return company.gateway.http.post("/tailrace/v1/login", headers={"x-forwarded-for": forwarded_for})


def fill_with_copies(company, code, forwarded_for="forwarded_for"):
    """Have a thousand logins wait, as if the caller who got that code had gone on asking."""
    numbers = "WITH RECURSIVE n(i) AS (SELECT count(*) FROM pending_logins UNION ALL SELECT i + 1 FROM n WHERE i < 999)"
    copies = f"SELECT i, hint, i, machine, expires_at, peer, {forwarded_for} FROM n, pending_logins WHERE code = ?"
    company.sql(f"INSERT INTO pending_logins {numbers} {copies}", code)


@pytest.fixture
def no_logins_waiting(company):
    company.sql("DELETE FROM pending_logins")
    yield
    company.sql("DELETE FROM pending_logins")


@pytest.mark.parametrize(
    ("flooder", "again"), [("192.0.2.1", "198.51.100.7, 192.0.2.1:4711"), ("2001:db8::1", "[2001:db8::2]:4711")]
)
def test_a_caller_who_starts_a_thousand_logins_keeps_nobody_else_out(company, no_logins_waiting, flooder, again):
    earlier = start_from(company, "192.0.2.2").json()
    fill_with_copies(company, start_from(company, flooder).json()["code"])
    refused, later = start_from(company, again), start_from(company, "192.0.2.2")
    assert (refused.status_code, refused.headers["retry-after"], later.status_code) == (429, "60", 201)
    assert [company.renew(one["secret"]).status_code for one in (earlier, later.json())] == [202, 202]
    assert company.sql("SELECT count(*) FROM pending_logins") == [(1000,)]

    company.sql("UPDATE pending_logins SET expires_at = ?", LONG_AGO)
    code = start_from(company, flooder).json()["code"]
    assert company.sql("SELECT code FROM pending_logins") == [(code,)]


def test_a_caller_who_makes_up_addresses_pushes_out_only_their_own_logins(company, no_logins_waiting):
    earlier = company.start_login()
    company.sql("UPDATE pending_logins SET peer = 'another machine'")
    fill_with_copies(company, start_from(company, "nonsense").json()["code"], forwarded_for="i")
    assert [start_from(company, f"192.0.2.{number}").status_code for number in range(3)] == [201] * 3
    assert company.renew(earlier["secret"]).status_code == 202
    assert company.sql("SELECT count(*) FROM pending_logins") == [(1000,)]


def test_a_stream_an_idempotency_key_and_the_totals_outlast_a_renewal(company, account, visitor, upstream):
    secret, gateway = company.log_in(visitor), company.gateway
    first, second = (company.renew(secret).json()["key"] for _ in range(2))
    upstream.queue(Reply(text="One two"), Reply(text="Three"))
    once = {"tailrace-resumable": "true", "idempotency-key": "once"}
    answers = [gateway.ask(headers=once | {"x-api-key": key}) for key in (first, second)]
    stream = answers[0].headers["tailrace-request-id"]
    answers.append(gateway.ask(f"/tailrace/v1/streams/{stream}", method="GET", headers={"x-api-key": second}))
    assert ({answer.body for answer in answers}, len(upstream.received)) == ({answers[0].body}, 1)

    gateway.ask(headers={"x-api-key": second})
    (login,) = company.admin.all("keys", seat=account.name)
    (row,) = company.admin.all("usage", by="key", seat=account.name)
    assert (login["name"], login["id"] in row.values(), row["requests"]) == ("login on laptop", True, 2)


def test_short_lived_keys_and_logins_expire_and_only_the_newest_keys_are_kept(company, account, visitor):
    with company.reloaded("login_key_lifetime = 0.01\nlogin_lifetime = 0.01"):
        brief = company.log_in(visitor)
    with company.reloaded("login_key_lifetime = 0.01"):
        key = company.renew(secret := company.log_in(visitor)).json()["key"]
    wait_until(lambda: company.use(key) == "That short-lived key has expired. `tailrace token` prints a new one.")
    assert company.renew(brief).json()["error"]["message"] == "This login has expired. Run `tailrace login` again."
    keys = [company.renew(secret).json()["key"] for _ in range(101)]
    assert [company.use(key) == account.name for key in keys[:2]] == [False, True]


def test_a_person_sees_a_login_among_their_keys_and_revokes_it(company, account, visitor):
    key = company.renew(secret := company.log_in(visitor)).json()["key"]
    (login,) = company.admin.all("keys", seat=account.name)
    page = visitor.get("me")
    assert re.search(rf"login on laptop tr_login_\.\.\.{secret[-4:]} active until", text_of(page))
    assert ("Rotate" in text_of(page), company.admin.send("POST", f"keys/{login['id']}/rotate").status_code) == (
        False,
        409,
    )
    visitor.submit("me/revoke-key", key=login["id"])
    assert (company.use(key), company.renew(secret).status_code) == (
        "This login has been ended. Run `tailrace login` again.",
        401,
    )
