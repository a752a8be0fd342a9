import json
import re
import subprocess
import sys

from playwright.sync_api import expect

import tailrace
from tailrace.recovery.table import RecoveryMethod
from tailrace.simulator import Reply
from tests.gateway.console.browsing import press, sign_in
from tests.support.frames import HELLO_CUT, STOP, close_block, end, error, open_block, start, text
from tests.support.gateway.process import Gateway
from tests.support.isolation import environment
from tests.support.programs import require_program, wait_until

MARKUP = """<img src=x onerror="alert(1)">'`<b>`{{7*7}}"""


def test_from_signing_in_to_revoking_a_key(page, gateway, token, upstream, admin, tmp_path):
    require_program("curl")
    sign_in(page, gateway, token)
    assert page.evaluate("document.cookie") == ""
    press(page, "Seats", "link")
    page.get_by_label("Name").fill("Zoë's shop")
    press(page, "Create seat")
    page.get_by_label("What it is for").fill("laptop")
    press(page, "Create key")
    key = page.locator("#new-key").inner_text()
    snippets = page.locator(".tabs pre").all_text_contents()
    page.reload()
    assert (len(admin.all("keys", seat="Zoë's shop")), key in page.content()) == (1, False)

    def run(*command):
        return subprocess.run(command, env=environment(tmp_path), capture_output=True, check=True).stdout

    whole = tailrace.assemble([run("sh", "-c", snippets[0])]).text
    assert (whole.startswith("This is the Tailrace"), run(sys.executable, "-c", snippets[1]).decode()) == (True, whole)

    press(page, "Requests", "link")
    page.get_by_label("Seat").fill("zoë's shop")
    press(page, "Filter")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.locator("tbody a").first.press("Enter")
    expect(page.get_by_role("heading", name="Ended by the model")).to_be_visible()

    press(page, "Zoë's shop", "link")
    page.get_by_label("Budget, in dollars").fill("$0.0001")
    press(page, "Save limits")
    expect(page.get_by_role("img", name="100% of the budget is spent")).to_be_visible()
    wait_until(lambda: gateway.ask(headers={"x-api-key": key}).status == 402)

    press(page, "Revoke laptop")
    press(page, "Revoke key")
    expect(page.get_by_role("status")).to_contain_text("The key is revoked")
    wait_until(lambda: gateway.ask(headers={"x-api-key": key}).status == 401)


def test_markup_stays_text_and_fits_a_phone(page, gateway, token, admin, upstream):
    seat = admin.seat(MARKUP + "W" * 50)
    admin.call("PATCH", f"keys/{seat.key_id}", {"name": MARKUP})
    upstream.queue(Reply(body=start(model=MARKUP) + open_block() + text("Hi") + error(MARKUP, MARKUP)))
    upstream.queue(
        Reply(body=start(model=MARKUP) + open_block() + text("Hi") + close_block() + end(output_tokens=10**9) + STOP)
    )
    record = seat.ask(model=MARKUP, headers={"x-claude-code-session-id": MARKUP}).record
    seat.ask(model=MARKUP)
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, gateway, token)

    def check(times):
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main").text_content().count(MARKUP) >= times
        assert page.locator("main img, [onerror]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    check(3)
    press(page, "Requests", "link")
    check(4)
    page.goto(f"{gateway.url}/console/requests/{record['id']}")
    check(8)
    press(page, seat.name, "link")
    check(2)
    page.goto(f"{gateway.url}/console/seats?q=onerror")
    check(1)
    press(page, "Playground", "link")
    upstream.queue(Reply(body=HELLO_CUT + text(MARKUP) + error(message=MARKUP)))
    page.get_by_label("Prompt").fill("Hi")
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.keyboard.press("Control+Enter")
    expect(page.locator("#state")).to_have_text("failed")
    check(3)


def test_a_newcomer_sees_recovery_and_resume_in_the_demo(page, tmp_path):
    with Gateway(tmp_path, arguments=["--demo"]) as demo:
        link = wait_until(lambda: re.search(r"^http\S+/console/\S+$", demo.log, re.MULTILINE))[0]
        page.goto(link)
        expect(page.get_by_role("complementary", name="Demo")).to_contain_text(
            "real requests to it, with made-up dates"
        )
        expect(page.get_by_role("link", name="sample-ana")).to_be_visible()
        assert demo.http.get(link).status_code == 401
        samples = json.loads(demo.run("requests", "--demo", "--json"))
        assert {attempt["request_id"][:8] for record in samples for attempt in record["attempts"]} == {"req_sim_"}
        assert {record["outcome"] for record in samples} == {"complete", "recovered", "failed", "abandoned"}
        attempts = [attempt for record in samples for attempt in record["attempts"]]
        assert {attempt["method"] for attempt in attempts} == set(RecoveryMethod)
        assert {(one["voids_thinking"], one["rewinds_to"]) for one in attempts} == {
            (False, None),
            (True, None),
            (False, 0),
        }
        assert any("missing_stop_reason" in record["repairs"] for record in samples)
        assert len({record["created_at"][:10] for record in samples}) > 20

        press(page, "Explain", "link")
        expect(page.get_by_role("img", name="A waterfall chart")).to_contain_text("Cache")
        expect(page.get_by_role("region", name="Cache misses")).to_contain_text("system_changed at system[1]")

        press(page, "Playground", "link")
        page.get_by_label("Prompt").fill("[words:150]")
        page.get_by_role("button", name="Cut the upstream").click()
        expect(page.locator("#events .flag.cut")).to_be_attached()
        press(page, "Drop the connection")
        expect(page.locator("#activity")).to_contain_text("reconnected with Last-Event-ID")
        expect(page.locator("#state")).to_have_text("complete")
        shown = page.locator("#answer").text_content()
        uncut = demo.ask(stream=False, messages=[{"role": "user", "content": "[words:150]"}])
        assert shown == json.loads(uncut.body)["content"][0]["text"]
        ids = page.locator("#events > div > :first-child").all_text_contents()
        assert ids == [str(number + 1) for number in range(len(ids))]
        press(page, "See its timeline", "link")
        expect(page.locator("main")).to_contain_text("It took 2 attempts")
        with page.expect_download() as download:
            press(page, "Download capture", "link")
        assert b'"ending": "cut"' in download.value.path().read_bytes()

        press(page, "Playground", "link")
        page.get_by_label("Prompt").fill("[fault:stall@5]")
        page.get_by_role("button", name="Send").click()
        expect(page.locator("#state")).to_have_text("running")
        press(page, "Stop")
        expect(page.locator("#state")).to_have_text("cancelled")
