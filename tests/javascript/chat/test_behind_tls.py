"""The chat and the console over HTTPS, with the gateway under a path of an nginx that speaks HTTP/2."""

import re

import trustme
from playwright.sync_api import expect

from tests.javascript.chat.steps import (
    BEGINNING,
    HELD,
    TEXT,
    begin_an_answer,
    chat_with,
    expect_answers,
    new_tab,
    press,
)
from tests.support.outside.browser import checked_context
from tests.support.outside.nginx import nginx_with
from tests.support.sockets import free_port

SERVER = """server {{
    listen 127.0.0.1:{port} ssl http2; ssl_certificate {pem}; ssl_certificate_key {pem};
    location /claude/ {{ proxy_pass {gateway}/; proxy_set_header X-Forwarded-Proto $scheme; }}
    location / {{ proxy_pass http://127.0.0.1:{chat_port}; }}
}}"""


def test_the_chat_and_the_console_stream_and_resume(browser, gateway, admin, upstream, tmp_path):
    authority, pem, trusted = trustme.CA(), tmp_path / "server.pem", tmp_path / "authority.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(trusted)
    port, chat_port = free_port(), free_port()
    site = f"https://127.0.0.1:{port}"
    server = SERVER.format(port=port, pem=pem, gateway=gateway.url, chat_port=chat_port)
    with (
        nginx_with(server, port, tmp_path),
        chat_with(tmp_path, f"{site}/claude", admin.seat().key, chat_port, SSL_CERT_FILE=str(trusted)),
        checked_context(browser, ignore_https_errors=True) as visitor,
    ):
        page = new_tab(visitor, site)
        begin_an_answer(page, upstream)
        page.reload()
        upstream.release()
        expect_answers(page, TEXT)

        page.goto(f"{site}/claude/console/playground")
        page.get_by_label("Admin token").fill(admin.headers["authorization"].removeprefix("Bearer "))
        page.keyboard.press("Enter")
        upstream.queue(HELD)
        page.get_by_label("Prompt").fill("Hi")
        press(page, "Send")
        expect(page.locator("#answer")).to_have_text(BEGINNING)
        page.reload()
        expect(page.locator("#state")).to_have_text("running")
        press(page, "Stop")
        expect(page.locator("#state")).to_have_text("cancelled")
        page.get_by_role("link", name="See its timeline").click()
        expect(page).to_have_url(re.compile(f"^{site}/claude/console/requests/trq_"))
        expect(page.locator("main")).to_contain_text("cancelled")
        assert [each["secure"] for each in visitor.cookies() if "tailrace_" in each["name"]] == [True, True]
    assert [(one.finished.wait(20), one.disconnected) for one in upstream.received] == [(True, False), (True, True)]
