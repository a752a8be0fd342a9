"""During an upgrade, a node from before roles and people must not find what it would take for more than it is."""

import hashlib

import pytest

from tests.gateway.roles.support import holder_of

# These are the queries of the versions from before there were roles.
TOKEN = "SELECT id FROM admin_tokens WHERE digest = ?"
SESSION = "SELECT id FROM admin_tokens JOIN console_sessions ON id = token_id WHERE console_sessions.digest = ?"
KEY = "SELECT id FROM keys WHERE digest = ?"


def is_found(company, query, secret):
    return bool(company.sql(query, hashlib.sha256(secret.encode()).hexdigest()))


@pytest.mark.parametrize("limits", [{}, {"role": "viewer"}, {"team": "payments"}, {"expires_at": "1d"}])
def test_it_finds_a_token_and_its_sign_in_only_if_that_is_an_admins_for_good(company, limits):
    holder = holder_of(company, **limits)
    cookie = holder.console.session_cookie
    found = [is_found(company, TOKEN, holder.token), is_found(company, SESSION, cookie.partition("=")[2])]
    assert found == [not limits] * 2
    holder.console.submit("sign-out")
    assert holder.console.get("", headers={"cookie": cookie}).status_code == 401
    assert company.admin.call("POST", f"tokens/{holder.token}/revoke")["id"] == holder.id


def test_it_finds_nothing_that_depends_on_a_persons_access(company, admin):
    visitor = company.sign_in(account := company.provider.account("payments"))
    login = company.log_in(visitor)
    own = "tr_live_" + visitor.submit("me/keys").text.partition(">tr_live_")[2][:48]
    rotated = admin.call("POST", f"keys/{own}/rotate", {"overlap": "1h"})["key"]
    keys = [own, rotated, company.renew(login).json()["key"], admin.call("POST", "keys", {"seat": account.name})["key"]]
    assert [company.use(key) for key in keys] == [account.name] * 4
    assert [is_found(company, KEY, key) for key in (login, *keys)] == [False, False, False, False, True]
    assert not is_found(company, SESSION, visitor.session_cookie.partition("=")[2])
