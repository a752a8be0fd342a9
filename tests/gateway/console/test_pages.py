import csv
import html
import io
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import parse_qsl

import pytest

from tailrace.gateway.console.formats import FILTERS
from tailrace.simulator import Reply
from tests.support.frames import HELLO, HELLO_CUT, error
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.console import Visitor, links_in, text_of
from tests.support.gateway.cuts import (
    AFTER_TOOL_CALL,
    IN_A_THREAD,
    NOT_VERIFIED,
    PAUSED_TURN,
    PREFILL,
    REFUSED,
    REWIND,
    USER_TURN,
    VOID_THINKING,
)
from tests.support.gateway.history import insert, keys_in, made_up
from tests.support.gateway.process import Gateway
from tests.support.gateway.resumable import RESUMABLE
from tests.support.programs import wait_until


@pytest.fixture
def own(tmp_path, upstream):
    """A gateway that nothing else has used."""
    with Gateway(tmp_path, upstream.url, retry_delay=0.001) as gateway, Visitor(gateway.url) as console:
        admin = Admin(gateway)
        console.sign_in(admin.headers["authorization"].split()[1])
        yield admin, console


def test_the_overview_from_its_first_day(own, upstream):
    admin, console = own
    assert "Make a seat for a person" in console.says("")
    assert ("No seats yet" in console.says("seats"), "No requests yet" in console.says("requests")) == (True, True)
    ana, bob = admin.seat("ana"), admin.seat("bob")
    assert "Point a client at the gateway" in console.says("")
    assert "no calls idle" in console.says("now")

    upstream.queue(costing("2"), Reply(fault="http=529"), costing("0.5"), Reply(fault="http=400"))
    outcomes = [ana.ask(), bob.ask(), bob.ask(headers=RESUMABLE)]
    upstream.queue(Reply(body=HELLO_CUT))
    outcomes += [bob.ask(mode="safe"), bob.ask(model=None)]
    assert [one.record["outcome"] for one in outcomes] == ["complete", "recovered", "failed", "failed", "failed"]
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    with ana.open() as live:
        running = console.says("now")
        upstream.release()
        live.finish()
    assert "Running now 1 Seat Model For Output ana claude-sonnet-5" in running
    assert "2 of 4 calls broke degraded" in running
    for period in ("24h", "7d", "30d", "90d"):
        said = console.says("", period=period)
        assert "Spend $2.50" in said
        assert "Broke 2 33.3% of requests Recovered 50% 1 of 2 ; 1 not recovered" in said
        assert re.search(r"Tokens Spend ana 2 200k \$2\.00 bob 4 50k \$0\.50", said)
        assert "claude-sonnet-5 5 250k $2.50 No model 1 0 $0.00" in said
    assert "Nothing is streaming" in said
    (unrecovered,) = links_in(console.get(""), "1 not recovered")
    assert re.findall(r'title="(trq_\w+)"', console.get(unrecovered).text) == [outcomes[3].record["id"]]

    upstream.queue(*[Reply(fault="http=500")] * 3)
    for _ in range(3):
        ana.ask(mode="off")
    assert "5 of 8 calls broke failing" in console.says("now")


