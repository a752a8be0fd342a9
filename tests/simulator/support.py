"""What the tests of the simulator share. The client is the standard library's, which shows how a connection ended."""

import http.client
import json
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import tailrace

HEADERS = {"x-api-key": "any", "anthropic-version": "2023-06-01"}
OLD_MODEL = "claude-haiku-4-5"
"""It takes a prefill."""
THINKS = {"type": "adaptive"}
WORDS = "one two three"
"""Eight events: the start, a block's start, three deltas, its stop, the stop reason and the end."""


def request(prompt="Hello", **changes):
    return {"model": "claude-sonnet-5", "max_tokens": 1000, "messages": [{"role": "user", "content": prompt}]} | changes


@contextmanager
def sent(url, body=None, *, path="/v1/messages", headers=HEADERS):
    """A connection whose request has gone out. Without a body, it asks for a stream."""
    body = request(stream=True) if body is None else body
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=20)) as connection:
        connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body), headers)
        yield connection


@contextmanager
def answered(url, body=None, **options):
    with sent(url, body, **options) as connection, connection.getresponse() as response:
        yield response


def fetch(url, body=None, **options):
    with answered(url, body, **options) as response:
        return response.status, response.read()


def read_events(response, count):
    return b"".join(response.readline() for _ in range(count * 3))


def event_names(stream):
    return [frame.event for frame in tailrace.SSEDecoder().feed(stream)]


def healthy(stream):
    """The message in a stream that the strict checker has passed."""
    assert tailrace.check_stream([stream]) == []
    return tailrace.assemble([stream])


def streamed(url, prompt="Hello", **changes):
    status, stream = fetch(url, request(prompt, stream=True, **changes))
    assert status == 200
    return healthy(stream)


def envelope(kind, message="The simulator was asked to fail."):
    return {"type": "error", "error": {"type": kind, "message": message}}


def user(*content):
    return _turn("user", content)


def assistant(*content):
    return _turn("assistant", content)


def text(words):
    return {"type": "text", "text": words}


def _turn(role, content):
    """One string stays a string. Otherwise each string becomes a text block."""
    if len(content) == 1 and isinstance(content[0], str):
        return {"role": role, "content": content[0]}
    return {"role": role, "content": [text(part) if isinstance(part, str) else part for part in content]}


def chat(*messages, **changes):
    return request(messages=list(messages), **changes)
