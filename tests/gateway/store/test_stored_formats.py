"""During an upgrade, nodes of two versions share one Valkey. These are the names and formats that were released."""

import json
import re
from unittest.mock import ANY

import msgspec

from tailrace.simulator import Reply
from tests.support.frames import HELLO
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import QUESTION, Gateway
from tests.support.gateway.resumable import RESUMABLE, numbered
from tests.support.outside.servers import Valkey
from tests.support.programs import wait_until

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
KEY_TYPES = {
    "nodes": "zset",
    "producers": "set",
    "running:NODE": "set",
    "stream:ID": "hash",
    "events:ID": "stream",
    "request:ID": "string",
    "idempotency:DIGEST": "string",
    "ended": "zset",
    "ended_size": "string",
    "ended_of_seats": "zset",
    "seat_sizes": "hash",
    "load:1": "hash",
    "spent:1:month:DAY": "string",
}
VARYING = {"NODE": r"node-\w+", "ID": r"trq_\w+", "DIGEST": r"[0-9a-f]{64}", "DAY": r"\d{4}-\d\d-01"}


def pattern_of(key):
    for name, varying in VARYING.items():
        key = re.sub(varying, name, key)
    return key


def test_valkey_holds_streams_requests_and_limits_as_released(tmp_path, upstream, postgresql):
    upstream.queue(Reply(body=HELLO), Reply(body=HELLO, fault="stall@3"))
    with (
        Valkey() as valkey,
        valkey.client() as server,
        Gateway(tmp_path, upstream.url, database_url=postgresql.new_database(), redis_url=valkey.url) as gateway,
    ):
        seat = Admin(gateway).seat(budget_usd="10")
        ended = seat.ask(headers=RESUMABLE | {"idempotency-key": "once"}).record["id"]
        with seat.open(headers=RESUMABLE | {"traceparent": TRACEPARENT}, mode="continue") as live:
            live.read_until(b"Hello, ")
            (prefix,) = (key.decode().removesuffix("nodes") for key in server.keys("tailrace:*:nodes"))
            types = {
                pattern_of(key.decode().removeprefix(prefix)): server.type(key).decode() for key in server.keys("*")
            }
            assert types == KEY_TYPES

            row = {name.decode(): value.decode() for name, value in server.hgetall(f"{prefix}stream:{ended}").items()}
            fields = "claim idempotency epoch last_id size read_at node outcome ended_at notifying"
            assert (set(row), row["epoch"], row["outcome"]) == (set(fields.split()), "0", "complete")
            digests = dict.fromkeys(["token_digest", "user_digest", "idempotency_digest", "body_digest"], ANY)
            assert json.loads(row["claim"]) == {"id": ended, "seat_id": 1, **digests}
            batches = server.xrange(f"{prefix}events:{ended}")
            assert b"".join(batch[b"events"] for _, batch in batches) == numbered(HELLO)
            assert batches[-1][0].decode() == f"{row['last_id']}-0"
            assert re.fullmatch(rb"1 \d+ 0 0", server.hget(f"{prefix}load:1", row["node"]))

            request = msgspec.msgpack.decode(server.get(f"{prefix}request:{live.id}"))
            assert request == {
                "key_id": seat.key_id,
                "mode": "continue",
                "call": {"method": "POST", "path": "/v1/messages", "query": "", "headers": ANY},
                "body": json.dumps(QUESTION | {"stream": True}).encode(),
                "traceparent": TRACEPARENT,
            }
            assert ["anthropic-version", "2023-06-01"] in request["call"]["headers"]

            server.sadd(f"{prefix}cancels", live.id)
            wait_until(lambda: server.hget(f"{prefix}stream:{live.id}", "outcome") == b"cancelled")
