import json
from datetime import UTC, datetime, timedelta
from unittest.mock import ANY
from urllib.parse import quote

import pytest

from tests.support.gateway.admin import costing
from tests.support.programs import wait_until


def refusal(response):
    return response.status_code, response.json()["error"]["message"]


def test_only_a_working_admin_token_opens_anything_under_the_path(admin, gateway):
    terms = {"scope": "start", "models": ["m"], "max_tokens": 1}
    browser_token = gateway.http.post("/tailrace/v1/tokens", headers=gateway.headers, json=terms).json()["token"]
    revoked = admin.call("POST", "tokens", {"name": "old"})
    assert gateway.http.get("/tailrace/admin/seats", headers={"x-api-key": revoked["token"]}).status_code == 200
    admin.call("POST", f"tokens/{revoked['id']}/revoke")
    for credential in ("none", gateway.key, browser_token, revoked["token"], "tr_admin_" + "0" * 48):
        for method, path in [("GET", ""), ("GET", "/seats"), ("POST", "/keys"), ("PUT", "/audit"), ("GET", "/x/y")]:
            response = gateway.http.request(method, f"/tailrace/admin{path}", headers={"x-api-key": credential})
            assert (response.status_code, "`tailrace admin token`" in response.text) == (401, True)
    assert gateway.http.get("/tailrace/%61dmin/seats").status_code == 401
    assert "admin token" in gateway.ask(headers={"x-api-key": None} | admin.headers).error[1]
    assert revoked["token"].encode() not in b"".join(
        file.read_bytes() for file in gateway.database.parent.glob("*.db*")
    )


def test_a_seat_from_its_making_to_its_spending(admin, upstream):
    name = "R&D / {Zoë} 100%"
    seat = admin.seat(name, budget_usd=25.5, period="Weekly", rpm="1,000")
    upstream.queue(costing("1.25"))
    record = seat.ask().record
    changed = admin.call("PATCH", f"seats/{quote(name.upper(), safe='')}", {"rpm": None, "models": ["claude-*"]})
    assert changed == admin.get(f"seats/{quote(name, safe='')}")
    assert changed in admin.all("seats", limit=7)
    assert changed == {
        "team": None,
        "held_by_batches_usd": "0",
        "budget_rule": "strict",
        "end_user_budget_usd": None,
        "end_user_rpm": None,
        "name": name,
        "created_at": ANY,
        "active_keys": 1,
        "budget_usd": "25.5",
        "period": "week",
        "concurrency": None,
        "rpm": None,
        "models": ["claude-*"],
        "suspended": False,
        "upstreams": None,
        "spent_usd": "1.25",
        "remaining_usd": "24.25",
        "resets_at": ANY,
        "held_usd": "0",
        "running": 0,
    }
    assert admin.all("requests", seat=name) == [admin.get(f"requests/{record['id']}")] == [record]
    own, operators = seat.get("usage", by="model"), admin.get("usage", seat=name, by="model")
    assert (own["seat"], own["totals"], own["data"]) == (name, operators["totals"], operators["data"])
    assert (own["totals"]["cost_usd"], seat.get("usage", until="2020-01")["totals"]["requests"]) == ("1.25", 0)
    assert seat.get("usage", seat="web-app")["error"]["message"].startswith("seat is not a parameter")
    assert refusal(admin.send("POST", "seats", {"name": name.lower()})) == (
        409,
        f"there is already a seat named '{name}'",
    )


def test_the_commands_and_the_api_show_the_same(admin, gateway):
    seat = admin.seat()
    seat.ask()
    for words, path, query in [
        (["keys", "list", "--seat", seat.name], "keys", {"seat": seat.name}),
        (["usage", "--by", "key", "--seat", seat.name], "usage", {"by": "key", "seat": seat.name}),
        (["admin", "list"], "tokens", {}),
        (["admin", "audit"], "audit", {}),
    ]:
        assert json.loads(gateway.run(*words, "--json")) == admin.all(path, **query, limit=20) != []
    assert json.loads(gateway.run("prices", "--json")) == admin.get("prices")["data"]


