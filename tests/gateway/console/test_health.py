"""An upstream's state on an open overview, when things go wrong and when they are mended."""

import json
import select
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tailrace import APIError
from tailrace.simulator import Reply
from tests.gateway.console.browsing import sign_in
from tests.support.frames import HELLO
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import QUESTION, VERSION, Gateway
from tests.support.programs import frozen, wait_until
from tests.support.sockets import post_by_hand

NO_CREDIT = "Your credit balance is too low to access the Anthropic API."
# Each test has an upstream of its own, and all of them are one simulator.
UPSTREAMS = ["hanging", "stalling", "missing", "unpaid", "mended", "crowded", "blameless", "Zürich 100%"]


def refusal(status, message):
    return Reply(status=status, body=APIError.new(status, message).body)


def settings_in(home, url, names):
    tables = (f'[[upstreams]]\nname = "{name}"\nbase_url = "{url}"\n' for name in names)
    (home / "tailrace.toml").write_text("".join(tables), encoding="utf-8")


@pytest.fixture(scope="module")
def admin(tmp_path_factory, shared_simulator):
    settings_in(home := tmp_path_factory.mktemp("health"), shared_simulator.url, UPSTREAMS)
    with Gateway(home, recovery="off", rest_time=0.001) as gateway:
        yield Admin(gateway)


def open_overview(page, admin):
    sign_in(page, admin.gateway, admin.headers["authorization"].split()[1])


def row_of(page, name):
    return page.locator("#now li", has_text=name)


def post(admin, seat, **fields):
    headers, body = {"x-api-key": seat.key, **VERSION}, QUESTION | {"stream": True} | fields
    return admin.gateway.http.post("/v1/messages", json=body, headers=headers).status_code


def give_up_three_times(admin, seat, upstream, last_words):
    """The callers' patience runs only once their answers have stopped."""
    request = {"x-api-key": seat.key, **VERSION}, json.dumps(QUESTION | {"stream": True}).encode()
    with ExitStack() as stack:
        callers = [stack.enter_context(post_by_hand(admin.gateway.url, *request)) for _ in range(3)]
        wait_until(lambda: upstream.stalled == 3)
        for caller in callers:
            answer = b""
            while last_words not in answer:
                answer += caller.recv(65536) or pytest.fail("the gateway closed the connection")
        assert select.select(callers, [], [], 0.7)[0] == []
    wait_until(lambda: not admin.all("requests", seat=seat.name, outcome="running"))


@pytest.mark.parametrize(
    ("name", "reply", "says"),
    [
        ("hanging", Reply(fault="wait"), "The caller gave up after"),
        ("stalling", Reply(body=HELLO, fault="stall@3"), "The caller gave up after"),
        ("missing", refusal(404, "Not found"), "Not found"),
        ("unpaid", refusal(400, NO_CREDIT), NO_CREDIT),
    ],
)
def test_an_upstream_that_gives_no_answers_is_failing(page, admin, upstream, name, reply, says):
    seat = admin.seat(upstreams=name)
    assert [post(admin, seat) for _ in range(5)] == [200] * 5
    upstream.queue(*[reply] * 3)
    if reply.fault:
        give_up_three_times(admin, seat, upstream, b"Hello, " if reply.body else b"")
    else:
        assert [post(admin, seat) for _ in range(3)] == [reply.status] * 3
    open_overview(page, admin)
    expect(row_of(page, name)).to_contain_text("3 of 8 calls broke")
    expect(row_of(page, name).locator(".state")).to_have_text("failing")
    expect(trouble := page.locator(".trouble", has_text=name)).to_contain_text(says)
    # An element has no box if the page has just replaced it with a newer one.
    assert wait_until(trouble.bounding_box)["y"] < page.get_by_role("heading", name="Overview").bounding_box()["y"]
    assert "none was lost" not in page.locator("main").inner_text()


def test_a_mended_upstream_is_healthy_after_20_good_calls(page, admin, upstream):
    seat = admin.seat(upstreams="mended")
    open_overview(page, admin)
    upstream.queue(*[Reply(fault="http=500")] * 12)
    for count, status, state in ((12, 500, "failing"), (19, 200, "degraded"), (1, 200, "healthy")):
        assert {post(admin, seat, max_tokens=1) for _ in range(count)} == {status}
        expect(row_of(page, "mended").locator(".state")).to_have_text(state)
    expect(page.locator(".trouble", has_text="mended")).to_have_count(0)


def test_refusals_and_other_upstreams_calls_do_not_hide_a_failing_one(page, admin, upstream):
    seat, other = admin.seat(upstreams="Zürich 100%"), admin.seat(upstreams="crowded")
    spent = admin.seat(budget_usd=0, upstreams="Zürich 100%")
    upstream.queue(*[Reply(fault="http=500")] * 3)
    for caller, count, status in ((seat, 3, 500), (spent, 201, 402), (other, 201, 200)):
        assert {post(admin, caller, max_tokens=1) for _ in range(count)} == {status}
    open_overview(page, admin)
    expect(row_of(page, "Zürich").locator(".state")).to_have_text("failing")
    expect(row_of(page, "crowded").locator(".state")).to_have_text("healthy")


def test_callers_mistakes_say_nothing_of_the_upstream(page, admin, upstream):
    seat = admin.seat(upstreams="blameless")
    upstream.queue(*[refusal(404, "model: claude-sonet-5")] * 3, *[refusal(400, "max_tokens: too large")] * 3)
    assert [post(admin, seat, model="claude-sonet-5") for _ in range(6)] == [404] * 3 + [400] * 3
    open_overview(page, admin)
    expect(row_of(page, "blameless").locator(".state")).to_have_text("unknown")
    upstream.queue(Reply(), refusal(404, "No such file"), Reply())
    assert [post(admin, seat) for _ in range(3)] == [200, 404, 200]
    expect(row_of(page, "blameless")).to_contain_text("0 of 2 calls broke")
    expect(row_of(page, "blameless").locator(".state")).to_have_text("healthy")


def test_an_open_page_says_when_its_gateway_is_frozen_or_dead(page, tmp_path, upstream, postgresql):
    settings_in(tmp_path, upstream.url, ["Zürich 100%"])
    with Gateway(tmp_path, database_url=postgresql.new_database()) as gateway:
        assert gateway.ask().status == 200
        open_overview(page, Admin(gateway))
        expect(state := page.locator("#now .state")).to_have_text("healthy")
        with frozen(gateway.process):
            expect(page.get_by_role("alert")).to_contain_text("The gateway is not answering")
            expect(state).to_have_text("unknown")
        expect(state).to_have_text("healthy")
        expect(page.get_by_role("alert")).to_have_count(0)
        gateway.process.kill()
        expect(page.get_by_role("alert")).to_contain_text("This page shows how things stood at")
        expect(state).to_have_text("unknown")
