"""The holders of each role, and what the teams that they may or may not see have."""

import re
from functools import cached_property
from urllib.parse import quote

from tailrace.protocol.message.api_error import APIError
from tailrace.simulator import Reply
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.console import Visitor, links_in

WITHHELD = "The key of organization org-acme is disabled."


class Holder(Admin):
    """Someone at the admin API with this token."""

    def __init__(self, gateway, made):
        super().__init__(gateway)
        self.token, self.id = made["token"], made["id"]
        self.headers = {"authorization": f"Bearer {self.token}"}

    @cached_property
    def console(self):
        visitor = Visitor(self.gateway.url)
        assert visitor.sign_in(self.token).status_code == 200
        return visitor


def holder_of(company, **fields):
    return Holder(company.gateway, company.admin.call("POST", "tokens", fields))


def message_of(response):
    return response.json()["error"]["message"]


MISSING = {
    "seats": ["nobody", "999999", "999999-0a1b2c3d"],
    "teams": ["nobody", "999999-0a1b2c3d"],
    "keys": ["key_0123456789abcdef"],
    "tokens": ["admin_0123456789abcdef"],
    "people": ["nobody"],
    "requests": [f"trq_{'0' * 30}", "req_0123456789"],
    "captures": [f"trq_{'0' * 30}", "req_0123456789", "1"],
}
"""Names of nothing, by the part of a path that comes before them."""


def name_of(route):
    return f"{route.method.replace('HEAD', 'GET')} {route.resource.canonical}"


def paths_of(route, names):
    """Fill in a route's path in every way that it takes: with `names`, and with each word that it lists itself."""
    paths, pattern = [route.resource.canonical], route.resource.get_info().get("pattern")
    for before, variable in re.findall(r"(\w*)[/.]\{(\w+)\}", paths[0]):
        listed = re.search(rf"\(\?P<{variable}>([\w|-]+)\)", pattern.pattern)
        values = listed[1].split("|") if listed else names.get(before, ["nothing"])
        paths = [path.replace(f"{{{variable}}}", quote(value, safe="")) for path in paths for value in values]
    taken = [path for path in paths if not pattern or pattern.fullmatch(path)]
    assert taken, f"nothing fits {route}"
    return taken


class Activity:
    """A seat with requests of each kind. Everything that it names has the `mark` in it."""

    def __init__(self, company, simulator, mark, team, seat=None):
        admin, self.mark = company.admin, mark
        # Random names would now and then be so alike that an error suggests one for the other.
        self.seat = seat or admin.seat(f"{mark}-in-{team}", team=team, budget_usd=100)
        admin.call("PATCH", f"keys/{self.seat.key_id}", {"name": f"{mark}-key", "capture": True})
        self.headers = {
            "x-claude-code-session-id": f"{mark}-session",
            "tailrace-end-user": f"{mark}-user",
            "tailrace-tags": f"feature={mark}-tag",
        }
        refusal = Reply(status=401, body=APIError.new(401, WITHHELD).body)
        simulator.queue(costing("1.25"), costing("0.5"), Reply(status=500, body=APIError.new(500, mark).body), refusal)
        ways = [{}, {"tailrace-resumable": "true"}, {"tailrace-recovery": "off"}, {"tailrace-recovery": "off"}]
        self.records = [self.seat.ask(headers=self.headers | way).record for way in ways]
        assert [record["outcome"] for record in self.records] == ["complete", "complete", "failed", "failed"]
        with Visitor(company.gateway.url) as visitor:
            visitor.headers.update(admin.headers)
            address = visitor.page_of(self.seat).removeprefix("seats/")
            team_addresses = [link.path.rpartition("/")[2] for link in links_in(visitor.get("teams"), str(team))]
        ids = [self.records[1]["id"], self.records[0]["attempts"][0]["request_id"]]
        self.names = MISSING | {
            "seats": [self.seat.name, address.partition("-")[0], address],
            "teams": [team, *team_addresses] if team else MISSING["teams"],
            "keys": [self.seat.key_id],
            "requests": ids,
            "captures": [*ids, "1"],
        }

    @property
    def traces(self):
        """What would give it away in a response."""
        return [self.mark, self.seat.key_id, *(record["id"] for record in self.records)]
