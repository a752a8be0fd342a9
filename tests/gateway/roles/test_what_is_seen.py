"""A lead sees nothing of another team, and a member nothing of another seat, on any route."""

import html
import re
import secrets
import time

import pytest

from tailrace.gateway.ledger.reading.reports import GROUPINGS
from tailrace.simulator import Reply
from tests.gateway.roles.routes import LEAD, MEMBER, NOBODY, WHO_MAY, every_route
from tests.gateway.roles.support import MISSING, WITHHELD, Activity, holder_of, message_of, name_of, paths_of
from tests.support.frames import HELLO
from tests.support.gateway.admin import Seat
from tests.support.gateway.console import links_in, text_of
from tests.support.programs import wait_until

# What differs between two looks at the same data: a form's id, an error's id, and periods that end now.
_PASSING = re.compile(
    r'name="page_id" value="\w+"|tre_\w+|since=[\w%:-]+|since \w{3} \d+, [\d :]+'
    r'|"since":"[^"]+","until":"[^"]+"|This period runs from [^.]+\.[^.]+'
)


@pytest.fixture(scope="module")
def ours(company, shared_simulator):
    return Activity(company, shared_simulator, "our", "payments")


@pytest.fixture(scope="module")
def theirs(company, shared_simulator):
    company.admin.call("POST", "teams", {"name": "zebra-team", "budget_usd": 500})
    return Activity(company, shared_simulator, "zebra", "zebra-team")


@pytest.fixture(scope="module")
def member(company, shared_simulator):
    account = company.provider.account("payments")
    visitor = company.sign_in(account)
    seat = Seat(company.admin, account.name, company.admin.call("POST", "keys", {"seat": account.name}))
    visitor.activity = Activity(company, shared_simulator, "own", "payments", seat)
    return visitor


def routes_of(role):
    allowed = (route for route in every_route() if role in WHO_MAY[name_of(route)] and route.method != "HEAD")
    return [route for route in allowed if NOBODY not in WHO_MAY[name_of(route)] and "sign-out" not in name_of(route)]


def send(client, method, path, **query):
    """A client with an admin token's header reaches the admin API too."""
    form = {"data": {"csrf": getattr(client, "csrf", "")}} if path.startswith("/console") else {"json": {}}
    url = client.base_url.join(path)
    response = client.request(method, url, params=query, **form if method in ("POST", "PATCH") else {})
    assert response.status_code < 500, path
    return response.status_code, _PASSING.sub("", response.text)


def all_that_is_shown(client, role, names):
    reads = [path for route in routes_of(role) if route.method == "GET" for path in paths_of(route, names)]
    asked = [(path, {}) for path in reads]
    asked += [(path, {"period": "24h"}) for path in reads if path == "/console"]
    asked += [(path, {"by": by}) for path in reads if "usage" in path for by in (*GROUPINGS, "tag:feature")]
    asked += [(path, {"month": "this month"}) for path in reads if "statement" in path]
    return {f"{path} {query}": send(client, "GET", path, **query) for path, query in asked}


@pytest.fixture
def as_lead(lead):
    lead.console.headers.update(lead.headers)
    yield lead.console
    del lead.console.headers["authorization"]


@pytest.fixture
def within_one_hour():
    """The charts move on at each full hour."""
    wait_until(lambda: time.time() % 3600 < 3570, seconds=40)


def test_nothing_that_a_lead_is_shown_changes_with_what_others_do(company, upstream, as_lead, ours, within_one_hour):
    before = all_that_is_shown(as_lead, LEAD, ours.names)
    assert sum(ours.seat.name in text for _, text in before.values()) > 20
    company.admin.call("POST", "teams", {"name": "okapi-team", "budget_usd": 70})
    others = [Activity(company, upstream, "okapi", team) for team in ("okapi-team", None)]
    holder_of(company, team="okapi-team").seat("okapi-by-its-lead")
    company.sign_in(company.provider.account("search"))
    company.admin.call("PATCH", "budget", {"period": "week"})
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    with others[0].seat.open(headers=others[0].headers) as running:
        running.read_until(b"text_delta")
        assert running.id in send(company.sign_in(company.provider.account("finance")), "GET", "/console/now")[1]
        assert all_that_is_shown(as_lead, LEAD, ours.names) == before


