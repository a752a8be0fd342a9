"""A team lead manages the team's seats and keys, and finds no way around the team's limits."""

import secrets

import pytest

from tests.gateway.roles.support import holder_of, message_of
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.console import text_of
from tests.support.programs import wait_until


def test_a_lead_takes_a_seat_and_its_keys_through_their_whole_life(lead, upstream):
    seat = lead.seat(budget_usd=5)
    assert (seat.ask().record["team"], lead.get(f"seats/{seat.name}")["budget_usd"]) == ("payments", "5")
    lead.call("PATCH", f"keys/{seat.key_id}", {"recovery": "atomic"})
    new = lead.call("POST", f"keys/{seat.key_id}/rotate")
    lead.call("POST", f"keys/{new['id']}/revoke")
    lead.call("PATCH", f"seats/{seat.name}", {"budget_usd": None, "suspended": True})
    trail = lead.all("audit", subject=seat.name)
    assert {entry["actor"] for entry in trail} == {f"{lead.id} (lea)"}
    assert [entry["action"] for entry in reversed(trail)] == [
        *("seat.create", "seat.change", "key.create", "key.change"),
        *("key.create", "key.rotate", "key.revoke", "seat.change"),
    ]
    lead.call("PATCH", f"seats/{seat.name}", {"name": f"{seat.name}-2"})
    assert lead.call("DELETE", f"seats/{seat.name}-2", revoke_keys="true")["kept_as"] == f"{seat.name}-2 (deleted)"


@pytest.fixture(scope="module")
def seat(admin):
    return admin.seat(team="payments", upstreams="anthropic")


@pytest.mark.parametrize(
    ("route", "fields", "status", "words"),
    [
        ("PATCH teams/payments", {"budget_usd": 1000}, 403, "may not change teams"),
        ("PATCH seats/{seat}", {"team": None}, 403, "may not move a seat"),
        ("PATCH seats/{seat}", {"team": "none", "name": "renamed-first"}, 403, "may not move a seat"),
        ("PATCH seats/{seat}", {"team": "search"}, 404, "there is no team named 'search'"),
        ("POST seats", {"name": "outside", "team": None}, 403, "may not make a seat that is in no team"),
        ("POST seats", {"name": "outside", "team": "search"}, 404, "there is no team named 'search'"),
        ("POST keys", {"seat": "outside"}, 404, "there is no seat named 'outside'"),
        ("POST keys", {"seat": "outside", "team": "payments"}, 404, "there is no seat named 'outside'"),
        ("PATCH seats/{seat}", {"upstreams": "all"}, 403, "may not change the upstreams"),
        ("POST seats", {"name": "pinned", "upstreams": "anthropic"}, 403, "may not change the upstreams"),
        ("POST keys", {"seat": "{seat}", "capture": True}, 403, "may not turn captures on or off"),
        ("PATCH keys/{key}", {"capture": "on"}, 403, "may not turn captures on or off"),
        ("POST keys/{key}/rotate", {"capture": True}, 400, "capture is not a field"),
        ("POST seats", {"name": " Console-Playground"}, 403, "name that the gateway itself uses"),
        ("PATCH seats/{seat}", {"name": "ALIASED"}, 403, "name that the gateway itself uses"),
        ("POST tokens", {"team": "payments"}, 403, "may not list and change admin tokens"),
    ],
)
def test_what_would_get_around_the_teams_limits_is_refused_and_changes_nothing(
    admin, lead, seat, route, fields, status, words
):
    method, path = route.format(seat=seat.name, key=seat.key_id).split()
    body = {name: seat.name if value == "{seat}" else value for name, value in fields.items()}
    before = admin.get("audit", limit=1), admin.all("seats")
    refused = lead.send(method, path, body)
    assert (refused.status_code, words in message_of(refused)) == (status, True), refused.text
    assert (admin.get("audit", limit=1), admin.all("seats")) == before


def test_the_consoles_forms_refuse_the_same(admin, lead, seat):
    page = lead.console.page_of(seat)
    for form, fields, words in [
        ("limits", {"team": "none"}, "may not move a seat"),
        ("limits", {"upstreams": ""}, "may not change the upstreams"),
        ("keys", {"capture": "on"}, "may not turn captures on or off"),
        ("change-key", {"key": seat.key_id, "capture": "on"}, "may not turn captures on or off"),
    ]:
        refused = lead.console.submit(f"{page}/{form}", **fields)
        assert (refused.status_code, words in text_of(refused)) == (403, True), form


def test_a_lead_may_send_back_what_only_an_admin_may_change(admin, lead, seat):
    key = admin.call("POST", "keys", {"seat": seat.name, "capture": True})
    assert (
        lead.call("PATCH", f"seats/{seat.name}", {"team": "payments", "upstreams": ["anthropic"], "rpm": 90})["rpm"]
        == 90
    )
    assert lead.call("PATCH", f"keys/{key['id']}", {"capture": True, "name": "kept"})["name"] == "kept"
    assert lead.send("PATCH", f"keys/{key['id']}", {"capture": False}).status_code == 403
    rotated = lead.call("POST", f"keys/{key['id']}/rotate")
    assert lead.get(f"keys/{rotated['id']}")["capture"] is True


