"""A seat's limits and a key's settings are read alike by the commands, the admin API and the console."""

import html
import os
import re

import pytest

from tailrace import cli
from tests.support.gateway.console import Visitor

# What it belongs to, the field, what is typed, and what is stored.
GOOD = [
    ("seat", "budget_usd", 25, "25"),
    ("seat", "budget_usd", 0.1, "0.1"),
    ("seat", "budget_usd", "0", "0"),
    ("seat", "budget_usd", " $1,250.50 ", "1250.5"),
    ("seat", "budget_usd", "25 USD", "25"),
    ("seat", "budget_usd", "＄２５", "25"),
    ("seat", "budget_usd", "None", None),
    ("seat", "period", "Weekly", "week"),
    ("seat", "budget_rule", " Strict", "strict"),
    ("seat", "end_user_budget_usd", "$.50", "0.5"),
    ("seat", "end_user_rpm", "10", 10),
    ("seat", "concurrency", "off", None),
    ("seat", "rpm", "1,000", 1000),
    ("seat", "models", "a, b-* a", ["a", "b-*"]),
    ("seat", "models", "ALL", None),
    ("seat", "upstreams", "Anthropic", ["Anthropic"]),
    ("key", "name", " my  laptop ", "my laptop"),
    ("key", "name", "", None),
    ("key", "expires_at", "2999-01-31", "2999-02-01T00:00:00Z"),
    ("key", "expires_at", "Never", None),
    ("key", "recovery", " Atomic", "atomic"),
    ("key", "recovery", "default", None),
    ("key", "forbidden_recovery", "Continue, off", ["continue", "off"]),
    ("key", "resumable", " By_Default", "by-default"),
    ("key", "resumable", "ByDefault", "by-default"),
    ("key", "capture", "off", False),
    ("key", "void_thinking", " Off", False),
    ("key", "user_turn", "Default", None),
    ("key", "decline_threads", "yes", True),
]
# What each has before a good value is given, so that every one of those is a change.
BEFORE = {
    "seat": {
        "budget_usd": 7,
        "period": "day",
        "budget_rule": "loose",
        "concurrency": 7,
        "rpm": 7,
        "models": "m",
        "upstreams": None,
        "end_user_budget_usd": 7,
        "end_user_rpm": 7,
    },
    "key": {
        "name": "old",
        "expires_at": "7d",
        "recovery": "safe",
        "forbidden_recovery": None,
        "resumable": "never",
        "capture": True,
        "void_thinking": None,
        "user_turn": False,
        "decline_threads": None,
    },
}
# What it belongs to, the field, what is typed, and how the reason for refusing it starts.
BAD = [
    *(("seat", "budget_usd", typed, "expected an amount") for typed in ("25,50", "-1", "€25", "nan", "2k")),
    *(("seat", "concurrency", typed, "expected a whole number") for typed in (0, -1, 1.5, 10**30)),
    ("seat", "rpm", "lots", "expected a whole number"),
    ("seat", "period", "year", "expected one of day, week, month"),
    ("seat", "models", "off", "write all"),
    ("seat", "upstreams", "antropic", "there is none named antropic; did you mean anthropic?"),
    ("key", "expires_at", "2020-01-01", "'2020-01-01' is in the past"),
    ("key", "expires_at", "6m", "'6m' could be minutes or months"),
    ("key", "void_thinking", "maybe", "expected on, off or default"),
    ("key", "recovery", "on", "expected auto, off, safe, continue or atomic"),
    ("key", "forbidden_recovery", "most", "expected auto, off, safe, continue or atomic"),
    ("key", "resumable", "often", "expected one of on-request, by-default, always, never"),
]
CONTRADICTORY = [
    ({"recovery": "off", "forbidden_recovery": "off"}, "off cannot be both"),
    ({"forbidden_recovery": "auto,off,safe,continue,atomic"}, "a key must be allowed at least one recovery mode"),
]
UNMADE = "unmade"


