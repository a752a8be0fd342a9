"""`tailrace.starlette`, in a FastAPI app under uvicorn."""

import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

import anyio
import httpx2
import pytest
from fastapi import BackgroundTasks, FastAPI, Request
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.routing import Route

import tailrace
from tailrace.simulator import Reply
from tailrace.starlette import SSEResponse, error_response, script_response
from tests.client.support import NOWHERE, question
from tests.support.asgi import serving_asgi
from tests.support.faulty_proxy import faulty_proxy
from tests.support.frames import HELLO
from tests.support.gateway.process import OUR_PING, events_in
from tests.support.gateway.resumable import read
from tests.support.isolation import environment
from tests.support.outside.node import call_node, served_client
from tests.support.programs import wait_until

STALLING = Reply(text="One two three", fault="stall@3")


def make_app(state):
    """Each request gets a client with the options that the test has put in `state`."""
    clients = []

    @asynccontextmanager
    async def lifespan(_):
        yield
        for one in clients:
            await one.close()

    def client(request):
        options = {"retry_delay": 0.001, **state.options}
        clients.append(tailrace.AsyncClient(**options))
        return clients[-1]

    def respond(stream, **more):
        state.streams.append(stream)
        return SSEResponse(stream, **state.response | more)

    app = FastAPI(lifespan=lifespan, exception_handlers={tailrace.StreamError: error_response})
    app.add_middleware(GZipMiddleware, minimum_size=1)
    # This kind of middleware stands between a response and the news that the browser has left.
    app.middleware("http")(lambda request, call_next: call_next(request))
    app.add_route("/tailrace.js", script_response)

    @app.api_route("/answers", methods=["GET", "POST"])
    async def start(request: Request, tasks: BackgroundTasks):
        # The task may run after its test has ended, when `state` has the next test's list.
        stream, after = client(request).stream(**question()), state.after
        tasks.add_task(lambda: after.append(stream.current_message_snapshot.text))
        return respond(stream)

    @app.api_route("/answers/{stream_id}", methods=["GET", "HEAD"])
    async def follow(request: Request, stream_id: str):
        return respond(client(request).attach(stream_id))

    @app.post("/answers/{stream_id}/cancel")
    async def cancel(request: Request, stream_id: str):
        return (await client(request).cancel(stream_id)).to_dict()

    return app


@pytest.fixture(scope="module")
def served():
    state = SimpleNamespace()
    # By default uvicorn closes an idle connection after 5 s, just when httpx2 would still reuse it.
    limits = httpx2.Limits(keepalive_expiry=1)
    with serving_asgi(make_app(state)) as url, httpx2.Client(base_url=url, timeout=30, limits=limits) as state.http:
        state.url = url
        yield state


@pytest.fixture
def backend(served, gateway):
    served.options = {"base_url": gateway.url, "api_key": gateway.key, "resumable": True}
    served.response, served.streams, served.after = {}, [], []
    yield served
    wait_until(lambda: all(stream.exchange.over for stream in served.streams))


@pytest.fixture
def direct(backend, upstream):
    """A backend with no gateway."""
    backend.options = {"base_url": upstream.url, "api_key": "dummy"}
    return backend


@contextmanager
def reading(backend, until, path="/answers", method="POST", **options):
    with backend.http.stream(method, path, **options) as response:
        chunks, body = response.iter_bytes(), b""
        while until not in body:
            body += next(chunks)
        yield response.headers.get("tailrace-request-id"), lambda: body + b"".join(chunks)


def error_of(response):
    return response.status_code, response.json()["error"]["message"]


def test_every_position_gets_the_bytes_that_the_gateway_sends(backend, gateway, upstream):
    upstream.queue(Reply(thinking="Hm.", text="One 🌊", tool_calls=[("look", {"at": 1})]))
    first = backend.http.post("/answers")
    stream_id, last = first.headers["tailrace-request-id"], first.text.count("\nevent: ")
    assert first.content == read(gateway, stream_id).content
    assert {
        "content-type": "text/event-stream; charset=utf-8",
        "cache-control": "no-cache, no-transform, no-store",
        "x-accel-buffering": "no",
        "tailrace-resumable": "true",
    }.items() <= dict(first.headers).items()
    assert "content-encoding" not in first.headers
    for position in range(last + 2):
        direct = read(gateway, stream_id, position)
        by_header = backend.http.get(f"/answers/{stream_id}?after=1", headers={"last-event-id": str(position)})
        by_query = backend.http.get(f"/answers/{stream_id}?after={position}")
        for response in (by_header, by_query):
            assert (response.status_code, response.content) == (direct.status_code, direct.content)
        assert direct.status_code == {last: 204, last + 1: 400}.get(position, 200)


