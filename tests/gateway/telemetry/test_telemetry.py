"""Metrics, spans and JSON logs, read as Prometheus, a collector and a log shipper would."""

import asyncio
import json
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import anthropic
import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient as InProcessClient
from aiohttp.test_utils import TestServer as InProcessServer
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tailrace
from tailrace.config.upstream import UpstreamSettings
from tailrace.config.values import WebhookURL
from tailrace.credentials.access import access_to
from tailrace.gateway.ledger.record import Record
from tailrace.gateway.server.telemetry import metrics_route, running_telemetry
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.database import Store
from tailrace.gateway.telemetry.node_health import NodeHealth
from tailrace.gateway.upstream.rate_limits import RateLimits
from tailrace.protocol.message.api_error import APIError
from tailrace.simulator import Reply
from tests.support.clouds import PLACES, confined
from tests.support.frames import HELLO, STOP, close_block, end, error, frame, open_block, start, text
from tests.support.gateway.admin import Admin
from tests.support.gateway.cuts import (
    AFTER_TOOL_CALL,
    NOT_VERIFIED,
    PAUSED_TURN,
    REFUSED,
    REWIND,
    USER_TURN,
    VOID_THINKING,
)
from tests.support.gateway.process import QUESTION, UPSTREAM_KEY, Gateway, json_from_command
from tests.support.gateway.telemetry import Scrape, attributes, collecting, log_of, scrape, spans_of, wait_for_spans
from tests.support.isolation import environment
from tests.support.programs import wait_until
from tests.support.sockets import post_by_hand, refusing_port

MARK = "private-words-9f3a"
TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
USAGE = {"input_tokens": 12, "output_tokens": 1, "cache_creation_input_tokens": 30, "cache_read_input_tokens": 400}
SPEND_LIMIT = APIError.new(400, "No more this month.", details={"error_code": "enforced_spend_limit_reached"}).body
CACHED = start(usage=USAGE) + open_block() + text("Hel") + text("lo") + close_block() + end() + STOP
HEALTH_GAUGES = [
    "tailrace_open_streams",
    "tailrace_waiting_requests",
    "tailrace_readers",
    "tailrace_unwritten_records",
    "tailrace_database_up",
    "tailrace_stream_log_up",
    "tailrace_draining",
]
# Otherwise a read that takes a second lets a revoked token in once more.
PATIENT_WITH_READS = "from tailrace.gateway.console import access; access._SECONDS_FOR_RECHECK = 20"


@pytest.fixture(scope="module")
def collector():
    with collecting() as server:
        yield server


@pytest.fixture(scope="module")
def instrumented(tmp_path_factory, shared_simulator, collector):
    settings = {"log_format": "json", "otlp_endpoint": collector.url, "retry_delay": 0.001, "rest_time": 0.001}
    home, variables = tmp_path_factory.mktemp("instrumented"), {"OTEL_BSP_SCHEDULE_DELAY": "20"}
    *python, program = confined()
    command = [*python, PATIENT_WITH_READS + program]
    with Gateway(home, shared_simulator.url, command=command, variables=variables, **settings) as gateway:
        gateway.admin = Admin(gateway)
        yield gateway


def increase(before, after, name, **labels):
    return after.total(f"tailrace_{name}", **labels) - before.total(f"tailrace_{name}", **labels)


def test_metrics_need_an_admin_token(instrumented):
    for headers in ({}, {"authorization": f"Bearer {instrumented.key}"}, {"authorization": "Bearer tr_admin_unknown"}):
        refused = instrumented.http.get("/metrics", headers=headers)
        assert (refused.status_code, refused.json()["error"]["type"]) == (401, "authentication_error")
        assert "`tailrace admin token`" in refused.text


