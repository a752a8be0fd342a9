"""Whom and what a request is for, from the caller to the reports, and erasing a name."""

import csv
import io
import json
import secrets
from decimal import Decimal
from urllib.parse import quote

import pytest

import tailrace
from tailrace.simulator import Reply
from tests.gateway.accounts.test_tokens import START, minting, token
from tests.support.frames import HELLO
from tests.support.gateway.admin import Admin, Seat, costing
from tests.support.gateway.console import Visitor, links_in, text_of
from tests.support.gateway.process import QUESTION, Gateway
from tests.support.gateway.resumable import RESUMABLE
from tests.support.programs import run_tailrace, wait_until

USER, TAGS = "tailrace-end-user", "tailrace-tags"
UUID = "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"
MARKUP = '=cmd|"<b>x</b>"&a=%41'


@pytest.fixture(scope="module")
def seat(admin):
    return admin.seat()


def attribution(answer):
    return answer.record["end_user"], answer.record["tags"]


def key_with(admin, seat, **settings):
    return Seat(admin, seat.name, admin.call("POST", "keys", {"seat": seat.name, **settings}))


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, ("from the body", {})),
        ({USER: "", TAGS: ""}, ("from the body", {})),
        ({USER: "acme", TAGS: "Feature = a=b , env=prod,env=prod,"}, ("acme", {"env": "prod", "feature": "a=b"})),
        ({USER: "Zoe%CC%88", TAGS: "off=100%,list=a%2Cb"}, ("Zoë", {"list": "a,b", "off": "100%"})),
        ({USER: "Zoë".encode(), TAGS: "city=東京".encode()}, ("Zoë", {"city": "東京"})),
    ],
)
def test_the_headers_come_before_the_body_and_never_go_upstream(seat, upstream, headers, expected):
    assert attribution(seat.ask(headers=headers, metadata={"user_id": "from the body"})) == expected
    (sent,) = upstream.received
    assert ("tailrace" in str(list(sent.headers)).lower(), b"from the body" in sent.body) == (False, True)


@pytest.mark.parametrize(
    ("name", "value", "says"),
    [
        (USER, "x" * 201, "1 to 200 characters"),
        (USER, "a%00b", "no control characters"),
        (USER, b"Zo\xeb", "UTF-8"),
        (TAGS, "search", "has no value"),
        (TAGS, "env=", "a value for env"),
        (TAGS, "größe=1".encode(), "is not a tag's name"),
        (TAGS, "env=prod,ENV=dev", "env comes twice"),
        (TAGS, ",".join(f"t{number}=1" for number in range(11)), "at most 10 tags"),
        (TAGS, ",".join(f"t{number}={'x' * 100}" for number in range(9)), "800 bytes"),
    ],
)
def test_a_bad_header_gets_a_400_that_says_why(seat, upstream, name, value, says):
    answer = seat.ask(headers={name: value})
    message = answer.record["error"]["message"]
    assert (answer.status, message.startswith(f"{name}: "), says in message, upstream.received) == (400, True, True, [])


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"user_id": json.dumps({"device_id": "ab" * 32, "account_uuid": "", "session_id": UUID})}, None),
        ({"user_id": f"user_{'ab' * 32}_account__session_{UUID}"}, None),
        ({"user_id": f"user_{'ab' * 32}_account_{UUID}_session_{UUID}"}, None),
        ({"user_id": "user_42"}, "user_42"),
        ({"user_id": '{"id": 7}'}, '{"id": 7}'),
        ({"user_id": "a\0b\ud800"}, "a\\x00b\\ud800"),
        *(({"user_id": value}, None) for value in (None, 7, ["a"], " ", "x" * 100_000)),
        *((value, None) for value in (None, "ann", [])),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_no_metadata_is_refused_and_claude_codes_names_nobody(seat, upstream, metadata, expected):
    upstream.queue(Reply(body=HELLO))
    answer = seat.ask(metadata=metadata)
    assert (answer.status, answer.record["end_user"]) == (200, expected)


def test_long_names_stay_apart_and_are_found_as_they_were_sent(admin, seat):
    names = ["🌊" * 300 + ending for ending in "ab"]
    records = [seat.ask(metadata={"user_id": name}).record for name in names]
    for name, record in zip(names, records, strict=True):
        assert admin.all("requests", end_user=name) == admin.all("requests", end_user=record["end_user"]) == [record]


