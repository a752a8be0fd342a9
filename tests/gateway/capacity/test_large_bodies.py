"""A large body is examined in a child process, with the same result as a small one."""

import asyncio
import json
import sys

import psutil
import pytest

from tailrace.gateway.cache.blocks import Level
from tailrace.gateway.cache.hashing import Hasher
from tailrace.gateway.cache.reader import BlockReader
from tailrace.gateway.capacity.parsing_process import LARGE_BODY, ParsingProcess
from tailrace.protocol.request.void_thinking import VOID_SIGNATURE
from tailrace.simulator import Reply
from tests.gateway.capacity.support import Crowded, answer_on
from tests.gateway.cluster.support import new_token
from tests.support.frames import HELLO, STOP
from tests.support.gateway.process import QUESTION, Gateway
from tests.support.gateway.resumable import RESUMABLE, numbered, read
from tests.support.programs import wait_until

PRINTING_ITS_READS = """
from tailrace.cli import main
from tailrace.protocol.request.body import RequestBody

class Printing(dict):
    def __setitem__(self, question, finding):
        print("read on the event loop:", question, flush=True)
        super().__setitem__(question, finding)

    def __reduce__(self):
        return dict, ([*self.items()],)

def restore(body, state, restore=RequestBody.__setstate__):
    restore(body, state | {"findings": Printing(state["findings"])})

RequestBody.__setstate__ = restore
main()
"""
PRINTING_ITS_PARSES = """
from tailrace.cli import main
from tailrace.protocol.request.body import RequestBody

def value(body, name, value=RequestBody.value):
    print("parsed on the event loop:", name, flush=True)
    return value(body, name)

def parse_pairs(body, *arguments, parse_pairs=RequestBody.parse_pairs):
    print("parsed on the event loop: everything", flush=True)
    return parse_pairs(body, *arguments)

RequestBody.value, RequestBody.parse_pairs = value, parse_pairs
main()
"""
PADDING = "x" * LARGE_BODY
USER = {"role": "user", "content": [{"type": "text", "text": PADDING, "cache_control": {"type": "ephemeral"}}]}


def large(**fields):
    return json.dumps(QUESTION | {"stream": True, "messages": [USER]} | fields, indent=1).encode()


@pytest.fixture(scope="module")
def watched(tmp_path_factory, shared_simulator):
    command, aliases = [sys.executable, "-c", PRINTING_ITS_READS], "model_aliases = {fast = 'claude-haiku-4-5'}"
    with Crowded(tmp_path_factory.mktemp("large"), shared_simulator.url, aliases, command=command) as running:
        yield running
        children = psutil.Process(running.process.pid).children()
    assert not any(child.is_running() for child in children)


@pytest.mark.parametrize("headers", [{}, RESUMABLE | {"idempotency-key": "large"}], ids=["plain", "resumable"])
def test_it_goes_upstream_byte_for_byte_and_the_event_loop_never_searches_it(watched, upstream, headers):
    upstream.queue(Reply(fault="http=529"), Reply(body=HELLO))
    seat = watched.admin.seat(budget_usd="100", budget_rule="strict", models=["claude-sonnet-5"])
    assert seat.ask(content=large(), headers=headers).record["outcome"] == "recovered"
    assert [received.body == large() for received in upstream.received] == [True, True]
    assert watched.printed == ""


def test_a_body_of_very_many_tools_is_large_whatever_its_size_but_a_prompt_of_code_is_not(tmp_path, upstream):
    upstream.queue(Reply(body=HELLO), Reply(body=HELLO))
    tools = [*[{"type": "custom"}] * 11_000, {"type": "web_search_20250305", "name": "web_search"}]
    with Crowded(tmp_path, upstream.url, command=[sys.executable, "-c", PRINTING_ITS_PARSES]) as node:
        code = {"role": "user", "content": "if (ready) {\n  go();\n}\n" * 11_000}
        assert (node.ask(messages=[code]).status, psutil.Process(node.process.pid).children()) == (200, [])
        assert node.ask(tools=tools, speed="standard", headers=RESUMABLE).record["outcome"] == "complete"
        refused = node.ask(tools=tools, headers=new_token(node))
        assert refused.error[1] == "This token may not use the server tool web_search_20250305."
        assert [word in node.printed for word in ("tools", "everything", "speed")] == [False, False, True]


