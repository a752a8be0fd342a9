"""The chat says what went wrong, and loses nothing."""

import json
import threading

import pytest
from playwright.sync_api import expect

from tailrace.simulator import Reply
from tests import PROJECT
from tests.javascript.chat.steps import (
    BEGINNING,
    HELD,
    TEXT,
    ask,
    begin_an_answer,
    chat_with,
    expect_answers,
    expect_status,
    give_up,
    new_tab,
    press,
    said_in,
)
from tests.support.faulty_proxy import faulty_proxy
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import Gateway
from tests.support.programs import wait_until
from tests.support.sockets import free_port

# What the released chat stored and showed after some turns of each kind, and what it then sent for "Next".
RELEASED = json.loads((PROJECT / "tests/fixtures/chat_storage.json").read_text(encoding="utf-8"))
REWIND = {"tailrace-rewind": "true"}


def expect_cancelled(request):
    assert (request.finished.wait(20), request.disconnected) == (True, True)


def expect_note(page, words):
    expect(page.locator(".note").last).to_contain_text(words)


def store(page, items):
    page.evaluate("items => Object.entries(items).forEach(([key, text]) => localStorage.setItem(key, text))", items)
    page.reload()


def refuse_tokens(page, status):
    page.route("**/token{,/*}", lambda route: route.fulfill(status=status, json={"error": {"message": "Not now"}}))


def test_an_origin_that_is_not_allowed_is_named(visitor, gateway, tmp_path):
    with chat_with(tmp_path, gateway.url, gateway.key) as url:
        page = new_tab(visitor, url)
        ask(page)
        expect_status(page, f"The gateway at {gateway.url} does not have {url} in its allowed_origins.")


def test_a_rate_limit_is_named_and_the_answer_comes_once_it_is_lifted(page, chat, upstream):
    admin, second = Admin(chat[1]), Reply(text="Second.")
    admin.call("PATCH", "seats/web-app", {"concurrency": 1})
    try:
        wait_until(lambda: chat[1].http.get("/tailrace/v1/usage", headers=chat[1].headers).json()["concurrency"])
        upstream.queue(HELD, second)
        with chat[1].open() as other:
            other.read_until(b"three")
            ask(page)
            expect_status(page, "This seat is at its limit of concurrent requests")
            upstream.release()
            other.finish()
        expect_answers(page, "Second.")
        assert page.text_content("#status") == ""
    finally:
        admin.call("PATCH", "seats/web-app", {"concurrency": None})


def test_try_again_replaces_a_failed_answer_and_failed_questions_are_not_sent_again(page, upstream):
    upstream.queue(Reply(status=402), Reply(status=402), Reply(text="Fine."))
    ask(page, "Dropped")
    expect_note(page, "not complete")
    ask(page, "Repeated")
    expect(page.locator(".note")).to_contain_text(["not complete"] * 2)
    page.reload()
    page.get_by_role("button", name="Try again").dblclick()
    expect_answers(page, "Fine.")
    assert page.locator(".question").all_text_contents() == ["Dropped", "Repeated"]
    assert [said_in(request) for request in upstream.received] == [["Dropped"], ["Repeated"], ["Repeated"]]
    expect(page.get_by_role("button", name="Try again")).to_be_hidden()


def test_try_again_repeats_a_question_that_got_no_stream(page, upstream):
    refuse_tokens(page, 403)
    ask(page)
    expect_status(page, "No answer came. Not now.")
    page.unroute_all()
    upstream.queue(Reply(text="Fine."))
    press(page, "Try again")
    expect_answers(page, "Fine.")
    assert (page.text_content("#status"), page.input_value("#prompt"), said_in(*upstream.received)) == ("", "", ["Hi"])


