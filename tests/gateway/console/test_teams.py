"""Teams and the overall budget, through the commands, the admin API and the console."""

import json
import re
import secrets
from decimal import Decimal
from unittest.mock import ANY

import pytest
from playwright.sync_api import expect

from tests.gateway.console.browsing import press, sign_in
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.console import links_in, text_of
from tests.support.gateway.process import Gateway
from tests.support.programs import run_tailrace

FOR_NEW_SEATS = {"seat_budget_usd": "200", "seat_period": "week", "seat_rpm": 60, "seat_end_user_budget_usd": "0.5"}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, shared_simulator):
    """Not the shared one, since teams change the pages of seats, and an overall budget covers every seat."""
    with Gateway(tmp_path_factory.mktemp("gateway"), shared_simulator.url) as running:
        yield running


@pytest.fixture(scope="module")
def admin(gateway):
    return Admin(gateway)


@pytest.fixture(scope="module")
def token(admin):
    return admin.headers["authorization"].removeprefix("Bearer ")


@pytest.fixture
def team(admin):
    return admin.call("POST", "teams", {"name": f"R&D <{secrets.token_hex(4)}>", "budget_usd": 100, **FOR_NEW_SEATS})[
        "name"
    ]


def page_of_team(console, name):
    (link,) = links_in(
        console.get("teams"), re.escape(name.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))
    )
    return link.path.partition("/console/")[2]


def refusal(response):
    return response.status_code, response.json()["error"]["message"]


def test_a_new_seat_starts_with_its_teams_limits_however_it_is_made(admin, gateway, console, team):
    names = [f"{way}-{secrets.token_hex(4)}" for way in ("create", "set", "key", "post", "post-key", "console")]
    gateway.run("seats", "create", names[0], "--team", team.upper())
    gateway.run("seats", "set", names[1], "--team", team, "--concurrency", "2")
    gateway.run("keys", "create", "--seat", names[2], "--team", team)
    admin.call("POST", "seats", {"name": names[3], "team": team})
    admin.call("POST", "keys", {"seat": names[4], "team": team})
    console.submit("seats", name=names[5], team=team, budget_usd="", period="")
    seats = admin.all("seats", team=team)
    assert {
        seat["name"]: {f"seat_{name}": seat[name] for name in ("budget_usd", "period", "rpm", "end_user_budget_usd")}
        for seat in seats
    } == dict.fromkeys(names, FOR_NEW_SEATS)

    own = admin.call("POST", "seats", {"name": secrets.token_hex(4), "team": team, "budget_usd": None, "rpm": 1})
    moved = admin.call("PATCH", f"seats/{admin.seat().name}", {"team": team})
    assert [(seat["team"], seat["budget_usd"], seat["rpm"]) for seat in (own, moved)] == [
        (team, None, 1),
        (team, None, None),
    ]


def test_a_teams_spending_stays_with_it_when_a_seat_leaves_and_when_it_is_deleted(admin, upstream, console, team):
    stays, leaves = admin.seat(team=team), admin.seat(team=team)
    before = Decimal(admin.get("budget")["spent_usd"])
    upstream.queue(costing("0.25"), costing("0.5"))
    records = [seat.ask().record for seat in (stays, leaves)]
    assert admin.call("PATCH", f"seats/{leaves.name}", {"team": "None"})["team"] is None
    assert leaves.name in [seat["name"] for seat in admin.all("seats", team="none")]

    renamed = admin.call("PATCH", f"teams/{team}", {"name": f"{team} 2"})
    assert renamed == admin.get(f"teams/{team} 2")
    assert renamed in admin.all("teams", limit=2)
    assert [renamed[name] for name in ("seats", "spent_usd", "remaining_usd")] == [1, "0.75", "99.25"]
    assert Decimal(admin.get("budget")["spent_usd"]) - before == Decimal("0.75")
    page = console.says(page_of_team(console, renamed["name"]))
    assert all(words in page for words in ("$0.75 of $100.00 this month", "Seats that have left $0.50", stays.name))

    assert admin.send("DELETE", f"teams/{team} 2").status_code == 409
    kept_as = admin.call("DELETE", f"teams/{team} 2", release_seats="true")["kept_as"]
    assert (kept_as, admin.get(f"seats/{stays.name}")["team"]) == (f"{team} 2 (deleted)", None)
    assert [admin.get(f"requests/{record['id']}")["team"] for record in records] == [kept_as] * 2
    assert admin.send("PATCH", f"seats/{stays.name}", {"team": kept_as}).status_code == 409
    assert admin.call("POST", "teams", {"name": f"{team} 2"})["spent_usd"] == "0"
    assert [(entry["action"], entry["changes"]) for entry in admin.get("audit", limit=3)["data"][1:]] == [
        ("team.delete", {"name": {"from": f"{team} 2", "to": kept_as}}),
        ("seat.change", {"team": {"from": f"{team} 2", "to": None}}),
    ]


