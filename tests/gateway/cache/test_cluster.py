"""Two nodes in front of two upstreams, each upstream with a cache of its own."""

import sys
from contextlib import ExitStack
from decimal import Decimal

import psycopg
import pytest

from tailrace.simulator import Reply, Simulator
from tests.gateway.cache.support import Caller, cached, read, why
from tests.support.gateway.admin import Admin
from tests.support.gateway.cluster import nodes
from tests.support.gateway.console import Visitor
from tests.support.gateway.telemetry import log_of, scrape
from tests.support.isolation import require_loopback_url
from tests.support.programs import frozen, wait_until
from tests.support.prompts import MARK, Chat, block, words

OVERLOADED = Reply(fault="http=529")
# The file `clock` says how far ahead the nodes are. Without the file `hasty`, a slow Valkey costs no diagnosis.
WITH_A_CLOCK = """
import pathlib, runpy, time
from tailrace.gateway.cache import history
real, folder = time.time, pathlib.Path({folder!r})
time.time = lambda: real() + float((folder / "clock").read_text() or 0)

def call(*arguments, call=history.ValkeyHistory._call, usual=history._SECONDS_FOR_VALKEY):
    history._SECONDS_FOR_VALKEY = usual if (folder / "hasty").exists() else 20
    return call(*arguments)

history.ValkeyHistory._call = call
runpy.run_module("tailrace", run_name="__main__")
"""


@pytest.fixture(scope="module")
def spare():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def database(postgresql):
    return postgresql.new_database()


@pytest.fixture(scope="module")
def cluster(folder, shared_simulator, spare, valkey, database):
    (folder / "clock").write_text("0")
    (config := folder / "tailrace.toml").write_text(
        "".join(
            f"[[upstreams]]\nname = '{name}'\nbase_url = '{require_loopback_url(simulator.url)}'\n"
            for name, simulator in {"first": shared_simulator, "spare": spare}.items()
        )
    )
    settings = {"redis_url": valkey.url, "log_format": "json", "retry_delay": 0.001, "max_fingerprints_size": "40KB"}
    settings["database_url"] = database
    command = [sys.executable, "-c", WITH_A_CLOCK.format(folder=str(folder))]
    with nodes(folder, None, arguments=["--config", str(config)], command=command, **settings) as running:
        for node in running:
            node.admin = Admin(node)
        yield running


@pytest.fixture
def pause(folder, upstream, spare):
    def pause(seconds):
        (folder / "clock").write_text(str(float((folder / "clock").read_text()) + seconds))
        upstream.advance(seconds)
        spare.advance(seconds)

    return pause


@pytest.fixture
def seat(cluster):
    return cluster[0].admin.seat()


@pytest.fixture
def callers(cluster, seat, upstream, spare):
    with ExitStack() as stack:
        yield [stack.enter_context(Caller(node.url, seat.key)) for node in cluster]


def route(record):
    return [attempt["upstream"] for attempt in record["attempts"]]


def failed_over(caller, upstream, fault=OVERLOADED):
    """Gives a conversation whose last turn the spare answered."""
    tokens = cached(caller.talk(chat := Chat()))
    upstream.queue(fault)
    record = caller.record(chat.next(), {"tailrace-recovery": "atomic"})
    assert (route(record), why(record)) == (["first", "spare"], ("upstream_changed", None))
    assert record["cache_miss"]["tokens"] == tokens
    return chat


@pytest.mark.parametrize("fault", [OVERLOADED, Reply(fault="close@4")], ids=["overloaded", "cut"])
def test_a_conversation_stays_where_it_failed_over_until_its_cache_ends(callers, upstream, pause, fault):
    chat = failed_over(callers[0], upstream, fault)
    for caller in reversed(callers):
        pause(200)
        record = caller.talk(chat, 1)
        assert (route(record), read(record) > 3000) == (["spare"], True)
    assert route(callers[1].talk(Chat("weirs"))) == ["first"]
    pause(300)
    record = callers[1].record(chat.next())
    assert (route(record), why(record)) == (["first"], ("expired", None))


def test_a_new_question_under_the_same_system_prompt_goes_to_the_first_upstream(callers, upstream):
    def ask(topic):
        record = callers[0].record(Chat(topic, None, system=[block(words("rules"), MARK)]).next())
        return route(record), why(record)

    upstream.queue(OVERLOADED)
    assert [ask("mills"), ask("weirs")] == [(["first", "spare"], None), (["first"], None)]


def test_a_conversation_whose_cache_is_of_no_use_goes_back(callers, upstream):
    chat = failed_over(callers[0], upstream)
    record = callers[1].record(chat.next() | {"tools": []})
    assert (route(record), why(record)) == (["first"], ("tools_changed", "tools[0]"))


def test_a_seats_pin_comes_before_a_warm_cache(callers, upstream, seat):
    chat = failed_over(callers[0], upstream)
    seat.change(upstreams=["first"])
    assert route(callers[0].record(chat.next())) == ["first"]