def test_a_tools_result_outlasts_the_failure_of_its_turn(page, upstream):
    upstream.queue(Reply(tool_calls=[("roll_die", {"sides": 6})]), Reply(status=402), Reply(text="Fine."))
    ask(page)
    press(page, "Run the tool")
    expect_note(page, "not complete")
    ask(page, "Well?")
    expect_answers(page, "Fine.")
    _, failed, last = (request.json()["messages"] for request in upstream.received)
    assert last == [*failed, {"role": "user", "content": [{"type": "text", "text": "Well?"}]}]


def test_an_outage_hides_nothing_and_never_changes_what_was_sent(visitor, upstream, tmp_path):
    gateway = Gateway(tmp_path, upstream.url, port=free_port(), allowed_origins="*", lease_timeout=1, recovery="off")
    with gateway, chat_with(tmp_path, gateway.url, gateway.key) as url:
        page = new_tab(visitor, url)
        upstream.queue(Reply(thinking="Hm", text=TEXT, fault="stall@9"))
        ask(page)
        expect(page.locator(".text")).to_have_text(BEGINNING)
        gateway.process.kill()
        gateway.process.wait(30)
        unreachable = f"The gateway at {gateway.url} cannot be reached"
        expect_status(page, unreachable)
        give_up(page)
        expect_note(page, unreachable)

        # Another tab starts with nothing but what was saved.
        second = new_tab(visitor, url)
        expect_status(second, unreachable)
        expect(second.locator(".text")).to_have_text(BEGINNING)
        second.close()

        gateway.launch()
        gateway.wait_until_listening()
        upstream.queue(Reply(thinking="Signed", text="Second."), Reply(text="Third."))
        ask(page, "Again")
        expect_answers(page, BEGINNING, "Second.")
        page.reload()
        ask(page, "More")
        expect_answers(page, BEGINNING, "Second.", "Third.")
    _, again, more = upstream.received
    assert said_in(again) == ["Hi", f"{BEGINNING} …", "Again"]
    assert more.json()["messages"][:3] == again.json()["messages"]
    assert more.json()["messages"][3]["content"][0]["thinking"] == "Signed"


def test_an_answer_that_was_finished_unseen_stays_out_of_a_conversation_that_went_on(page, upstream):
    begin_an_answer(page, upstream)
    page.context.set_offline(True)
    expect_status(page, "Reconnecting…")
    give_up(page)
    expect_note(page, "not complete")
    upstream.release()
    page.context.set_offline(False)
    upstream.queue(Reply(thinking="Signed", text="Second."), Reply(text="Third."))
    ask(page, "Again")
    expect_answers(page, BEGINNING, "Second.")
    page.reload()
    ask(page, "More")
    expect(page.locator("article").last).to_contain_text("Third.")
    expect_answers(page, BEGINNING, "Second.", "Third.")


def test_a_page_that_was_opened_in_an_outage_goes_on_by_itself(page, upstream):
    begin_an_answer(page, upstream)
    page.route("**/tailrace.js*", lambda route: route.abort())
    page.reload()
    expect_status(page, "cannot be reached")
    expect(page.locator(".text")).to_have_text(BEGINNING)
    upstream.release()
    page.unroute_all()
    expect_answers(page, TEXT)
    assert page.text_content("#status") == ""


def test_a_page_that_cannot_load_its_settings_says_so_and_tries_again(page):
    page.route("**/settings", lambda route: route.abort())
    page.reload()
    expect_status(page, "The chat's server cannot be reached.")
    page.unroute_all()
    expect_answers(page)


def test_text_that_was_read_outlives_its_stream(visitor, upstream, tmp_path):
    with (
        Gateway(tmp_path, upstream.url, allowed_origins="*", stream_retention=0.1) as gateway,
        chat_with(tmp_path, gateway.url, gateway.key) as url,
    ):
        page = new_tab(visitor, url)
        begin_an_answer(page, upstream)
        page.goto(f"{url}/static/style.css")
        upstream.release()
        path = f"/tailrace/v1/streams/{gateway.records()[0]['id']}"
        wait_until(lambda: gateway.http.get(path, headers=gateway.headers | REWIND).status_code == 410)
        for _ in range(2):
            page.goto(url)
            expect_note(page, "This answer has expired.")
            expect_answers(page, BEGINNING)