def test_nothing_that_a_member_is_shown_changes_with_what_other_teams_do(company, upstream, member, ours):
    before = all_that_is_shown(member, MEMBER, member.activity.names)
    assert sum(member.activity.records[1]["id"] in text for _, text in before.values()) >= 5
    assert [where for where, (_, text) in before.items() if any(trace in text for trace in ours.traces[1:])] == []
    Activity(company, upstream, "okapi", "search")
    assert all_that_is_shown(member, MEMBER, member.activity.names) == before


def test_no_response_to_a_lead_names_anything_of_another_team(as_lead, ours, theirs):
    shown = all_that_is_shown(as_lead, LEAD, ours.names)
    for hidden in (*theirs.traces, WITHHELD):
        assert [where for where, (_, text) in shown.items() if hidden in text] == [], hidden


@pytest.mark.parametrize("role", [LEAD, MEMBER])
def test_what_is_out_of_sight_is_answered_like_what_does_not_exist(company, as_lead, member, ours, theirs, role):
    client, hidden = (as_lead, theirs) if role == LEAD else (member, ours)
    before, compared = company.admin.get("audit", limit=1), 0
    for route in routes_of(role):
        for real, missing in zip(paths_of(route, hidden.names), paths_of(route, MISSING), strict=True):
            if real != missing:
                parts = zip(missing.split("/"), real.split("/"), strict=True)
                # It goes this way round because a real name may be an id such as 10, which a page can hold by chance.
                names = next((made_up, name) for made_up, name in parts if made_up != name)
                expected = send(client, route.method, missing)[1].replace(*names)
                assert send(client, route.method, real) == (404, expected), real
                compared += 1
    assert compared >= (30 if role == LEAD else 2)
    assert company.admin.get("audit", limit=1) == before


def test_a_filter_finds_nothing_of_another_team_and_suggests_none_of_its_names(as_lead, ours, theirs):
    seat, record = theirs.seat, theirs.records[0]
    typed = {
        "seat": [(seat.name, "nobody-at-all"), (seat.name[1:], "nobody-at-all")],
        "team": [("zebra-team", "nobody-at-all"), ("ebra-team", "nobody-at-all")],
        "key": [(seat.key_id, MISSING["keys"][0]), ("zebra-key", "nobody-at-all")],
        "id": list(zip(theirs.names["requests"], MISSING["requests"], strict=True)),
        "session": [(record["session_id"], "nobody-at-all")],
        "end_user": [(record["end_user"], "nobody-at-all")],
        "subject": [(seat.name, "nobody-at-all"), (seat.key_id, "nobody-at-all"), ("zebra-team", "nobody-at-all")],
        "q": [("zebra", "nobody-at-all")],
    }
    lists = [route for route in routes_of(LEAD) if route.method == "GET" and not re.search(r"/\{", name_of(route))]
    compared = 0
    for path in (paths_of(route, MISSING)[0] for route in lists):
        # Most routes list their parameters when they get a wrong one. The others read at most these two.
        taken = re.search(r"this route takes ([\w, ]+)", send(as_lead, "GET", path, wrong="1")[1])
        for name in taken[1].split(", ") if taken else ("q", "team") * path.endswith(("seats", "teams")):
            for real, missing in typed.get(name, ()):
                status, text = send(as_lead, "GET", path, **{name: real})
                assert (status, text.replace(real, missing)) == send(as_lead, "GET", path, **{name: missing}), path
                compared += 1
    assert compared > 70


