"""Each limit gives its refusal under a cap on memory, and a stream beside it stays whole."""

import gzip
import json
import select
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse

import pytest

from tailrace.gateway.http.json_values import has_more_values
from tailrace.simulator import Reply
from tests.gateway.http.capped import MEGABYTE, answer_on, capped
from tests.gateway.http.excesses import CHUNKED, GZIP, SIZES, STREAMED, WAITS, bomb, with_field
from tests.support.frames import HELLO, HELLO_CUT
from tests.support.gateway.resumable import counting

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps the memory of another process")

NEIGHBOURS = counting(8)
UPGRADE = {"connection": "upgrade", "upgrade": "h2c"}


def shared_scene(caller_timeout):
    settings = {"max_body_size": 8 * MEGABYTE, "max_event_size": 2 * MEGABYTE, "caller_timeout": caller_timeout}

    @pytest.fixture(scope="module")
    def fixture(tmp_path_factory):
        with capped(tmp_path_factory.mktemp("capped"), 192 * MEGABYTE, **settings) as running:
            yield running

    return fixture


scene, impatient = shared_scene(caller_timeout=300), shared_scene(caller_timeout=1)


@contextmanager
def beside_a_stream(scene):
    scene.simulator.queue(Reply(body=NEIGHBOURS, pace=500, fault="stall@10"))
    with scene.neighbour.open() as live:
        yield
        scene.simulator.release()
        assert live.finish().body == NEIGHBOURS


def as_expected(excess, answer):
    status, message = answer
    return status == excess.status and excess.says in message


@pytest.mark.parametrize("name", SIZES)
def test_what_is_too_large_gets_a_clear_answer(scene, name):
    with beside_a_stream(scene):
        answer = SIZES[name].prepare(scene)()
    assert as_expected(SIZES[name], answer), answer


def test_whoever_keeps_the_gateway_waiting_is_let_go_but_a_connection_between_requests_is_kept(impatient):
    request = b"GET /v1/models HTTP/1.1\r\nhost: localhost\r\n\r\n"
    with beside_a_stream(impatient), impatient.connect() as idle, ThreadPoolExecutor(len(WAITS)) as threads:
        idle.sendall(request)
        assert answer_on(idle)[0] == 401
        answers = {name: threads.submit(excess.prepare(impatient)) for name, excess in WAITS.items()}
        assert {name: got.result() for name, got in answers.items() if not as_expected(WAITS[name], got.result())} == {}
        assert select.select([idle], [], [], 0)[0] == []


@pytest.mark.parametrize(("fields", "status"), [({"x-api-key": "wrong"}, 401), ({"expect": "something else"}, 417)])
def test_a_body_that_ends_after_its_refusal_is_not_taken_for_the_next_requests_headers(impatient, fields, status):
    with impatient.connect() as idle:
        idle.sendall(impatient.head({"content-length": 2} | fields))
        refusal = HTTPResponse(idle)
        refusal.begin()
        assert refusal.read()
        assert refusal.status == status
        idle.sendall(b"{}")
        for _ in range(2):
            with impatient.connect() as silent:
                assert answer_on(silent)[0] == 408
        assert select.select([idle], [], [], 0)[0] == []


def test_refused_bodies_do_not_stay_in_memory(scene):
    request = scene.post(with_field("model", b'"%s"' % (b"x" * (scene.max_body_size - 1000))))
    memory = scene.process.memory_info().rss
    assert {scene.exchange(request)[0] for _ in range(10)} == {400}
    assert scene.process.memory_info().rss - memory < 5 * scene.max_body_size


def test_an_endless_trailer_after_a_refusal_does_not_stay_in_memory(scene):
    memory = scene.process.memory_info().rss
    with ExitStack() as open_connections:
        for _ in range(8):
            connection = open_connections.enter_context(scene.connect())
            connection.sendall(scene.head(CHUNKED | {"x-api-key": "wrong"}))
            assert answer_on(connection)[0] == 401
            connection.sendall(b"0\r\nx: " + b"x" * 16 * MEGABYTE)
        assert scene.process.memory_info().rss - memory < 24 * MEGABYTE


