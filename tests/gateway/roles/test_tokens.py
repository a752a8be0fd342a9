"""An admin token has a role, and can expire."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.gateway.roles.support import holder_of
from tests.support.gateway.console import Visitor
from tests.support.programs import run_tailrace, wait_until


@pytest.mark.parametrize(
    ("flags", "role", "team"),
    [
        ([], "admin", None),
        (["--role", " Viewer "], "viewer", None),
        (["--role", "team lead", "--team", "PAYMENTS"], "team-lead", "payments"),
        (["--role", "team_lead", "--team", "payments"], "team-lead", "payments"),
        (["--team", "payments"], "team-lead", "payments"),
    ],
)
def test_the_command_the_api_and_the_audit_trail_agree_on_a_token(company, flags, role, team):
    made = company.gateway.command("admin", "token", "--expires", "2099-01-31", *flags)
    expected = {"role": role, "team": team, "expires_at": "2099-02-01T00:00:00Z"}
    (listed,) = (one for one in company.gateway.command("admin", "list") if one["id"] == made["id"])
    (entry,) = company.admin.all("audit", subject=made["id"])
    assert listed in company.admin.all("tokens")
    assert [{name: one[name] for name in expected} for one in (made, listed)] == [expected] * 2
    assert {name: entry["changes"].get(name, {}).get("to") for name in expected} == expected


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"role": "member"}, 400, "role: expected one of admin, viewer, team-lead"),
        ({"role": None}, 400, "role: expected one of"),
        ({"role": "team-lead"}, 400, "team: it is missing"),
        ({"team": ""}, 400, "team: it is missing"),
        ({"role": "admin", "team": "payments"}, 400, "only a team-lead has one"),
        ({"role": "viewer", "team": "payments"}, 400, "only a team-lead has one"),
        ({"team": "paymants"}, 404, "did you mean payments?"),
        ({"expires_at": "2020-01-01"}, 400, "is in the past"),
    ],
)
def test_a_token_that_would_not_be_what_was_meant_is_not_made(company, fields, status, words):
    before = company.admin.all("tokens")
    response = company.admin.send("POST", "tokens", fields)
    assert (response.status_code, words in response.json()["error"]["message"]) == (status, True), response.text
    assert company.admin.all("tokens") == before


def test_a_lead_of_a_team_without_a_budget_comes_with_a_warning(company):
    done = run_tailrace("admin", "token", "--team", "search", home=company.gateway.home)
    assert done.stdout.startswith("tr_admin_")
    assert "Its role is team-lead of search.\nTeam search has no budget" in done.stderr


def test_a_leads_token_follows_a_renamed_team_and_is_revoked_with_it(company):
    admin = company.admin
    admin.call("POST", "teams", {"name": "first"})
    lead, seat = holder_of(company, team="first"), admin.seat(team="first")
    admin.call("PATCH", "teams/first", {"name": "second"})
    assert [one["name"] for one in lead.all("seats")] == [seat.name]
    browser, other = lead.console, holder_of(company, team="payments")
    (warning,) = admin.call("DELETE", "teams/second", release_seats="true")["warnings"]
    assert (lead.id in warning, admin.all("audit", subject=lead.id)[0]["action"]) == (True, "token.revoke")
    answers = [lead.send("GET", "requests"), browser.get(""), other.send("GET", "requests")]
    assert [answer.status_code for answer in answers] == [401, 401, 200]


def test_an_expired_token_opens_nothing_and_its_sign_in_ends(company):
    gateway, viewer = company.gateway, holder_of(company, role="viewer", expires_at="1d")
    with Visitor(gateway.url) as browser:
        browser.sign_in(viewer.token)

        def statuses():
            return [viewer.send("GET", "usage").status_code, scrape(gateway, viewer), browser.get("").status_code]

        assert statuses() == [200] * 3
        company.sql("UPDATE admin_tokens SET expires_at = '2020-01-01 00:00:00.000000' WHERE id = ?", viewer.id)
        assert statuses() == [401] * 3
        assert "unknown, expired or revoked" in browser.sign_in(viewer.token).text


def test_a_scraper_loses_the_metrics_when_its_token_expires_even_if_the_database_cannot_be_read(company):
    gateway = company.gateway
    # On a slow machine, the shortest of these lives may be over before the first scrape.
    for seconds in (0.5, 3, 15):
        viewer, soon = holder_of(company, role="viewer"), datetime.now(UTC) + timedelta(seconds=seconds)
        company.sql("UPDATE admin_tokens SET expires_at = ? WHERE id = ?", f"{soon:%Y-%m-%d %H:%M:%S.%f}", viewer.id)
        if (status := scrape(gateway, viewer)) == 200:
            break
    assert status == 200
    company.sql("ALTER TABLE admin_tokens RENAME TO unreadable")
    try:
        wait_until(lambda: scrape(gateway, viewer) == 401)
        assert datetime.now(UTC) >= soon
    finally:
        company.sql("ALTER TABLE unreadable RENAME TO admin_tokens")


def scrape(gateway, holder):
    return gateway.http.get("/metrics", headers=holder.headers).status_code
