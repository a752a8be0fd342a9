"""Plain sockets, for what no well-behaved client or server would do."""

import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer
from urllib.parse import urlsplit


def server_context(authority):
    authority.issue_cert("127.0.0.1").configure_cert(context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
    return context


@contextmanager
def refusing_port():
    """A port that is ours, and where nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def free_port():
    """It is left in TIME_WAIT, so for a minute the system gives it only to a server that asks for it by number."""
    # That server needs SO_REUSEADDR or SO_REUSEPORT, and this socket must have had the same option.
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        with socket.create_connection(address := listener.getsockname()):
            listener.accept()[0].close()
        return address[1]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def post_by_hand(url, headers, body=b"", version="1.1"):
    """Send the start of a request, and give the socket."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(30)
    connection.connect(("127.0.0.1", urlsplit(url).port))
    fields = {"host": "localhost", "content-length": len(body)} | headers
    lines = [f"POST /v1/messages HTTP/{version}", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
    connection.sendall("\r\n".join(lines).encode("latin-1") + body)
    return connection


@contextmanager
def server_that_says(*steps):
    """Answers one request with these bytes, waiting for any event among them. Gives its URL."""

    def answer():
        connection, _ = listener.accept()
        # A client that leaves with bytes unread resets the connection.
        with connection, suppress(ConnectionError):
            connection.recv(65536)
            for step in steps:
                connection.sendall(step) if isinstance(step, bytes) else step.wait(30)
            while connection.recv(65536):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def serving_in_thread(handler, authority=None):
    """Gives the server, with its `url`. With a trustme authority it speaks TLS."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"{'https' if authority else 'http'}://127.0.0.1:{server.server_port}"
        if authority:
            server.socket = server_context(authority).wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