def test_a_seat_keeps_the_aliases_that_the_settings_give_it(admin, lead):
    admin.seat("aliased", team="payments")
    assert lead.send("PATCH", "seats/aliased", {"name": "free-of-them"}).status_code == 403
    assert lead.call("PATCH", "seats/aliased", {"name": "Aliased"})["name"] == "Aliased"
    admin.call("DELETE", "seats/aliased", revoke_keys="true")


def test_no_limit_of_a_seat_widens_the_teams_budget_or_models(company, admin, upstream):
    team = admin.call("POST", "teams", {"name": secrets.token_hex(4), "budget_usd": 1, "models": "claude-sonnet-*"})
    lead = holder_of(company, team=team["name"])
    widest = {"budget_usd": 1000, "period": "day", "budget_rule": "loose", "models": "claude-*"}
    first = lead.seat(**widest)
    assert first.ask(model="claude-opus-5-6").status == 403
    upstream.queue(costing("1"))
    assert first.ask().status == 200
    lead.call("DELETE", f"seats/{first.name}", revoke_keys="true")
    refused = lead.seat(first.name, **widest).ask()
    assert (refused.status, b"team_budget" in refused.body) == (402, True)


def test_a_lead_of_two_teams_says_which_one_a_seat_is_for_and_cannot_move_it_to_the_other(company, admin):
    both, name = company.sign_in(company.provider.account("payments-leads", "search-leads")), secrets.token_hex(4)
    assert "say which of your teams" in text_of(both.submit("seats", name=name))
    made = both.submit("seats", name=name, team="search")
    assert both.submit(f"{made.url.path.removeprefix('/console/')}/limits", team="payments").status_code == 403
    assert admin.get(f"seats/{name}")["team"] == "search"


def test_a_viewer_who_leads_a_team_reads_every_team_and_changes_only_that_one(company, admin, seat):
    person, other = company.sign_in(company.provider.account("finance", "payments-leads")), admin.seat(team="search")
    pages = [person.page_of(one) for one in (seat, other)]
    assert ["Create key" in person.says(page) for page in pages] == [True, False]
    assert [person.submit(f"{page}/keys").status_code for page in pages] == [200, 404]


def test_a_lead_cannot_have_a_person_start_again_outside_the_team(company, admin, lead):
    company.sign_in(account := company.provider.account("staff"))
    admin.call("PATCH", f"seats/{account.name}", {"team": "payments"})
    assert "may not delete a person's seat" in message_of(lead.send("DELETE", f"seats/{account.name}"))


def test_a_key_that_a_lead_made_does_not_follow_its_person_into_another_teams_budget(company, admin, lead):
    account = company.provider.account("search")
    admin.call("POST", "seats", {"name": account.name, "team": "payments"})
    made_by_lead = lead.call("POST", "keys", {"seat": account.name})
    made_by_admin = admin.call("POST", "keys", {"seat": account.name})
    company.sign_in(account)
    assert admin.get(f"seats/{account.name}")["team"] == "search"
    wait_until(lambda: "revoked" in company.use(made_by_lead["key"]))
    assert company.use(made_by_admin["key"]) == account.name


def test_an_admin_who_moves_a_seat_is_told_which_keys_its_former_leads_made(company, admin, lead):
    seat = admin.seat(team="payments")
    rotated = lead.call("POST", f"keys/{seat.key_id}/rotate", {"overlap": "1h"})
    (warning,) = admin.call("PATCH", f"seats/{seat.name}", {"team": "search"})["warnings"]
    assert (rotated["id"] in warning, seat.key_id in warning) == (True, False)
    assert company.use(rotated["key"]) == seat.name


def seat_named_by(lead, name, how):
    if how == "made":
        return lead.seat(name, budget_usd=9000)
    seat = Admin(lead.gateway).seat(team="payments", budget_usd=9000)
    lead.call("PATCH", f"seats/{seat.name}", {"name": name})
    return seat


@pytest.mark.parametrize("how", ["made", "renamed"])
def test_a_lead_cannot_draw_someone_into_the_team_by_giving_a_seat_their_name(company, admin, lead, how):
    account = company.provider.account("admins")
    seat_named_by(lead, account.name, how)
    lead.call("PATCH", f"seats/{account.name}", {"team": "payments"})
    _, refused = company.try_to_sign_in(account)
    assert (refused.status_code, company.person(account)) == (403, None)
    assert f"tailrace seats set {account.name} --team payments" in text_of(refused)
    company.gateway.run("seats", "set", account.name, "--team", "payments")
    company.sign_in(account)
    assert company.person(account)["team"] == "payments"


@pytest.mark.parametrize(("group", "budget", "key_works"), [("payments", "9000", True), ("search", None, False)])
def test_what_a_lead_gave_a_seat_outlasts_a_first_sign_in_only_in_that_team(
    company, admin, lead, group, budget, key_works
):
    account = company.provider.account(group)
    seat = seat_named_by(lead, account.name, "made")
    company.sign_in(account)
    taken = admin.get(f"seats/{account.name}")
    assert (taken["team"], taken["budget_usd"], company.use(seat.key) == account.name) == (group, budget, key_works)


def test_a_login_can_be_made_to_end_sooner_but_not_later(company, lead):
    company.log_in(company.sign_in(account := company.provider.account("payments")))
    (login,) = lead.all("keys", seat=account.name)
    answers = [lead.send("PATCH", f"keys/{login['id']}", {"expires_at": end}) for end in ("never", "90d", "1d")]
    assert [answer.status_code for answer in answers] == [409, 409, 200]
