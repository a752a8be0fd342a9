"""The playground page, which sends a prompt to the gateway as any other web page would, with a browser token."""

import asyncio

import msgspec
from aiohttp import web

from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.tokens import TokenPermissions, create_token
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.fields import read_count, read_fields, read_text
from tailrace.gateway.admin.keys import playground_key_id
from tailrace.gateway.admin.seats import PLAYGROUND_SEAT
from tailrace.gateway.console.access import needs
from tailrace.gateway.console.context import FORM, ConsoleContext
from tailrace.gateway.http.responses import encoded_response
from tailrace.gateway.ledger.open_record import OpenRecord
from tailrace.problems import BadInput, Conflict
from tailrace.recovery.fault import Ending
from tailrace.recovery.policy import Mode

_MAX_MODEL_LENGTH = 200
_SECONDS_BETWEEN_LOOKS = 0.01


class Playground:
    def __init__(self, context: ConsoleContext) -> None:
        self._context = context

    def table(self) -> list[web.RouteDef]:
        cut = [web.post("/playground/cut", self._cut)] if self._context.demo else []
        return [web.get("/playground", self._page), web.post("/playground/token", self._token), *cut]

    @needs(Permission.USE_PLAYGROUND)
    async def _page(self, request: web.Request) -> web.Response:
        context = self._context
        about = {"model": context.example_model, "models": context.prices.models, "seat": PLAYGROUND_SEAT}
        # Silence longer than this is taken for a dead connection.
        silence = 3 * context.settings.ping_interval
        return await context.render(
            request, "playground", **about, modes=Mode, mode=context.settings.recovery, silence=silence
        )

    @needs(Permission.USE_PLAYGROUND)
    async def _token(self, request: web.Request) -> web.Response:
        permissions = _permissions_in(request[FORM])

        def create(transaction: AdminTransaction) -> str:
            key_id = playground_key_id(transaction, capture=bool(self._context.demo))
            return create_token(transaction.connection, key_id, permissions)[0]

        return encoded_response({"token": await self._context.run_action(request, create)})

    @needs(Permission.USE_PLAYGROUND)
    async def _cut(self, request: web.Request) -> web.Response:
        record, demo = self._context.ledger.live_record(request[FORM].get("id", "")), self._context.demo
        attempts = record.snapshot().attempts if record else []
        if not (record and demo and attempts and demo.cut(attempts[-1].request_id or "")):
            raise Conflict("the upstream is not sending just now")
        # The reset may come after the last event that matters, so only the attempt's ending says what it did.
        if await _ending_of(record, len(attempts) - 1) in (Ending.COMPLETE, Ending.CANCELLED):
            raise Conflict("the upstream had already finished")
        return encoded_response({"attempt": len(attempts)})


async def _ending_of(record: OpenRecord, attempt: int) -> Ending | None:
    while not ((ending := record.snapshot().attempts[attempt].ending) or record.is_settled):  # noqa: ASYNC110
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
    return ending


def _read_model(value: object) -> str:
    if not 0 < len(name := read_text(value).strip()) <= _MAX_MODEL_LENGTH:
        raise ValueError(f"expected a model's name, of at most {_MAX_MODEL_LENGTH} characters")
    return name


def _permissions_in(form: dict[str, str]) -> TokenPermissions:
    if stream := form.get("stream"):
        permissions: dict[str, object] = {"scope": ["read", "cancel"], "stream": stream}
    else:
        asked = read_fields(form, {"model": _read_model, "max_tokens": read_count}, "model", "max_tokens")
        permissions = {"scope": "start", "models": [asked["model"]], "max_tokens": asked["max_tokens"]}
    try:
        return msgspec.convert(permissions, TokenPermissions)
    except ValueError as error:
        raise BadInput(str(error)) from error
