"""Lets one test drive the sync library and the async one."""

import asyncio
import inspect
import json
import signal
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import anthropic
import httpx2

import tailrace
from tests.support import frames
from tests.support.driver import CURRENT_MODEL
from tests.support.isolation import require_loopback_url
from tests.support.programs import wait_until

NOWHERE = "http://127.0.0.1:9"
SEARCH = [frames.start(), frames.open_block(type="server_tool_use", id="srvtoolu_1", name="web_search", input={})]


def question(prompt="Hi", model=CURRENT_MODEL, **fields):
    return {"model": model, "max_tokens": 4096, "messages": [{"role": "user", "content": prompt}]} | fields


class Blocking:
    """An async object that is used as its sync twin would be."""

    def __init__(self, portal, target):
        self._portal, self._target = portal, target

    def _wrapped(self, value):
        if inspect.isawaitable(value):
            value = self._portal.call(lambda: value)
        is_async = hasattr(value, "__aiter__") or hasattr(value, "__aenter__") or "Async" in type(value).__name__
        return Blocking(self._portal, value) if is_async else value

    def __getattr__(self, name):
        value = getattr(self._target, name)
        if inspect.ismethod(value):
            return lambda *args, **kwargs: self._wrapped(value(*args, **kwargs))
        return self._wrapped(value)

    def __enter__(self):
        return self._wrapped(self._target.__aenter__())

    def __exit__(self, *details):
        return self._wrapped(self._target.__aexit__(*details))

    def __iter__(self):
        return Blocking(self._portal, aiter(self._target))

    def __next__(self):
        end = object()
        if (item := self._wrapped(anext(self._target, end))) is end:
            raise StopIteration
        return item


class Maker(ExitStack):
    """Makes clients of one flavour, and closes them. With a portal they are async."""

    def __init__(self, url, portal=None):
        super().__init__()
        self._url, self._portal = url, portal
        self.http = httpx2.AsyncClient if portal else httpx2.Client

    def client(self, url=None, transport=None, **options):
        kind = tailrace.AsyncClient if self._portal else tailrace.Client
        if transport:
            options["http_client"] = self.http(transport=transport)
        given = {"api_key": "dummy", "retry_delay": 0.001} | options
        return self._kept(kind(base_url=require_loopback_url(url or self._url), **given))

    def through_transport(self, *inner, **options):
        kind = tailrace.AsyncRecoveringTransport if self._portal else tailrace.RecoveringTransport
        return self.http(transport=kind(*inner, **{"retry_delay": 0.001} | options))

    def plain(self, *inner, **options):
        return self._kept(self.through_transport(*inner, **options))

    def sdk(self, url=None, *inner, **options):
        kind = anthropic.AsyncAnthropic if self._portal else anthropic.Anthropic
        http = self.through_transport(*inner, **options)
        return self._kept(kind(base_url=require_loopback_url(url or self._url), api_key="dummy", http_client=http))

    def vertex(self, **options):
        kind = anthropic.AsyncAnthropicVertex if self._portal else anthropic.AnthropicVertex
        account = {"region": "us-east5", "project_id": "project", "access_token": "dummy-token"}
        return self._kept(kind(base_url=f"{self._url}/v1", http_client=self.through_transport(**options), **account))

    def http_timed_from_stall(self, api):
        """Only the first body has the call's timeouts, and is read once it has stalled. So no pause passes for that."""
        lifted = []

        def lift(request):
            lifted.append(request.extensions["timeout"])
            request.extensions["timeout"] = {}

        def restore(response):
            if len(lifted) == 1:
                wait_until(lambda: api.stalled)
                response.request.extensions["timeout"].update(lifted[0])

        as_hook = (lambda hook: partial(asyncio.to_thread, hook)) if self._portal else (lambda hook: hook)
        self._kept(http := self.http(event_hooks={"request": [as_hook(lift)], "response": [as_hook(restore)]}))
        return http

    def chunked(self, *parts):
        """A request's body whose length is not known beforehand."""
        return aiter(Chunks(parts)) if self._portal else iter(parts)

    def _kept(self, client):
        return self.enter_context(Blocking(self._portal, client) if self._portal else client)


class Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A body in exactly these chunks. A function among them is called, and an exception is raised."""

    def __init__(self, parts):
        self._parts = parts

    def __iter__(self):
        for part in self._parts:
            if isinstance(part, BaseException):
                raise part
            yield part() if callable(part) else part

    async def __aiter__(self):
        for chunk in self:
            yield chunk


class Canned(httpx2.MockTransport):
    """Answers each request with the next list of chunks, response or exception, and keeps the request."""

    def __init__(self, *bodies):
        super().__init__(self._answer)
        self.requests, self.answers = [], iter(bodies)

    @property
    def asked(self):
        return [json.loads(request.content) for request in self.requests]

    def _answer(self, request):
        self.requests.append(request)
        if isinstance(body := next(self.answers), Exception):
            raise body
        if isinstance(body, httpx2.Response):
            return body
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=Chunks(body))


@contextmanager
def ctrl_c_in_a_stalled_read(api):
    """It is pressed again and again, since Python misses a signal that comes just as a read begins."""

    def handle(_, frame):
        if api.stalled and frame.f_code.co_name == "read" and "httpcore" in frame.f_code.co_filename:
            raised.set()
            raise KeyboardInterrupt

    def press():
        wait_until(lambda: raised.is_set() or signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))

    raised, usual = threading.Event(), signal.signal(signal.SIGINT, handle)
    (pressing := threading.Thread(target=press)).start()
    try:
        yield
    finally:
        pressing.join()
        signal.signal(signal.SIGINT, usual)


def final_message(client, **fields):
    with client.messages.stream(**question(**fields)) as stream:
        return stream.get_final_message()