def test_both_keys_work_during_an_overlap_and_the_old_ones_tokens_end_with_it(admin, gateway):
    seat = admin.seat()
    old = admin.call("PATCH", f"keys/{seat.key_id}", {"name": "laptop", "expires_at": "30d", "recovery": "atomic"})
    terms = {"scope": "start", "models": ["claude-sonnet-5"], "max_tokens": 5000}
    token = gateway.http.post("/tailrace/v1/tokens", headers={"x-api-key": seat.key}, json=terms).json()["token"]
    new = admin.call("POST", f"keys/{seat.key_id}/rotate", {"overlap": "1h"})

    def answers():
        return [seat.ask(headers={"x-api-key": credential}) for credential in (seat.key, token, new["key"])]

    assert [answer.status for answer in answers()] == [200] * 3
    assert admin.get(f"keys/{new['id']}") == old | {"id": new["id"], "hint": ANY, "created_at": ANY}
    left = datetime.fromisoformat(admin.get(f"keys/{seat.key_id}")["expires_at"]) - datetime.now(UTC)
    assert timedelta(minutes=59) < left < timedelta(hours=1)
    assert admin.send("POST", f"keys/{seat.key_id}/rotate").status_code == 409
    admin.call("PATCH", f"keys/{seat.key_id}", {"expires_at": "0.1s"})
    wait_until(lambda: [answer.status for answer in answers()] == [401, 401, 200], seconds=3)
    assert "was replaced, and stopped working at" in answers()[0].error[1]
    assert admin.get(f"seats/{seat.name}")["active_keys"] == 1


def test_the_audit_trail_has_each_change_once_and_no_secret(admin, gateway):
    seat = admin.seat(rpm=5)
    for _ in range(2):
        admin.call("PATCH", f"seats/{seat.name}", {"rpm": 5, "budget_usd": "$10"})
        revoked_at = admin.call("POST", f"keys/{seat.key_id}/revoke")["revoked_at"]
    admin.send("PATCH", f"seats/{seat.name}", {"rpm": 6, "period": "year"})
    gateway.run("seats", "suspend", seat.name)
    assert admin.call("POST", "prune", {"before": "2020-01-01 12:00"}) == {
        "dropped_tags": [],
        "before": "2020-01-01T00:00:00Z",
        "records": 0,
    }
    entries = admin.get("audit", limit=7)["data"][::-1]
    assert [(entry["action"], entry["subject"], entry["changes"]) for entry in entries] == [
        ("seat.create", seat.name, {"name": {"from": None, "to": seat.name}}),
        ("seat.change", seat.name, {"rpm": {"from": None, "to": 5}}),
        ("key.create", seat.key_id, {"seat": {"from": None, "to": seat.name}}),
        ("seat.change", seat.name, {"budget_usd": {"from": None, "to": "10"}}),
        ("key.revoke", seat.key_id, {"revoked_at": {"from": None, "to": revoked_at}}),
        ("seat.change", seat.name, {"suspended": {"from": False, "to": True}}),
        ("ledger.prune", "requests", {"before": {"from": None, "to": "2020-01-01T00:00:00Z"}}),
    ]
    assert (entries[0]["actor"].endswith(" (tests)"), entries[5]["actor"].startswith("command line")) == (True, True)


def test_rows_that_arrive_between_pages_shift_nothing(admin):
    seat = admin.seat()
    ids = [seat.ask().record["id"] for _ in range(4)][::-1]
    first = admin.get("requests", seat=seat.name, limit=2)
    seat.ask()
    second = admin.get("requests", seat=seat.name, limit=2, after=first["next"])
    assert [record["id"] for record in first["data"] + second["data"]] == ids
    assert (first["has_more"], second["has_more"], second["next"]) == (True, False, None)


