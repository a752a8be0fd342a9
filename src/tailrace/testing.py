"""A real gateway in front of the simulator, for an application's tests."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self
from urllib.parse import quote

import aiohttp
import msgspec
from anyio.from_thread import start_blocking_portal

from tailrace.gateway.console.access import ADMIN_PATH
from tailrace.gateway.server.embedded import EmbeddedGateway
from tailrace.problems import Problem
from tailrace.protocol.message.api_error import APIError
from tailrace.simulator import Simulator

__all__ = ["Gateway"]

_SEAT = "test"


class Gateway:
    """Serves a gateway while its `with` block runs. It has a thread of its own, so sync and async code can call it."""

    simulator: Simulator
    key: str
    """A key of the seat `test`, which has no limits."""
    admin_token: str

    def __init__(self, simulator: Simulator | None = None, **settings: Any) -> None:
        """`simulator` must be running. Without one, the gateway starts its own."""
        self._given_simulator, self._first_settings = simulator, settings

    @property
    def url(self) -> str:
        """The base URL to give a client."""
        return self._gateway.node.url + self._gateway.settings.path_prefix

    def new_key(self, seat: str = _SEAT, **fields: Any) -> str:
        """Make a key, and its seat if that is new."""
        key: str = self.admin("POST", "keys", seat=seat, **fields)["key"]
        return key

    def set_seat(self, name: str = _SEAT, **limits: Any) -> dict[str, Any]:
        """Set a seat's limits, and make the seat if it is new."""
        try:
            return self.admin("PATCH", f"seats/{quote(name, safe='')}", **limits)
        except APIError as error:
            if error.status != 404:
                raise
        return self.admin("POST", "seats", name=name, **limits)

    def records(self, *, timeout: float = 10, **filters: Any) -> list[dict[str, Any]]:
        """Wait until no request is running, and return the records, oldest first."""
        self._portal.call(self._gateway.wait_until_settled, timeout)
        records: list[dict[str, Any]] = (page := self.admin("GET", "requests", **filters))["data"]
        while page["has_more"]:
            records += (page := self.admin("GET", "requests", **filters, after=page["next"]))["data"]
        return records[::-1]

    def admin(self, method: str, path: str, /, **fields: Any) -> dict[str, Any]:
        """Call the admin API, or raise its APIError. A change applies to the very next request."""
        return self._portal.call(self._call_admin_api, method.upper(), path.lstrip("/"), fields)

    def configure(self, **settings: Any) -> None:
        """Change settings, where None restores the default. A wrong one raises ValueError, and changes nothing."""
        try:
            self._portal.call(self._gateway.configure, settings)
        except Problem as problem:
            raise ValueError(str(problem)) from None

    def disconnect(self) -> int:
        """Break the connection of every caller that is being answered, and return how many there were."""
        return self._portal.call(self._gateway.node.drop_callers)

    def restart(self) -> None:
        """Stop without waiting for running requests, and start again with the same URL and data."""
        self._portal.call(self._gateway.restart)

    async def _call_admin_api(self, method: str, path: str, fields: dict[str, Any]) -> dict[str, Any]:
        plain = msgspec.to_builtins(fields)
        sent: dict[str, Any] = {"json": plain}
        if method in ("GET", "DELETE"):
            sent = {"params": {name: str(value) for name, value in plain.items() if value is not None}}
        url, headers = f"{self.url}{ADMIN_PATH}/{path}", {"x-api-key": self.admin_token}
        # This is our own socket, whose certificate need not name its address.
        async with (
            aiohttp.ClientSession() as session,
            session.request(method, url, headers=headers, ssl=False, **sent) as response,
        ):
            answer: dict[str, Any] = await response.json()
        if not response.ok:
            raise APIError.new(response.status, answer["error"]["message"])
        if method != "GET":
            await self._gateway.apply_changes()
        return answer

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.simulator = self._given_simulator or stack.enter_context(Simulator())
            data_dir = stack.enter_context(TemporaryDirectory(prefix="tailrace-"))
            self._gateway = EmbeddedGateway(Path(data_dir), self.simulator)
            self._portal = stack.enter_context(start_blocking_portal())
            stack.callback(self._portal.call, self._gateway.stop)
            self.configure(**self._first_settings)
            self.admin_token = self._portal.call(self._gateway.new_admin_token)
            self.set_seat()
            self.key = self.new_key()
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