@pytest.mark.parametrize("fault", ["stall@1", "stall@2", "stall@3"])
def test_a_cancelled_stream_ends_as_it_does_at_the_gateway(backend, gateway, upstream, fault):
    upstream.queue(Reply(text="One two", fault=fault))
    with reading(backend, b"One" if fault == "stall@3" else b"") as (stream_id, rest):
        wait_until(lambda: upstream.received)
        assert backend.http.post(f"/answers/{stream_id}/cancel").json() == {"id": stream_id, "outcome": "cancelled"}
        body = rest()
    assert (body, events_in(body)[-1]["error"]["type"]) == (read(gateway, stream_id).content, "cancelled")
    last = len(events_in(body))
    assert backend.http.get(f"/answers/{stream_id}?after={last}").status_code == 204
    assert (
        backend.http.get(f"/answers/{stream_id}?after={last - 1}").content == read(gateway, stream_id, last - 1).content
    )


def test_a_browser_that_leaves_closes_the_read_but_not_a_resumable_answer(backend, gateway, admin, upstream):
    upstream.queue(STALLING)
    with reading(backend, b"One") as (stream_id, _):
        pass
    wait_until(lambda: [read["ending"] for read in admin.get(f"requests/{stream_id}/reads")["data"]] == ["dropped"])
    assert (wait_until(lambda: backend.after), gateway.record(stream_id)["outcome"]) == (["One"], "running")
    assert backend.http.head(f"/answers/{stream_id}").headers["tailrace-request-id"] == stream_id
    wait_until(lambda: backend.streams[-1].exchange.over)
    upstream.release()
    assert tailrace.assemble([backend.http.get(f"/answers/{stream_id}").content]).text == "One two three"


def test_a_browser_that_leaves_ends_a_plain_call(direct, upstream):
    upstream.queue(STALLING)
    with reading(direct, b"One") as (stream_id, _):
        assert stream_id is None
    assert (upstream.received[0].finished.wait(20), upstream.received[0].disconnected) == (True, True)


def test_a_repeated_start_is_paid_for_once_and_honours_its_position(backend, gateway, upstream):
    started = []

    async def note(stream_id):
        started.append(stream_id)

    backend.response, key = {"on_start": note}, {"idempotency-key": "k" * 1000}
    first, again = (backend.http.post("/answers", headers=key) for _ in range(2))
    rest = backend.http.post("/answers", headers=key | {"last-event-id": "3"})
    assert (again.content, rest.content) == (first.content, read(gateway, started[0], 3).content)
    assert started == [first.headers["tailrace-request-id"]] * 3
    unknown = backend.http.post("/answers", headers={"idempotency-key": "new", "last-event-id": "3"})
    assert (unknown.status_code, len(upstream.received)) == (400, 1)


@pytest.mark.parametrize("resumable", [True, False])
def test_an_event_source_that_asks_again_does_not_buy_a_second_answer(backend, upstream, resumable):
    backend.options["resumable"] = resumable
    (decoder := tailrace.SSEDecoder()).feed(body := backend.http.get("/answers").content)
    assert tailrace.check_stream([body]) == []
    again = backend.http.get("/answers", headers={"last-event-id": decoder.last_id})
    assert (again.status_code, len(upstream.received)) == (400, 1)


def test_a_plain_stream_is_recovered_and_passes_unchanged(direct, upstream):
    upstream.queue(Reply(fault="http=529"), Reply(body=HELLO))
    direct.response = {"headers": {"Cache-Control": "private", "X-Own": "1"}}
    response = direct.http.post("/answers")
    assert (response.content, wait_until(lambda: direct.after)) == (HELLO, ["Hello, 世界"])
    assert (response.headers["cache-control"], response.headers["x-own"]) == ("private", "1")


def test_a_silence_is_filled_with_pings(backend, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    backend.response = {"ping_interval": 0.02}
    with reading(backend, OUR_PING * 3) as (_, rest):
        wait_until(lambda: upstream.received)
        upstream.release()
        assert tailrace.assemble([rest()]).text == "Hello, 世界"


def test_a_cut_that_is_not_recovered_ends_in_an_error(direct, upstream):
    upstream.queue(Reply(text="One two three", fault="close@4"))
    direct.options["recovery"] = "off"
    *_, last_text, ending = events_in(direct.http.post("/answers").content)
    assert (last_text["delta"]["text"], ending["error"]["type"]) == (" two", "api_error")


def test_a_lost_gateway_gives_an_error_with_no_id_and_the_rest_can_be_read_later(backend, gateway, upstream):
    upstream.queue(STALLING)
    with reading(backend, b"One") as (stream_id, _):
        pass
    with faulty_proxy(gateway.url, [900, *[0] * 1000]) as url:
        backend.options |= {"base_url": url, "resume_timeout": 0.05}
        *events, ending = tailrace.SSEDecoder().feed(backend.http.get(f"/answers/{stream_id}").content)
    assert (ending.raw.startswith(b"event: error\n"), b"127.0.0.1" in ending.raw) == (True, False)
    upstream.release()
    backend.options["base_url"] = gateway.url
    rest = backend.http.get(f"/answers/{stream_id}", headers={"last-event-id": ending.id})
    assert tailrace.assemble([*(frame.raw for frame in events), rest.content]).text == "One two three"


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("http=400", 400),
        ("http=529", 529),
        ("error=overloaded_error@1", 529),
        ("http=401", 502),
        ("http=403", 502),
    ],
)
def test_an_early_error_has_a_status(direct, upstream, fault, status):
    upstream.queue(Reply(fault=fault))
    direct.options["max_retries"] = 0
    response = direct.http.post("/answers")
    assert (response.status_code, response.json()["type"]) == (status, "error")