def test_a_token_that_was_seen_outlasts_the_database_but_not_its_revocation(instrumented):
    seen, revoked, unseen = (instrumented.command("admin", "token") for _ in range(3))

    def statuses(*tokens):
        headers = ({"authorization": f"Bearer {token['token']}"} for token in tokens)
        return [instrumented.http.get("/metrics", headers=one).status_code for one in headers]

    assert statuses(seen, revoked) == [200, 200]
    instrumented.admin.call("POST", f"tokens/{revoked['id']}/revoke")
    assert statuses(seen, revoked) == [200, 401]
    with closing(sqlite3.connect(instrumented.database, isolation_level=None)) as database:
        database.execute("ALTER TABLE admin_tokens RENAME TO out_of_reach")
        try:
            assert statuses(seen, revoked, unseen) == [200, 503, 503]
        finally:
            database.execute("ALTER TABLE out_of_reach RENAME TO admin_tokens")
    assert statuses(seen, revoked, unseen) == [200, 401, 200]


def test_metrics_agree_with_the_record(instrumented, upstream):
    upstream.queue(Reply(body=start() + error()), Reply(body=CACHED, pace=100))
    before, seat = scrape(instrumented), instrumented.admin.seat()
    record, after = seat.ask().record, scrape(instrumented)
    added = partial(increase, before, after)
    assert added("requests_total") == added("requests_total", model="claude-sonnet-5", outcome="recovered") == 1
    assert [added("attempts_total", upstream="anthropic", ending=it) for it in ("error_event", "complete")] == [1, 1]
    assert added("recoveries_total", cause="error_event", method="retry", ending="complete") == 1
    kinds = ("input", "output", "cache_creation", "cache_read")
    assert [added("tokens_total", type=kind) for kind in kinds] == list(record["usage"].values())
    assert added("seat_requests_total", seat=seat.name, outcome="recovered") == 1
    expected = {
        "spend_usd_total": float(record["cost_usd"]),
        "seat_spend_usd_total": float(record["cost_usd"]),
        "estimated_spend_usd_total": float(record["estimated_cost_usd"]),
        "recovery_spend_usd_total": float(record["recovery_cost_usd"]),
        "time_to_first_token_seconds_sum": record["first_token_ms"] / 1000,
        "request_duration_seconds_sum": record["duration_ms"] / 1000,
        "longest_gap_seconds_sum": (record["attempts"][1]["timing"]["longest_gap_ms"] or 0) / 1000,
    }
    assert {name: added(name) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("case", "method", "takes_back", "in_span"),
    [
        (VOID_THINKING, "retry", "void_thinking", (True, None)),
        (REWIND, "retry", "rewind", (False, 0)),
        (USER_TURN, "user_turn", "none", (False, None)),
        (PAUSED_TURN, "paused_turn", "none", (False, None)),
    ],
)
def test_metrics_and_spans_name_the_method(instrumented, upstream, collector, case, method, takes_back, in_span):
    before = scrape(instrumented)
    record, after = case.record_from(instrumented, upstream), scrape(instrumented)
    labels = {"cause": "cut", "method": method, "takes_back": takes_back, "ending": "complete"}
    assert increase(before, after, "recoveries_total", **labels) == increase(before, after, "recoveries_total") == 1
    span = attributes(wait_for_spans(collector, record)[-1])
    assert span["tailrace.method"] == method
    assert (span["tailrace.voids_thinking"], span.get("tailrace.rewinds_to")) == in_span


@pytest.mark.parametrize(
    ("case", "refused"),
    [
        (REFUSED, True),
        (NOT_VERIFIED, False),
        (USER_TURN._replace(replies=[USER_TURN.replies[0], Reply(fault="http=404")]), False),
        (USER_TURN._replace(replies=[Reply(fault="http=529"), Reply(fault="http=400")]), False),
        (USER_TURN._replace(replies=[USER_TURN.replies[0], Reply(status=400, body=SPEND_LIMIT)]), False),
    ],
    ids=["refused", "not verified", "not found", "the caller's own request", "the account"],
)
def test_only_a_continuation_that_was_refused_counts_as_one(instrumented, upstream, collector, case, refused):
    before = scrape(instrumented)
    record, after = case.record_from(instrumented, upstream), scrape(instrumented)
    counted = partial(increase, before, after, "refused_continuations_total")
    assert counted() == counted(model="claude-sonnet-5", method="user_turn") == refused
    assert [attempt["continuation_refused"] for attempt in record["attempts"]][:2] == [False, refused]
    assert attributes(wait_for_spans(collector, record)[-1])["tailrace.continuation_refused"] is refused


