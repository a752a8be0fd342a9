"""The JavaScript client in Node, behind a real gateway."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tailrace.simulator import Reply
from tests import PROJECT
from tests.support.gateway.process import QUESTION, events_in
from tests.support.outside.node import STATIC, call_node, run_node, served_client
from tests.support.programs import wait_until

TEXT = " ".join(f"放水路{number}🌊" for number in range(30))


def run_scenario(name, gateway, home, **more):
    return call_node(home, "gateway.mjs", name, {"url": gateway.url, "key": gateway.key, "request": QUESTION, **more})


def test_a_reader_that_keeps_being_dropped_gets_exactly_the_uncut_events_from_one_call(gateway, upstream, tmp_path):
    seeds = list(range(24))
    upstream.queue(*[Reply(thinking="Hm.", text=TEXT, tool_calls=[("look", {"at": "🌊"})], pace=100)] * len(seeds))
    readers = run_scenario("readThroughDrops", gateway, tmp_path, seeds=seeds)
    assert len(upstream.received) == len({reader["id"] for reader in readers}) == len(seeds)
    for reader in readers:
        uncut = gateway.http.get(f"/tailrace/v1/streams/{reader['id']}", headers=gateway.headers)
        assert reader["events"] == events_in(uncut.content)
        assert "".join(event.get("delta", {}).get("text", "") for event in reader["events"]) == TEXT
        assert reader["drops"] >= (len(reader["events"]) - 1) // reader["every"]


def test_closing_leaves_the_stream_running_and_cancel_ends_it(gateway, upstream, tmp_path):
    upstream.queue(Reply(text="One two three", fault="stall@3"))
    result = run_scenario("cancelAndRead", gateway, tmp_path)
    ending = result["ending"]
    assert result["cancels"] == ["cancelled", "cancelled"]
    assert (ending["type"], ending["partial"]["content"]) == ("cancelled", [{"type": "text", "text": "One"}])
    assert (upstream.received[0].finished.wait(20), upstream.received[0].disconnected) == (True, True)


def test_a_cancel_reaches_a_stream_whose_id_never_arrived(gateway, upstream, tmp_path):
    # A queued reply would be left over if the cancel came before the upstream's call.
    request = QUESTION | {"messages": [{"role": "user", "content": "[fault:stall@3]"}]}
    result = run_scenario("cancelWithNoId", gateway, tmp_path, request=request)
    assert (result["outcome"], gateway.record(result["id"])["outcome"]) == ("cancelled", "cancelled")
    assert (result["ids"], len(upstream.received) <= 1) == ([result["id"]] * 2, True)


def test_a_reader_whose_token_expires_gets_another(gateway, upstream, tmp_path):
    upstream.queue(Reply(text=TEXT))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_scenario, "outliveAToken", gateway, tmp_path)
        # A token with a short life might expire before it had started the stream.
        wait_until(lambda: upstream.received or running.done())
        with closing(sqlite3.connect(gateway.database)) as database, database:
            database.execute("UPDATE tokens SET expires_at = datetime() WHERE rowid = (SELECT max(rowid) FROM tokens)")
    result = running.result()
    assert result["needs"] == [{"scope": "start"}, {"scope": ["read", "cancel"], "stream": result["id"]}]
    assert (result["text"], result["cancel"], len(upstream.received)) == (TEXT, "complete", 1)


def test_a_client_with_a_key_reaches_only_its_end_users_streams(gateway, tmp_path):
    assert run_scenario("asUsers", gateway, tmp_path) == [200, 404, "complete", "endUser names nobody"]


def test_the_gateways_refusals_are_typed(gateway, upstream, tmp_path):
    upstream.queue(Reply(text=TEXT, fault="error=billing_error@3"))
    assert [
        (found["error"], found["status"], found["type"]) for found in run_scenario("refusals", gateway, tmp_path)
    ] == [
        ("APIError", 402, "billing_error"),
        ("APIError", 409, "conflict_error"),
        ("APIError", 404, "not_found_error"),
        ("APIError", 401, "authentication_error"),
    ]


@pytest.mark.parametrize(
    ("name", "content_type"), [("tailrace.js", "text/javascript"), ("tailrace.d.ts", "text/plain")]
)
def test_the_client_and_its_types_are_served_to_any_origin_without_a_key(gateway, name, content_type):
    response = gateway.http.get(f"/{name}")
    assert response.text == (served_client() if name == "tailrace.js" else (STATIC / name).read_text(encoding="utf-8"))
    assert {
        "content-type": f"{content_type}; charset=utf-8",
        "access-control-allow-origin": "*",
        "cache-control": "max-age=300",
        "x-content-type-options": "nosniff",
    }.items() <= dict(response.headers).items()


def test_the_manuals_program_runs_with_the_module_that_the_gateway_serves(gateway, upstream, tmp_path):
    manual = (PROJECT / "docs/reference/javascript.md").read_text(encoding="utf-8")
    program = re.search(r"```js\n(import [^\n]*tailrace\.mjs.*?)```", manual, re.DOTALL)[1]
    app = tmp_path / "app"
    app.mkdir()
    (app / "tailrace.mjs").write_bytes(gateway.http.get("/tailrace.js").content)
    (app / "main.mjs").write_text(program.replace("http://127.0.0.1:8787", gateway.url))
    upstream.queue(Reply(text="One two"))
    assert run_node(tmp_path, app / "main.mjs", GATEWAY_KEY=gateway.key) == "One two\nend_turn 2\n"