def test_the_backends_own_key_is_not_the_users_problem(backend, caplog):
    backend.options["api_key"] = "tr_live_unknown"
    for method, path in (("POST", "/answers"), ("GET", "/answers/trq_1"), ("POST", "/answers/trq_1/cancel")):
        response = backend.http.request(method, path)
        assert error_of(response) == (502, "The model's service refused this application's server.")
        assert response.headers["x-should-retry"] == "false"
    assert caplog.text.count("This gateway does not know that key") == 3


def test_nor_is_it_inside_a_stream(direct, upstream):
    upstream.queue(Reply(text="One two", fault="error=authentication_error@3"))
    assert events_in(direct.http.post("/answers").content)[-1]["error"]["type"] == "api_error"


def test_a_user_is_not_told_the_applications_figures_or_addresses(backend, gateway):
    backend.options |= {"api_key": gateway.new_key("poor-backend")["key"], "max_retries": 0}
    gateway.run("seats", "set", "poor-backend", "--rpm", "1")
    wait_until(lambda: backend.http.post("/answers").status_code == 429)
    response = backend.http.post("/answers")
    assert error_of(response) == (429, "There are too many requests. Try again soon.")
    assert 0 < int(response.headers["retry-after"]) <= 60
    backend.options["api_key"] = gateway.new_key("broke-backend")["key"]
    gateway.run("seats", "set", "broke-backend", "--budget", "0")
    assert backend.http.post("/answers").json()["error"] == {
        "type": "billing_error",
        "message": "The budget does not cover this request.",
        "details": {"error_code": "seat_budget"},
    }
    backend.options["base_url"] = NOWHERE
    assert error_of(backend.http.post("/answers")) == (502, "The connection to the model's service failed.")


def test_another_servers_404_is_not_passed_off_as_a_missing_stream(backend):
    backend.options["base_url"] = f"{backend.url}/elsewhere"
    assert backend.http.get("/answers/trq_1").status_code == 502


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("trq_0", 404),
        ("a.b", 404),
        ("%3Cb%3E%00", 404),
        ("trq_0?after=x", 400),
        ("trq_0?after=-1", 400),
        ("probe", 400),
    ],
)
def test_a_users_bad_id_or_position_is_refused(backend, path, status):
    response = backend.http.get(f"/answers/{path}")
    assert (response.status_code, response.headers["content-type"]) == (status, "application/json")


def test_a_server_that_reports_a_lost_browser_by_raising_has_the_call_ended(upstream):
    upstream.queue(STALLING)

    async def send(_):
        raise ConnectionResetError

    async def main():
        async with tailrace.AsyncClient(base_url=upstream.url, api_key="dummy") as client:
            app = Starlette(routes=[Route("/", lambda _: SSEResponse(client.stream(**question())))])
            await app(
                {"type": "http", "method": "GET", "path": "/", "headers": [], "query_string": b""},
                anyio.sleep_forever,
                send,
            )
            return await anyio.to_thread.run_sync(upstream.received[0].finished.wait, 20)

    assert (anyio.run(main), upstream.received[0].disconnected) == (True, True)


def test_a_wrong_argument_is_named():
    with tailrace.Client(base_url=NOWHERE, api_key="dummy") as client, pytest.raises(TypeError, match="AsyncClient"):
        SSEResponse(client.attach("trq_1"))
    with pytest.raises(ValueError, match="ping_interval is 0"):
        SSEResponse(tailrace.AsyncClient(base_url=NOWHERE, api_key="dummy").attach("trq_1"), ping_interval=0)


def test_the_javascript_client_is_served_without_loading_the_gateway(backend, tmp_path):
    response = backend.http.get("/tailrace.js")
    assert (response.text, response.headers["content-type"]) == (served_client(), "text/javascript; charset=utf-8")
    program = (
        "import sys, tailrace; tailrace.AsyncClient; print('starlette' in sys.modules); import tailrace.starlette;"
    )
    program += "print({'aiohttp', 'sqlalchemy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", program], env=environment(tmp_path)) == b"False\nset()\n"


def test_the_javascript_client_starts_resumes_and_cancels_through_the_backend(backend, upstream, tmp_path):
    words = " ".join(f"{number}🌊" for number in range(30))
    upstream.queue(Reply(text=words, pace=200), STALLING)
    with faulty_proxy(backend.url, [0, 100, *[1500] * 3, *[100_000] * 20]) as url:
        result = call_node(tmp_path, "gateway.mjs", "throughABackend", {"url": f"{url}/answers"})
    assert result == {"text": words, "attached": words, "cancel": "cancelled", "ending": "cancelled", "missing": 404}
    assert len(upstream.received) == 2