def test_a_name_that_another_team_has_is_refused_without_a_word_of_it(lead, ours, theirs):
    taken = {"name": theirs.seat.name.upper()}
    refusals = [lead.send("POST", "seats", taken), lead.send("PATCH", f"seats/{ours.seat.name}", taken)]
    assert [(one.status_code, message_of(one)) for one in refusals] == [(409, "that name is taken")] * 2
    assert f"did you mean {ours.seat.name}?" in message_of(lead.send("GET", f"seats/{ours.seat.name[1:]}"))


def test_records_stay_with_the_team_in_which_they_were_made(company, admin, upstream):
    old, new = (
        admin.call("POST", "teams", {"name": f"{mark}-{secrets.token_hex(2)}"})["name"] for mark in ("old", "new")
    )
    leads, seat = [holder_of(company, team=team) for team in (old, new)], admin.seat(team=old)
    earlier = seat.ask().record["id"]
    admin.call("PATCH", f"seats/{seat.name}", {"team": new})
    # This waits until the gateway has read the seat again.
    seat.change(rpm=1000)
    later = seat.ask().record["id"]
    for lead, own, other, other_team in zip(leads, (earlier, later), (later, earlier), (new, old), strict=True):
        for only in ({}, {"seat": seat.name}, {"key": seat.key_id}):
            assert [record["id"] for record in lead.all("requests", **only)] == [own]
        assert lead.get("usage", seat=seat.name)["totals"]["requests"] == 1
        assert lead.send("GET", f"requests/{other}").status_code == 404
        assert other_team not in lead.send("GET", "audit").text
    assert [lead.send("GET", f"seats/{seat.name}").status_code for lead in leads] == [404, 200]
    assert [
        len(links_in(lead.console.get(f"requests/{one}"), seat.name))
        for lead, one in zip(leads, (earlier, later), strict=True)
    ] == [0, 1]


def test_a_persons_groups_do_not_tell_their_lead_of_another_team(company, lead):
    company.sign_in(account := company.provider.account("payments", "search-leads"))
    trail = lead.send("GET", "audit", subject=account.name).text
    assert ("person.sign_in" in trail, "search" in trail) == (True, False)


def test_a_viewer_is_told_what_was_withheld_from_the_caller_but_gets_no_capture(company, ours):
    page = holder_of(company, role="viewer").console.get(f"requests/{ours.records[3]['id']}")
    assert (WITHHELD in text_of(page), "capture" in page.text.lower()) == (True, False)


@pytest.mark.parametrize("who", ["viewer", "team-lead", "member"])
def test_a_page_offers_only_what_its_reader_may_do(company, lead, member, ours, theirs, who):
    client = {"viewer": holder_of(company, role="viewer").console, "team-lead": lead.console, "member": member}[who]
    # Of each kind of page, only the first that a link leads to is visited.
    to_visit, kinds_seen, forms = [client.base_url], set(), set()
    to_visit += [] if who == "member" else [client.page_of(ours.seat)]
    while to_visit:
        page = client.get(to_visit.pop())
        assert page.status_code == 200, page.url
        # A form whose fields are all disabled only shows their values.
        usable = re.sub(r"(?s)<form .*?</form>", lambda form: "" if " disabled>" in form[0] else form[0], page.text)
        for attribute, address in re.findall(r'(<a [^>]*?href|method="post" action)="([^"#]+)"', usable):
            url = page.url.join(html.unescape(address))
            kind = re.sub(r"\d+(-\w+)?(?=/|$)|trq_\w+", "{}", url.path.removeprefix("/console/"))
            if "post" in attribute:
                forms.add(kind)
            elif (kind := (kind, *url.params)) not in kinds_seen:
                kinds_seen.add(kind)
                to_visit.append(url)
    of_seats = {
        f"seats/{{}}/{form}"
        for form in ("rename", "delete", "limits", "keys", "change-key", "rotate-key", "revoke-key")
    }
    offered = {"viewer": set(), "team-lead": {"seats", *of_seats}, "member": {"me/keys", "me/revoke-key"}}[who]
    assert (forms - {"sign-out"}, len(kinds_seen) > 5) == (offered, True)