def test_a_files_upstream_comes_before_a_warm_cache(callers, upstream):
    file_id = callers[0].post("/v1/files", files={"file": ("a.txt", b"Mills.", "text/plain")}).json()["id"]
    chat = failed_over(callers[0], upstream)
    document = {"type": "document", "source": {"type": "file", "file_id": file_id}}
    assert route(callers[1].record(chat.next([document]))) == ["first"]


def test_a_warm_upstream_that_fails_is_left_and_one_that_rests_is_not_tried(callers, upstream, spare):
    chat = failed_over(callers[0], upstream)
    spare.queue(*[OVERLOADED] * 3)
    # Each branch follows the turn that the spare answered.
    chat.add_turn()
    routes = []
    for number in range(4):
        chat.messages[-1]["content"] = f"Question {number}?"
        routes.append(route(callers[1].record(chat.request())))
    assert routes == [["spare", "first"]] * 3 + [["first"]]
    # An answer ends its rest, so that no other test meets it.
    upstream.queue(Reply(fault="http=401"))
    assert route(callers[1].record(Chat("weirs").next())) == ["first", "spare"]


def test_every_view_shows_a_miss_that_another_node_led_up_to(cluster, callers, seat):
    node, labels = cluster[1], {"model": "claude-sonnet-5", "reason": "tools_changed"}
    names = "tailrace_cache_misses_total", "tailrace_cache_miss_spend_usd_total"
    before = [scrape(node).total(name, **labels) for name in names]
    callers[0].talk(chat := Chat())
    chat.fields["tools"].reverse()
    record = callers[1].record(chat.next())
    miss = record["cache_miss"]
    assert why(record) == ("tools_changed", "tools[0]")

    risen = [scrape(node).total(name, **labels) - earlier for name, earlier in zip(names, before, strict=True)]
    assert risen == [1, pytest.approx(float(miss["cost_usd"]))]
    assert [line["cache_miss"] for line in log_of(node) if line.get("request_id") == record["id"]] == [miss]
    assert node.command("requests", "--seat", seat.name)[0]["cache_miss"] == miss
    requests = "requests", "--seat", seat.name, "--data-dir", str(node.home.parent / "data")
    assert [("tools_changed" in line) for line in node.run(*requests).splitlines()] == [False, True, False, False]
    assert f"tools_changed,tools[0],{miss['tokens']},{miss['cost_usd']}" in node.run(*requests, "--format", "csv")
    with Visitor(node.url) as visitor:
        visitor.sign_in(node.admin.headers["authorization"].split()[1])
        assert visitor.says("requests", seat=seat.name).count("cache miss tools changed") == 1
        page = visitor.says(f"requests/{record['id']}")
    cost = f"${Decimal(miss['cost_usd']):.3}"
    assert f"at tools[0] . A hit would have read {miss['tokens']:,} more tokens from the cache, and cost {cost}" in page
    assert "Send the same tools, in the same order" in page


def test_valkey_holds_a_bounded_history_that_expires_and_no_store_holds_a_prompt(callers, valkey, folder, database):
    secret = "zanzibar"
    for number in range(50):
        chat = Chat(f"{secret} {number}", system=words(secret), tool_choice={"type": "tool", "name": secret})
        callers[number % 2].record(chat.next())
    assert callers[0].why(chat.next() | {"system": words(secret) + "."}) == ("system_changed", "system[0]")
    with psycopg.connect(database) as connection:
        (installation,) = connection.execute("SELECT id FROM installation").fetchone()
    with valkey.client() as client:
        # Other tests' gateways have used this Valkey too.
        keys = client.keys(f"tailrace:{installation}:*fingerprint*")
        assert 20 < sum(b":fingerprint:" in key for key in keys) < 40
        assert len(keys) < 40 * 6
        assert all(0 < client.ttl(key) <= 24 * 3600 for key in keys)
    files = [file for place in (folder, valkey.folder) for file in place.rglob("*") if file.is_file()]
    assert any(b"fingerprint-key" in file.read_bytes() for file in files)
    assert [file.name for file in files if secret.encode() in file.read_bytes()] == []
    with psycopg.connect(database) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        stored = str([connection.execute(f"SELECT * FROM {table}").fetchall() for (table,) in tables])
    assert ("system_changed" in stored, secret in stored) == (True, False)


def test_a_request_does_without_a_valkey_that_does_not_answer(cluster, callers, valkey, folder):
    callers[0].talk(chat := Chat())
    (folder / "hasty").touch()
    try:
        with frozen(valkey.process):
            record = callers[0].record(chat.next() | {"tools": []})
    finally:
        (folder / "hasty").unlink()
    assert (record["outcome"], record["cache_miss"]) == ("complete", None)
    wait_until(lambda: all(node.http.get("/readyz").is_success for node in cluster))