def test_charts_pages_and_exports_agree_with_the_ledger(own):
    admin, console = own
    for _ in range(7):
        admin.seat()
    with closing(sqlite3.connect(admin.gateway.database)) as database:
        rows = list(made_up(450, keys_in(database), datetime.now(UTC) - timedelta(days=3), 3))
        insert(database, rows)
        wait_until(lambda: not database.execute("SELECT 1 FROM requests WHERE NOT totalled").fetchone())

    page = console.get("", params={"period": "7d"})
    for day in admin.all("usage", by="day"):
        date = datetime.fromisoformat(day["day"])
        drawn = re.findall(rf"<title>{date:%b} {date.day}: \$([\d.]+)", page.text)
        assert [float(amount) for amount in drawn] == [pytest.approx(float(day["cost_usd"]), abs=0.0051)] * 2
    by_seat = re.search(r"Seat Requests Tokens Spend (.*?) By model", text_of(page))[1]
    assert (by_seat.count("$"), "All others" in by_seat) == (6, True)
    assert sum(map(int, re.findall(r" (\d+) [\d.]+[kM] \$", by_seat))) == 450

    wanted = [row["id"] for row in reversed(rows) if row["outcome"] == "complete"]
    pages = [console.get("requests", params={"outcome": "Complete ", "seat": "", "since": "1w"})]
    while older := links_in(pages[-1], "Older"):
        pages.append(console.get(older[0]))
    assert [found for page in pages for found in re.findall(r'title="(trq_\w+)"', page.text)] == wanted
    (as_json,), (as_csv,) = (
        links_in(console.get(f"{pages[0].url}&export={kind}"), "download it") for kind in ("json", "csv")
    )
    assert console.get(as_json).json() == admin.all("requests", outcome="complete")
    exported = console.get(as_csv).content.decode("utf-8-sig")
    assert exported == admin.gateway.run("requests", "--outcome", "complete", "--format", "csv")
    assert [row["id"] for row in csv.DictReader(io.StringIO(exported))] == wanted
    assert console.get("requests.json", params={"outcome": "cancelled"}).json() == []

    one = rows[7]
    seat = admin.get(f"keys/{one['key_id']}")["seat"]
    for name, column in (("key", "key_id"), ("session", "session_id"), ("model", "model")):
        value = one[column] or "claude-opus-5-6"
        same = [row["id"] for row in reversed(rows) if row[column] == value and row["seat_id"] == one["seat_id"]]
        assert same
        assert [record["id"] for record in admin.all("requests", seat=seat, **{name: value})] == same


@pytest.mark.parametrize(
    ("query", "says"),
    [
        ({"since": "lately"}, "Since: 'lately' is not a date"),
        ({"seat": "nobody at all"}, "There is no seat named 'nobody at all'"),
        ({"outcome": "fine"}, "Outcome: expected one of running, complete"),
        ({"after": "x"}, "Page: expected"),
        ({"id": "req_none"}, "There is no request with that id, ours (trq_…) or an upstream's (req_…)"),
        ({"id": " TRQ_none "}, "There is no request with that id"),
        ({"colour": "red"}, "is not a parameter"),
    ],
)
def test_a_search_that_makes_no_sense_says_why(console, query, says):
    answer = console.get("requests", params=query)
    assert (answer.status_code in (400, 404), says in text_of(answer)) == (True, True)


def test_a_recovered_request_shows_each_attempt_and_its_cost(console, admin, upstream):
    # The gateway sees a gap only if it has read what came before it, so the first stall waits for that.
    upstream.queue(Reply(fault="wait=0.2,stall@5,stall=0.05@5,close@9"))
    with (seat := admin.seat()).open(mode="safe", model="claude-haiku-4-5") as live:
        live.read_until(b"text_delta")
        upstream.release()
        live.finish()
    record = seat.get(f"requests/{live.id}")
    first, second = (attempt["timing"] for attempt in record["attempts"])
    order = ["started_ms", "headers_ms", "first_token_ms", "longest_gap_at_ms", "ended_ms"]
    times = [timing[name] for timing in (first, second) for name in order if timing[name] is not None]
    assert times == sorted(times)
    assert (first["headers_ms"] >= 190, first["longest_gap_ms"] > 0, times[-1] <= record["duration_ms"]) == (True,) * 3
    said = console.says(f"requests/{record['id']}")
    assert "recovered Ended by the model The model finished its turn. It took 2 attempts" in said
    assert re.search(
        "Attempt 1 .*Sent to .*First token.*Longest gap.*Cut .*Attempt 2 .*prefill.*Splice.*Complete", said
    )
    lines = [line for attempt in record["attempts"] for line in attempt["cost_lines"]]
    for line in lines:
        assert f"{line['count']} ${line['rate']} a million {'est. ' * line['estimated']}${line['usd']} " in said
    assert {line["estimated"] for line in lines} == {True, False}
    assert f"Total est. ${sum(Decimal(line['usd']) for line in lines).normalize():f}" in said


