"""No cost is lost or doubled when nobody asks, a node dies, or two nodes share the work."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from http.client import HTTPConnection

import anthropic
import pytest

from tailrace.simulator import Reply
from tests.gateway.batches.support import Caller, client_of, cost_at, entries, params
from tests.support.gateway.admin import Admin
from tests.support.gateway.cluster import nodes, restart
from tests.support.gateway.process import VERSION, database_locked
from tests.support.gateway.telemetry import scrape
from tests.support.programs import wait_until


def kill_and_restart(node):
    node.process.kill()
    restart(node)


def test_kill_9_at_any_stage_loses_and_doubles_no_cost(tmp_path, tailrace_simulator):
    simulator = tailrace_simulator
    with nodes(tmp_path, simulator.url, 1, batch_poll_interval=0.05) as (node,), ThreadPoolExecutor() as threads:
        caller, sender = Caller(admin := Admin(node)), Caller(admin)
        simulator.hold_batches()
        simulator.queue(Reply(fault="stall"))
        sending = threads.submit(sender.send)
        wait_until(lambda: simulator.stalled)
        batch = caller.send(*[params()] * 5)
        held = caller.dollars()

        node.process.kill()
        assert isinstance(sending.exception(), anthropic.APIConnectionError)
        restart(node)
        assert (caller.dollars(), caller.outcomes()) == (held, ["running"])
        (unanswered,) = sender.records()
        assert (unanswered["outcome"], unanswered["estimated"]) == ("interrupted", True)
        wait_until(lambda: sender.dollars() == (Decimal(unanswered["cost_usd"]), 0))

        node.process.kill()
        node.process.wait()
        wait_until(lambda: all(received.finished.is_set() for received in simulator.received))
        simulator.end_batch(batch.id)
        cost = cost_at(simulator, batch)
        simulator.queue(Reply(), Reply(fault="stall@3"))
        restart(node)
        wait_until(lambda: simulator.stalled)
        assert simulator.received[-1].path.endswith("/results")
        assert caller.dollars() == held

        kill_and_restart(node)
        wait_until(lambda: caller.outcomes() == ["complete"])
        kill_and_restart(node)
        assert len(list(caller.batches.results(batch.id))) == 5
        assert (caller.dollars(), caller.outcomes()) == ((cost, 0), ["complete"])


def test_a_batch_is_kept_if_its_caller_leaves_or_the_database_is_locked(gateway, simulator, caller):
    simulator.queue(Reply(fault="wait"))
    with closing(HTTPConnection("127.0.0.1", gateway.http.base_url.port, timeout=30)) as leaving:
        body, headers = json.dumps({"requests": entries(params())}), {"x-api-key": caller.seat.key, **VERSION}
        leaving.request("POST", "/v1/messages/batches", body, headers)
        wait_until(lambda: simulator.stalled)
        leaving.sock.shutdown(socket.SHUT_WR)
        assert leaving.sock.recv(1) == b""
    with database_locked(gateway):
        simulator.release()
        wait_until(lambda: "a background job failed" in gateway.log, 60)
    (batch,) = wait_until(lambda: list(caller.batches.list()))
    wait_until(lambda: caller.dollars() == (cost_at(simulator, batch), 0))


def test_two_nodes_that_meter_a_batch_at_once_charge_it_once(tmp_path, tailrace_simulator, postgresql, valkey):
    simulator, stores = tailrace_simulator, {"database_url": postgresql.new_database(), "redis_url": valkey.url}
    with nodes(tmp_path, simulator.url, **stores) as both, ThreadPoolExecutor() as threads:
        for node in both:
            node.admin = Admin(node)
        caller = Caller(both[0].admin, budget_usd="0.6")
        clients = [client_of(node.url, caller.seat.key).messages.batches for node in both]
        batch = caller.send(params(max_tokens=100_000), params(model="claude-haiku-4-5"))
        with pytest.raises(anthropic.APIStatusError, match="held by running requests and batches"):
            clients[1].create(requests=entries(params(max_tokens=100_000)))
        metering = []
        for count, client in enumerate(clients, 1):
            simulator.queue(Reply(), Reply(fault="stall@1"))
            metering.append(threads.submit(client.retrieve, batch.id))
            wait_until(lambda count=count: simulator.stalled == count)
        simulator.release()
        # A node counts the cost in its metrics after the commit, and before it answers these.
        assert [one.result().processing_status for one in metering] == ["ended"] * 2
        for client in clients:
            assert len(list(client.results(batch.id))) == 2
        cost = cost_at(simulator, batch)
        wait_until(lambda: caller.dollars() == (cost, 0))
        assert sorted(caller.outcomes()) == ["complete", "complete", "failed"]
        assert sum(scrape(node).total("tailrace_spend_usd_total") for node in both) == pytest.approx(float(cost))