class Commands:
    """Like the other front ends, `create` and `change` return the message of a refusal, or None."""

    def __init__(self, gateway, seat, capsys):
        self._seat, self._capsys = seat, capsys
        self._where = ["--data-dir", str(gateway.database.parent), "--config", os.devnull]

    def label(self, field):
        flags = {"expires_at": "expires", "forbidden_recovery": "forbid-recovery"}
        return f"--{flags.get(field, field.removesuffix('_usd').replace('_', '-'))}"

    def create(self, kind, fields):
        return self._run(["seats", "set", UNMADE] if kind == "seat" else ["keys", "create", "--seat", UNMADE], fields)

    def change(self, kind, fields):
        return self._run([f"{kind}s", "set", self._seat.name if kind == "seat" else self._seat.key_id], fields)

    def _run(self, words, fields):
        # In this process, since a new one for each case would take ten times as long.
        flags = [word for field, typed in fields.items() for word in (self.label(field), str(typed))]
        with pytest.raises(SystemExit) as ended:
            cli.main([*words, *flags, *self._where])
        printed, message = self._capsys.readouterr()
        if not ended.value.code:
            return None
        assert (ended.value.code, printed, message[:10]) == (2, "", "tailrace: ")
        return message[10:]


class API:
    def __init__(self, admin, seat):
        self._admin, self._seat = admin, seat

    def label(self, field):
        return field

    def create(self, kind, fields):
        return self._send("POST", f"{kind}s", {"name" if kind == "seat" else "seat": UNMADE} | fields)

    def change(self, kind, fields):
        return self._send("PATCH", path_of(kind, self._seat), fields)

    def _send(self, *request):
        if (response := self._admin.send(*request)).is_success:
            return None
        assert response.status_code == 400
        return response.json()["error"]["message"]


class Console:
    def __init__(self, visitor, seat):
        self._visitor, self._page, self._key_id = visitor, visitor.page_of(seat), seat.key_id

    def label(self, field):
        """What the page calls the field, if it has one."""
        page = self._visitor.get(self._page).text
        found = re.search(rf'<label>([^<]+)<\w+ name="{field}"', page)
        return found[1].lower() if found else field

    def create(self, kind, fields):
        if kind == "seat":
            return self._submit("seats", name=UNMADE, **fields)
        return self._submit(f"{self._page}/keys", **fields)

    def change(self, kind, fields):
        if kind == "seat":
            return self._submit(f"{self._page}/limits", **fields)
        return self._submit(f"{self._page}/change-key", key=self._key_id, **fields)

    def _submit(self, path, **fields):
        if (page := self._visitor.submit(path, **fields)).is_success:
            return None
        assert page.status_code == 400
        message = html.unescape(re.search(r'role="alert">([^<]*)', page.text)[1])
        return message[0].lower() + message[1:]


@pytest.fixture(scope="module")
def console(admin, seat):
    with Visitor(admin.gateway.url) as visitor:
        visitor.sign_in(admin.headers["authorization"].removeprefix("Bearer "))
        yield Console(visitor, seat)


@pytest.fixture(scope="module")
def seat(admin):
    return admin.seat()


@pytest.fixture(params=["commands", "admin API", "console"])
def front_end(request, admin, console, seat, capsys):
    front_ends = {"commands": Commands(admin.gateway, seat, capsys), "admin API": API(admin, seat), "console": console}
    return front_ends[request.param]


def path_of(kind, seat):
    return f"seats/{seat.name}" if kind == "seat" else f"keys/{seat.key_id}"


def assert_refused(front_end, admin, kind, fields, says):
    last_change = admin.get("audit", limit=1)["data"]
    assert front_end.create(kind, fields)[: len(says)] == says
    assert admin.get("audit", limit=1)["data"] == last_change
    assert admin.send("GET", f"seats/{UNMADE}").status_code == 404


@pytest.mark.parametrize(("kind", "field", "typed", "stored"), GOOD)
def test_a_value_is_read_as_it_is_typed(front_end, admin, seat, kind, field, typed, stored):
    before = admin.call("PATCH", path_of(kind, seat), BEFORE[kind])
    assert front_end.change(kind, {field: typed}) is None
    assert before[field] != admin.get(path_of(kind, seat))[field] == stored


@pytest.mark.parametrize(("kind", "field", "typed", "reason"), BAD)
def test_a_bad_value_is_refused_by_name_and_changes_nothing(front_end, admin, kind, field, typed, reason):
    assert_refused(front_end, admin, kind, {field: typed}, f"{front_end.label(field)}: {reason}")


@pytest.mark.parametrize(("fields", "says"), CONTRADICTORY)
def test_a_keys_rules_may_not_contradict_each_other(front_end, admin, fields, says):
    assert_refused(front_end, admin, "key", fields, says)
