"""Serves the app on a real port, because FastAPI's test client gives a response only once it has ended."""

import socket
import threading
from contextlib import ExitStack

import httpx2
import pytest
import uvicorn

from .app import create_app


class Backend:
    def __init__(self, gateway):
        self._gateway, self.port = gateway, 0

    def start(self):
        app = create_app(self._gateway.url, self._gateway.key, "a secret for tests")
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0))
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self._thread = threading.Thread(target=self._server.run, args=([listener],))
        self._thread.start()

    def stop(self):
        self._server.should_exit = True
        self._thread.join()


@pytest.fixture
def backend(tailrace_gateway):
    running = Backend(tailrace_gateway)
    running.start()
    yield running
    running.stop()


@pytest.fixture
def browser_of(backend):
    """Gives an HTTP client that is signed in under a name, or is not signed in."""
    with ExitStack() as browsers:

        def browser(name=None):
            http = httpx2.Client(base_url=f"http://127.0.0.1:{backend.port}", timeout=30, trust_env=False)
            browsers.enter_context(http)
            if name:
                http.post("/session", json={"name": name, "password": "demo"}).raise_for_status()
            return http

        yield browser
