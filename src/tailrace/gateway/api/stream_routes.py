"""The routes of resumable streams, and of the tokens that let a browser use them."""

from aiohttp import web

from tailrace.gateway.accounts.principal import Principal, fixed_for_token
from tailrace.gateway.accounts.secret import TOKEN_PREFIX
from tailrace.gateway.accounts.tokens import create_token, read_permissions
from tailrace.gateway.api.message_request import attribution_named_in
from tailrace.gateway.api.stream_reader import StreamReader, position_in, stream_expired
from tailrace.gateway.http.request_ids import RECORD_ID
from tailrace.gateway.http.requests import credentials_in, read_small_body
from tailrace.gateway.http.responses import encoded_response
from tailrace.gateway.relay.faults import shutting_down, store_failure_of
from tailrace.gateway.relay.services import Services
from tailrace.gateway.settings.current import Current
from tailrace.gateway.streams.stream import Stream
from tailrace.protocol.gateway_headers import END_USER, STREAM_ID, STREAMS_PATH, TOKENS_PATH
from tailrace.protocol.message.api_error import APIError

_STREAM = f"{STREAMS_PATH}/{{id:{STREAM_ID}}}"


class StreamRoutes:
    def __init__(self, services: Current[Services]) -> None:
        self._authenticator, self._streams = services.now.authenticator, services.now.streams
        self._store, self._services = services.now.store, services

    def table(self) -> list[web.RouteDef]:
        return [
            web.get(_STREAM, self._follow, allow_head=False),
            web.post(f"{_STREAM}/cancel", self._cancel),
            web.post(TOKENS_PATH, self._create_token),
        ]

    async def _follow(self, request: web.Request) -> web.StreamResponse:
        principal = await self._authenticate_reader(request)
        self._services.now.count_connection(request, principal)
        stream = await self._stream_in_path(request, principal)
        principal.require("read")
        return await StreamReader(request, stream, position_in(request), self._services.now).respond()

    async def _cancel(self, request: web.Request) -> web.Response:
        principal = await self._authenticator.check(credentials_in(request))
        stream = await self._stream_in_path(request, principal)
        principal.require("cancel")
        stream.cancelled, asked_backend = True, False
        stream.notify()
        while not stream.outcome:
            if fault := store_failure_of(stream, self._streams):
                raise fault.error
            # A stream that another node produces, or is about to, is cancelled through the backend.
            if not asked_backend and (stream.node_stopping or not stream.produced_here):
                await self._streams.backend.cancel(stream.row.id)
                asked_backend = True
            elif stream.node_stopping:
                raise shutting_down().error
            else:
                await stream.next_change()
        return encoded_response({"id": stream.row.id, "outcome": stream.outcome})

    async def _create_token(self, request: web.Request) -> web.Response:
        principal = await self._authenticator.check_key(credentials_in(request))
        permissions = read_permissions(await read_small_body(request, self._services.now.settings))
        fixed_for_token(principal.key, permissions)
        if permissions.stream:
            stream = await self._find_stream(
                principal, permissions.stream, None if permissions.user else _user_in(request)
            )
            if permissions.stream_user and not principal.owns(stream.row, permissions.stream_user):
                raise APIError.new(404, "That user did not start that stream.")
            if self._streams.has_expired(stream.row):
                raise stream_expired(self._services.now.settings)
        token, expires_at = await self._store.write(
            lambda connection: create_token(connection, principal.key.id, permissions)
        )
        expiry = {"expires_at": expires_at, "expires_in": permissions.expires_in}
        return encoded_response({"token": token, "scope": permissions.scopes, **expiry})

    async def _authenticate_reader(self, request: web.Request) -> Principal:
        in_url = request.query.get("token", "").strip()
        if not in_url:
            return await self._authenticator.check(credentials_in(request))
        # URLs end up in logs, so a token in one must not be able to do more than read.
        if in_url.startswith(TOKEN_PREFIX):
            principal = await self._authenticator.check([in_url])
            if principal.token and principal.token.permissions.scopes == ["read"]:
                return principal
        raise APIError.new(401, "Only a token whose scope is just read may be in a URL. Send others in a header.")

    async def _stream_in_path(self, request: web.Request, principal: Principal) -> Stream:
        stream = await self._find_stream(principal, request.match_info["id"], _user_in(request))
        request[RECORD_ID] = stream.row.id
        return stream

    async def _find_stream(self, principal: Principal, stream_id: str, user: str | None) -> Stream:
        stream = await self._streams.find(stream_id)
        if stream is None or not principal.owns(stream.row, user):
            raise APIError.new(404, "You have no resumable stream with that id.")
        return stream


def _user_in(request: web.Request) -> str | None:
    """A backend would send an empty name by mistake, for a user who is not signed in. It must not mean every user."""
    if not (user := attribution_named_in(request).end_user) and END_USER in request.headers:
        raise APIError.new(400, f"{END_USER} is empty. Name the user, or leave the header out to act for the seat.")
    return user