def test_a_mistake_about_a_team_is_refused_with_its_cause_and_makes_nothing(admin, team):
    outside, typo = admin.seat().name, team[:-1]
    unknown = (404, f"there is no team named {typo!r}; did you mean {team.lower()}?")
    (last,) = admin.get("audit", limit=1)["data"]
    for request, expected in [
        (("POST", "teams", {"name": team.upper()}), (409, f"there is already a team named {team!r}")),
        (("POST", "teams", {"name": " None"}), (400, ANY)),
        (
            ("POST", "teams", {"name": "a\x07"}),
            (400, "a team's name has 1 to 100 characters, and no control characters"),
        ),
        (("POST", "teams", {"name": "unmade", "seat_upstreams": "x"}), (400, ANY)),
        (("PATCH", f"teams/{team}", {"budget_rule": "soft"}), (400, "budget_rule: expected one of strict, loose")),
        (("POST", "seats", {"name": "unmade", "team": typo}), unknown),
        (("POST", "keys", {"seat": "unmade", "team": typo}), unknown),
        (("POST", "keys", {"seat": outside, "team": team}), (409, ANY)),
    ]:
        assert refusal(admin.send(*request)) == expected, request
    assert admin.get("audit", limit=1)["data"] == [last]


def test_lists_of_models_that_share_no_model_get_a_warning(admin, team):
    seat = admin.seat(team=team, models="claude-opus-*").name
    warning = f"No known model is in both the team's list of models and that of the seat {seat}."
    assert admin.call("PATCH", f"teams/{team}", {"models": "claude-haiku-*"})["warnings"] == [warning]
    assert admin.call("PATCH", f"seats/{seat}", {"models": "claude-sonnet-5"})["warnings"] == [warning]
    assert "warnings" not in admin.call("PATCH", f"seats/{seat}", {"models": "claude-*"})


def test_a_team_lead_sees_only_their_team_and_cannot_change_it(admin, visitor, console, team):
    other = admin.call("POST", "teams", {"name": secrets.token_hex(6)})["name"]
    own_page, other_page, seat = page_of_team(console, team), page_of_team(console, other), admin.seat(team=team)
    token = admin.call("POST", "tokens", {"role": "team-lead", "team": team})["token"]
    visitor.submit("sign-out")
    visitor.sign_in(token)

    def api(path):
        return admin.gateway.http.get(f"/tailrace/admin/{path}", headers={"x-api-key": token})

    assert [one["name"] for one in api("teams").json()["data"]] == [team]
    assert api("seats?team=none").json()["data"] == []
    assert [api(path).status_code for path in (f"teams/{other}", f"seats?team={other}", "budget")] == [404, 404, 403]
    pages = " ".join(visitor.says(path) for path in ("teams", "seats", own_page, visitor.page_of(seat)))
    assert (team in pages, other in pages, "Overall budget" in pages) == (True, False, False)
    assert visitor.get(other_page).status_code == 404
    assert visitor.submit(f"{own_page}/limits", budget_usd="999").status_code == 403
    assert "The seat is made" in text_of(visitor.submit("seats", name=secrets.token_hex(4), team=team))