def test_a_token_that_is_refused_once_loses_nothing(page, upstream):
    begin_an_answer(page, upstream)
    refuse_tokens(page, 401)
    page.reload()
    expect_note(page, "This answer is not complete. Not now.")
    expect_answers(page, BEGINNING)
    page.unroute_all()
    upstream.release()
    press(page, "Try again")
    expect_answers(page, TEXT)
    assert (page.text_content(".note"), len(upstream.received)) == ("", 1)


def test_a_double_click_acts_once_and_the_focus_stays_in_the_box(page, upstream):
    box = page.get_by_label("Message")
    upstream.queue(HELD)
    box.fill("Hi")
    page.get_by_role("button", name="Send").dblclick(delay=60)
    expect(page.locator(".text")).to_have_text(BEGINNING)
    expect(box).to_be_focused()
    assert page.text_content(".note") == ""
    box.fill("A draft")
    page.get_by_role("button", name="Stop").dblclick(delay=60)
    expect_note(page, "Stopped.")
    expect(box).to_be_focused()
    page.get_by_role("button", name="New chat").press("Enter")
    expect(box).to_be_focused()
    expect_cancelled(*upstream.received)
    assert box.input_value() == "A draft"


@pytest.mark.parametrize("button", ["Stop", "New chat"])
def test_a_stop_while_offline_is_shown_and_outlives_the_page(visitor, upstream, tmp_path, button):
    # A page gets out of the browser's offline mode for a moment as it goes away, so the outage has to be real.
    outage, port = threading.Event(), free_port()
    with (
        Gateway(tmp_path, upstream.url, allowed_origins=f"http://127.0.0.1:{port}") as gateway,
        faulty_proxy(gateway.url, outage=outage) as gateway_url,
        chat_with(tmp_path, gateway_url, gateway.key, port) as url,
    ):
        begin_an_answer(page := new_tab(visitor, url), upstream)
        outage.set()
        visitor.set_offline(True)
        press(page, button)
        expect_status(page, "You are offline. Still trying to stop the answer…")
        page.close()
        assert not upstream.received[0].finished.is_set()
        outage.clear()
        visitor.set_offline(False)
        page = new_tab(visitor, url)
        expect_cancelled(*upstream.received)
        expect(page.locator("#status")).to_have_text("")
        assert page.locator(".text, .note").all_text_contents() == ([BEGINNING, "Stopped."] if button == "Stop" else [])


# The gateway gets the request, but its response never reaches the page.
LOSE_THE_RESPONSE = """() => {
  const send = fetch;
  window.fetch = (url, init) => {
    const response = send(url, init);
    return url.endsWith("/v1/messages") ? response.catch(() => {}).then(() => new Promise(() => {})) : response;
  };
}"""


@pytest.mark.parametrize(("reply", "stop"), [(HELD, True), (Reply(text=TEXT, fault="stall@0"), False)])
def test_an_answer_whose_id_never_came_is_stopped_after_a_reload(page, upstream, reply, stop):
    page.evaluate(LOSE_THE_RESPONSE)
    upstream.queue(reply)
    ask(page, "Lost")
    wait_until(lambda: upstream.received)
    if stop:
        press(page, "Stop")
    page.reload()
    expect_cancelled(*upstream.received)
    page.wait_for_function("!localStorage.stops")
    assert (page.input_value("#prompt"), page.text_content("#status"), len(upstream.received)) == ("Lost", "", 1)


def test_a_reload_does_not_start_an_answer_in_order_to_stop_it(page, upstream):
    page.route("**/v1/messages", lambda route: route.abort())
    ask(page)
    expect_status(page, "Reconnecting…")
    page.reload()
    expect_status(page, "Still trying to stop the answer…")
    page.unroute_all()
    page.wait_for_function("!localStorage.stops")
    assert (page.text_content("#status"), upstream.received) == ("", [])


