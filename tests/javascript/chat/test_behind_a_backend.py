"""`examples/fastapi_chat` and its guide, in a browser. The backend is a process, so that it can be killed."""

import re
import subprocess
import sys
from contextlib import contextmanager

import httpx2
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

import tailrace
from tailrace.simulator import Reply
from tests import PROJECT
from tests.docs.pages import blocks_in
from tests.javascript.chat.steps import ask, expect_status, new_tab, press
from tests.support.gateway.process import events_in
from tests.support.gateway.resumable import finished, read
from tests.support.isolation import environment
from tests.support.outside.browser import checked_context
from tests.support.programs import wait_until
from tests.support.sockets import accepts, free_port

GUIDE = "docs/guides/stream-through-your-backend.md"
GUIDES_BACKEND = "\n".join(code for code, _ in blocks_in(GUIDE, "python"))
TEXT = "<b>One</b> two 放水路 🌊 five six."


@contextmanager
def uvicorn(app, port, home, **variables):
    command = [sys.executable, "-m", "uvicorn", *app, "--port", str(port), "--log-level", "warning"]
    with subprocess.Popen(command, cwd=home, env=environment(home, **variables), stderr=subprocess.PIPE) as process:
        try:
            wait_until(lambda: accepts(port) or process.poll(), 60)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
            assert process.stderr.read().decode() == ""


