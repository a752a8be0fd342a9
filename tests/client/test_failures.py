"""What a client recovers, and what it raises when it cannot."""

import pickle
from http.server import BaseHTTPRequestHandler

import httpx2
import pytest
import trustme

import tailrace
from tailrace.simulator import Reply
from tailrace.types import Tokens
from tests.client.support import SEARCH, Canned, final_message, question
from tests.support import frames
from tests.support.driver import CURRENT_MODEL, PREFILL_MODEL
from tests.support.sockets import refusing_port, serving_in_thread

WORDS = "One two three four five six seven eight nine ten eleven twelve."


def failure(client, **fields):
    with pytest.raises(tailrace.StreamError) as caught:
        final_message(client, **fields)
    return caught.value


def timeout_for(fault, make, api):
    return {"timeout": 0.1, "http_client": make.http_timed_from_stall(api)} if "stall" in fault else {}


@pytest.mark.parametrize("fault", ["close@8", "error@8", "close@8.5,gzip", "stall@8"])
@pytest.mark.parametrize(
    ("mode", "model", "method"),
    [
        (None, PREFILL_MODEL, "prefill"),
        (None, CURRENT_MODEL, "user_turn"),
        ("continue", CURRENT_MODEL, "user_turn"),
        ("atomic", CURRENT_MODEL, "retry"),
    ],
)
def test_a_broken_answer_is_finished_and_each_attempt_is_shown(make, api, fault, mode, model, method):
    api.queue(Reply(text=WORDS, fault=fault), Reply(text=WORDS))
    seen = []
    client = make.client(recovery=mode, on_attempt=seen.append, **timeout_for(fault, make, api))
    with client.stream(**question(model=model)) as stream:
        assert ("".join(stream.text_stream), stream.get_final_text()) == (WORDS, WORDS)
    ending = {"close": "cut", "error": "error_event", "stall": "stall"}[fault[:5]]
    assert [(one.method, one.ending, one.estimated) for one in seen] == [
        ("first", ending, True),
        (method, "complete", False),
    ]
    assert (stream.attempts, stream.approximate) == (seen, method == "user_turn")
    assert stream.usage == Tokens.total(one.usage for one in seen)


def test_every_delta_that_came_in_a_chunk_of_its_own_is_in_the_continuation(make):
    cut = [frames.start(), frames.open_block(), *map(frames.text, "abcde"), frames.PING, *map(frames.text, "fgh")]
    canned = Canned([*cut, httpx2.ReadError("reset")], [frames.HELLO])
    assert final_message(make.client(transport=canned), model=PREFILL_MODEL).text == "abcdefghHello, 世界"
    assert canned.asked[1]["messages"][1] == {"role": "assistant", "content": "abcdefgh"}


def test_pings_alone_end_at_the_progress_timeout(make, api):
    api.queue(Reply(fault="pings=0.01@1"), Reply(text="Hello"))
    with make.client(progress_timeout=0.2).stream(**question()) as stream:
        assert (stream.get_final_text(), stream.attempts[0].ending) == ("Hello", "stall")


@pytest.mark.parametrize("fault", ["http=529", "http=429", "hangup", "close", "reset"])
def test_calls_that_are_not_streamed_are_retried(make, api, fault):
    api.queue(Reply(fault=fault), Reply(text="Hello"), Reply(fault=fault))
    client = make.client()
    assert client.create(**question()).text == "Hello"
    assert client.count_tokens(**question(tools=[{"type": "web_search_20250305"}])).input_tokens > 0
    assert len(api.received) == 4


@pytest.mark.parametrize(
    ("status", "kind", "error_type", "requests"),
    [
        (400, tailrace.BadRequestError, "invalid_request_error", 1),
        (401, tailrace.AuthenticationError, "authentication_error", 1),
        (402, tailrace.PaymentRequiredError, "billing_error", 1),
        (403, tailrace.PermissionDeniedError, "permission_error", 1),
        (404, tailrace.NotFoundError, "not_found_error", 1),
        (409, tailrace.ConflictError, "conflict_error", 2),
        (413, tailrace.ContentTooLargeError, "request_too_large", 1),
        (418, tailrace.APIError, "invalid_request_error", 1),
        (429, tailrace.RateLimitError, "rate_limit_error", 2),
        (503, tailrace.InternalServerError, "api_error", 2),
        (529, tailrace.OverloadedError, "overloaded_error", 2),
    ],
)
def test_an_http_error_is_typed_and_raised_on_entering(make, api, status, kind, error_type, requests):
    api.queue(Reply(status=status, headers={"request-id": "req_1"}), Reply(status=status))
    with pytest.raises(kind) as caught, make.client(max_retries=1).stream(**question()):
        pytest.fail("entered")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), error.status, error.status_code, error.type) == (kind, status, status, error_type)
    assert (error.request_id, error.partial, len(api.received)) == ("req_1", None, requests)


