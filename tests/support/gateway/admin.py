"""An operator at the admin API, and the seats that they make."""

import secrets
from decimal import Decimal
from functools import cached_property
from urllib.parse import quote

from tailrace.simulator import Reply
from tests.support.frames import STOP, close_block, end, open_block, start, text
from tests.support.programs import wait_until


def costing(dollars, fault=""):
    """An answer of claude-sonnet-5, whose output is $10 a million. Five tokens of input cost as much as one."""
    output = int(Decimal(dollars) * 100_000) - 1
    content = open_block() + text("Hi") + close_block() if output else b""
    return Reply(body=start() + content + end(input_tokens=5, output_tokens=output) + STOP, fault=fault)


class Admin:
    def __init__(self, gateway):
        self.gateway = gateway

    @cached_property
    def headers(self):
        return {"authorization": f"Bearer {self.gateway.command('admin', 'token', '--name', 'tests')['token']}"}

    def send(self, method, path, body=None, **query):
        return self.gateway.http.request(
            method, f"/tailrace/admin/{path}", json=body, params=query, headers=self.headers
        )

    def call(self, method, path, body=None, **query):
        response = self.send(method, path, body, **query)
        assert response.is_success, response.text
        return response.json()

    def get(self, path, **query):
        return self.call("GET", path, **query)

    def all(self, path, **query):
        rows = (page := self.get(path, **query))["data"]
        while page["has_more"]:
            rows += (page := self.get(path, **query, after=page["next"]))["data"]
        return rows

    def seat(self, name=None, **limits):
        name = self.call("POST", "seats", {"name": name or secrets.token_hex(6), **limits})["name"]
        return Seat(self, name, self.call("POST", "keys", {"seat": name}))


class Seat:
    def __init__(self, admin, name, key):
        self.name, self.key, self.key_id = name, key["key"], key["id"]
        self._admin, self._gateway = admin, admin.gateway

    def open(self, *arguments, headers=None, **options):
        return self._gateway.open(*arguments, headers={"x-api-key": self.key} | (headers or {}), **options)

    def ask(self, *arguments, **options):
        with self.open(*arguments, **options) as live:
            answer = live.finish()
        answer.record = live.id and self.get(f"requests/{live.id}")
        return answer

    def get(self, path, **query):
        return self._gateway.http.get(f"/tailrace/v1/{path}", headers={"x-api-key": self.key}, params=query).json()

    def usage(self, *names):
        usage = self.get("usage")
        return tuple(usage[name] for name in names)

    def change(self, **limits):
        """Returns once the gateway goes by them."""
        seat = self._admin.call("PATCH", f"seats/{quote(self.name, safe='')}", limits)
        wait_until(lambda: self.usage(*limits) == tuple(seat[name] for name in limits), seconds=2)