def signed_in(visitor, url, name):
    page = new_tab(visitor, url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill("demo")
    press(page, "Sign in")
    expect(page.locator("#user")).to_have_text(name)
    return page


def test_the_examples_answer_survives_a_reload_an_outage_and_a_restart(browser, visitor, tailrace_gateway, tmp_path):
    gateway, upstream, port = tailrace_gateway, tailrace_gateway.simulator, free_port()
    settings = {"CHAT_GATEWAY": gateway.url, "CHAT_API_KEY": gateway.key, "CHAT_SESSION_SECRET": "dummy"}
    app = ["--app-dir", PROJECT / "examples", "--factory", "fastapi_chat.app:from_environment"]
    upstream.queue(Reply(text=TEXT, fault="stall@3,stall@4,stall@5,stall@6"), Reply(text=TEXT, fault="stall@4"))

    def expect_words(count):
        expect(page.locator(".answer").last).to_have_text(" ".join(TEXT.split()[:count]))

    with uvicorn(app, port, tmp_path, **settings) as url:
        ask(page := signed_in(visitor, url, "ann"))
        expect_words(1)
        page.reload()
        upstream.release()
        expect_words(2)
        visitor.set_offline(True)
        expect_status(page, "The connection is lost")
        upstream.release()
        visitor.set_offline(False)
        expect_words(3)
    expect_status(page, "The connection is lost")
    upstream.release()

    with uvicorn(app, port, tmp_path, **settings), checked_context(browser) as other:
        expect_words(4)
        upstream.release()
        # The table of costs counts a running request too, so it does not show that the answer has ended.
        expect(page.locator("#turns")).to_have_attribute("aria-busy", "false")
        expect(page.locator("#costs td")).to_have_text(["ann", "1", re.compile(r"\$0\.000[1-9]")])
        assert (page.locator(".answer").text_content(), page.locator("#status").text_content()) == (TEXT, "")

        ask(page, "More")
        expect_words(2)
        path = "/answers/" + page.evaluate("JSON.parse(sessionStorage['chat:ann'])[1].id")
        statuses = "async (at) => [(await fetch(at)).status, (await fetch(`${at}/cancel`, {method: 'POST'})).status]"
        assert signed_in(other, url, "bob").evaluate(statuses, path) == [404, 404]
        expect(page.get_by_role("button", name="Send")).to_be_disabled()
        press(page, "Stop")
        expect(page.locator("article").last).to_contain_text("Stopped.")
        page.reload()
        expect(page.locator(".answer")).to_have_text([TEXT, "<b>One</b> two"])
        press(page, "Sign out")
        expect(page.get_by_label("Password")).to_be_visible()
    assert [(one["end_user"], one["outcome"]) for one in gateway.records()] == [
        ("ann", "complete"),
        ("ann", "cancelled"),
    ]
    assert [[turn["content"] for turn in sent.json()["messages"]] for sent in upstream.received] == [
        ["Hi"],
        ["Hi", TEXT, "More"],
    ]


def test_the_guides_page_runs_and_an_event_source_stops_at_the_end(browser, tailrace_gateway, tmp_path):
    gateway, upstream = tailrace_gateway, tailrace_gateway.simulator
    (tmp_path / "backend.py").write_text(GUIDES_BACKEND, "utf-8")
    (tmp_path / "index.html").write_text(blocks_in(GUIDE, "html")[0][0], "utf-8")
    upstream.queue(*[Reply(text="One two three", fault="stall@4")] * 2)
    variables = {"ANTHROPIC_BASE_URL": gateway.url, "ANTHROPIC_API_KEY": gateway.key}
    with uvicorn(["backend:app"], free_port(), tmp_path, **variables) as url, browser.new_context() as visitor:
        errors = []
        visitor.on("weberror", lambda failure: errors.append(failure.error.message))
        output = (page := new_tab(visitor, url)).locator("#output")
        press(page, "Ask")
        expect(output).to_have_text("One two")
        press(page, "Stop")
        expect(output).to_have_text("One two [stopped]")
        stopped = page.evaluate("sessionStorage.answer")
        press(page, "Ask")
        expect(output).to_have_text("One two")
        page.reload()
        upstream.release()
        expect(output).to_have_text("One two three [done]")
        whole = page.evaluate("sessionStorage.answer")

        add = f"(id) => ({blocks_in(GUIDE, 'js')[0][0]})(id, document.body.appendChild(document.createElement('div')))"
        for answer_id in (whole, stopped):
            page.evaluate(add, answer_id)
        expect(page.locator("div")).to_have_text(["One two three [done]", "One two [not complete]"])
        token = httpx2.post(f"{url}/token").json()["token"]
    assert httpx2.get(f"{gateway.url}/tailrace/v1/streams/{whole}", headers={"x-api-key": token}).status_code == 200
    # Firefox reports the 204 that ends an EventSource in these words.
    assert [error for error in errors if "establish a connection" not in error] == []


def test_the_guides_functions_save_cost_and_relay_an_answer(gateway, admin, upstream, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", gateway.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", key := admin.seat().key)
    exec(GUIDES_BACKEND.replace("...  # write", "return message  #"), names := {})
    answer = finished(gateway, {"x-api-key": key, "tailrace-end-user": "ann"})
    answer_id = answer.headers["tailrace-request-id"]

    async def save_and_cost():
        async with names["claude"]:
            return await names["save_answer"](answer_id, "ann"), await names["cost_of"]("ann")

    with tailrace.Client() as client, start_blocking_portal() as portal:
        assert portal.call(save_and_cost) == (tailrace.assemble([answer.body]), client.get_record(answer_id).cost_usd)
        rest = b"".join(names["frames"](client, answer_id, "ann", "3"))
    assert (rest.startswith(b"id: 4\n"), events_in(rest)) == (True, events_in(read(gateway, answer_id, 3, key).content))


def test_the_demo_restarts_its_backend_and_leaves_nothing_running(tmp_path):
    command = [sys.executable, "-m", "examples.fastapi_chat.demo"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    variables = environment(tmp_path, CHAT_PORT=str(port := free_port()))
    with (
        subprocess.Popen(command, cwd=PROJECT, env=variables, text=True, **pipes) as demo,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=30) as http,
    ):
        try:
            assert f"The chat is at http://127.0.0.1:{port}" in demo.stdout.readline()
            http.post("/session", json={"name": " Ann", "password": "demo"})
            print(file=demo.stdin, flush=True)
            demo.stdout.readline()
            question = {"messages": [{"role": "user", "content": "[words:2]"}]}
            assert "message_stop" in http.post("/answers", json=question).text
        finally:
            demo.terminate()
        assert (demo.wait(30), demo.stderr.read(), accepts(port)) == (0, "", False)