def test_a_small_json_number_is_read_exactly(admin):
    assert admin.seat(budget_usd=1e-7).usage("budget_usd") == ("0.0000001",)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "says"),
    [
        *(
            ("POST", "seats", {"name": "unmade", "budget_usd": bad}, 400, "budget_usd: expected an amount")
            for bad in ("", True, 1e300, [25])
        ),
        ("POST", "seats", {"name": "unmade", "concurrency": True}, 400, "concurrency: expected a whole number"),
        ("POST", "seats", {"name": "unmade", "budget": 5}, 400, "budget is not a field; did you mean budget_usd?"),
        ("POST", "seats", {"name": "unmade", "models": []}, 400, "models: expected all, or"),
        ("POST", "seats", {"name": "unmade", "suspended": "no"}, 400, "suspended: expected true or false"),
        ("POST", "seats", {"name": "\ud800"}, 400, "a seat's name has 1 to 100 characters"),
        ("POST", "seats", None, 400, "name: it is missing"),
        ("POST", "seats", [], 400, "the request body must be a JSON object"),
        (
            "POST",
            "keys",
            {"seat": "unmade", "recovery": "off", "forbidden_recovery": ["off"]},
            400,
            "off cannot be both",
        ),
        ("POST", "keys/key_0/rotate", {"overlap": "soon"}, 400, "overlap: expected a time"),
        ("POST", "keys/key_0/revoke", None, 404, "there is no such key"),
        ("PATCH", "seats/unmade", {"rpm": 1}, 404, "there is no seat named 'unmade'"),
        ("POST", "prune", {"before": "2999-01-01"}, 400, "before: it is in the future"),
        ("POST", "prune", {"before": "6m"}, 400, "before: '6m' could be minutes or months"),
        ("POST", "prune", {"before": "12h"}, 400, "before: expected an age of a day or more"),
        ("POST", "keys/key_0/rotate", {"overlap": 24}, 400, "overlap: expected a time with its unit"),
        ("POST", "keys/key_0/revoke", {"at": "tomorrow"}, 400, "this route takes no fields"),
        ("GET", "keys/key_0?x=1", None, 400, "x is not a parameter"),
        ("GET", "usage?since=1798011500", None, 400, "since: '1798011500' is not"),
        ("GET", "audit?after=WyIwMDAxLTAxLTAxVDAwOjAwOjAwKzIzOjAwIiwgImEiXQ", None, 400, "after: expected"),
        ("GET", "requests/trq_0", None, 404, "there is no request"),
        ("GET", "usage?by=colour", None, 400, "by: expected one of seat, key"),
        ("GET", "usage?since=9999-12-31", None, 400, "since: '9999-12-31' is not"),
        ("GET", "usage?since=1d&until=2d", None, 400, "until: it must be later"),
        ("GET", "requests?sat=x", None, 400, "sat is not a parameter"),
        ("GET", "requests?limit=1001", None, 400, "limit: expected a number from 1 to 1000"),
        *(("GET", f"audit?after={bad}", None, 400, "after: expected") for bad in ("x", "W10", "WyJhIiwiYiJd", "é")),
    ],
)
def test_a_bad_call_names_its_cause_and_changes_nothing(admin, gateway, method, path, body, status, says):
    content = None if body is None else json.dumps(body)
    response = gateway.http.request(method, f"/tailrace/admin/{path}", content=content, headers=admin.headers)
    assert (response.status_code, refusal(response)[1][: len(says)]) == (status, says)
    assert admin.send("GET", "seats/unmade").status_code == 404


def test_a_seat_can_be_renamed_and_one_that_never_had_a_key_deleted(admin):
    seat = admin.seat()
    admin.call("PATCH", f"keys/{seat.key_id}", {"name": "laptop", "expires_at": "1d"})
    assert admin.call("PATCH", f"keys/{seat.key_id}", {"expires_at": "Never"})["expires_at"] is None
    seat.ask()
    typo = admin.call("POST", "seats", {"name": f"{seat.name}x"})["name"]
    assert admin.send("PATCH", f"seats/{seat.name}", {"name": f"{typo.upper()}\u200b"}).status_code == 409
    assert (admin.send("DELETE", f"seats/{seat.name}").status_code, admin.call("DELETE", f"seats/{typo}")) == (
        409,
        {"name": typo},
    )
    admin.call("PATCH", f"seats/{seat.name}", {"name": typo})
    assert [(row["seat"], row["key_name"]) for row in admin.all("usage", by="key", seat=typo)] == [(typo, "laptop")]
    assert refusal(admin.send("GET", f"seats/{seat.name}"))[1].endswith(f"did you mean {typo}?")


def test_a_deleted_seat_frees_its_name_and_keeps_its_records_apart_from_its_successors(admin, gateway):
    seat = admin.seat()
    name, kept = seat.name, [f"{seat.name} (deleted)", f"{seat.name} (deleted 2)"]
    seat.ask()
    before = admin.get("usage", seat=name)["totals"]
    assert admin.send("DELETE", f"seats/{name}", revoke_keys="false").status_code == 409
    assert admin.call("DELETE", f"seats/{name}", revoke_keys="true") == {"name": name, "kept_as": kept[0]}
    assert [entry["action"] for entry in admin.get("audit", limit=2)["data"]] == ["seat.delete", "key.revoke"]
    assert (admin.get("usage", seat=kept[0])["totals"], before["requests"]) == (before, 1)
    wait_until(lambda: seat.ask().status == 401)
    assert {name, *kept}.isdisjoint(one["name"] for one in admin.all("seats"))
    for method, path, body in (
        ("PATCH", f"seats/{kept[0]}", {"suspended": False}),
        ("POST", "keys", {"seat": kept[0]}),
        ("POST", f"keys/{seat.key_id}/rotate", {}),
    ):
        assert admin.send(method, path, body).status_code == 409
    assert admin.send("DELETE", f"seats/{kept[0]}", revoke_keys="true").status_code == 409
    assert admin.call("POST", "keys", {"seat": name})["seat_created"] is True
    assert admin.get("usage", seat=name)["totals"]["requests"] == 0
    gateway.run("seats", "delete", name, "--revoke-keys")
    assert admin.get(f"seats/{kept[1]}")["active_keys"] == 0
    by_seat = {row["seat"]: row["requests"] for row in admin.all("usage", by="seat")}
    assert (kept[0] in by_seat, sum(by_seat.values())) == (True, admin.get("usage")["totals"]["requests"])
