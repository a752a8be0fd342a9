"""A proxy whose connections fail."""

import math
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def faulty_proxy(url, allowances=(), *, silent=False, closes_after=None, outage=None):
    """Each connection passes the next allowance of response bytes, and then closes or falls silent. Gives its URL.

    `closes_after` is an event to wait for before closing. While the event `outage` is set, no request gets through.
    """
    allowances = iter(allowances)

    class Connection(socketserver.BaseRequestHandler):
        def handle(self):
            left = next(allowances, math.inf)
            with suppress(OSError), socket.create_connection(("127.0.0.1", urlsplit(url).port)) as server:
                (asking := threading.Thread(target=self.pass_requests, args=[server], daemon=True)).start()
                while left >= 0 and (data := server.recv(65536)):
                    self.request.sendall(data[: min(left, len(data))])
                    left -= len(data)
                if closes_after:
                    closes_after.wait(30)
                if silent:
                    asking.join()
                self.request.shutdown(socket.SHUT_RDWR)

        def pass_requests(self, server):
            with suppress(OSError):
                while (data := self.request.recv(65536)) and not (outage and outage.is_set()):
                    server.sendall(data)
                server.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()
