"""Reads what a caller asks for: the body, and the options in its headers."""

from collections.abc import Mapping
from functools import partial

import msgspec
from aiohttp import web

from tailrace.gateway.accounts.keys import Key
from tailrace.gateway.accounts.principal import Principal
from tailrace.gateway.accounts.seats import Seat
from tailrace.gateway.api.examination import Examined, examine
from tailrace.gateway.capacity.bodies import BodyRoom
from tailrace.gateway.http.requests import Limit, read_body
from tailrace.gateway.relay.services import Services
from tailrace.gateway.settings.schema import Settings
from tailrace.platforms.call import Call
from tailrace.platforms.headers import forwarded_headers
from tailrace.protocol.gateway_headers import (
    END_USER,
    IDEMPOTENCY_KEY,
    RECOVERY,
    REPLAY,
    REWIND,
    TAGS,
    resumable_in,
    switch_in,
)
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.message.models import entry_for, is_among
from tailrace.protocol.request import threads
from tailrace.protocol.request.attribution import Attribution, attribution_in
from tailrace.protocol.request.body import RequestBody
from tailrace.recovery.policy import Mode

_MAX_IDEMPOTENCY_KEY = 255


class MessageRequest(msgspec.Struct, frozen=True):
    body: RequestBody
    """The body without void thinking, and with its aliases resolved. Limits and upstreams see only this one."""
    requested_model: str
    sent: bytes
    """The body as the caller sent it, by which a repeat is recognised."""
    mode: Mode
    resumable: bool
    rewind: bool


async def read_message_request(
    request: web.Request, principal: Principal, services: Services, room: BodyRoom
) -> MessageRequest:
    mode = recovery_mode_for(request, principal.key, services.settings)
    body, requested_model, sent = await read_examined(request, principal, services, room)
    resumable = body.stream and wants_resumable(request, principal.key)
    rewind = body.stream and _switch_in(request.headers, REWIND)
    return MessageRequest(body, requested_model, sent, mode, resumable, rewind)


async def read_examined(request: web.Request, principal: Principal, services: Services, room: BodyRoom) -> Examined:
    key, settings = principal.key, services.settings
    data = await read_body(request, settings, room, body_limit_of(principal))
    return await examine(data, settings.model_aliases, key, services.capacity.parser)


def attribution_for(request: web.Request, principal: Principal) -> Attribution:
    return principal.attribution_with(attribution_named_in(request))


def attribution_named_in(request: web.Request) -> Attribution:
    """Only the headers count. A body's `metadata.user_id` may be a page's own words, and so gives no right."""
    try:
        return attribution_in(request.headers.getall(END_USER, ()), request.headers.getall(TAGS, ()))
    except ValueError as error:
        raise APIError.new(400, str(error)) from None


def fallbacks_for(model: str, principal: Principal, seat: Seat, settings: Settings) -> tuple[str, ...]:
    """Return the operator's fallbacks for the model, less those that the seat, its team or the token may not use."""
    if not (listed := entry_for(model, settings.model_fallbacks)):
        return ()
    resolve = partial(settings.model_aliases.resolve, principal.key.seat)
    models = dict.fromkeys(map(resolve, listed))
    allowed = {*map(resolve, principal.token.permissions.models or ())} if principal.token else models
    others = (name for name in models if name in allowed and not is_among(model, [name]))
    return tuple(name for name in others if seat.may_use(name))


def check_thread(body: RequestBody, key: Key, settings: Settings) -> None:
    """Raise the error on which the SDKs go on without a thread, if the key or the gateway declines threads."""
    declines = settings.decline_threads if key.rules.decline_threads is None else key.rules.decline_threads
    if declines and body.has("thread"):
        error = APIError.new(400, "thread: This gateway declines threads. Send the whole conversation without one.")
        raise error.with_code(threads.UNSUPPORTED_REQUEST)


def reader_accepts_rewind(request: web.Request) -> bool:
    """An EventSource cannot send a header, so a reader may say so in the query."""
    return _switch_in(request.headers, REWIND) or _switch_in(request.query, "rewind")


def reader_wants_replay(request: web.Request) -> bool:
    """Such a reader has its position checked, but needs the events before it too, to build the whole message."""
    return _switch_in(request.headers, REPLAY)


def _switch_in(fields: Mapping[str, str], name: str) -> bool:
    try:
        return bool(switch_in(fields, name))
    except ValueError as error:
        raise APIError.new(400, str(error)) from None


def body_limit_of(principal: Principal) -> Limit | None:
    token = principal.token
    return Limit(token.permissions.body_limit, "this token's") if token else None


def recovery_mode_for(request: web.Request, key: Key, settings: Settings) -> Mode:
    named = request.headers.get(RECOVERY)
    try:
        asked_for = Mode.read(named) if named else None
    except ValueError as error:
        raise APIError.new(400, f"{RECOVERY}: {error}") from None
    return key.rules.mode(asked_for, settings.recovery)


def wants_resumable(request: web.Request, key: Key) -> bool:
    try:
        asked_for = resumable_in(request.headers)
    except ValueError as error:
        raise APIError.new(400, str(error)) from None
    return key.rules.is_resumable(asked_for)


def idempotency_key_in(request: web.Request) -> str | None:
    key = request.headers.get(IDEMPOTENCY_KEY, "").strip()
    if len(key) > _MAX_IDEMPOTENCY_KEY:
        raise APIError.new(400, f"{IDEMPOTENCY_KEY}: expected at most {_MAX_IDEMPOTENCY_KEY} characters")
    return key or None


def call_for(request: web.Request) -> Call:
    """Return the method, path, query and headers that go upstream."""
    query = request.rel_url.raw_query_string
    if not (query.isascii() and query.isprintable()):
        raise APIError.new(400, "The query holds a character that is not percent-encoded.")
    # The decoded path is the one that matched a route, and no route has a character that needs encoding.
    return Call(request.method, request.path, query, forwarded_headers(request.headers.items()))