def test_a_refusal_of_bad_http_quotes_none_of_it(scene):
    assert scene.exchange(scene.post(STREAMED, {"cookie": "secret\0"})) == (400, "The request is not valid HTTP.")


def test_a_request_that_only_aiohttp_refuses_gets_the_envelope_too(scene):
    """This fails if aiohttp stops calling `RequestHandler.handle_error`, which its manual does not list."""
    assert scene.exchange(scene.post(STREAMED, {"Host": "a second"})) == (400, "The request is not valid HTTP.")


def test_an_offer_to_upgrade_is_ignored_and_the_body_is_read(scene):
    scene.upstream_will_send(HELLO)
    head, body = scene.post(STREAMED, UPGRADE | {"expect": "100-continue"})
    with scene.connect() as connection:
        connection.sendall(head)
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(body)
        assert answer_on(connection) == (200, "message_stop")


@pytest.mark.parametrize(
    "rest",
    [b"xyz\r\n", b"0\r\nx: %b\r\n\r\n" % (b"x" * 9000), b"0\r\nx: " + b"x" * MEGABYTE],
    ids=["size", "trailer", "endless trailer"],
)
@pytest.mark.parametrize("offer", [{}, UPGRADE], ids=["plain", "upgrade"])
def test_a_chunk_that_is_not_http_ends_the_upload(scene, rest, offer):
    """This fails if aiohttp drops `StreamReader.set_exception`, which its manual does not list."""
    with scene.connect() as connection:
        connection.sendall(scene.head(CHUNKED | offer | {"expect": "100-continue"}))
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(b"1\r\n{\r\n" + rest)
        assert answer_on(connection) == (400, "The request body is cut, or is not valid HTTP.")


@pytest.mark.parametrize(("count", "status"), [(128, 200), (129, 431)])
def test_the_cap_on_headers_is_exact(scene, count, status):
    scene.upstream_will_send(HELLO)
    assert scene.exchange(scene.post(STREAMED, {f"x-{number}": 1 for number in range(count - 4)}))[0] == status


def test_too_many_headers_are_named_as_such_after_an_offer_to_upgrade(scene):
    scene.upstream_will_send(HELLO)
    with scene.connect() as connection:
        connection.sendall(b"".join(scene.post(STREAMED, UPGRADE)))
        assert answer_on(connection) == (200, "message_stop")
        connection.sendall(scene.head({f"x-{number}": 1 for number in range(129)}))
        assert answer_on(connection)[0] == 431


def test_bytes_after_a_compressed_body_are_refused(scene):
    assert scene.exchange(scene.post(gzip.compress(STREAMED) + b"x" * 100_000, GZIP))[0] == 400


def test_an_upstream_with_megabytes_ready_does_not_keep_other_requests_waiting(scene):
    # These come in one read and take many seconds to parse, which the test does not wait for.
    comments = bomb(b": idle\n\n", megabytes=32)
    scene.upstream_will_send(gzip.compress(HELLO_CUT) + comments, encoding="gzip")
    with scene.seat.open(mode="off") as live:
        assert scene.seat.get(f"requests/{live.id}")["outcome"] == "running"


def test_any_depth_is_answered_or_refused_even_when_the_answer_has_to_be_continued(scene):
    scene.upstream_will_send(HELLO_CUT)
    for depth in range(966, 982, 2):
        nested = b"[" * depth + b"]" * depth
        body = b'{"model":"claude-haiku-4-5","stream":true,"messages":[{"role":"assistant","content":%s}]}' % nested
        status, message = scene.exchange(scene.post(body))
        assert ("nested too deeply" if status == 400 else "upstream") in message, depth


@pytest.mark.parametrize("shift", range(12))
def test_values_are_counted_outside_strings_wherever_a_slice_ends(shift):
    document = json.dumps([" " * (256 * 1024 - 12 + shift) + '\\"\\",[{\\', 1, {"a,": 2}]).encode()
    assert (has_more_values(document, 3), has_more_values(document, 4)) == (True, False)