@pytest.mark.parametrize(
    ("case", "says"),
    [
        (VOID_THINKING, "Attempt 2 .*Sent again .*Void thinking The thinking that was cut is marked void.*Complete"),
        (PREFILL, "Attempt 2 .*as prefill .*Splice joined exactly.*Complete"),
        (USER_TURN, "Attempt 2 .*a user turn that asks for the rest .*joined where the model repeated.*Complete"),
        (PAUSED_TURN, "Attempt 2 .*as a paused turn .*Splice added after the blocks so far.*Complete"),
        (REWIND, "Attempt 2 .*Sent again .*Rewind The reader is told to drop the whole answer.*Complete"),
        (
            AFTER_TOOL_CALL,
            "recovered Ended by the gateway .*broke after a whole tool call.*Cut .*Finished after a tool call",
        ),
        (
            NOT_VERIFIED,
            "failed .*could not be verified. With a reader that can rewind.*(User turn not verified .*){2}",
        ),
        (REFUSED, "failed .*It then refused the user turn that asked for the rest.*Attempt 2 .*User turn refused"),
        (IN_A_THREAD, "failed .*could not go on from it. A reader that can rewind.*decline_threads"),
    ],
)
def test_a_request_says_how_it_was_recovered_or_why_not(console, admin, upstream, case, says):
    said = console.says(f"requests/{case.record_from(admin.seat(), upstream)['id']}")
    assert re.search(says, said), said
    assert ("Void thinking" in said, "Rewind" in said) == (case is VOID_THINKING, case is REWIND)


def test_a_share_is_100_percent_only_if_nothing_was_lost():
    assert [*map(FILTERS["percent"], (0.999, 0.99999, 1))] == ["99.9%", ">99.9%", "100%"]