def test_what_a_key_fixes_cannot_be_overridden_and_outlives_rotation(admin, seat):
    fixed = key_with(admin, seat, end_user="partner", tags="env=prod")
    rotated = Seat(admin, seat.name, admin.call("POST", f"keys/{fixed.key_id}/rotate", {"overlap": "1h"}))
    own = {"headers": {USER: "other", TAGS: "env=dev,feature=search"}, "metadata": {"user_id": "other"}}
    assert attribution(rotated.ask(**own)) == ("partner", {"env": "prod", "feature": "search"})
    assert attribution(fixed.ask(headers={TAGS: "broken"})) == ("partner", {"env": "prod"})
    seat.ask(**own)
    assert [row["end_user"] for row in fixed.get("usage", by="end-user")["data"]] == ["partner"]
    assert fixed.get("usage", end_user="other")["error"]["type"] == "permission_error"
    cleared = admin.call("PATCH", f"keys/{rotated.key_id}", {"end_user": None, "tags": None})
    assert (cleared["end_user"], cleared["tags"]) == (None, {})


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({}, (None, {"plan": "gold"})),
        ({"user": "ann", "tags": {"plan": "free"}}, ("ann", {"plan": "free"})),
        ({"user": "ann", "end_user": "acme"}, ("acme", {"plan": "gold"})),
    ],
)
def test_a_browser_can_add_tags_but_cannot_name_an_end_user(gateway, terms, expected):
    headers = {"x-api-key": token(gateway, **START, **terms), USER: "victim", TAGS: "plan=gold"}
    assert attribution(gateway.ask(headers=headers, metadata={"user_id": "victim"})) == expected


def test_a_token_with_bad_tags_is_not_made(gateway, admin, seat):
    full = key_with(admin, seat, tags={f"t{number}": number for number in range(10)})
    for key, tags, says in [(seat.key, {"a b": "c"}, "not a tag's name"), (full.key, {"a": "b"}, "at most 10 tags")]:
        refused = minting(gateway, key, **START, tags=tags)
        assert (refused.status_code, says in refused.text) == (400, True)


def test_a_refused_request_keeps_its_attribution(admin):
    answer = admin.seat(budget_usd=0).ask(headers={TAGS: "env=prod"}, metadata={"user_id": "ann"})
    assert (answer.status, attribution(answer)) == (402, ("ann", {"env": "prod"}))


def test_the_python_client_sends_its_own_and_a_calls(gateway, admin, seat):
    with tailrace.Client(base_url=gateway.url, api_key=seat.key, end_user=7, tags={"env": "a", "app": "b"}) as client:
        client.create(**QUESTION)
        client.create(**QUESTION, end_user="100%25 Zoë", tags={"env": "x,y=%2C 世界"})
        with pytest.raises(ValueError, match="not a tag's name"):
            client.create(**QUESTION, tags={"a,b": "c"})
    assert [(one["end_user"], one["tags"]) for one in admin.get("requests", seat=seat.name, limit=2)["data"]] == [
        ("100%25 Zoë", {"app": "b", "env": "x,y=%2C 世界"}),
        ("7", {"app": "b", "env": "a"}),
    ]


def test_every_front_end_gives_the_same_report_and_keeps_text_as_text(gateway, admin, upstream):
    team = admin.call("POST", "teams", {"name": secrets.token_hex(4)})["name"]
    seat = admin.seat(team=team)
    for name, dollars in [("ann", "0.114"), (MARKUP, "0.2"), (MARKUP, "0.3")]:
        upstream.queue(costing(dollars))
        seat.ask(headers={USER: quote(name), TAGS: f"cost_usd={quote(name)}"})
    admin.call("PATCH", f"seats/{seat.name}", {"team": None})
    query = {"by": "End User, tag:cost_usd", "team": team, "sort": "cost"}
    flags = [word for name, value in query.items() for word in (f"--{name}", value)]
    rows = admin.all("usage", **query, limit=1)
    assert [(row["end_user"], row["tag:cost_usd"], row["cost_usd"]) for row in rows] == [
        (MARKUP, MARKUP, "0.5"),
        ("ann", "ann", "0.114"),
    ]
    assert rows == gateway.command("usage", *flags) == seat.get("usage", by=query["by"], sort="cost")["data"]
    assert gateway.run("usage", *flags).splitlines()[1].startswith(f"{MARKUP}  {MARKUP}  ")
    exported = csv_rows(gateway.run("usage", *flags, "--format", "csv"))
    assert (exported[0]["end_user"], csv_rows(admin.send("GET", "usage", **query, format="csv").text)) == (
        f"'{MARKUP}",
        exported,
    )
    month = {"month": "this month", "team": team}
    statement = csv_rows(gateway.run("statement", "--month", "this month", "--team", team))
    assert [(line["line"], line["team"], line["seat"], line["amount_usd"], line["final"]) for line in statement] == [
        ("seat", team, seat.name, "0.61", "false"),
        ("team", team, "", "0.61", "false"),
        ("total", "", "", "0.61", "false"),
    ]
    assert csv_rows(admin.send("GET", "statement", **month).text) == statement
    with Visitor(gateway.url) as console:
        console.sign_in(admin.headers["authorization"].removeprefix("Bearer "))
        page = console.get("usage", params=query)
        assert (f"{MARKUP} {MARKUP} 2 " in text_of(page), "<b>x" in page.text) == (True, False)
        listed = console.get(links_in(page, "2")[0])
        assert ("2 requests In all $0.50" in text_of(listed), "<b>x" in listed.text) == (True, False)
        assert text_of(listed).index("$0.3000") < text_of(listed).index("$0.2000")
        assert console.get("usage.json", params=query).json() == rows
        assert csv_rows(console.get("usage.csv", params=query).text) == exported
        assert csv_rows(console.get("statement.csv", params=month).text) == statement
        assert "Group by: expected one of seat, key" in console.says("usage", by="colour")


