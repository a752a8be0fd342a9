"""The list of requests: its filters, its figures and its exports."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import httpx2
import pytest
from playwright.sync_api import expect

from tailrace.gateway.console.formats import dollars
from tailrace.simulator import Reply
from tests.gateway.console.browsing import press, sign_in
from tests.support.frames import HELLO
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.console import text_of
from tests.support.gateway.history import insert, keys_in, made_up
from tests.support.gateway.process import Gateway
from tests.support.programs import run_tailrace, wait_until


@pytest.fixture
def listing(page, gateway, token):
    sign_in(page, gateway, token)
    press(page, "Requests", "link")
    return page


@pytest.fixture
def busy(tmp_path, upstream):
    """A gateway with records for the last ten days, of which there are more than a filtered list counts."""
    with Gateway(tmp_path, upstream.url) as gateway:
        (admin := Admin(gateway)).seat()
        with closing(sqlite3.connect(gateway.database)) as database:
            admin.rows = list(made_up(10_050, keys_in(database), datetime.now(UTC) - timedelta(days=10), 10))
            insert(database, admin.rows)
            wait_until(lambda: not database.execute("SELECT 1 FROM requests WHERE NOT totalled").fetchone())
        yield admin


def search(page, button="Filter", **fields):
    for label, value in fields.items():
        page.get_by_role("search").get_by_label(label.replace("_", " ")).fill(value)
    # In Firefox, a key that is pressed just after a download does not reach the page.
    page.get_by_role("button", name=button).click()


def summary_of(page):
    return page.get_by_role("region", name="Matching requests").locator("header")


def cost_of(rows):
    return dollars(sum(Decimal(row["cost_usd"]) for row in rows))


def exported(page, action):
    with page.expect_download() as download:
        action()
    return download.value.suggested_filename, json.loads(download.value.path().read_bytes())


def test_the_list_counts_its_matches_and_gives_each_failures_cause(listing, admin, upstream):
    seat = admin.seat(models="claude-sonnet-5")
    admin.call("PATCH", f"keys/{seat.key_id}", {"name": f"Laptop {seat.name}"})
    upstream.queue(costing("2"), costing("0.5"), Reply(fault="http=529"), Reply(body=HELLO, fault="error@3"))
    for session in (f"one-{seat.name}", None, None, None):
        seat.ask(headers={"x-claude-code-session-id": session})
    seat.ask(model="claude-opus-5-6")

    search(listing, key=f"laptop {seat.name}")
    expect(summary_of(listing)).to_have_text(re.compile(r"5 requests\s+In all est. \$2.50"))
    causes = ["403 This seat may not use claude-opus-5-6", "mid-stream The simulator was", "529 The simulator was"]
    expect(listing.locator(".cause")).to_contain_text(causes)
    search(listing, model="Opus")
    expect(summary_of(listing)).to_have_text(re.compile(r"1 request\s+In all \$0.00"))
    search(listing, key=seat.key, model="", session=f"one-{seat.name}")
    expect(summary_of(listing)).to_have_text(re.compile(r"1 request\s+In all \$2.00"))
    wait_until(lambda: seat.key not in listing.evaluate("location.href") + listing.content())


def test_a_pasted_error_opens_its_request_whatever_else_is_in_the_form(listing, admin, upstream):
    upstream.queue(Reply(fault="http=529"))
    answer = admin.seat().ask()
    search(listing, model="haiku", request_id=f"529 Overloaded (request_id: {answer.headers['request-id']}, path: /)")
    expect(listing.get_by_role("heading", level=1)).to_contain_text(answer.record["id"])


def test_an_export_has_the_filters_that_are_typed_and_says_why_it_cannot(listing, admin, token):
    seat = admin.seat()
    record, _ = seat.ask().record, admin.seat().ask()
    assert exported(listing, lambda: search(listing, "Export JSON", seat=seat.name)) == ("requests.json", [record])
    search(listing, "Export JSON", since="lately")
    expect(listing.get_by_role("alert")).to_contain_text("Since: 'lately' is not a date")
    search(listing, "Export JSON", since="", model="none")
    expect(listing.get_by_role("status")).to_have_text("There is nothing to export.")

    listing.context.clear_cookies()
    search(listing, "Export JSON", model="")
    listing.get_by_label("Admin token").fill(token)
    assert exported(listing, lambda: listing.keyboard.press("Enter"))[1] == [record]


def test_figures_agree_across_pages_and_a_prune_is_pointed_out(page, busy):
    def says(path, **query):
        return text_of(busy.gateway.http.get(f"/console/{path}", params=query, headers=busy.headers))

    def on_the_list(since):
        return re.search(r"([\d,]+) requests since", says("requests", since=since))[1]

    for period in ("24h", "7d"):
        # A record may leave the period between two pages.
        before, overview, after = on_the_list(period), says("", period=period), on_the_list(period)
        assert re.search(r"Requests ([\d,]+) ", overview)[1] in (before, after)
        assert re.search(r"Requests Tokens Spend \w+ ([\d,]+) ", overview)[1] in (before, after)
    rows = busy.rows
    assert f"10,050 requests In all est. {cost_of(rows)}" in says("requests")
    newest = f"More than 10,000 requests The newest 10,000 cost est. {cost_of(rows[50:])}"
    assert newest in says("requests", upstream="anthropic")
    assert f"10,050 requests In all est. {cost_of(rows)}" in says("requests", key=rows[0]["key_id"])

    day = busy.call("POST", "prune", {"before": "2d"})["before"][:10]
    kept, warning = [row for row in rows if row["created_at"] >= day], f"Records from before {day} have been pruned"
    sign_in(page, busy.gateway, busy.headers["authorization"].split()[1])
    press(page, "Requests", "link")
    expect(summary_of(page)).to_have_text(f"{len(kept):,} requests In all est. {cost_of(kept)}")
    expect(page.get_by_role("note")).to_contain_text(warning)
    search(page, since="1d")
    expect(summary_of(page)).to_contain_text("since")
    expect(page.locator("main")).not_to_contain_text(warning)
    name, records = exported(page, lambda: search(page, "Export JSON", since="7d"))
    assert (name, len(records)) == (f"requests-pruned-before-{day}.json", len(kept))
    expect(page.get_by_role("status")).to_contain_text(warning)
    assert warning in run_tailrace("requests", "--limit", "1", "--format", "csv", home=busy.gateway.home).stderr
    pruned = [busy.get("requests", since=since)["pruned_before"] for since in ("7d", "1d")]
    assert pruned == [f"{day}T00:00:00Z", None]


def test_an_export_that_a_prune_overtakes_does_not_look_whole(busy):
    with closing(sqlite3.connect(busy.gateway.database)) as database, database:
        # The export must be larger than the sockets' buffers, so that it waits for its reader.
        database.execute("UPDATE requests SET stop_reason = printf('%.3000c', 'x')")
    with busy.gateway.http.stream("GET", "/console/requests.json", headers=busy.headers) as response:
        busy.call("POST", "prune", {"before": "2d"})
        with pytest.raises(httpx2.TransportError):
            response.read()
