"""The calls that a terminal's login makes to its gateway."""

from typing import Any, TypeVar

import httpx2
import msgspec

from tailrace.config.proxies import proxy_for
from tailrace.problems import BadInput, Problem
from tailrace.protocol.logins import LOGIN_KEY_PATH, LOGIN_PATH, LoginKey, StartedLogin
from tailrace.text import one_line

_SECONDS_FOR_CALL = 8
_T = TypeVar("_T")


class Refused(Problem):
    """The gateway does not accept the login. The message is the gateway's own."""


class GatewayCalls:
    """Its methods raise Refused, or Problem if the gateway did not decide."""

    def __init__(self, url: str) -> None:
        self._url = url
        try:
            proxy = proxy_for(url)
        except ValueError as error:
            raise BadInput(str(error)) from None
        transport = httpx2.HTTPTransport(proxy=proxy.for_httpx2(None) if proxy else None)
        self._http = httpx2.Client(transport=transport, timeout=_SECONDS_FOR_CALL)

    def start(self, machine: str) -> StartedLogin:
        return self._read(self._call("POST", LOGIN_PATH, json={"machine": machine}), StartedLogin)

    def new_key(self, secret: str) -> LoginKey | None:
        """Return None while the login waits to be confirmed."""
        response = self._call("POST", LOGIN_KEY_PATH, headers={"x-api-key": secret})
        return None if response.status_code == 202 else self._read(response, LoginKey)

    def end(self, secret: str) -> None:
        self._call("DELETE", LOGIN_PATH, headers={"x-api-key": secret})

    def _call(self, method: str, path: str, **options: Any) -> httpx2.Response:
        try:
            response = self._http.request(method, self._url + path, **options)
        except httpx2.HTTPError as error:
            raise Problem(
                f"{self._url} cannot be reached: {one_line(str(error), 200) or type(error).__name__}"
            ) from None
        if response.is_success:
            return response
        if response.is_redirect:
            to = one_line(response.headers.get("location", ""), 200).removesuffix(path)
            raise Problem(f"{self._url} redirects to {to}; if that is the gateway, give that address")
        try:
            message = one_line(response.json()["error"]["message"], 500)
        except (ValueError, LookupError, TypeError):
            raise Problem(f"{self._url} answered with HTTP {response.status_code}, and not as a gateway does") from None
        raise Refused(message) if response.status_code == 401 else Problem(f"{self._url} answered: {message}")

    def _read(self, response: httpx2.Response, kind: type[_T]) -> _T:
        try:
            return msgspec.json.decode(response.content, type=kind)
        except ValueError:
            raise Problem(f"{self._url} did not answer as a Tailrace gateway does; check the address") from None
