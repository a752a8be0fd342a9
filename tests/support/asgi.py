"""Serves an ASGI app with uvicorn, in a thread."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from tests.support.programs import wait_until


@contextmanager
def serving_asgi(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            wait_until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