def test_an_answer_that_is_finished_after_a_tool_call_is_counted(instrumented, upstream, collector):
    before = scrape(instrumented)
    record, after = AFTER_TOOL_CALL.record_from(instrumented, upstream), scrape(instrumented)
    assert increase(before, after, "early_finishes_total", stop_reason="tool_use") == 1
    assert attributes(wait_for_spans(collector, record)[0])["tailrace.finished_early"] == "tool_use"


def test_gauges_show_the_node_as_it_is_now(instrumented, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    with instrumented.open() as live:
        live.read_until(b"Hello")
        wait_until(lambda: scrape(instrumented).total("tailrace_open_streams") == 1)
        tasks = scrape(instrumented).total("tailrace_tasks")
        upstream.release()
        live.finish()
    wait_until(lambda: scrape(instrumented).total("tailrace_open_streams") == 0)
    wait_until(lambda: 0 < scrape(instrumented).total("tailrace_tasks") < tasks)
    wait_until(lambda: scrape(instrumented).total("tailrace_event_loop_lag_seconds_count"))
    names = {sample.name for sample in scrape(instrumented).samples}
    assert names >= {"python_info", *HEALTH_GAUGES}
    assert "process_resident_memory_bytes" in names or sys.platform != "linux"


def test_names_that_callers_and_upstreams_make_up_add_no_series(instrumented, upstream):
    def series_after(number):
        upstream.queue(Reply(body=start(model=f"answered-{number}") + error(f"type-{number}")))
        instrumented.ask(model=f"asked-{number}", mode="off")
        return {(sample.name, *sample.labels.items()) for sample in scrape(instrumented).samples}

    assert series_after(1) == series_after(2)
    assert scrape(instrumented).total("tailrace_requests_total", model="other", error="other") >= 2


def test_each_attempt_is_a_span_in_the_callers_trace(instrumented, upstream, collector):
    upstream.queue(Reply(fault="http=529"), Reply(body=CACHED, pace=50))
    record = instrumented.ask(headers={"traceparent": f"00-{TRACE}-{CALLER}-01"}).record
    request, failed, whole = spans = wait_for_spans(collector, record)
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert [(span.name, span.kind, span.parent_span_id, span.status.code) for span in spans] == [
        ("POST /v1/messages", Span.SPAN_KIND_SERVER, bytes.fromhex(CALLER), Status.STATUS_CODE_UNSET),
        ("chat claude-sonnet-5", Span.SPAN_KIND_CLIENT, request.span_id, Status.STATUS_CODE_ERROR),
        ("chat claude-sonnet-5", Span.SPAN_KIND_CLIENT, request.span_id, Status.STATUS_CODE_UNSET),
    ]
    timings = [attempt["timing"] for attempt in record["attempts"]]
    assert request.start_time_unix_nano / 1e9 == pytest.approx(
        datetime.fromisoformat(record["created_at"]).timestamp(), abs=0.001
    )
    assert periods(spans) == [(0, record["duration_ms"]), *((it["started_ms"], it["ended_ms"]) for it in timings)]
    assert attributes(failed)["error.type"] == "overloaded_error"
    assert {name: value for name, value in attributes(whole).items() if name.startswith("gen_ai.")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "claude-sonnet-5",
        "gen_ai.request.stream": True,
        "gen_ai.response.id": "msg_1",
        "gen_ai.response.model": "claude-sonnet-5",
        "gen_ai.response.finish_reasons": ["end_turn"],
        "gen_ai.response.time_to_first_chunk": (timings[1]["first_token_ms"] - timings[1]["started_ms"]) / 1000,
        "gen_ai.usage.input_tokens": 442,
        "gen_ai.usage.cache_creation.input_tokens": 30,
        "gen_ai.usage.cache_write.input_tokens": 30,
        "gen_ai.usage.cache_read.input_tokens": 400,
        "gen_ai.usage.output_tokens": 5,
    }
    assert {path for path, *_ in collector.posts} == {"/v1/traces"}


@pytest.mark.parametrize("stream", [True, False])
def test_a_span_says_of_the_response_what_the_official_sdks_does(instrumented, upstream, collector, stream):
    body = CACHED.replace(end(), end(output_tokens=50, output_tokens_details={"thinking_tokens": 30}))
    upstream.queue(Reply(body=body if stream else json.dumps(tailrace.assemble([body]).to_dict()).encode()))
    (provider := TracerProvider()).add_span_processor(SimpleSpanProcessor(exported := InMemorySpanExporter()))
    options = {
        "base_url": instrumented.url,
        "api_key": instrumented.key,
        "open_telemetry": {"tracer_provider": provider},
    }
    with anthropic.Anthropic(**options) as client:
        response = client.messages.create(**QUESTION, stream=stream)
        assert list(response)
    ours = attributes(wait_for_spans(collector, instrumented.records()[0])[1])
    theirs = {
        name: value
        for span in exported.get_finished_spans()
        for name, value in span.attributes.items()
        if name.startswith(("gen_ai.usage.", "gen_ai.response.")) and "time_to" not in name
    }
    assert ({name: ours.get(name) for name in theirs}, len(theirs)) == (theirs, 7)


def periods(spans):
    zero = spans[0].start_time_unix_nano
    return [((span.start_time_unix_nano - zero) / 1e6, (span.end_time_unix_nano - zero) / 1e6) for span in spans]


def test_a_stream_that_fails_is_an_error_span_and_a_callers_mistake_is_not(instrumented, upstream, collector):
    upstream.queue(Reply(text="Some words that are cut short", fault="close@5", pace=100))
    records = instrumented.ask(mode="off").record, instrumented.ask(content="{").record
    requests = [attributes(wait_for_spans(collector, record)[0]) for record in records]
    assert [(it["http.response.status_code"], it.get("error.type")) for it in requests] == [
        (200, "api_error"),
        (400, None),
    ]


def test_a_bad_traceparent_starts_a_trace_and_an_unsampled_one_is_not_traced(instrumented, upstream, collector):
    unsampled = instrumented.ask(headers={"traceparent": f"00-{TRACE}-{CALLER}-00"}).record
    request, _ = wait_for_spans(collector, instrumented.ask(headers={"traceparent": "00-nonsense"}).record)
    assert (request.parent_span_id, spans_of(collector, unsampled["id"])) == (b"", [])


def test_the_json_log_has_one_line_for_a_request_and_its_id_on_its_faults(instrumented, upstream):
    upstream.queue(Reply(fault="http=529"), Reply(body=CACHED), Reply(fault="http=500"))
    record = instrumented.ask().record
    fault, settled = (line for line in log_of(instrumented) if line.get("request_id") == record["id"])
    assert (fault["level"], settled["level"], settled["message"]) == ("warning", "info", "request settled")
    names = ("seat", "key_id", "model", "outcome", "usage", "cost_usd", "created_at", "first_token_ms", "duration_ms")
    assert [settled[name] for name in names] == [record[name] for name in names]
    assert [one["request_id"] for one in settled["attempts"]] == [one.id for one in upstream.received]
    instrumented.ask("/v1/messages/count_tokens", mode="off")
    assert (log_of(instrumented)[-1]["level"], "request_id" in log_of(instrumented)[-1]) == ("warning", False)
    assert log_of(instrumented)[0]["message"].startswith(f"Tailrace is listening on {instrumented.url} ")


def quoting(status, kind, said=f"cannot take {MARK}"):
    return Reply(status=status, body=json.dumps({"type": "error", "error": {"type": kind, "message": said}}).encode())


def test_no_prompt_answer_or_secret_reaches_the_log_the_spans_or_the_metrics(instrumented, upstream, collector):
    def ask(reply):
        upstream.queue(reply)
        return instrumented.ask(mode="off", messages=[{"role": "user", "content": MARK}]).record

    replies = [
        Reply(text=MARK, thinking=MARK, tool_calls=[("lookup", {"topic": MARK})]),
        quoting(400, "invalid_request_error"),
        quoting(401, "authentication_error", f"bad key {UPSTREAM_KEY}"),
        Reply(body=start() + error("invalid_request_error", MARK)),
        Reply(body=start() + open_block() + text(MARK)),
        Reply(body=start() + f'event: content_block_delta\ndata: {{"{MARK}\n\n'.encode()),
        Reply(body=start() + frame("content_block_delta", index=MARK, delta=MARK)),
        Reply(body=f"<html>{MARK}</html>".encode()),
    ]
    records = [ask(reply) for reply in replies]
    assert [record["outcome"] for record in records] == ["complete", *["failed"] * 7]
    assert instrumented.ask(content=f'{{"{MARK}').status == 400
    assert instrumented.ask(headers={"x-api-key": f"tr_live_{MARK}"}).status == 401
    for invalid in ({f"{MARK} {instrumented.key}": "x"}, {"content-length": MARK}):
        with post_by_hand(instrumented.url, instrumented.headers | invalid, MARK.encode()) as connection:
            assert b" 400 " in connection.recv(4096)
    records += [ask(quoting(500, "api_error")), ask(quoting(400, MARK))]
    log = json.dumps(log_of(instrumented))
    settled = [line for line in log_of(instrumented) if line["message"] == "request settled"]
    assert {line["request_id"] for line in settled} >= {record["id"] for record in records}
    wait_for_spans(collector, records[-1])
    told = f"{log} {settled} {collector.posts} {scrape(instrumented).samples}"
    secrets = (MARK, instrumented.key, UPSTREAM_KEY, instrumented.admin.headers["authorization"].split()[1])
    assert [secret for secret in secrets if secret in told] == []


def test_a_collector_that_is_down_harms_no_answer_and_a_text_log_has_no_line_for_one(tmp_path, upstream):
    with refusing_port() as port:
        endpoint = f"http://user:{MARK}@127.0.0.1:{port}"
        with Gateway(tmp_path, upstream.url, command=confined(), otlp_endpoint=endpoint) as gateway:
            record = gateway.ask().record
    assert (record["outcome"], gateway.process.returncode) == ("complete", 0)
    assert gateway.log.startswith("Tailrace is listening on ")
    assert [word for word in (record["id"], MARK) if word in gateway.log] == []


def test_without_opentelemetry_the_gateway_loads_and_names_the_extra_in_json(tmp_path, upstream):
    # An import at the top of any module would fail before the extra could be named.
    without = confined("opentelemetry")
    variables = environment(tmp_path, TAILRACE_OTLP_ENDPOINT=upstream.url, TAILRACE_LOG_FORMAT="json")
    command = [*without, "serve", "--demo", "--port", "0"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, timeout=60, check=False)
    assert (done.returncode, "tailrace[otel]" in json.loads(done.stderr)["message"]) == (2, True)


def test_uncaught_exceptions_and_other_libraries_are_json_without_what_exceptions_quote(tmp_path):
    program = """
import asyncio, logging, sys, threading, warnings
from tailrace.gateway.telemetry.logs import set_up_logging
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.schema import Settings

async def fail():
    int(sys.argv[1])

async def forget_a_task():
    await asyncio.wait([asyncio.create_task(fail())])

set_up_logging(Settings(log_format="json"))
logging.getLogger("library").warning("two\\nlines \\ud800")
warnings.warn("old")
asyncio.run(forget_a_task())
(thread := threading.Thread(target=int, args=sys.argv[1:])).start()
thread.join()
int(sys.argv[1])
"""
    command = [sys.executable, "-c", program, MARK]
    done = subprocess.run(command, env=environment(tmp_path), capture_output=True, text=True, timeout=60, check=False)
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert [line["logger"] for line in lines] == ["library", "py.warnings", "asyncio", *["tailrace.server"] * 2]
    assert [line["exception"].splitlines()[-1] for line in lines[2:]] == ["ValueError"] * 3
    assert (done.returncode, MARK in done.stderr) == (1, False)


# The rest give records straight to the telemetry: a gateway would need hundreds of seats, every cloud or a dead node.


def in_force(settings):
    upstreams = [access_to(upstream, "", api_key="dummy") for upstream in settings.upstreams]
    return Current(Configuration(settings, settings.prices(), upstreams))


def settled_record(seat="web-app", **fields):
    common = {"id": "trq_1", "created_at": datetime.now(UTC), "seat": seat, "key_id": "key_1", "outcome": "complete"}
    return msgspec.convert(common | fields, Record)


def attempt_at(upstream, started_ms, ended_ms, ending):
    timing = dict.fromkeys(["headers_ms", "first_token_ms", "longest_gap_at_ms", "longest_gap_ms"])
    timing |= {"started_ms": started_ms, "ended_ms": ended_ms}
    unknown = dict.fromkeys(["request_id", "status", "reported_usage"])
    return unknown | {"upstream": upstream, "ending": ending, "usage": {}, "estimated": True, "timing": timing}


def test_spans_name_each_platform_end_a_dead_nodes_attempt_and_are_flushed_at_shutdown(monkeypatch):
    monkeypatch.setattr("tailrace.gateway.telemetry.traces._SECONDS_TO_FLUSH", 20)
    upstreams = tuple(UpstreamSettings(platform=name, **place) for name, place in PLACES.items())
    attempts = [attempt_at(name, 10 * number, None, "interrupted") for number, name in enumerate(PLACES)]

    async def report(settings):
        async with running_telemetry(in_force(settings), "node-1") as telemetry:
            telemetry.report(settled_record(attempts=attempts, duration_ms=80), None)

    with collecting() as collector:
        endpoint = WebhookURL(collector.url.replace("//", "//user:word@") + "/otlp/v1/traces/")
        asyncio.run(report(Settings(upstreams=upstreams, otlp_endpoint=endpoint)))
        spans = spans_of(collector, "trq_1")
    assert [post[:2] for post in collector.posts] == [("/otlp/v1/traces", "Basic dXNlcjp3b3Jk")]
    assert periods(spans) == [(0, 80), *((start, start + 10) for start in range(0, 80, 10))]
    assert {found["tailrace.platform"]: found["gen_ai.provider.name"] for found in map(attributes, spans[1:])} == {
        **dict.fromkeys(["anthropic", "aws", "google-cloud"], "anthropic"),
        **dict.fromkeys(["bedrock-invoke", "bedrock-messages", "bedrock-mantle"], "aws.bedrock"),
        "vertex": "gcp.vertex_ai",
        "foundry": "azure.ai.inference",
    }


def test_seats_are_capped_and_neither_a_bad_record_nor_a_hanging_database_stops_the_metrics(tmp_path, caplog):
    headers = {"authorization": f"Bearer {json_from_command('admin', 'token', data_dir=tmp_path)['token']}"}

    async def report(store):
        async with running_telemetry(in_force(Settings()), "node-1") as telemetry:
            telemetry.report(settled_record("seat-0", cost_usd="no number"), None)
            for number in range(1, 250):
                telemetry.report(settled_record(f"seat-{number}", model="us.anthropic.claude-sonnet-5"), None)
            app, released = web.Application(), threading.Event()
            health = NodeHealth(1, 4, 2, 3, False, True, False)
            app.add_routes([metrics_route(store, lambda: telemetry.metrics.collect(health, RateLimits()))])
            async with InProcessClient(InProcessServer(app), headers=headers, raise_for_status=True) as client:
                await client.get("/metrics")
                hanging = asyncio.create_task(store.read(lambda _: released.wait(60)))
                exposition = await (await client.get("/metrics")).text()
                released.set()
                assert await hanging
                return Scrape(exposition)

    with Store(tmp_path) as store:
        found = asyncio.run(report(store))
    assert (len(found.values_of("seat")), found.total("tailrace_seat_requests_total", seat="other")) == (201, 50)
    assert found.total("tailrace_requests_total", model="claude-sonnet-5") == 249
    assert [found.total(name) for name in HEALTH_GAUGES] == [1, 4, 2, 3, 0, 1, 0]
    assert "trq_1 could not be reported" in caplog.messages
