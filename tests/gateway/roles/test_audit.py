"""The audit trail says who did what, and gives the same entries to every front end."""

import csv
import io
import secrets
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from tests.gateway.roles.support import holder_of, message_of
from tests.support.gateway.console import links_in, text_of

FORMULA = '=HYPERLINK("http://127.0.0.1/","<b>Åsa</b>")'


@pytest.fixture(scope="module")
def trail(company):
    """Åsa makes a seat with a key, and rotates the key. Then someone else suspends the seat."""
    asa, other = holder_of(company, name="Åsa Öberg"), holder_of(company, name="+other")
    seat = asa.seat(FORMULA, team="payments")
    asa.call("POST", f"keys/{seat.key_id}/rotate")
    other.call("PATCH", "seats/" + quote(FORMULA, safe=""), {"suspended": True})
    return SimpleNamespace(asa=asa, other=other, seat=seat, viewer=holder_of(company, role="viewer"))


def found_everywhere(company, viewer, filters):
    listed = viewer.all("audit", **filters, limit=2)
    flags = [f"--{name}={value}" for name, value in filters.items()]
    assert company.gateway.command("admin", "audit", *flags) == listed
    assert viewer.get("audit.json", **filters) == viewer.console.get("audit.json", params=filters).json() == listed
    assert viewer.console.get("audit", params=filters).text.count('<td class="nowrap"><code>') == len(listed)
    return [entry["action"] for entry in listed]


@pytest.mark.parametrize(
    ("filters", "actions"),
    [
        ({"actor": " åsa ÖBERG"}, ["key.rotate", "key.create", "key.create", "seat.create"]),
        ({"actor": "åsa", "action": "Key.Rotate, seat.*"}, ["key.rotate", "seat.create"]),
        ({"actor": "åsa", "action": "key", "since": "1h"}, ["key.rotate", "key.create", "key.create"]),
        ({"actor": "åsa", "until": "yesterday"}, []),
        ({"actor": "%"}, []),
        ({"subject": FORMULA.upper()}, ["seat.change", "key.rotate", "key.create", "key.create", "seat.create"]),
        ({"subject": "Payments", "action": "team.create"}, ["team.create"]),
    ],
)
def test_a_filter_finds_the_same_entries_everywhere(company, trail, filters, actions):
    assert found_everywhere(company, trail.viewer, filters) == actions


def test_a_key_is_found_by_its_secret_and_a_token_by_its_id(company, trail):
    assert found_everywhere(company, trail.viewer, {"subject": trail.seat.key}) == ["key.rotate", "key.create"]
    assert found_everywhere(company, trail.viewer, {"actor": trail.other.id}) == ["seat.change"]


@pytest.mark.parametrize(
    ("filters", "words"),
    [
        ({"action": "key.revoked"}, "did you mean key.revoke?"),
        ({"action": ","}, "it is empty"),
        ({"since": "soon"}, "is not a date"),
        ({"since": "1d", "until": "2d"}, "must be later"),
        ({"who": "ana"}, "is not a parameter"),
    ],
)
def test_a_wrong_filter_is_refused_rather_than_finding_nothing(trail, filters, words):
    for path in ("audit", "audit.csv"):
        refused, page = trail.viewer.send("GET", path, **filters), trail.viewer.console.get(path, params=filters)
        assert (refused.status_code, words in message_of(refused)) == (400, True)
        assert (page.status_code, words in text_of(page)) == (400, True)


def test_names_stay_text_in_a_spreadsheet_and_on_the_page(company, trail):
    page = trail.viewer.console.get("audit", params={"subject": FORMULA, "action": "seat", "export": "csv"})
    assert (FORMULA in text_of(page), "<b>Åsa" in page.text) == (True, False)
    file = trail.viewer.console.get(*links_in(page, "download it"))
    assert file.headers["content-disposition"] == 'attachment; filename="audit.csv"'
    assert file.content == trail.viewer.send("GET", "audit.csv", subject=FORMULA, action="seat").content
    text = file.content.decode("utf-8-sig")
    assert text == company.gateway.run("admin", "audit", "--subject", FORMULA, "--action", "seat", "--format", "csv")
    rows = [(row["actor"], row["subject"], row["changes"]) for row in csv.DictReader(io.StringIO(text))]
    assert rows[0] == (f"{trail.other.id} (+other)", f"'{FORMULA}", "suspended: false -> true")


def test_an_export_has_every_entry_however_many_pages_they_fill(company, trail):
    actor = secrets.token_hex(4)
    company.sql(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 400) "
        "INSERT INTO audit (id, created_at, actor, action, subject, changes) "
        "SELECT printf('audit_%03d', i), '2020-01-01 00:00:00.000000', ?, 'seat.change', 'old', '{}' FROM n",
        actor,
    )
    ids = [f"audit_{number:03}" for number in range(400, 0, -1)]
    assert [entry["id"] for entry in trail.viewer.get("audit.json", actor=actor)] == ids
    file = trail.viewer.send("GET", "audit.csv", actor=actor).content.decode("utf-8-sig")
    assert [row["id"] for row in csv.DictReader(io.StringIO(file))] == ids
    (older,) = links_in(trail.viewer.console.get("audit", params={"actor": actor}), "Older")
    assert text_of(trail.viewer.console.get(older)).count("seat.change") == 50


def test_a_person_is_named_as_the_provider_names_them(company):
    account, seat = company.provider.account("payments-leads"), secrets.token_hex(4)
    assert company.sign_in(account).submit("seats", name=seat).status_code == 200
    assert [entry["actor"] for entry in company.admin.all("audit", subject=seat)] == [account.name]
