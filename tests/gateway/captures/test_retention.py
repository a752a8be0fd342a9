import json
import sqlite3
from contextlib import closing
from pathlib import Path

from tailrace.simulator import Reply
from tests.support.frames import HELLO, HELLO_CUT, error, text
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import UPSTREAM_KEY, Gateway
from tests.support.programs import run_tailrace, wait_until


def test_only_the_operator_turns_it_on_and_reads_it(admin, captured, gateway):
    other = admin.seat().ask(headers={"tailrace-capture": "true"}).record["id"]
    refused = admin.send("GET", f"captures/{other}")
    assert (refused.status_code, "--capture on" in refused.text) == (404, True)
    own = captured.ask().record["id"]
    assert gateway.http.get(f"/tailrace/admin/captures/{own}", headers={"x-api-key": captured.key}).status_code == 401
    assert admin.get(f"captures/{own}")["ending"] == "complete"
    admin.call("DELETE", f"captures/{own}")
    assert admin.send("GET", f"captures/{own}").status_code == 404
    trail = admin.get("audit", limit=2)["data"]
    assert [(entry["action"], entry["subject"]) for entry in trail] == [
        ("capture.delete", own),
        ("capture.export", own),
    ]


def test_a_capture_holds_no_credential_and_no_prompt(captured, export, upstream):
    organisation = "11111111-2222-3333-4444-555555555555"
    headers = {"set-cookie": "a=crumbs", "anthropic-organization-id": organisation, "request-id": UPSTREAM_KEY}
    body = HELLO_CUT + text(captured.key) + error(message=f"{UPSTREAM_KEY} of {organisation} and {captured.key}")
    body = body.replace(b"event: error", rb": 11111111\u002D2222%2d3333\-4444-555555555555" + b"\nevent: error")
    upstream.queue(Reply(body=body, headers=headers, fault="chunks=5"))
    saved = export(captured.ask(messages=[{"role": "user", "content": "a private question"}])).read_text()
    joined = "".join(chunk["text"] for chunk in json.loads(saved)["chunks"])
    assert (len(joined), joined.startswith(HELLO_CUT.decode())) == (len(body), True)
    for secret in (UPSTREAM_KEY, captured.key, organisation[-12:], "crumbs", "private"):
        assert secret not in saved + joined


def test_captures_are_capped_and_expire_and_leave_nothing_on_disk(tmp_path, upstream):
    limits = {"max_capture_size": "2KB", "max_captures_size": "5KB"}
    with Gateway(tmp_path, upstream.url, **limits) as gateway:
        admin = Admin(gateway)
        key = {"x-api-key": admin.call("POST", "keys", {"seat": "web-app", "capture": True})["key"]}
        upstream.queue(*[Reply(body=HELLO)] * 6, Reply(text="word " * 300, fault="stall=0.05@3"))
        ids = [gateway.ask(headers=key).record["id"] for _ in range(7)]
        wait_until(lambda: sum(one["size"] for one in admin.all("captures")) <= 5 * 1024)
        kept = admin.all("captures")
        assert [one["request_id"] for one in kept] == ids[::-1][: len(kept)]
        assert [one["truncated"] for one in kept[:2]] == [True, False]
        cut_short = run_tailrace("inspect", "-", stdin=admin.send("GET", f"captures/{ids[-1]}").content, home=tmp_path)
        assert "only the beginning of the response was captured" in cut_short.stderr

    with Gateway(tmp_path, upstream.url, capture_retention=0.5) as gateway:
        upstream.queue(Reply(text="Unmistakable"))
        # A reader keeps the gateway from emptying its log, however soon the capture expires.
        with closing(sqlite3.connect(gateway.database)) as reader:
            reader.executescript("BEGIN; SELECT count(*) FROM seats")
            answer = gateway.ask(headers=key)
            assert b"Unmistakable" in answer.body
            assert b"Unmistakable" in Path(f"{gateway.database}-wal").read_bytes()
        admin = Admin(gateway)
        wait_until(lambda: admin.send("GET", f"captures/{answer.record['id']}").status_code == 404)
        wait_until(lambda: not any(b"Unmistakable" in file.read_bytes() for file in gateway.database.parent.iterdir()))
