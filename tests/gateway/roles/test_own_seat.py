"""A person's own page."""

import re
import secrets

import pytest
from playwright.sync_api import expect

from tests.gateway.console.browsing import press
from tests.support.gateway.admin import Seat, costing
from tests.support.gateway.console import text_of
from tests.support.outside.browser import checked_context, chromium
from tests.support.programs import wait_until


@pytest.fixture
def account(company):
    return company.provider.account("staff")


@pytest.fixture
def member(company, account):
    return company.sign_in(account)


def key_in(page):
    return re.search(r'id="new-key">(\w+)', page.text)[1]


def test_a_member_signs_in_makes_a_key_follows_a_request_and_revokes_the_key(company, upstream, tmp_path):
    account, url = company.provider.account("payments"), company.gateway.url
    with chromium(tmp_path) as browser, checked_context(browser) as context:
        page = context.new_page()
        # The tests' provider has no page to sign in on, so the browser is sent where that page would send it.
        to_provider = context.request.get(f"{url}/console/sign-on", max_redirects=0).headers["location"]
        page.goto(company.provider.authorize(to_provider, account))
        expect(page.get_by_role("heading", name=account.name)).to_be_visible()
        expect(page.get_by_role("navigation", name="Console").get_by_role("link")).to_have_text(["My seat"])
        expect(page.get_by_label("Claude Code snippet")).to_contain_text(f"tailrace login '{url}'")

        page.get_by_label("What it is for").fill("<b>laptop</b>")
        press(page, "Create key")
        key = page.locator("#new-key").inner_text()
        page.get_by_role("radio", name="Python").check()
        expect(page.get_by_label("Python snippet")).to_contain_text(f'base_url="{url}", api_key="{key}"')
        upstream.queue(costing("1.5"))
        assert company.gateway.ask(headers={"x-api-key": key}).status == 200

        page.reload()
        assert key not in page.content()
        expect(page.get_by_label("Spending")).to_contain_text("$1.50 this month, no budget")
        page.get_by_label("Latest requests").get_by_role("cell").get_by_role("link").click()
        expect(page.get_by_label("Cost")).to_contain_text("$1.5")
        press(page, "<b>laptop</b>", "link")
        expect(page.get_by_role("heading", name="1 request")).to_be_visible()

        press(page, "My seat", "link")
        press(page, "Revoke <b>laptop</b>")
        press(page, "Revoke key")
        expect(page.get_by_role("status")).to_contain_text("The key is revoked")
    wait_until(lambda: "revoked" in company.use(key))
    actions = [entry["action"] for entry in company.admin.all("audit", actor=account.name, action="key")]
    assert actions == ["key.revoke", "key.create"]


def test_the_page_shows_each_budget_above_the_seat_but_not_the_companys_dollars(
    company, admin, upstream, account, member
):
    team = admin.call("POST", "teams", {"name": secrets.token_hex(4), "budget_usd": 40, "period": "week"})["name"]
    admin.call(
        "PATCH", f"seats/{account.name}", {"team": team, "budget_usd": 2, "models": "claude-sonnet-*", "rpm": 30}
    )
    upstream.queue(costing("3"), costing("2"))
    admin.seat(team=team).ask()
    own = Seat(admin, account.name, {"key": key_in(member.submit("me/keys")), "id": None})
    assert [own.ask().status, own.ask().status] == [200, 402]
    admin.call("PATCH", "budget", {"budget_usd": 98765})
    try:
        shown = wait_until(lambda: "overall budget" in (text := member.says("me")) and text)
    finally:
        admin.call("PATCH", "budget", {"budget_usd": None})
    for words in ("$2.00 of $2.00 this month", f"Team {team}", "$5.00 of $40.00 this week", "0% of the overall budget"):
        assert words in shown
    assert ("claude-sonnet-*" in shown, "30 a minute" in shown, "98,765" in shown) == (True, True, False)


@pytest.mark.parametrize("field", ["capture", "seat", "team", "recovery", "end_user", "personal"])
def test_a_member_chooses_only_a_keys_name_and_expiry(admin, account, member, field):
    refused = member.submit("me/keys", **{field: "on"})
    assert (refused.status_code, "is not a field" in text_of(refused)) == (400, True)
    assert admin.all("keys", seat=account.name) == []


def test_a_mistyped_expiry_is_explained_and_what_was_typed_is_kept(member):
    refused = member.submit("me/keys", name="laptop", expires_at="soon")
    assert (refused.status_code, 'value="laptop"' in refused.text) == (400, True)
    assert "Expires: 'soon' is not a date" in text_of(refused)


def test_a_member_revokes_no_key_of_another_seat(admin, member):
    other = admin.seat()
    assert member.submit("me/revoke-key", key=other.key_id).status_code == 404
    assert admin.get(f"keys/{other.key_id}")["revoked_at"] is None


def test_a_form_that_arrives_twice_makes_one_key(admin, account, member):
    page_id = re.search(r'name="page_id" value="(\w+)"', member.get("me").text)[1]
    first, second = (key_in(member.submit("me/keys", page_id=page_id)) for _ in range(2))
    assert (first, len(admin.all("keys", seat=account.name))) == (second, 1)


def test_the_number_of_a_members_keys_is_bounded(company, admin, account, member):
    admin.call("POST", "keys", {"seat": account.name})
    company.log_in(member)
    assert [member.submit("me/keys").status_code for _ in range(10)] == [200] * 10
    assert "10 keys that still work" in text_of(member.submit("me/keys"))
    key_id = admin.all("keys", seat=account.name)[-1]["id"]
    member.submit("me/revoke-key", key=key_id)
    company.sql(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 19) "
        "INSERT INTO keys (id, seat_id, digest, hint, created_at, revoked_at, personal) "
        "SELECT id || i, seat_id, digest || i, hint, created_at, revoked_at, personal FROM keys, n WHERE id = ?",
        key_id,
    )
    member.submit("me/revoke-key", key=key_in(member.submit("me/keys")))
    assert "30 keys in the last 24 hours" in text_of(member.submit("me/keys"))


def test_a_members_key_stops_with_their_seat_and_with_their_access(company, admin, account, member):
    key = key_in(member.submit("me/keys"))
    admin.call("PATCH", f"seats/{account.name}", {"suspended": True})
    assert "Your seat is suspended" in member.says("me")
    assert company.gateway.ask(headers={"x-api-key": key}).status == 403
    admin.call("POST", f"people/{account.name}/sign-out")
    wait_until(lambda: "is paused" in company.use(key))


def test_a_link_to_ones_own_request_survives_signing_in(company, admin, upstream, account, member):
    request = Seat(admin, account.name, admin.call("POST", "keys", {"seat": account.name})).ask().record["id"]
    _, page = company.try_to_sign_in(account, f"me/requests/{request}")
    assert (page.status_code, page.url.path) == (200, f"/console/me/requests/{request}")
