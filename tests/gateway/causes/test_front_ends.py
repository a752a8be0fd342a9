"""The command, the admin API and the console tell the same story."""

import json
import re
from unittest.mock import ANY

import pytest

from tailrace.gateway.ledger.cache_miss import MissReason
from tests.gateway.causes.support import OPUS, SONNET, amounts, move_back, send, using
from tests.support.gateway.console import Visitor, links_in, text_of
from tests.support.prompts import MARK, block, words


def test_a_clock_in_the_system_prompt_is_named_with_its_seat_its_price_and_the_fix(admin, upstream):
    def ask(seat, minute, question):
        system = [block(words(seat.name, 20_000)), block(f"It is 09:{minute}:07.", MARK)]
        options = {
            "model": SONNET,
            "system": system,
            "messages": [{"role": "user", "content": f"[words:5] {question}"}],
        }
        return seat.ask(headers={"tailrace-end-user": "<b>acme"}, **options).record

    team = admin.call("POST", "teams", {"name": "clock watchers"})["name"]
    seat = admin.seat("<i>clock", team=team)
    move_back(admin.gateway.home, [ask(seat, 10, number)["id"] for number in range(3)], days=10)
    missed = [ask(seat, 11 + number, number) for number in range(3)]

    report = admin.get("explain", seat=seat.name)
    assert [*amounts(report)] == ["cache"]
    fix, example = MissReason.SYSTEM_CHANGED.fix, missed[-1]["id"]
    assert report["cache_misses"] == [
        {"reason": "system_changed", "at": "system[1]", "seat": seat.name, "team": team, "requests": 3}
        | {
            "tokens": sum(one["cache_miss"]["tokens"] for one in missed),
            "cost_usd": ANY,
            "example": example,
            "fix": fix,
        }
    ]
    assert [(one["end_user"], one["change_usd"]) for one in report["end_users"]] == [("<b>acme", report["change_usd"])]
    assert admin.get("explain", team=team)["causes"] == report["causes"]
    assert json.loads(admin.gateway.run("explain", "--seat", seat.name, "--json"))["causes"] == report["causes"]

    printed = admin.gateway.run("explain", "--seat", seat.name).splitlines()
    assert printed[0] == report["summary"]
    assert printed[0].startswith("Spending rose by $0.092")
    assert "The main cause is the prompt cache (+$0.092" in printed[0]
    for line in (
        f"<i>clock (team clock watchers), {SONNET}: cache hits went from 67% to 0%",
        "<i>clock (team clock watchers): system_changed at system[1], in 3 requests",
        f"Fix: {fix}",
        f"Example: tailrace requests --id {example}",
    ):
        assert any(one.endswith(line) for one in printed), line

    with Visitor(admin.gateway.url) as console:
        console.sign_in(admin.headers["authorization"].removeprefix("Bearer "))
        page = console.get("explain", params={"seat": seat.name})
        for said in (report["summary"], "cache hits went from 67% to 0%", fix, "<b>acme", "<i>clock"):
            assert said in text_of(page)
        assert (page.text.count("<rect"), "<i>clock" in page.text, "<b>acme" in page.text) == (3, False, False)
        assert example in text_of(console.get(links_in(page, "See an example")[0]))
        assert "Nothing was spent in either period." in console.says("explain", seat=admin.seat().name)
        assert console.get("explain", params={"since": "soon"}).status_code == 400


def test_the_printed_amounts_add_up(admin, upstream):
    move_back(admin.gateway.home, send(seat := admin.seat(), upstream, using(fresh=333_333), using(OPUS)), days=10)
    send(seat, upstream, using(fresh=777_777, output=12_345), using(OPUS, speed="fast"), using(OPUS, read=0))
    lines = [line.split() for line in admin.gateway.run("explain", "--seat", seat.name).splitlines()]
    assert lines[0][-1] == f"({lines[lines.index([]) + 1][0]})."
    assert {len(cents) for cents in re.findall(r"\$\d+\.(\d+)", str(lines))} == {2}
    *causes, whole = (int(line[0].replace("$", "").replace(".", "")) for line in lines if 1 < len(line) < 4)
    assert (len(causes), sum(causes)) == (6, whole)


def test_a_cause_that_is_larger_than_the_change_is_said_to_be_offset(admin, upstream):
    move_back(admin.gateway.home, send(seat := admin.seat(), upstream, using(fresh=1, read=0, output=100_000)), days=10)
    send(seat, upstream, *[using(fresh=1, read=0, output=75_000)] * 2)
    assert admin.get("explain", seat=seat.name)["summary"] == (
        "Spending rose by $0.50 (50%), from $1.00 to $1.50. "
        "The main cause is the number of requests (+$1.00), which other causes partly offset."
    )


@pytest.mark.parametrize(
    ("since", "until", "start", "notes"),
    [
        ("2025-03", "2025-03", "2025-02-01", ["Whole months are compared: 31 days with 28."]),
        ("2025-01", "2025-03", "2024-10-01", ["Whole months are compared: 90 days with 92."]),
        ("2025-01", "2025-01", "2024-12-01", []),
        ("2025-03", "2025-03-30", "2025-01-30", []),
    ],
)
def test_whole_months_are_compared_with_whole_months(admin, since, until, start, notes):
    report = admin.get("explain", since=since, until=until)
    assert (report["earlier_period"]["since"], report["notes"]) == (f"{start}T00:00:00Z", notes)


@pytest.mark.parametrize(
    ("query", "field"),
    [({"since": "tomorrow"}, "since"), ({"since": "0001-01-01"}, "since"), ({"since": "1d", "until": "2d"}, "until")],
)
def test_a_period_that_cannot_be_compared_is_refused(admin, query, field):
    response = admin.send("GET", "explain", **query)
    assert (response.status_code, response.json()["error"]["message"].startswith(field)) == (400, True)