def test_the_commands_set_and_show_teams_and_the_overall_budget(tmp_path):
    def run(*words):
        return run_tailrace(*words, home=tmp_path)

    def headings(*words):
        return re.split(r"  +", run(*words).stdout.partition("\n")[0])

    run("seats", "set", "ana", "--budget", "5", "--budget-rule", "loose")
    run("seats", "set", "ana", "--budget", "none")
    assert {"TEAM", "BUDGET RULE", "END USER RPM", "BATCHES HOLD USD"} & {*headings("seats", "list")} == set()
    assert run(
        "teams", "set", "Data", "--budget", "$2,000", "--budget-rule", "Loose", "--seat-rpm", "60"
    ).stderr.splitlines()[1:] == [
        "Team Data has a loose budget of $2,000.00 a month.",
        "A new seat in it starts with no budget, at most 60 a minute.",
    ]
    assert run("teams", "set", "data", "--seat-budget", "x").stderr.startswith(
        "tailrace: --seat-budget: expected an amount"
    )
    said = run("seats", "set", "ana", "--team", "data", "--budget", "9", "--end-user-budget", "1").stderr
    assert said.startswith("Seat ana, of team Data, has a budget of $9.00 a month, $1.00 a month for each end user.")
    assert headings("seats", "list", "--team", "data")[:2] == ["NAME", "TEAM"]
    assert headings("teams", "list")[-2:] == ["BUDGET RULE", "SEAT RPM"]
    assert run("seats", "list", "--team", "none", "--json").stdout == "[]\n"
    run("teams", "rename", "data", "Research")
    assert (
        run("teams", "delete", "research").returncode,
        run("teams", "delete", "research", "--release-seats").returncode,
    ) == (1, 0)

    said = run("budget", "set", "--budget", "10000", "--period", "weekly").stderr
    assert said == "The gateway as a whole has a budget of $10,000.00 a week.\n"
    shown = json.loads(run("budget", "show", "--json").stdout)
    assert [shown[name] for name in ("budget_usd", "period", "budget_rule", "remaining_usd")] == [
        "10000",
        "week",
        "strict",
        "10000",
    ]
    assert "budget_usd: none -> 10000; period: month -> week" in run("admin", "audit", "--action", "budget").stdout


def test_renaming_or_deleting_a_team_that_a_group_leads_to_gets_a_warning(tmp_path):
    (tmp_path / "tailrace.toml").write_text(
        'public_url = "http://127.0.0.1"\nsso_issuer = "http://127.0.0.1"\nsso_client_id = "a"\n'
        '[sso_groups]\npayers = { team = "Payments" }\n'
    )
    steps = [("set", "payments"), ("rename", "payments", "pay"), ("rename", "pay", "payments"), ("delete", "payments")]
    said = [run_tailrace("teams", *words, home=tmp_path).stderr for words in steps]
    assert ["sso_groups still names the team payments" in words for words in said] == [False, True, False, True], said


def test_a_team_from_its_making_to_its_deletion_in_a_browser(page, gateway, admin, token):
    def fill(card, button, **fields):
        for name, value in fields.items():
            page.get_by_role("region", name=card, exact=True).locator(f"[name={name}]").fill(value)
        press(page, button)

    def says(words, role="status"):
        expect(page.get_by_role(role)).to_contain_text(words)

    name = f"<i>{secrets.token_hex(4)}"
    sign_in(page, gateway, token)
    press(page, "Seats", "link")
    press(page, "Teams", "link")
    fill("Overall budget", "Save budget", budget_usd="lots")
    says("Budget, in dollars: expected an amount", "alert")
    fill("Overall budget", "Save budget", budget_usd="$900,000,000")
    says("The overall budget is saved")
    assert admin.get("budget")["budget_usd"] == "900000000"
    fill("Overall budget", "Save budget", budget_usd="")
    expect(page.get_by_role("region", name="Overall budget")).to_contain_text("no budget")

    fill("New team", "Create team", name=name, budget_usd="100")
    says("The team is made")
    admin.call("PATCH", f"teams/{name}", {"budget_usd": 150})
    fill("Limits", "Save limits", models="claude-haiku-*")
    says("The limits are saved")
    fill("Limits for new seats", "Save for new seats", seat_budget_usd="20")
    says("The limits for new seats are saved")
    assert [admin.get(f"teams/{name}")[field] for field in ("budget_usd", "models")] == ["150", ["claude-haiku-*"]]
    fill("Seats", "Create seat", name=name)
    expect(page.get_by_label("Budget, in dollars")).to_have_value("20")
    expect(page.locator("pre").first).to_contain_text("claude-haiku")

    team_page = page.get_by_role("link", name=name).evaluate("link => link.href")
    page.locator("select[name=team]").select_option(label="No team")
    press(page, "Save limits")
    says("The limits are saved")
    page.goto(team_page)
    admin.call("PATCH", f"seats/{name}", {"team": name})
    press(page, "Delete")
    press(page, "Delete team")
    expect(page.locator("dialog[open]")).to_contain_text("seats have changed since the page was loaded")
    press(page, "Delete team")
    says("The team is deleted.")
    assert admin.get(f"seats/{name}")["team"] is None