def test_a_stall_is_the_longest_gap(impatient_gateway, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    (attempt,) = impatient_gateway.ask().record["attempts"]
    assert (attempt["ending"], attempt["timing"]["longest_gap_ms"] >= 2990) == ("stall", True)


@pytest.mark.parametrize(
    ("reply", "fields", "says"),
    [
        (Reply(), {"max_tokens": 2}, "Ended by the model The answer reached the request's max_tokens"),
        (Reply(), {"stream": False}, "Ended by the model The model finished its turn"),
        (Reply(body=HELLO_CUT), {}, "Ended by the upstream The upstream's response ended before the answer did"),
        (Reply(body=HELLO_CUT + error()), {"mode": "safe"}, "with an error. Part of the answer had already gone out"),
        (Reply(fault="http=529"), {}, "Ended by the upstream The upstream answered with an error. Recovery was off"),
        (Reply(fault="http=400"), {}, "It refused the request as it was written"),
        (Reply(fault="http=404"), {}, "or its address in the settings is wrong"),
        (None, {"model": "claude-opus-5-6"}, "Ended by the gateway The gateway refused the request"),
    ],
)
def test_a_request_says_which_side_ended_it(console, admin, upstream, reply, fields, says):
    upstream.queue(*filter(None, [reply]))
    record = admin.seat(models="claude-sonnet-5").ask(**fields).record
    assert says in console.says(f"requests/{record['id']}")


def test_a_request_that_its_caller_left_says_so(console, admin, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    with admin.seat().open() as live:
        assert "running It is still running" in console.says(f"requests/{live.id}")
    wait_until(lambda: "abandoned Ended by the caller" in console.says(f"requests/{live.id}"))


def test_limits_are_read_as_typed_and_a_mistake_keeps_the_form(console, admin):
    seat = admin.seat(concurrency=3)
    path, typed = f"{console.page_of(seat)}/limits", {"budget_usd": " $1,000 ", "period": "day", "concurrency": ""}
    refused = console.submit(path, **typed, rpm="lots")
    assert (refused.status_code, "Requests a minute: expected a whole number" in refused.text) == (400, True)
    assert ('value=" $1,000 "' in refused.text, admin.get(f"seats/{seat.name}")["budget_usd"]) == (True, None)
    assert "$0.00 of $1,000.00 today" in text_of(console.submit(path, **typed, models="a, b-*", suspended="on"))
    limits = admin.get(f"seats/{seat.name}")
    assert [limits[name] for name in ("budget_usd", "concurrency", "models", "suspended")] == [
        "1000",
        None,
        ["a", "b-*"],
        True,
    ]
    entry = admin.get("audit", limit=1)["data"][0]
    assert (entry["action"], entry["actor"].endswith("(tests)")) == ("seat.change", True)
    assert console.submit("seats", name=seat.name.upper()).status_code == 409


def test_a_key_is_changed_and_rotated_from_its_own_seat_only(console, admin):
    seat, other = admin.seat(), admin.seat()
    here = console.page_of(seat)
    assert console.submit(f"{here}/revoke-key", key=other.key_id).status_code == 404
    console.submit(f"{here}/change-key", key=seat.key_id, name="ci", recovery="atomic", capture="on")
    rotated = console.submit(f"{here}/rotate-key", key=seat.key_id, overlap="1h")
    secret = re.search(r'id="new-key">(\w+)<', rotated.text)[1]
    old, new = admin.all("keys", seat=seat.name)
    assert (old["revoked_at"], bool(old["expires_at"]), old["replaced_by"]) == (None, True, new["id"])
    assert (new["name"], new["recovery"], new["capture"], new["hint"][-4:]) == ("ci", "atomic", True, secret[-4:])
    assert (rotated.text.count(secret), secret in console.get(here).text) == (5, False)
    assert secret not in console.get("requests", params={"key": secret}).text


def test_a_form_saves_only_what_was_edited_in_it(console, admin):
    seat = admin.seat(rpm=5, suspended=True)
    admin.call("PATCH", f"keys/{seat.key_id}", {"capture": True})
    here = console.page_of(seat)
    key_form, limits = (
        dict(parse_qsl(was := html.unescape(found), keep_blank_values=True), was=was)
        for found in re.findall(r'name="was" value="([^"]*)"', console.get(here).text)
    )
    admin.call("PATCH", f"seats/{seat.name}", {"models": "claude-haiku-*", "rpm": 9})
    admin.call("PATCH", f"keys/{seat.key_id}", {"capture": False})
    del limits["suspended"]
    assert "did you mean anthropic?" in console.submit(f"{here}/limits", **limits | {"upstreams": "antropic"}).text
    page = console.submit(f"{here}/limits", **limits | {"concurrency": "2"})
    now = admin.get(f"seats/{seat.name}")
    assert [now[name] for name in ("concurrency", "rpm", "models", "suspended")] == [2, 9, ["claude-haiku-*"], False]
    assert seat.ask(model=re.search(r'model="([\w-]+)"', page.text)[1]).status == 200

    refused = console.submit(f"{here}/change-key", key=seat.key_id, **key_form | {"name": "ci", "expires_at": "soon"})
    assert ("data-failed" in refused.text, 'value="ci"' in refused.text) == (True, True)
    console.submit(f"{here}/change-key", key=seat.key_id, **key_form | {"name": "ci"})
    assert [admin.get(f"keys/{seat.key_id}")[name] for name in ("name", "capture")] == ["ci", False]


def test_revoking_the_playgrounds_key_stops_it(own):
    admin, console = own
    assert console.submit("playground/token", model="m", max_tokens=1).status_code == 200
    admin.call("POST", f"keys/{admin.all('keys')[0]['id']}/revoke")
    assert console.submit("playground/token", model="m", max_tokens=1).status_code == 409