def test_a_wait_that_is_too_long_is_left_to_the_caller(make, api):
    api.queue(Reply(status=429, headers={"retry-after": "3600"}))
    error = failure(make.client())
    assert (error.retry_after, error.headers["retry-after"], len(api.received)) == (3600, "3600", 1)


def test_a_redirect_is_not_followed_with_the_key(make, api):
    api.queue(Reply(status=307, body=b"", headers={"location": "/v1/messages"}))
    error = failure(make.client(http_client=make.http(follow_redirects=True)))
    assert (error.status, len(api.received)) == (307, 1)
    assert error.message == "HTTP 307: a redirect to /v1/messages, which is not followed"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"no healthy\r\n upstream\x1b\xff\n", "HTTP 503: no healthy upstream\\x1b\ufffd"),
        (b'{"detail": "Busy"}', 'HTTP 503: {"detail": "Busy"}'),
        (b"x" * 500, f"HTTP 503: {'x' * 199}…"),
        (b"", "HTTP 503, with no error message"),
    ],
)
def test_a_proxys_error_keeps_its_words(make, api, body, message):
    api.queue(Reply(status=503, body=body))
    assert failure(make.client(max_retries=0)).message == message


@pytest.mark.parametrize(
    ("fault", "kind"), [("http=401", tailrace.AuthenticationError), ("close@8", tailrace.IncompleteStream)]
)
def test_the_first_error_carries_the_last(make, api, fault, kind):
    api.queue(Reply(fault="http=529"), Reply(text=WORDS, fault=fault), Reply(fault=fault, text=WORDS))
    error = pickle.loads(pickle.dumps(failure(client := make.client(recovery="safe"))))
    assert (type(error), type(error.last_error)) == (tailrace.OverloadedError, kind)
    assert error.__notes__ == [f"Attempt 2, the last, ended with: {error.last_error}"]
    assert failure(client).last_error is None


def test_a_certificate_that_is_not_trusted_is_tried_once(make, monkeypatch):
    monkeypatch.delenv("SSL_CERT_DIR")
    seen = []
    with serving_in_thread(BaseHTTPRequestHandler, trustme.CA()) as server:
        error = failure(make.client(server.url, on_attempt=seen.append))
    assert (type(error), "CERTIFICATE_VERIFY_FAILED" in str(error), len(seen)) == (tailrace.APIConnectionError, True, 1)


@pytest.mark.parametrize(
    ("fault", "kind", "status", "words"),
    [
        ("close@3.5", tailrace.IncompleteStream, None, "the stream ended inside block 0 (text)"),
        ("stall@3", tailrace.IncompleteStream, None, "the stream ended inside block 0 (text)"),
        ("error@3", tailrace.OverloadedError, 529, "overloaded_error: The simulator was asked to fail."),
    ],
)
def test_a_cut_that_cannot_be_recovered_is_never_a_message(make, api, fault, kind, status, words):
    api.queue(Reply(body=frames.HELLO, fault=fault, headers={"request-id": "req_1"}))
    with make.client(**timeout_for(fault, make, api)).stream(**question(recovery="safe")) as stream:
        assert next(stream.text_stream) == "Hello, "
        for read in (lambda: list(stream.text_stream), stream.get_final_message, stream.get_final_text):
            with pytest.raises(kind) as caught:
                read()
    error = caught.value
    assert (str(error), error.status, error.request_id, error.partial.text) == (words, status, "req_1", "Hello, ")
    assert (isinstance(error.__cause__, httpx2.ReadTimeout), len(api.received)) == ("stall" in fault, 1)


