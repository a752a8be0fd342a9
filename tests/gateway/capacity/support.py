import json
import socket
from http.client import HTTPResponse
from urllib.parse import urlsplit

from tests.gateway.reload.support import Reloadable
from tests.support.gateway.budgets import metric
from tests.support.gateway.process import QUESTION, VERSION

KB = 1024


def body_of(size):
    empty = json.dumps(QUESTION | {"stream": True, "system": ""})
    return empty.replace('""', '"%s"' % ("x" * (size - len(empty)))).encode()


class Crowded(Reloadable):
    def metric(self, name, **labels):
        return metric(self.admin, self, name, **labels)

    def used(self, cap, **seat):
        return self.metric("seat_capacity_used" if seat else "capacity_used", cap=cap, **seat)

    def refusals(self, cap, seat, full):
        return self.metric("capacity_refusals_total", cap=cap, seat=seat.name, full=full)

    def connect(self):
        return socket.create_connection(("127.0.0.1", urlsplit(self.url).port), timeout=20)

    def begin(self, seat, fields, path="/v1/messages"):
        """Send a request's headers, and none of its body."""
        fields = {"host": "localhost", "x-api-key": seat.key, **VERSION, **fields}
        lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
        (connection := self.connect()).sendall("\r\n".join(lines).encode())
        return connection


def answer_on(connection):
    """The status, the error's code, and the wait that it asks for."""
    (response := HTTPResponse(connection)).begin()
    body = response.read()
    details = json.loads(body)["error"].get("details", {}) if response.status != 200 else {}
    return response.status, details.get("error_code"), response.headers["retry-after"]


def is_closed(connection):
    try:
        return connection.recv(1, socket.MSG_PEEK) == b""
    except ConnectionResetError:
        return True