def test_a_new_question_stops_an_answer_that_was_out_of_reach(page, upstream):
    begin_an_answer(page, upstream)
    refuse_tokens(page, 401)
    page.reload()
    expect_note(page, "not complete")
    page.unroute_all()
    upstream.queue(Reply(text="Second."))
    ask(page, "Again")
    expect_answers(page, BEGINNING, "Second.")
    expect_cancelled(upstream.received[0])


def test_a_failure_shows_an_id_that_finds_its_record(page, chat, upstream):
    admin = Admin(chat[1])
    upstream.queue(Reply(status=402))
    ask(page)
    expect_note(page, "Request id: ")
    admin.call("PATCH", "seats/web-app", {"models": "claude-opus-*"})
    try:
        wait_until(lambda: chat[1].http.get("/tailrace/v1/usage", headers=chat[1].headers).json()["models"])
        ask(page)
        expect_status(page, "Request id: ")
    finally:
        admin.call("PATCH", "seats/web-app", {"models": None})
        wait_until(lambda: not chat[1].http.get("/tailrace/v1/usage", headers=chat[1].headers).json()["models"])
    found = [admin.all("requests", id=page.text_content(shown)) for shown in (".note", "#status")]
    assert [record["error"]["type"] for (record,) in found] == ["billing_error", "permission_error"]


def test_the_chat_goes_on_when_the_storage_is_full(page, upstream):
    page.evaluate("""() => {
        for (let size = 2 ** 22, key = 0; size >= 1; )
            try { localStorage.setItem(key++, "x".repeat(size)); } catch { size /= 2; }
    }""")
    upstream.queue(Reply(text="First."), Reply(text="Second."))
    ask(page)
    expect_answers(page, "First.")
    ask(page, "More")
    expect_answers(page, "First.", "Second.")
    assert page.text_content("#status").startswith("This browser's storage is full")
    assert said_in(upstream.received[1]) == ["Hi", "First.", "More"]


def test_what_is_too_long_is_named_and_a_new_chat_takes_the_question(page, upstream):
    ask(page, "水" * 90_000)
    expect_status(page, "Not sent. This message is too long.")
    first, second = "one " * 50_000 + "?", "two " * 20_000 + "?"
    upstream.queue(Reply(text="Long."), Reply(text="Fine."))
    ask(page, first)
    expect_answers(page, "Long.")
    ask(page, second)
    expect_status(page, "Not sent. This conversation is too long to go on. Start a new chat.")
    press(page, "New chat")
    press(page, "Send")
    expect_answers(page, "Fine.")
    assert [said_in(request) for request in upstream.received] == [[first], [second]]


def test_a_draft_and_the_think_switch_survive_a_reload(page):
    expect_answers(page)
    page.get_by_label("Message").fill("Half a\nthought ")
    page.get_by_label("Think").uncheck()
    page.reload()
    expect(page.get_by_label("Message")).to_have_value("Half a\nthought ")
    expect(page.get_by_label("Think")).not_to_be_checked()


def test_a_conversation_from_the_release_opens_whole_and_goes_on(page, upstream):
    store(page, RELEASED["storage"])
    expect(page.locator("#turns :is(.question, .body, .note)")).to_have_text(RELEASED["shown"])
    upstream.queue(Reply(text="Fine."))
    ask(page, "Next")
    expect(page.locator(".text").last).to_have_text("Fine.")
    assert upstream.received[0].json()["messages"] == RELEASED["next_messages"]


def test_a_conversation_whose_thinking_no_longer_fits_goes_on_without_it(page, upstream):
    store(page, RELEASED["storage"] | {"turns": RELEASED["storage"]["turns"].replace("Hello", "Changed")})
    ask(page, "Next")
    expect_note(page, "bound to a different conversation")
    upstream.queue(Reply(text="Fine."))
    press(page, "Try again")
    expect(page.locator(".text").last).to_have_text("Fine.")
    refused, taken = upstream.received
    assert (said_in(taken), b"signature" in taken.body) == (said_in(refused), False)