@pytest.mark.parametrize(
    ("path", "query", "says"),
    [
        ("usage", {"by": "tag"}, "tag:NAME"),
        ("usage", {"by": "tag:"}, "not a tag's name"),
        ("usage", {"by": ","}, "1 to 6 groupings"),
        ("usage", {"tag": "env"}, "has no value"),
        ("usage", {"end_user": " "}, "it is empty"),
        ("usage", {"format": "csv", "limit": "1"}, "limit is not a parameter"),
        ("usage", {"by": "end-user", "sort": "cost", "after": "WyJhIiwiYiJd"}, "an earlier page"),
        ("requests", {"sort": "name"}, "time, cost"),
        ("statement", {"month": "November"}, "a month with its year"),
        ("statement", {"month": "2026-11-01"}, "a month with its year"),
    ],
)
def test_a_bad_report_says_what_is_wrong(admin, path, query, says):
    refused = admin.send("GET", path, **query)
    assert (refused.status_code, says in refused.text) == (400, True)


def test_an_erased_name_is_nowhere_and_a_request_that_was_running_does_not_bring_it_back(tmp_path, upstream):
    name = "ann@example.com"
    upstream.queue(costing("0.1"), costing("0.2"), Reply(body=HELLO, fault="stall@3"))
    with Gateway(tmp_path, upstream.url) as gateway:
        admin = Admin(gateway)
        seat = admin.seat()
        fixed, browser = key_with(admin, seat, end_user=name), token(gateway, seat.key, **START, user=name)
        fixed.ask()
        seat.ask(headers={"x-api-key": browser, **RESUMABLE})
        with seat.open(headers={USER: name}) as live:
            live.read_until(b"Hello")
            assert name.encode() in gateway.stored_bytes()
            done = run_tailrace("erase-end-user", name, home=tmp_path)
            upstream.release()
            live.finish()
        (row,) = admin.all("usage", by="end-user")
        assert f"show {row['end_user']}. Records that were changed: 3. Keys that were changed: 1." in done.stderr
        assert (row["requests"], Decimal(row["cost_usd"]) > Decimal("0.3")) == (3, True)
        entry = admin.get("audit", limit=1)["data"][0]
        assert (entry["action"], entry["subject"]) == ("end_user.erase", row["end_user"])
        wait_until(lambda: gateway.http.get("/tailrace/v1/usage", headers={"x-api-key": browser}).status_code == 401)
        wait_until(lambda: fixed.get("usage", by="end-user")["data"] == [row])
        assert admin.call("POST", "end-users/erase", {"end_user": name})["kept_as"] is None
        assert run_tailrace("erase-end-user", name, home=tmp_path).returncode == 1
    assert (name.encode() in gateway.stored_bytes(), name in gateway.log) == (False, False)


def test_a_request_that_failed_over_costs_each_upstream_what_was_spent_there(tmp_path, upstream):
    tables = (f"[[upstreams]]\nname = '{name}'\nplatform = 'anthropic'\nbase_url = '{upstream.url}'\n" for name in "ab")
    (tmp_path / "tailrace.toml").write_text("".join(tables))
    upstream.queue(Reply(body=HELLO, fault="error=overloaded_error@3"), costing("0.1"))
    with Gateway(tmp_path, retry_delay=0.001) as gateway:
        first, _ = gateway.ask(mode="atomic").record["attempts"]
        rows = gateway.command("usage", "--by", "upstream")
    assert [(row["upstream"], row["requests"], row["cost_usd"], row["recovery_cost_usd"]) for row in rows] == [
        ("a", 0, first["cost_usd"], first["cost_usd"]),
        ("b", 1, "0.1", "0"),
    ]