def test_it_is_changed_and_refused_as_a_small_one_is(watched, upstream):
    void = {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": VOID_SIGNATURE}]}
    upstream.queue(Reply(body=HELLO))
    assert watched.ask(content=large(model="fast", messages=[USER, void])).record["requested_model"] == "fast"
    assert upstream.received[0].body == large(model="claude-haiku-4-5")
    advisor = {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5"}
    seat = watched.admin.seat(models=["claude-sonnet-5"])
    for body, status, says in [
        (large()[:-1], 400, "not valid JSON"),
        (large()[:-1] + b',"model":"x"}', 400, "more than once"),
        (large(extra=[[]] * 500_001), 413, "JSON values"),
        (large(tools=[advisor]), 403, "may not use claude-opus-5"),
    ]:
        answer = seat.ask(content=body)
        assert (answer.status, says in answer.error[1]) == (status, True), answer.error
    terms = {"scope": "start", "models": [QUESTION["model"]], "max_tokens": 4096, "max_body_size": 2 * LARGE_BODY}
    token = watched.http.post("/tailrace/v1/tokens", json=terms, headers=watched.headers).json()["token"]
    refused = watched.ask(content=large(mcp_servers=[]), headers={"x-api-key": token})
    assert refused.error[1] == "This token may not use the field mcp_servers."


def is_on_disk(node):
    return PADDING[:100].encode() in node.stored_bytes()


def test_it_is_stored_whole_for_a_takeover_and_then_erased_from_the_disk(tmp_path, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@0"), Reply(body=HELLO))
    node = Gateway(tmp_path, upstream.url)
    with node, node.open(content=large(), headers=RESUMABLE) as live:
        wait_until(lambda: upstream.received)
        node.process.kill()
    assert is_on_disk(node)
    with node:
        assert read(node, live.id).content == numbered(HELLO)
        assert [received.body == large() for received in upstream.received] == [True, True]
        wait_until(lambda: not is_on_disk(node))


def test_it_is_erased_when_its_stream_ends_during_a_drain(tmp_path, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    with Gateway(tmp_path, upstream.url) as node, node.open(content=large(), headers=RESUMABLE) as live:
        live.read_until(b"Hello, ")
        assert is_on_disk(node)
        node.process.terminate()
        wait_until(lambda: node.http.get("/readyz").status_code == 503)
        upstream.release()
        # `finish` would ask for the record, and the node may be gone by then.
        assert (live.read_until(STOP), node.process.wait(30)) == (numbered(HELLO), 0)
    assert not is_on_disk(node)


def test_a_parsing_process_that_dies_costs_no_request(watched, upstream):
    upstream.queue(*[Reply(body=HELLO)] * 3)
    watched.ask(content=large())
    (child,) = (gateway := psutil.Process(watched.process.pid)).children()
    assert child.nice() == min(gateway.nice() + 5, 19)
    child.suspend()
    with watched.begin(watched.admin.seat(), {"content-length": len(large())}) as waiting:
        waiting.sendall(large())
        wait_until(lambda: watched.used("bodies"))
        child.kill()
        assert answer_on(waiting)[0] == 200
    assert watched.ask(content=large(system="Another")).status == 200
    assert [one.pid != child.pid for one in gateway.children()] == [True]


def test_a_prompts_blocks_are_the_same_whether_it_came_at_once_or_grew():
    async def read_all():
        async with ParsingProcess() as parser:
            at_once, growing = BlockReader(), BlockReader()
            return [
                await reader.read(json.dumps(messages[:count]).encode(), Level.MESSAGES, Hasher(b"secret", 1), parser)
                for reader, count in [(at_once, 290), (at_once, 300), (growing, 150), (growing, 290), (growing, 300)]
            ]

    messages = [{"role": "user", "content": f"{number} " + "word " * 2000} for number in range(300)]
    first, second, _, *grown = asyncio.run(read_all())
    assert ([first, second], second.length) == (grown, 300)