def test_no_response_is_a_connection_error_or_a_timeout(make, api):
    with refusing_port() as port:
        error = failure(make.client(f"http://127.0.0.1:{port}"))
    assert (type(error), type(error.__cause__), error.status) == (
        tailrace.APIConnectionError,
        httpx2.ConnectError,
        None,
    )
    api.queue(Reply(fault="wait"))
    assert type(failure(make.client(timeout=0.05, max_retries=0))) is tailrace.APITimeoutError


def test_a_header_that_cannot_be_sent_is_tried_once_and_not_quoted(make):
    seen = []
    error = failure(make.client(on_attempt=seen.append), extra_headers={"authorization": "a\nsecret"})
    assert (str(error), len(seen)) == ("no response came: the request is not valid HTTP; check its headers", 1)


def test_what_was_held_back_is_in_the_partial_and_not_in_the_events(make):
    canned, events = Canned(SEARCH), []
    with (
        pytest.raises(tailrace.IncompleteStream) as caught,
        make.client(transport=canned, repeatable_tools=[]).stream(**question(recovery="atomic")) as stream,
    ):
        events.extend(stream)
    assert (events, [block.name for block in caught.value.partial.content]) == ([], ["web_search"])


def test_the_partial_is_the_longest_that_any_attempt_held_back(make):
    canned = Canned([frames.start()], [frames.HELLO_CUT], [frames.start()], [])
    assert failure(make.client(transport=canned), recovery="atomic").partial.text == "Hello, "


def test_what_an_earlier_attempt_held_back_is_not_in_the_partial_of_a_later_one(make):
    canned = Canned([frames.start(id="msg_0"), frames.open_tool()], [frames.HELLO_CUT])
    partial = failure(make.client(transport=canned), recovery="safe").partial
    assert (partial.id, partial.to_dict()["content"]) == ("msg_1", [{"type": "text", "text": "Hello, "}])


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (b"<html>", tailrace.ProtocolError),
        (b'{"type":"mess', tailrace.IncompleteStream),
        (b'{"type":"message","content":[]}', tailrace.ProtocolError),
        (b'{"stop_reason":"end_turn","content":[{"type":"text","text":1}]}', tailrace.ProtocolError),
        (b'{"type":"error","error":{"type":"overloaded_error","message":""}}', tailrace.OverloadedError),
    ],
)
def test_create_returns_nothing_but_a_finished_message(make, api, body, kind):
    api.queue(Reply(body=body))
    with pytest.raises(kind):
        make.client(max_retries=0).create(**question())


@pytest.mark.parametrize("fault", ["http=529", "close@1", "error@1", "close@8", "reset@8"])
@pytest.mark.parametrize("mode", ["continue", "atomic"])
def test_nothing_is_generated_again_after_a_gateways_response(make, api, fault, mode):
    api.queue(Reply(fault=fault, headers={"tailrace-request-id": "trq_1"}))
    assert (failure(make.client(recovery=mode)).headers["tailrace-request-id"], len(api.received)) == ("trq_1", 1)


def test_a_gateway_does_the_recovering_in_the_mode_that_was_set(make, gateway, upstream):
    client = make.client(gateway.url, api_key=gateway.key)
    upstream.queue(Reply(text=WORDS, fault="close@8"), Reply(text=WORDS), Reply(fault="http=529"))
    with client.stream(**question(recovery="continue")) as stream:
        assert (stream.get_final_text(), len(stream.attempts), stream.approximate) == (WORDS, 1, None)
    assert gateway.record(stream.response.headers["tailrace-request-id"])["outcome"] == "recovered"
    assert (type(failure(client)), len(upstream.received)) == (tailrace.OverloadedError, 3)


@pytest.mark.parametrize("kind", ["client", "sdk"])
def test_an_error_in_the_callback_is_logged_and_costs_no_answer(make, api, caplog, kind):
    api.queue(Reply(fault="close@1"), Reply(text="Hello"))
    message = final_message(getattr(make, kind)(on_attempt=lambda attempt: 1 / 0))
    assert (message.content[0].text, len(api.received)) == ("Hello", 2)
    # asyncio may log about an earlier test's garbage at any time.
    ours = [record for record in caplog.records if record.name == "tailrace.client"]
    assert [record.exc_info[0] for record in ours if record.exc_info] == [ZeroDivisionError] * 2
